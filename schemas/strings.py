"""Dictionary encoding: a column holds integer *codes*, and a list holds each code's string."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import count, islice
from typing import Self

import numpy as np
from numpy.typing import NDArray

from schemas.arrays import Int32Array, IntegerArray

ENTRY_OVERHEAD_BYTES = 150
"""The approximate memory that a `StringTable` uses for an entry, in addition to its characters."""


class StringTable[S: (str, bytes)](defaultdict[S, int]):
    """Assigns consecutive codes to strings, in order of first use.

    ``table[string]`` returns the code of `string` and assigns one if necessary, without running any
    Python code. ``table.get(string)`` never assigns one. ``table.strings[code]`` is the inverse.
    Entries may not be set or deleted directly.
    """

    def __init__(self, strings: Iterable[S] = ()) -> None:
        """Start with the distinct `strings`. Most tables pass ``[""]``, so that 0 means none."""
        self._strings: list[S] = list(strings)
        self._measured_count = self._byte_count = 0
        super().__init__(count(len(self._strings)).__next__)
        self.update(zip(self._strings, count()))

    @property
    def strings(self) -> list[S]:
        """The strings by code. The list includes new entries only once this is read again."""
        if new_count := len(self) - len(self._strings):
            self._strings += reversed(list(islice(reversed(self), new_count)))
        return self._strings

    @property
    def byte_count(self) -> int:
        """The approximate memory that the table uses."""
        self._byte_count += sum(map(len, self.strings[self._measured_count :]))
        self._measured_count = len(self)
        return self._byte_count + ENTRY_OVERHEAD_BYTES * len(self)

    def encode_strings(self, strings: Collection[S]) -> Int32Array:
        """Return the code of each of `strings`, and assign codes to those that are new."""
        return np.fromiter(map(self.__getitem__, strings), np.int32, len(strings))

    def decode_strings(self, codes: IntegerArray) -> list[S]:
        """Return the string of each of `codes`."""
        return list(map(self.strings.__getitem__, codes.tolist()))

    def compact_columns(self, *columns: IntegerArray) -> Self:
        """Return a table of code 0 and the codes in `columns`, and re-encode `columns` in place.

        The value -1, which callers may use as a sentinel, is left unchanged.
        """
        # As an index, -1 selects one extra element after the last code.
        used_codes, new_codes = compact_codes(len(self) + 1, 0, -1, *columns)
        new_codes[-1] = -1
        for column in columns:
            column[:] = new_codes[column]
        return type(self)(self.decode_strings(used_codes[:-1]))


def compact_codes(
    code_count: int, *columns: IntegerArray | int
) -> tuple[NDArray[np.intp], Int32Array]:
    """Renumber the codes that occur in `columns`, all below `code_count`, without gaps.

    Return the used codes in ascending order, and an array that maps each to its new code.
    """
    is_used, new_codes = np.zeros(code_count, np.bool_), np.zeros(code_count, np.int32)
    for codes in columns:
        is_used[codes] = True
    used_codes = is_used.nonzero()[0]
    new_codes[used_codes] = np.arange(len(used_codes))
    return used_codes, new_codes
