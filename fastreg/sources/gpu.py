"""Arrays that live on a GPU. The passes run there, and only their small sums come back.

Whatever the device cannot settle (ill-conditioned data, extreme magnitudes, the place of a bad value,
robust errors) falls to the batches that `Arrays` copies to the host.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from fastreg.core.batch import dense
from fastreg.core.moments import Moments
from fastreg.core.optional import require
from fastreg.core.source import sample_rows
from fastreg.core.summing import from_sums, sum_batch
from fastreg.kernels import sums
from fastreg.kernels.gram import RANGE
from fastreg.sources.arrays import Arrays
from fastreg.sources.matrices import as_matrix, blocks_of
from fastreg.sources.tensors import as_tensor

_SLAB_ROWS, _SLAB_VALUES = 1 << 22, 1 << 24  # bound the temporaries
# By the fused kernel's side: its rows, warps, programs a multiprocessor and stages (bench/test_gpu.py).
_LAUNCH = {16: (32, 1, 32, 1), 32: (64, 2, 16, 1), 64: (32, 4, 8, 1)}
_SUMMED_ROWS = 512  # before they join a larger total
_STRIP, _TILE = 128, 32  # columns of wide data that are multiplied, and packed, together


class DeviceArrays(Arrays):
    """X is on a GPU. If y or the weights are not, they are copied there."""

    def __init__(self, X: Any, y: Any, weights: Any, cluster: Any, drop: bool, threads: int | None) -> None:
        super().__init__(X, y, weights, cluster, drop, threads)
        self.torch = require("torch", "Fitting GPU arrays", "torch triton")
        self.kernels = require("fastreg.kernels.gpu", "Fitting GPU arrays", "triton")
        self.device = as_tensor(X).device
        self.tensors = [self._on_device(*pair) for pair in ((X, "X"), (y, "y"), (weights, "weights"))]

    def _on_device(self, value: Any, name: str) -> Any:
        if value is None:
            return None
        tensor = as_tensor(value)
        if tensor is None:
            blocks = blocks_of(as_matrix(value, name), slice(None))
            tensor = self.torch.from_numpy(np.array(blocks[0]) if len(blocks) == 1 else dense(blocks))
        tensor = tensor.to(self.device).resolve_neg()
        return tensor if tensor.ndim == 2 else tensor[:, None]

    def _floats(self, values: np.ndarray) -> Any:
        return self.torch.from_numpy(np.array(values, float)).to(self.device)

    def _empty(self, *shape: int) -> Any:
        return self.torch.empty(shape, dtype=self.torch.float64, device=self.device)

    def _launch(self, kernel: Any, grid: tuple[int, int], *arguments: Any, **options: Any) -> None:
        with self.torch.cuda.device(self.device):
            kernel[grid](*arguments, **options)

    def _shares(self, per_multiprocessor: int, tasks: int, steps: int) -> int:
        programs = (
            self.torch.cuda.get_device_properties(self.device).multi_processor_count * per_multiprocessor
        )
        return max(1, min(programs // tasks, steps))

    def shortcut_moments(self) -> Moments | None:
        p = self.schema.p
        try:
            sample = sum_batch(self.batch(sample_rows(self.rows, 32)), False)
        except ValueError:
            return None
        if not p or sample._extended or (self.drop and self.cluster is not None):
            return None
        shift, tally = sample.means, np.zeros(sums.TALLIES)
        # Missing values cost passes of their own, so look for them only once they have spoiled the sums.
        for screen in (False, True)[: 1 + self.drop]:
            products, squares = self._sum(self._slabs(screen, tally), shift)
            if np.isfinite(squares).all() and np.isfinite(tally).all():
                break
        else:
            return None
        faint = (j for j in np.flatnonzero(squares[1:] < RANGE**-3).tolist() if shift[j] == 0)
        underflow = any(self.tensors[j >= p][:, j - p * (j >= p)].any() for j in faint)
        if underflow or not 1 / RANGE < squares[0] < RANGE or squares.max() > RANGE**3:
            return None
        return from_sums(self.schema, products, squares, shift, sample._columns[sums.ROUNDING], tally)

    def _slabs(self, screen: bool, tally: np.ndarray) -> Iterator[tuple[Any, Any, Any]]:
        """X, Y and the kernels' W, while counting the rows. A bad value makes the tally NaN."""
        torch, (X, Y, given) = self.torch, self.tensors
        narrow = min(X.element_size(), Y.element_size()) < 4  # Triton cannot feed those to a float64 product
        if given is None and not (screen or narrow):
            tally[sums.COUNT] = self.rows
            yield X, Y, None
            return
        step = min(_SLAB_ROWS, _SLAB_VALUES // (X.shape[1] + Y.shape[1]) if screen or narrow else _SLAB_ROWS)
        counts = self._floats(np.zeros(3))
        for top in range(0, self.rows, step):
            x, y = (
                part if part.element_size() >= 4 else part.float()
                for part in (X[top:][:step], Y[top:][:step])
            )
            w = self._empty(len(x)).fill_(1) if given is None else given[top : top + step, 0].double()
            if screen:
                counts[0] += torch.where(x.isinf().any() | y.isinf().any() | w.isinf().any(), math.nan, 0)
                w = w.masked_fill(x.isnan().any(1) | y.isnan().any(1), math.nan)
                counts[1] += w.isnan().sum()
            counts[0] += (w > 0).sum()
            counts[2] += w.masked_fill((w == 0) | w.isnan() if screen else w == 0, 1).log_().sum()
            yield x, y, w.sqrt().contiguous()
        tally[[sums.COUNT, sums.DROPPED, sums.LOG_WEIGHTS]] = counts.tolist()
        tally[sums.HEAVIEST] = given is not None

    def _sum(self, slabs: Iterator[tuple[Any, Any, Any]], shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Z's products with [1, X], in the lower triangle, and its squares."""
        p, q = self.schema.p, len(shift) + 1
        origin = self._floats(np.concatenate([[0], shift, np.zeros(max(_LAUNCH))]))
        if q <= max(_LAUNCH):
            G = reduce(self.torch.add, (self._fused(*slab, origin) for slab in slabs)).cpu().numpy()[:q, :q]
            return G[:, : p + 1], G.diagonal()
        products, squares = self._empty(q, p + 1).zero_(), self._empty(q).zero_()
        for slab in slabs:
            self._through_blas(*slab, origin, products, squares)
        squares[: p + 1] = products.diagonal()
        return products.cpu().numpy(), squares.cpu().numpy()

    def _fused(self, X: Any, Y: Any, W: Any, origin: Any) -> Any:
        """Z'Z, padded, from one kernel that never stores Z."""
        p, k = self.schema.p, self.schema.k
        width = 1 << (p + k).bit_length()
        side, fold = max(16, width), max(1, 16 // width)  # tensor cores need a side of 16
        rows, warps, programs, stages = _LAUNCH[side]
        out = self._empty(self._shares(programs, 1, -(-len(X) // (_SUMMED_ROWS * fold))), side, side)
        self._launch(
            self.kernels.gram, (len(out), 1), X, Y, W, origin, len(X), (*X.stride(), *Y.stride()), out,
            p, k, side, fold, rows, _SUMMED_ROWS // rows, stages, num_warps=warps,
        )  # fmt: skip
        total = out.sum(0)
        return total if fold == 1 else total.view(fold, width, fold, width).diagonal(0, 0, 2).sum(-1)

    def _through_blas(self, X: Any, Y: Any, W: Any, origin: Any, products: Any, squares: Any) -> None:
        """Add to the sums by packing some rows of Z at a time.

        On wide data the library's product is faster.
        """
        (q, held), k = products.shape, self.schema.k
        width = -(-q // 8) * 8
        height = min(max(_SUMMED_ROWS, 4 * width), max(_TILE, _SLAB_VALUES // width)) // _TILE * _TILE
        Z = self._empty(max(1, min(_SLAB_VALUES // (height * width), -(-len(X) // height))), height, width)
        step = len(Z) * height
        for top in range(0, len(X), step):
            n = min(step, len(X) - top)
            z = Z[: -(-n // height)]
            self._launch(
                self.kernels.pack, (len(z) * height // _TILE, -(-width // _TILE)),
                X[top:], Y[top:], None if W is None else W[top:], origin, n, (*X.stride(), *Y.stride()), z,
                held - 1, k, width, _TILE,
            )  # fmt: skip
            for j in range(0, held, _STRIP):
                strip = (z[:, :, j:].mT @ z[:, :, j : j + _STRIP]).sum(0)
                products[j:, j : j + _STRIP] += strip[: q - j, : held - j]
            squares[held:] += self.torch.linalg.vector_norm(z[:, :, held:q], dim=(0, 1)).square_()

    def _row_pass(self, Y: Any, shift: np.ndarray, M: np.ndarray, gradient: bool) -> Any:
        X, p = self.tensors[0], self.schema.p
        width = 1 << max(p - 1, 0).bit_length()
        rows = max(1, min(512, 2048 // width))
        shares = self._shares(16, len(M), -(-self.rows // rows))
        out = self._empty(len(M), self.rows) if Y is None else self._empty(shares, len(M), p + 2)
        strides = (*X.stride(), *(X if Y is None else Y).stride())
        self._launch(
            self.kernels.row_pass, (len(M), shares), X, Y, self._floats(shift), self._floats(M), out,
            self.rows, strides, p, width, rows, gradient, num_warps=4 if width <= 2048 else 16,
        )  # fmt: skip
        return out

    def transform(self, shift: np.ndarray, M: np.ndarray) -> Any:
        """As core.rows.transform, but a tensor on the device."""
        return self._row_pass(None, shift, M, False)

    def sum_residuals(self, M: np.ndarray, gradient: bool) -> tuple[np.ndarray, int] | None:
        """For each response, r'[1, X] and last r'r, and the number of rows. None if they are not finite."""
        totals = self._row_pass(self.tensors[1], np.zeros(self.schema.p), M, gradient).sum(0).cpu().numpy()
        return (totals, self.rows) if np.isfinite(totals).all() else None
