"""The base of the batches that consist of one table of rows and its dictionary."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from schemas.arrays import Int64Array, RowArray
from schemas.segments import DIMENSIONS
from schemas.string_columns import CODE_DTYPE, DictionaryMerger, compact_tables

SEGMENT_COLUMNS = [(name, CODE_DTYPE) for name in DIMENSIONS]


def create_empty_dictionary() -> list[str]:
    return [""]


class RowBatch(Struct, array_like=True, dict=True, forbid_unknown_fields=True):
    """Events that can be retracted. `data` holds rows of the subclass's `DTYPE`."""

    DTYPE: ClassVar[np.dtype[np.void]]

    data: bytes = b""
    dictionary: list[str] = field(default_factory=create_empty_dictionary)

    @cached_property
    def rows(self) -> RowArray:
        return np.frombuffer(self.data, self.DTYPE)

    @property
    def emission_times(self) -> Int64Array:
        """The time of each retraction, and the event time of each other row."""
        retracted_at = self.rows["retracted_at"]
        return np.where(retracted_at, retracted_at, self.rows["event_time"])

    def __len__(self) -> int:
        return len(self.data) // self.DTYPE.itemsize

    def __getitem__(self, selection: slice | NDArray[Any]) -> Self:
        """Return the rows at `selection`, a slice or an array of row indices."""
        rows = self.rows[selection] if isinstance(selection, slice) else self.rows.take(selection)
        return type(self)(rows.tobytes(), self.dictionary)

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        """Concatenate `batches` and merge their dictionaries."""
        if len(batches := [batch for batch in batches if batch.data]) <= 1:
            return batches[0] if batches else cls()
        merger = DictionaryMerger([batch.dictionary for batch in batches])
        return cls(
            merger.concatenate_rows([batch.data for batch in batches], cls.DTYPE), merger.dictionary
        )

    def compact(self) -> Self:
        """Return a copy whose dictionary holds only the strings that its rows use."""
        if not self.data:
            return type(self)()
        return type(self)(*compact_tables(self.dictionary, self.rows))
