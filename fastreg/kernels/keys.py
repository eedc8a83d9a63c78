"""A hash table that numbers integers and texts in order of arrival.

slots : a power of two of them, at most half in use. Each is 0, an integer's code + 1, or -1 - a text's code.
tokens : by code, the integer or the text's hash.
ends, arena : text c is arena[ends[c]:ends[c + 1] - 1]. The spare byte tells an empty text from an integer.

The caller makes room for all that a call could add. If `adding` is off, a new label's code is UNSEEN.
"""

import numpy as np
from numba import types

from fastreg.kernels.simd.policy import inlined, kernel
from fastreg.kernels.simd.prefetch import fetch_line
from fastreg.kernels.simd.vector import I8, I64, Code, Value, emitted

UNSEEN = -1
Table = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # slots, tokens, ends, arena

_ODD = -0x61C8864680B583EB  # 2^64 over the golden ratio
_RUN, _CACHED = 64, 4096  # labels whose entries are fetched together, once the table has too many to cache
_ZERO, _MINUS = b"0-"


@emitted(types.int64)
def _byte(code: Code, address: Value) -> Value:
    return code.at(address).load(element=I8).convert("zext", I64)


@emitted(types.int64)
def _word(code: Code, address: Value) -> Value:
    return code.at(address).integer()


@emitted(types.int64)
def mix(_: Code, bits: Value) -> Value:
    """Every bit of the result depends on every bit given, and 0 gives 0."""
    for _round in range(2):
        bits = bits.apply("xor", bits.apply("lshr", I64(32)).raw) * _ODD
    return bits.apply("xor", bits.apply("lshr", I64(29)).raw)


@inlined
def _first_slot(token: int, mask: int) -> int:
    """Neighbouring integers get neighbouring slots, so a range of IDs never collides and stays in cache."""
    return (token + mix(token & ~mask)) & mask


@inlined
def _next_slot(slot: int, token: int, mask: int) -> int:
    return (slot + (mix(token) | 1)) & mask


@inlined
def _find_integer(slots: np.ndarray, tokens: np.ndarray, value: int) -> int:
    """The slot that holds the integer, or else the empty one where it belongs."""
    mask = len(slots) - 1
    slot = _first_slot(value, mask)
    while slots[slot] and not (slots[slot] > 0 and tokens[slots[slot] - 1] == value):
        slot = _next_slot(slot, value, mask)
    return slot


@inlined
def _tail(address: int, length: int, end: int) -> int:
    """A text's last eight bytes, or all of a shorter one. Nothing is read from `end` on."""
    if address + 8 <= end:  # this needs no branch on the length, which no CPU could predict
        half = 32 - 4 * min(length, 8)
        return _word(address + max(length - 8, 0)) << half << half
    bits = 0
    for at in range(length):
        bits |= _byte(address + at) << 8 * (8 - length + at)
    return bits


@inlined
def _hash(address: int, length: int, end: int) -> int:
    bits = length * _ODD
    for at in range(0, length - 8, 8):
        bits = mix(bits ^ _word(address + at))
    return mix(bits ^ _tail(address, length, end))


@inlined
def _same(first: int, second: int, length: int) -> bool:
    """For texts of one length and one hash. Mixing loses nothing, so their tails agree if the rest does."""
    differ = 0
    for at in range(0, length - 8, 8):
        differ |= _word(first + at) ^ _word(second + at)
    return differ == 0


@inlined
def _spelled_integer(address: int, length: int) -> tuple[bool, int]:
    """Whether the text is an int64 as Python prints it, and which."""
    negative = length > 1 and _byte(address) == _MINUS
    first = address + negative
    digits, value = length - negative, 0
    if not 0 < digits < 20 or (_byte(first) == _ZERO and length > 1):
        return False, 0
    for at in range(digits):
        digit = _byte(first + at) - _ZERO
        if not 0 <= digit <= 9 or value < (-(2**63) + digit + 9) // 10:
            return False, 0
        value = value * 10 - digit  # counts down, since int64 reaches further that way
    return negative or value > -(2**63), value if negative else -value


@inlined
def _number_integer(table: Table, count: int, value: int, adding: bool) -> int:
    slots, tokens, ends, _ = table
    slot = _find_integer(slots, tokens, value)
    if adding and not slots[slot]:
        slots[slot], tokens[count], ends[count + 1] = count + 1, value, ends[count]
    return slots[slot] - 1


