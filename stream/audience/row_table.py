"""A state table whose rows are a structured array that kernels look up and modify by key."""

from typing import Any, NamedTuple

import numpy as np
from msgspec import msgpack

from schemas.arrays import Int64Array, RowArray
from stream.core.state import Table
from stream.jit.decorators import jit_inline, jit_no_alloc
from stream.jit.hash_table import create_hash_table, delete_key, find_value, insert_key
from stream.jit.records import KernelRow

ROW_HEADER = [
    ("key", "<i8"),
    ("updated_at", "<i8"),
    ("is_live", "?"),
    ("is_dirty", "?"),  # changed since the last checkpoint
    ("is_stored", "?"),  # present in the last checkpoint
]
"""The first columns of every dtype of a `RowTable`."""
MIN_CAPACITY = 1024
USED, LIVE = 0, 1


class KeyedRows(NamedTuple):
    """The arrays of a `RowTable`. Row 0 stays zeroed, and stands for an absent key."""

    rows: RowArray
    buckets: RowArray
    counts: Int64Array
    """The number of rows that are `USED`, including row 0 and deleted rows, and that are `LIVE`."""


class RowTable(Table[int, bytes]):
    """Rows of `dtype` by key. They are held in `arrays`, not in the dict."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        super().__init__(bytes)
        self._deleted_keys: set[int] = set()
        self._rebuild(np.zeros(0, dtype), 0)

    def __len__(self) -> int:
        return int(self.arrays.counts[LIVE])

    def reserve(self, row_count: int) -> None:
        """Ensure capacity for `row_count` more rows."""
        if self.arrays.counts[USED] + row_count > len(self.arrays.rows):
            self._drop_deleted_rows(row_count)

    def evict_oldest(self, max_count: int) -> None:
        """If there are over `max_count` rows, keep only the most recently updated, at most 3/4."""
        if len(self) > max_count:
            rows = self._get_used_rows()
            times = np.sort(rows["updated_at"][rows["is_live"]])
            rows["is_live"] &= rows["updated_at"] > times[-(3 * max_count // 4) - 1]
            self._drop_deleted_rows(0)

    def take_changes(self, full: bool) -> list[tuple[bytes, bytes | None]]:
        self._collect_deleted_keys()
        rows = self._get_used_rows()
        is_incremental = self.is_tracking and not full
        indices = np.flatnonzero(rows["is_live"] & (rows["is_dirty"] | (not is_incremental)))
        rows["is_dirty"][indices], rows["is_stored"][indices] = False, True
        changed = rows.take(indices)
        keys = changed["key"].tolist()
        values = changed.view((np.void, changed.itemsize)).tolist()
        deleted_keys = sorted(self._deleted_keys.difference(keys)) if is_incremental else []
        self._deleted_keys, self.is_tracking = set(), True
        return [
            *zip(map(msgpack.encode, keys), map(msgpack.encode, values), strict=True),
            *((msgpack.encode(key), None) for key in deleted_keys),
        ]

    def restore(self, entries: list[tuple[int, bytes]]) -> None:
        data = b"".join(value for _, value in entries)
        self._rebuild(np.frombuffer(data, self.arrays.rows.dtype), 0)
        self.is_tracking = True

    def _get_used_rows(self) -> RowArray:
        return self.arrays.rows[: self.arrays.counts[USED]]

    def _collect_deleted_keys(self) -> None:
        rows = self._get_used_rows()
        self._deleted_keys.update(rows["key"][rows["is_stored"] & ~rows["is_live"]].tolist())
        rows["is_stored"] &= rows["is_live"]

    def _drop_deleted_rows(self, spare_count: int) -> None:
        self._collect_deleted_keys()
        rows = self._get_used_rows()
        self._rebuild(rows.compress(rows["is_live"]), spare_count)

    def _rebuild(self, live_rows: RowArray, spare_count: int) -> None:
        """Replace `arrays` by `live_rows`, with capacity for at least `spare_count` more."""
        count = len(live_rows)
        rows = np.zeros(2 * (count + spare_count) + MIN_CAPACITY, live_rows.dtype)
        rows[1 : count + 1].view(np.uint8)[:] = live_rows.view(np.uint8)
        self.arrays = KeyedRows(rows, create_hash_table(len(rows)), np.array([count + 1, count]))
        _index_keys(self.arrays.buckets, live_rows["key"].copy())


@jit_no_alloc
def _index_keys(buckets: RowArray, keys: Int64Array) -> None:
    for index in range(len(keys)):
        insert_key(buckets, keys[index], index + 1)


@jit_inline
def has_capacity(table: KeyedRows, row_count: int, max_live_count: int) -> bool:
    """Return whether `row_count` more rows fit, and at most `max_live_count` are live."""
    has_space = table.counts[USED] + row_count <= len(table.rows)
    return bool(has_space and table.counts[LIVE] <= max_live_count)


@jit_inline
def get_row(table: KeyedRows, key: int) -> KernelRow:
    """Return the row of `key`, or the zeroed row 0. Set `is_dirty` after modifying it."""
    return table.rows[find_value(table.buckets, key)]


@jit_inline
def get_or_create_row(table: KeyedRows, key: int) -> KernelRow:
    """Return the row of `key`, marked as dirty. A new row is zeroed apart from its header."""
    index = find_value(table.buckets, key)
    if not index:
        index = table.counts[USED]
        table.counts[USED] += 1
        table.counts[LIVE] += 1
        insert_key(table.buckets, key, index)
    row: KernelRow = table.rows[index]
    row.key, row.is_live, row.is_dirty = key, True, True
    return row


@jit_inline
def delete_row(table: KeyedRows, key: int) -> None:
    """Delete the row of `key`, if present."""
    row = get_row(table, key)
    if row.is_live:
        row.is_live = False
        table.counts[LIVE] -= 1
        delete_key(table.buckets, key)
