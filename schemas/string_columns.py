"""Compaction and merging of dictionary-encoded columns."""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate, chain
from typing import Any

import numpy as np

from schemas.arrays import RowArray, UInt32Array
from schemas.strings import StringTable, compact_codes

CODE_DTYPE = np.dtype("<u4")
"""The dtype of dictionary-encoded columns. No other column may have it."""


def view_code_columns(data: bytes | bytearray, dtype: np.dtype[Any]) -> UInt32Array:
    """Return a view of the codes in `data` (rows of `dtype`), with one row per string column."""
    columns: UInt32Array = np.frombuffer(data, _build_code_view_dtype(dtype))["codes"].T
    return columns


def compact_tables(dictionary: Sequence[str], *tables: RowArray) -> list[Any]:
    """Return the bytes of each of `tables`, re-encoded, followed by their compacted dictionary."""
    copies = [bytearray(table.tobytes()) for table in tables]
    columns = list(map(view_code_columns, copies, [table.dtype for table in tables]))
    old_codes = [column.astype(np.intp, "C") for column in columns]
    used_codes, new_codes = compact_codes(len(dictionary), 0, *old_codes)
    for column, codes in zip(columns, old_codes, strict=True):
        column[:] = new_codes[codes]
    return [*map(bytes, copies), [dictionary[code] for code in used_codes.tolist()]]


class DictionaryMerger:
    """Merges the dictionaries of several batches. The codes of the last batch do not change."""

    def __init__(self, dictionaries: Sequence[list[str]]) -> None:
        *others, last = dictionaries
        table = StringTable(last)
        *offsets, size = accumulate(map(len, others), initial=0)
        self._offsets = np.array(offsets)
        self._new_codes = np.fromiter(map(table.__getitem__, chain(*others)), CODE_DTYPE, size)
        self.dictionary = table.strings

    def concatenate_rows(self, tables: list[bytes], dtype: np.dtype[Any]) -> bytes:
        """Concatenate `tables`, one per dictionary, with their codes in `self.dictionary`."""
        *others, last = tables
        data = bytearray().join(others)
        columns = view_code_columns(data, dtype)
        offsets = self._offsets.repeat([len(table) // dtype.itemsize for table in others])
        columns[:] = self._new_codes[np.add(columns, offsets, order="C")]
        return b"".join((data, last))


@cache
def _build_code_view_dtype(dtype: np.dtype[np.void]) -> np.dtype[np.void]:
    """Return a view dtype whose only field spans the adjacent string columns of `dtype`."""
    offsets = [
        offset
        for field_dtype, offset, *_ in (dtype.fields or {}).values()
        if field_dtype == CODE_DTYPE
    ]
    assert offsets[-1] - offsets[0] == (len(offsets) - 1) * CODE_DTYPE.itemsize
    spec = {"names": ["codes"], "formats": [(CODE_DTYPE, len(offsets))], "offsets": offsets[:1]}
    return np.dtype({**spec, "itemsize": dtype.itemsize})  # type: ignore[call-overload,no-any-return]