@inlined
def _number_text(table: Table, count: int, token: int, address: int, length: int, adding: bool) -> int:
    is_integer, value = _spelled_integer(address, length)
    if is_integer:
        return _number_integer(table, count, value, adding)
    slots, tokens, ends, arena = table
    mask = len(slots) - 1
    slot = _first_slot(token, mask)
    while slots[slot]:
        code = -1 - slots[slot]
        if code >= 0 and tokens[code] == token and ends[code + 1] - ends[code] == length + 1:
            stored = np.int64(arena.ctypes.data) + ends[code]
            if _same(stored, address, length):
                return code
        slot = _next_slot(slot, token, mask)
    if not adding:
        return UNSEEN
    for at in range(length):
        arena[ends[count] + at] = _byte(address + at)
    slots[slot], tokens[count], ends[count + 1] = -1 - count, token, ends[count] + length + 1
    return count


@inlined
def _fetch_entries(table: Table, wanted: np.ndarray) -> None:
    """For these tokens."""
    slots, tokens, ends, _ = table
    mask = len(slots) - 1
    for token in wanted:
        fetch_line(slots, 4 * _first_slot(token, mask))
    for token in wanted:
        slot = slots[np.uint64(_first_slot(token, mask))]
        fetch_line(tokens, 8 * abs(slot) - 8)
        fetch_line(ends, 8 * max(0, -1 - slot))


@kernel
def number_integers(
    table: Table, count: int, values: np.ndarray, adding: bool, direct: np.ndarray, codes: np.ndarray
) -> int:
    """Write each value's code, and return the new count.

    direct : by value, 1 + its code, or 0 if that must be looked up. Most IDs are small, and so skip the hash.
    """
    reach = np.uint64(len(direct))
    for top in range(0, len(values), _RUN):
        if count > _CACHED and not (np.uint64(values[top]) < reach and adding):
            _fetch_entries(table, values[top : top + _RUN])
        for r in range(np.uint64(top), np.uint64(min(top + _RUN, len(values)))):
            place = np.uint64(values[r])
            if place < reach and direct[place]:
                codes[r] = direct[place] - 1
                continue
            code = codes[r] = _number_integer(table, count, values[r], adding)
            count += code == count
            if adding and place < reach:
                direct[place] = code + 1
    return count


@kernel
def number_texts(
    table: Table, count: int, data: tuple[int, int], bounds: np.ndarray, adding: bool, codes: np.ndarray
) -> int:
    """The same for texts. `bounds` has their starts and stops in `data`, and a spare row.

    data : the address of the first byte, and the one after the last.
    """
    (address, end), starts, stops, hashes = data, bounds[0], bounds[1], bounds[2]
    for top in range(0, len(starts), _RUN):
        first, last = np.uint64(top), np.uint64(min(top + _RUN, len(starts)))
        for r in range(first, last):
            hashes[r] = _hash(address + starts[r], stops[r] - starts[r], end)
        if count > _CACHED:
            _fetch_entries(table, hashes[top : top + _RUN])
        for r in range(first, last):
            code = codes[r] = _number_text(
                table, count, hashes[r], address + starts[r], stops[r] - starts[r], adding
            )
            count += code == count
    return count


@kernel
def text_tokens(data: tuple[int, int], offsets: np.ndarray, codes: np.ndarray, tokens: np.ndarray) -> None:
    """What a table's token would be for the text that each code picks, or 0 for a negative code."""
    for r in range(np.uint64(len(codes))):
        tokens[r] = 0
        if codes[r] >= 0:
            code = np.uint64(codes[r])
            address, length = data[0] + offsets[code], offsets[code + np.uint64(1)] - offsets[code]
            is_integer, value = _spelled_integer(address, length)
            tokens[r] = value if is_integer else _hash(address, length, data[1])


@kernel
def refill(table: Table, start: int, stop: int) -> None:
    """Put these codes into new slots."""
    slots, tokens, ends, _ = table
    mask = len(slots) - 1
    for code in range(start, stop):
        slot = _first_slot(tokens[code], mask)
        while slots[slot]:
            slot = _next_slot(slot, tokens[code], mask)
        slots[slot] = -1 - code if ends[code + 1] > ends[code] else code + 1
