"""Labels as dense codes, the same in every batch, file and partition.

One rule says when two labels are the same: `label_text` spells them alike. So 7, 7.0 and "7" are one label.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from fastreg.data.columns import LOGICAL_LEVELS, MISSING_CODE, Column, Labels, Levels, Texts, as_numbers
from fastreg.kernels import buffers, keys

MAX_LEVELS = 2**31 - 2
_KNOWN = 3  # added to a code in a memo, so that 0 means not looked up yet
_NO_MEMO = (object,), np.empty(0, np.int32)
_STEP = 1 << 16  # labels in one kernel call, all of which may be new


def label_text(value: object) -> str:
    """A label's name. As in R, a fraction counts to 15 digits. A whole number keeps all of its own."""
    if isinstance(value, bool | np.bool_):
        return "TRUE" if value else "FALSE"
    if not isinstance(value, float):
        return str(value)
    if value.is_integer():
        return str(int(value))
    rounded = float(f"{value:.15g}")
    return str(int(rounded)) if rounded.is_integer() else number_text(value)


def number_text(value: float) -> str:
    """As R prints it: to 15 digits, in the shorter notation."""
    plain = np.format_float_positional(value, precision=15, fractional=False, trim="-")
    scientific = np.format_float_scientific(float(f"{value:.15g}"), trim="-")
    return scientific if len(scientific) < len(plain) else plain


