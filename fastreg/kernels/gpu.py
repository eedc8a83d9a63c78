"""Triton kernels: the Gram pass and the row pass, on tensors of any real dtype and strides.

Sums are float64.
"""

import triton
import triton.language as tl


@triton.jit
def _shifted(
    A: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    down: tl.tensor,
    across: tl.tensor,
    inside: tl.tensor,
    shift: tl.tensor,
) -> tl.tensor:
    """A[rows, columns] - shift, and garbage outside. A 64-bit integer is shifted before it is rounded."""
    x = tl.load(A + rows * down + columns.to(tl.int64) * across, mask=inside, other=0)
    if x.dtype.is_int64() or x.dtype.is_uint64():
        whole = tl.floor(shift)
        high = (x >> 32).to(tl.float64) * 4294967296.0
        return (high - whole) + (x & 0xFFFFFFFF).to(tl.float64) - (shift - whole)
    elif x.dtype.primitive_bitwidth < 32:
        return x.to(tl.float32).to(tl.float64) - shift
    else:
        return x.to(tl.float64) - shift


@triton.jit
def _tile(
    X: tl.tensor,
    Y: tl.tensor,
    W: tl.tensor,
    shift: tl.tensor,
    n: tl.tensor,
    strides: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    p: tl.constexpr,
    k: tl.constexpr,
) -> tl.tensor:
    """Part of Z = W [1, X - shift, Y - shift], with zeros outside it.

    W : the square roots of the weights, NaN in rows to leave out; or None.
    """
    live = rows < n
    if W is not None:
        root = tl.load(W + rows, mask=live, other=0.0)
        live &= root == root
    in_X, in_Y = live & (columns >= 1) & (columns <= p), live & (columns > p) & (columns <= p + k)
    z = tl.where(in_X, _shifted(X, rows, columns - 1, strides[0], strides[1], in_X, shift), 0.0)
    z = tl.where(in_Y, _shifted(Y, rows, columns - 1 - p, strides[2], strides[3], in_Y, shift), z)
    z = tl.where(live & (columns == 0), 1.0, z)
    if W is not None:
        z *= tl.where(live, root, 0.0)
    return z


@triton.jit
def gram(
    X: tl.tensor,
    Y: tl.tensor,
    W: tl.tensor,
    shift: tl.tensor,
    n: tl.tensor,
    strides: tl.tensor,
    out: tl.tensor,
    p: tl.constexpr,
    k: tl.constexpr,
    SIDE: tl.constexpr,
    FOLD: tl.constexpr,
    ROWS: tl.constexpr,
    STEPS: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """out[program] = that program's share of Z'Z, for a Z no wider than SIDE / FOLD.

    FOLD : narrow data lays this many rows side by side, so that its products are the tile's diagonal blocks.
    STEPS : tiles summed before they join the total, so that no chain of additions grows long.
    """
    program, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, SIDE)[None, :]
    columns, places = lanes % (SIDE // FOLD), tl.arange(0, ROWS)[:, None]
    if FOLD > 1:
        places = places * FOLD + lanes // (SIDE // FOLD)
    origin = tl.load(shift + columns)
    span: tl.constexpr = ROWS * FOLD * STEPS
    total = tl.zeros((SIDE, SIDE), tl.float64)
    for top in range(program * span, n, tl.num_programs(0) * span):
        part = tl.zeros((SIDE, SIDE), tl.float64)
        for step in tl.range(STEPS, num_stages=STAGES):
            z = _tile(X, Y, W, origin, n, strides, top + step * (ROWS * FOLD) + places, columns, p, k)
            part = tl.dot(tl.trans(z), z, part, out_dtype=tl.float64)
        total += part
    tl.store(out + (program * SIDE + tl.arange(0, SIDE)[:, None]) * SIDE + lanes, total)


@triton.jit(do_not_specialize=["n"])
def pack(
    X: tl.tensor,
    Y: tl.tensor,
    W: tl.tensor,
    shift: tl.tensor,
    n: tl.tensor,
    strides: tl.tensor,
    out: tl.tensor,
    p: tl.constexpr,
    k: tl.constexpr,
    WIDTH: tl.constexpr,
    SIDE: tl.constexpr,
) -> None:
    """out = Z, WIDTH columns wide, one square tile a program."""
    rows = tl.program_id(0).to(tl.int64) * SIDE + tl.arange(0, SIDE)[:, None]
    columns = tl.program_id(1) * SIDE + tl.arange(0, SIDE)[None, :]
    z = _tile(X, Y, W, tl.load(shift + columns), n, strides, rows, columns, p, k)
    tl.store(out + rows * WIDTH + columns, z, mask=columns < WIDTH)


@triton.jit
def row_pass(
    X: tl.tensor,
    Y: tl.tensor,
    shift: tl.tensor,
    M: tl.tensor,
    out: tl.tensor,
    n: tl.tensor,
    strides: tl.tensor,
    p: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    GRADIENT: tl.constexpr,
) -> None:
    """For response o, fitted = M[o, 0] + (X - shift) M[o, 1:].

    If Y is None, out[o] = fitted. Otherwise out[share, o] = (r'1, r'X if GRADIENT, r'r), where
    r = fitted - Y[:, o].
    """
    response, share, columns = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.arange(0, WIDTH)
    slopes = tl.load(M + response * (p + 1) + 1 + columns, mask=columns < p, other=0.0)[None, :]
    origin = tl.load(shift + columns, mask=columns < p, other=0.0)[None, :]
    sums, squares = tl.zeros((ROWS,), tl.float64), tl.zeros((ROWS,), tl.float64)
    products = tl.zeros((ROWS, WIDTH), tl.float64)
    for top in range(share.to(tl.int64) * ROWS, n, tl.num_programs(1) * ROWS):
        rows = top + tl.arange(0, ROWS)
        inside = (rows[:, None] < n) & (columns[None, :] < p)
        x = _shifted(X, rows[:, None], columns[None, :], strides[0], strides[1], inside, origin)
        fitted = tl.sum(x * slopes, axis=1) + tl.load(M + response * (p + 1))
        if Y is None:
            tl.store(out + response * n + rows, fitted, mask=rows < n)
        else:
            y = _shifted(Y, rows, response, strides[2], strides[3], rows < n, tl.zeros((1,), tl.float64))
            residual = tl.where(rows < n, fitted - y, 0.0)
            sums += residual
            squares += residual * residual
            if GRADIENT:
                products += x * residual[:, None]
    if Y is not None:
        own = out + (share * tl.num_programs(0) + response) * (p + 2)
        tl.store(own, tl.sum(sums))
        tl.store(own + 1 + columns, tl.sum(products, axis=0), mask=columns < p)
        tl.store(own + p + 1, tl.sum(squares))
