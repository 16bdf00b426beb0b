"""A persistent string table for the event histories, whose codes outlive a batch.

Unlike `schemas.strings.StringTable`, it frees codes one at a time and never renumbers the rest, so
garbage collection does not rewrite the stored histories.

The empty string has code 0. Other codes depend on how the input was batched, so no result may
depend on them.
"""

from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from schemas.arrays import UInt32Array
from schemas.string_columns import CODE_DTYPE
from schemas.strings import compact_codes
from stream.core.state import Table

NO_CODE = -1
MIN_SLACK, SLACK_RATIO = 500, 0.2
"""By how many strings, plus what fraction, the table may grow between garbage collections."""


class PersistentStringTable:
    """Assigns codes to strings, and stores them in `table`. `dictionary` is indexed by code."""

    def __init__(self, table: Table[int, str]) -> None:
        self._table = table
        self.version = 0
        """Changes whenever a string gains or loses its code."""
        self.load()

    def load(self) -> None:
        self.dictionary = [
            self._table.get(code, "") for code in range(max(self._table, default=0) + 1)
        ]
        self._codes = {"": 0} | {string: code for code, string in self._table.items()}
        self._free_codes = [
            code for code in range(len(self.dictionary) - 1, 0, -1) if code not in self._table
        ]
        self._collection_threshold = MIN_SLACK
        self.version += 1

    @property
    def needs_collection(self) -> bool:
        return len(self._table) > self._collection_threshold

    def find_code(self, string: str) -> int:
        """Return the code of `string`, or `NO_CODE`."""
        return self._codes.get(string, NO_CODE)

    def intern(self, string: str) -> int:
        """Return the code of `string`, assigning one if necessary."""
        if (code := self._codes.get(string)) is None:
            if not self._free_codes:
                self._free_codes.append(len(self.dictionary))
                self.dictionary.append("")
            code = self._codes[string] = self._free_codes.pop()
            self.dictionary[code] = self._table.put(code, string)
            self.version += 1
        return code

    def recode_columns(self, dictionary: list[str], columns: list[NDArray[Any]]) -> None:
        """Replace the indices into `dictionary` in `columns` with this table's codes, in place."""
        indices = [column.astype(np.intp, "C") for column in columns]
        used_codes, new_codes = compact_codes(len(dictionary), 0, *indices)
        used_strings = [dictionary[code] for code in used_codes[1:].tolist()]
        codes = list(map(self._codes.get, used_strings, repeat(0)))
        if not all(codes):
            codes = [
                code or self.intern(string)
                for code, string in zip(codes, used_strings, strict=True)
            ]
        new_codes[used_codes[1:]] = codes
        for column, index in zip(columns, indices, strict=True):
            column[:] = new_codes.take(index)

    def map_codes(self, function: Callable[[str], str], codes: UInt32Array) -> UInt32Array:
        """Return the code of `function(string)` for the string of each of `codes`."""
        used_codes, indices = compact_codes(len(self.dictionary), codes)
        results = map(function, map(self.dictionary.__getitem__, used_codes.tolist()))
        mapped: UInt32Array = np.array(list(map(self.intern, results)), CODE_DTYPE)[indices[codes]]
        return mapped

    def collect_garbage(self, columns: Iterable[NDArray[Any]]) -> None:
        """Remove the strings whose codes are in none of `columns`. Other codes are unchanged."""
        is_unused = np.ones(len(self.dictionary), bool)
        is_unused[[0, *self._free_codes]] = False
        for column in columns:
            is_unused[column.astype(np.intp, "C")] = False
        for code in is_unused.nonzero()[0].tolist():
            del self._codes[self._table.remove(code)]
            self.dictionary[code] = ""
            self._free_codes.append(code)
        self.version += 1
        self._collection_threshold = MIN_SLACK + int(len(self._table) * (1 + SLACK_RATIO))