class Key:
    """Numbers labels from 0. Codes are int32: MISSING_CODE for a missing label, and UNSEEN for an unknown."""

    _direct = np.empty(0, np.int32)  # see number_integers
    _memo: tuple[Levels, np.ndarray] = _NO_MEMO  # the latest levels, and their codes

    def __init__(self, labels: Sequence[object] = ()) -> None:
        self._count = 0
        self._table = (
            np.zeros(2, np.int32),
            np.empty(0, np.int64),
            np.zeros(1, np.int64),
            np.empty(0, np.uint8),
        )
        if labels:
            self._objects(labels, adding=True)

    def __len__(self) -> int:
        return self._count

    def __getstate__(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        _, tokens, ends, arena = self._table
        return tokens[: self._count], ends[: self._count + 1], arena[: ends[self._count]]

    def __setstate__(self, state: tuple[np.ndarray, np.ndarray, np.ndarray]) -> None:
        tokens, ends, arena = map(np.array, state)  # unpickled arrays can be read-only
        self._count, self._table = len(tokens), (np.zeros(1, np.int32), tokens, ends, arena)
        self._reserve(0, 0)

    def number(self, column: Column) -> np.ndarray:
        """Each row's code. New labels get the next ones."""
        return self._codes(column, adding=True)

    def find(self, column: Column) -> np.ndarray:
        """Each row's code, with nothing added. Threads may share this."""
        return self._codes(column, adding=False)

    def absorb(self, other: Key) -> np.ndarray:
        """Add another key's labels, and return the code that each of them has here."""
        tokens, ends, arena = other.__getstate__()
        if not len(arena):
            return self._integers(tokens, adding=True)
        codes, is_text = np.empty(len(tokens), np.int32), ends[1:] > ends[:-1]
        codes[is_text] = self._texts(arena, ends[:-1][is_text], ends[1:][is_text] - 1, adding=True)
        codes[~is_text] = self._integers(tokens[~is_text], adding=True)
        return codes

    @property
    def tokens(self) -> np.ndarray:
        """By code, an int64 that depends on the label alone. An integer is its own token."""
        return self._table[1][: self._count]

    def labels(self) -> list[int | str]:
        """By code. Those that are not integers are text."""
        tokens, ends, arena = self.__getstate__()
        data, bounds = arena.tobytes(), ends.tolist()
        return [
            data[start : stop - 1].decode(errors="surrogatepass") if stop > start else token
            for token, start, stop in zip(tokens.tolist(), bounds, bounds[1:], strict=False)
        ]

    def _codes(self, column: Column, *, adding: bool) -> np.ndarray:
        if isinstance(column, Labels):
            return self._coded(column, adding=adding)
        kind = column.dtype.kind
        if kind == "i" or (kind == "u" and column.max(initial=0) < 2**63):
            return self._integers(column, adding=adding)
        missing = column != column  # NaN and NaT
        if missing.any():
            codes = np.full(len(column), MISSING_CODE, np.int32)
            codes[~missing] = self._codes(column[~missing], adding=adding)
            return codes
        if (
            kind == "f"
            and np.abs(column).max(initial=0).item() < 2**63
            and (np.trunc(column) == column).all()
        ):
            return self._integers(column, adding=adding)
        labels = as_labels(column)
        values = level_values(labels.levels, np.arange(len(labels.levels)))
        return self._objects(values, adding=adding).take(labels.codes)

    def _coded(self, column: Labels, *, adding: bool) -> np.ndarray:
        """Only the levels that some row has are looked at, and only once while the same ones keep coming."""
        levels, places = column.levels, column.codes
        if isinstance(levels, Texts) and len(levels) == len(places) and places.min(initial=0) >= 0:
            # One for each row, so there is nothing to save.
            return self._levels(levels, places, adding=adding)
        remembered, memo = self._memo
        if remembered is not levels or adding:
            memo = np.zeros(len(levels) + 2, np.int32)
            memo[-2:] = MISSING_CODE + _KNOWN
            if not adding:
                self._memo = levels, memo
        codes = memo.take(places)
        if not codes.all():
            new = _distinct(places[codes == 0])[1]
            memo[new] = self._levels(levels, new, adding=adding) + _KNOWN
            codes = memo.take(places)
        codes -= _KNOWN
        return codes

    def _levels(self, levels: Levels, places: np.ndarray, *, adding: bool) -> np.ndarray:
        if isinstance(levels, Texts):
            starts, stops = levels.offsets.take(places), levels.offsets[1:].take(places)
            return self._texts(levels.data, starts, stops, adding=adding)
        if isinstance(levels, np.ndarray):
            return self._codes(levels.take(places), adding=adding)
        return self._objects(level_values(levels, places), adding=adding)

    def _objects(self, labels: Iterable[object], *, adding: bool) -> np.ndarray:
        texts = Texts.of([label if type(label) is str else label_text(label) for label in labels])
        return self._texts(texts.data, texts.offsets[:-1], texts.offsets[1:], adding=adding)

    def _integers(self, values: np.ndarray, *, adding: bool) -> np.ndarray:
        codes = buffers.empty(len(values), np.int32)
        for top in range(0, len(values), _STEP):
            part = values[top : top + _STEP].astype(np.int64)
            if adding:
                self._reserve(len(part), 0)
            self._count = keys.number_integers(
                self._table, self._count, part, adding, self._direct, codes[top:]
            )
        return codes

    def _texts(self, data: np.ndarray, starts: np.ndarray, stops: np.ndarray, *, adding: bool) -> np.ndarray:
        codes = buffers.empty(len(starts), np.int32)
        for top in range(0, len(starts), _STEP):
            bounds = buffers.empty((3, min(_STEP, len(starts) - top)), np.int64)
            bounds[0], bounds[1] = starts[top : top + _STEP], stops[top : top + _STEP]
            if adding:
                self._reserve(bounds.shape[1], int(bounds[1].sum() - bounds[0].sum()) + bounds.shape[1])
            self._count = keys.number_texts(
                self._table, self._count, _span(data), bounds, adding, codes[top:]
            )
        return codes

    def _reserve(self, labels: int, text_bytes: int) -> None:
        (slots, tokens, ends, arena), count = self._table, self._count
        self._memo = _NO_MEMO  # a label that was unseen may be about to arrive
        if count + labels > MAX_LEVELS:
            raise ValueError(f"A column has more than {MAX_LEVELS:,} different labels. Use a coarser one.")
        tokens, ends = grown(tokens, count, count + labels), grown(ends, count + 1, count + labels + 1)
        arena = grown(arena, ends[count], ends[count] + text_bytes)
        crowded = 2 * (count + labels) >= len(slots)
        if crowded:
            slots = buffers.zeros(2 << (count + labels).bit_length(), np.int32)
            self._direct = buffers.zeros(len(slots), np.int32)
        self._table = slots, tokens, ends, arena
        for start in range(0, count if crowded else 0, 16 * _STEP):
            keys.refill(self._table, start, min(count, start + 16 * _STEP))


class CombinedKey:
    """Numbers the combinations of several columns' labels. A row that misses one of them is missing."""

    def __init__(self, columns: int) -> None:
        self.columns = columns
        self._parts = [Key() for _ in range(columns)]
        self._pairs = [Key() for _ in range(columns - 1)]  # of the code so far and the next column's

    def __len__(self) -> int:
        return len((self._pairs or self._parts)[-1])

    def number(self, *columns: Column) -> np.ndarray:
        return self._combined(Key.number, columns)

    def find(self, *columns: Column) -> np.ndarray:
        return self._combined(Key.find, columns)

    def _combined(
        self, look_up: Callable[[Key, Column], np.ndarray], columns: tuple[Column, ...]
    ) -> np.ndarray:
        codes, *parts = (look_up(key, column) for key, column in zip(self._parts, columns, strict=True))
        for pairs, part in zip(self._pairs, parts, strict=True):
            least = np.minimum(codes, part)  # missing prevails over unseen
            known = slice(None) if least.min(initial=0) >= 0 else least >= 0
            least[known] = look_up(pairs, _paired(codes[known], part[known]))
            codes = least
        return codes

    def codes(self) -> list[np.ndarray]:
        """For each column, the code of its own label in each combination."""
        later, combined = [], np.arange(len(self))
        for pairs in reversed(self._pairs):
            combined, last = np.divmod(pairs.tokens[combined], 2**31)
            later.append(last)
        return [combined, *reversed(later)]

    def tokens(self, column: int) -> np.ndarray:
        return self._parts[column].tokens

    def is_whole(self, column: int) -> bool:
        """Whether all of one column's labels are integers, and so their own tokens."""
        return not len(self._parts[column].__getstate__()[2])

    def column_labels(self, column: int) -> list[int | str]:
        return self._parts[column].labels()

    def absorb(self, other: CombinedKey) -> np.ndarray:
        """Add another key's combinations, and return the code that each of them has here."""
        combined, *parts = map(Key.absorb, self._parts, other._parts)
        for ours, theirs, part in zip(self._pairs, other._pairs, parts, strict=True):
            earlier, last = np.divmod(theirs.tokens, 2**31)
            combined = ours.number(_paired(combined[earlier], part[last]))
        return combined

    def labels(self) -> list[tuple[int | str, ...]]:
        parts = (
            np.array(key.labels(), object)[codes]
            for key, codes in zip(self._parts, self.codes(), strict=True)
        )
        return list(zip(*parts, strict=True))


def grown(array: np.ndarray, used: int, needed: int) -> np.ndarray:
    """With room for `needed` rows, which are zeros past `used`. It doubles, so growing takes linear time."""
    if needed <= len(array):
        return array
    shape = (max(needed, 2 * len(array)), *array.shape[1:])
    larger = buffers.aligned_zeros(*shape) if array.dtype == float else buffers.zeros(shape, array.dtype)
    larger[:used] = array[:used]
    return larger


def tokens_of(labels: Labels) -> np.ndarray:
    """Each row's token, as a Key would have it, or 0 for a missing label."""
    if not isinstance(labels.levels, Texts):
        key = Key()
        codes = key.number(labels)
        return np.append(key.tokens, [0, 0]).take(codes)
    offsets, tokens = (
        buffers.for_kernels(labels.levels.offsets, np.int64),
        buffers.empty(len(labels.codes), np.int64),
    )
    keys.text_tokens(_span(labels.levels.data), offsets, buffers.for_kernels(labels.codes, np.int32), tokens)
    return tokens


def _span(data: np.ndarray) -> tuple[int, int]:
    address = data.ctypes.data
    return address, address + len(data)


def _paired(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first.astype(np.int64) * 2**31 + second


def _distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's place among the distinct ones, and those. Values are distinct if their bits are."""
    if values.itemsize > 8:  # complex numbers get their error
        values = as_numbers(values, "A factor")
    bits, key = np.dtype(f"i{values.itemsize}"), Key()
    return key.number(values.view(bits)), key.tokens.astype(bits).view(values.dtype)


def as_labels(column: Column) -> Labels:
    """Times become text, and durations count in seconds."""
    if isinstance(column, Labels):
        return Labels(*column)
    if column.dtype.kind == "b":
        return Labels(column.astype(np.int8), LOGICAL_LEVELS)
    codes, levels = _distinct(column if column.dtype.isnative else column.astype(column.dtype.newbyteorder()))
    missing = levels != levels  # NaN and NaT
    if missing.any():
        codes[missing.take(codes)] = MISSING_CODE
    if levels.dtype.kind == "M":
        return Labels(codes, np.datetime_as_string(levels, unit="auto").tolist())
    return Labels(codes, levels if levels.dtype.kind == "f" else as_numbers(levels, "A factor"))


def level_values(levels: Levels, places: np.ndarray) -> list[object]:
    """Some of the levels, as Python's values."""
    if isinstance(levels, Texts):
        return [*levels.take(places)]
    if not isinstance(levels, np.ndarray):
        return [levels[place] for place in places.tolist()]
    values = levels.take(places)
    if values.dtype.kind == "f" and values.itemsize < 8:
        # 0.1, as it was typed.
        return [float(value if value.is_integer() else str(value)) for value in values]
    return values.tolist()
