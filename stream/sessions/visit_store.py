"""The open visits of a site as a state table: their memory, strings and serialized form."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
from msgspec import msgpack
from numpy.typing import NDArray

from schemas.arrays import Int64Array, RowArray
from schemas.segments import DIMENSIONS
from schemas.strings import StringTable
from schemas.times import MAX_WATERMARK
from stream.core.state import Table
from stream.jit.hash_table import create_hash_table, grow_hash_table
from stream.sessions import visit_kernels as kernels
from stream.sessions.dtypes import (
    COUNTERS_DTYPE,
    EXTERNAL,
    STRING_COLUMNS,
    VISIT_DTYPE,
    VISIT_EVENT_DTYPE,
    VisitArrays,
)
from stream.sessions.segments import ARRIVAL_INDICES
from stream.sessions.visit_kernels import FREE_SLOT_EXPIRY

MAX_OPEN_VISITS = 1_000_000
"""Above this many open visits, those that have been idle longest are closed early."""
MAX_UNUSED_STRINGS = 100_000
"""How many unused strings may accumulate, in addition to as many as are in use."""
MAX_UNUSED_EVENTS = 200_000
CHUNK_EVENTS = 20_000
"""The approximate number of events that are copied out at a time."""
CHUNK_VISITS = 1_000
"""The number of visits that are restored at a time."""

type SerializedVisit = tuple[list[Any], list[list[Any]]]
"""The column values of a visit and of each of its events, with strings decoded."""
_TRANSIENT_COLUMNS = (
    "previous",
    "last_event",
    "index_key",
    "index_previous",
    "index_next",
    "is_dirty",
    "is_stored",
)
_STORED_DIMENSIONS = {VISIT_DTYPE: range(len(DIMENSIONS)), VISIT_EVENT_DTYPE: ARRIVAL_INDICES}


class VisitStore(Table[int, Any]):
    """A table of open visits by key. They are held in the arrays of `state`, not in the dict."""

    def __init__(self, value_type: Any) -> None:
        super().__init__(value_type)
        self.strings = StringTable([""])
        self._reset_arrays()
        self._deleted_keys: dict[int, None] = {}
        """The keys of closed visits that the last checkpoint still holds."""
        self._restore_buffer: list[SerializedVisit] = []
        self._max_string_count = MAX_UNUSED_STRINGS

    def __len__(self) -> int:
        return int(self.counters["visit_count"])

    def _reset_arrays(self) -> None:
        self.state = VisitArrays(
            visits=np.zeros(1, VISIT_DTYPE),
            expiry_times=np.full(1, FREE_SLOT_EXPIRY),
            events=np.zeros(1, VISIT_EVENT_DTYPE),
            buckets=create_hash_table(1),
            counters=np.zeros(1, COUNTERS_DTYPE),
        )
        self.counters = self.state.counters[0]
        self.counters["next_expiry_time"] = FREE_SLOT_EXPIRY

    def reserve(self, visit_count: int, event_count: int) -> VisitArrays:
        """Ensure capacity for `visit_count` more visits and `event_count` more events."""
        visits, expiry_times, events, buckets, counters = self.state
        open_count = int(self.counters["visit_count"])
        if (required := open_count + visit_count + 1) > len(visits):
            visits = _grow_array(visits, required)
            free_slots = np.full(len(visits) - len(expiry_times), FREE_SLOT_EXPIRY)
            expiry_times = np.append(expiry_times, free_slots)
        if (required := self.counters["event_count"] + event_count + 1) > len(events):
            events = _grow_array(events, required)
        # The new keys are a worst case, so they may fill the table beyond its usual load factor.
        key_count = open_count + int(
            self.counters["alias_count"] + self.counters["index_key_count"]
        )
        buckets = grow_hash_table(buckets, key_count + (visit_count + event_count) // 2 + 1)
        self.state = VisitArrays(visits, expiry_times, events, buckets, counters)
        return self.state

    def find_slots(self, max_expiry_time: int = MAX_WATERMARK) -> Int64Array:
        """Return the slots of the visits that expire by `max_expiry_time`, by default all."""
        return (self._get_expiry_times() <= max_expiry_time).nonzero()[0]

    def _get_expiry_times(self) -> Int64Array:
        return self.state.expiry_times[: self.counters["max_slot"] + 1]

    def iter_expired_slots(self, watermark: int) -> Iterator[Int64Array]:
        """Yield chunks of the slots that expire by `watermark` or exceed `MAX_OPEN_VISITS`.

        The caller must remove each chunk before it takes the next.
        """
        if self.counters["next_expiry_time"] <= watermark:
            yield from self._split_into_chunks(self.find_slots(watermark))
            self.counters["next_expiry_time"] = self._get_expiry_times().min()
        if (excess := self.counters["visit_count"] - MAX_OPEN_VISITS) > 0:
            expiry_times = self.state.expiry_times
            slots = self.find_slots(np.partition(expiry_times, excess)[excess])
            order = np.lexsort((self.state.visits["key"][slots], expiry_times[slots]))
            yield from self._split_into_chunks(slots[order[:excess]])

    def remove_visits(self, slots: Int64Array) -> tuple[RowArray, RowArray]:
        """Free the visits in `slots`, and return copies of their rows and of their events."""
        visits, events = self._copy_out(slots, should_free=True)
        if self.is_tracking:
            self._deleted_keys.update(dict.fromkeys(visits["key"][visits["is_stored"]].tolist()))
        return visits, events

    def shrink_arrays(self) -> None:
        """Reallocate the arrays if most of their events are free, as after a traffic spike."""
        if self.counters["max_event_index"] > 4 * self.counters["event_count"] + MAX_UNUSED_EVENTS:
            self._rebuild_arrays()

    def _rebuild_arrays(self) -> None:
        visits, events = self._copy_out(self.find_slots(), should_free=False)
        self._reset_arrays()
        kernels.insert_visits(self.reserve(len(visits), len(events)), visits, events)

    def compact_strings(self) -> bool:
        """Drop unused strings if there are many. Return whether `strings` was replaced."""
        if len(self.strings) <= self._max_string_count:
            return False
        visits = self.state.visits[: self.counters["max_slot"] + 1]
        events = self.state.events[: self.counters["max_event_index"] + 1]
        columns = [rows[name] for rows in (visits, events) for name in STRING_COLUMNS[rows.dtype]]
        self.strings = self.strings.compact_columns(*columns)
        self._max_string_count = 2 * len(self.strings) + max(MAX_UNUSED_STRINGS, len(events) // 8)
        self._rebuild_arrays()  # The keys of the page index contain codes.
        return True

    def serialize_visits(self, visits: RowArray, events: RowArray) -> list[SerializedVisit]:
        """Convert the result of `remove_visits` to a form that does not depend on `strings`."""
        rows, event_rows = self._decode_rows(visits), self._decode_rows(events)
        sizes = visits["event_count"].tolist()
        return [
            (row, list(islice(event_rows, size))) for row, size in zip(rows, sizes, strict=True)
        ]

    def add_visits(
        self, serialized: Sequence[SerializedVisit], *, is_restored: bool = False
    ) -> None:
        """Open the `serialized` visits. Unless `is_restored`, mark them as dirty."""
        visits = self._encode_rows([visit for visit, _ in serialized], VISIT_DTYPE)
        events = self._encode_rows(
            list(chain.from_iterable(events for _, events in serialized)), VISIT_EVENT_DTYPE
        )
        if visits["event_count"].tolist() != [len(events) for _, events in serialized]:
            raise ValueError("a stored visit's event_count differs from its number of events")
        visits["is_stored"], visits["is_dirty"] = is_restored, not is_restored
        kernels.insert_visits(self.reserve(len(visits), len(events)), visits, events)

    def take_changes(self, full: bool) -> list[tuple[bytes, bytes | None]]:
        is_incremental = self.is_tracking and not full
        slots = self._find_changed_slots() if is_incremental else self.find_slots()
        entries = self._checkpoint_slots(slots)
        deleted_keys = () if full else self._deleted_keys
        self._deleted_keys, self.is_tracking = {}, True
        return entries + [(msgpack.encode(key), None) for key in deleted_keys]

    def take_oldest_changes(self, max_count: int) -> list[tuple[bytes, bytes | None]]:
        if len(self._deleted_keys) > max_count:
            deleted_keys = list(islice(self._deleted_keys, max_count))
            for key in deleted_keys:
                del self._deleted_keys[key]
            return [(msgpack.encode(key), None) for key in deleted_keys]
        slots = self._find_changed_slots()
        if self.is_tracking and len(slots) > max_count:
            return self._checkpoint_slots(slots[:max_count])
        return []

    def decode_value(self, value: bytes) -> None:
        """Decode a stored visit. Visits are opened in chunks, to bound the memory of a restore."""
        self._restore_buffer.append(self._decoder.decode(value))
        if len(self._restore_buffer) >= CHUNK_VISITS:
            self.restore([])

    def restore(self, entries: list[tuple[int, Any]]) -> None:
        if self._restore_buffer:
            self.add_visits(self._restore_buffer, is_restored=True)
        self._restore_buffer, self.is_tracking = [], True

    def _find_changed_slots(self) -> Int64Array:
        return np.flatnonzero(self.state.visits["is_dirty"][: self.counters["max_slot"] + 1])

    def _split_into_chunks(self, slots: Int64Array) -> list[Int64Array]:
        """Split `slots` into nonempty chunks of about `CHUNK_EVENTS` events."""
        if self.counters["event_count"] + len(slots) <= CHUNK_EVENTS:
            return [slots] if len(slots) else []
        chunk_ids = (self.state.visits["event_count"][slots] + 1).cumsum() // CHUNK_EVENTS
        return [
            chunk for chunk in np.split(slots, np.flatnonzero(np.diff(chunk_ids)) + 1) if len(chunk)
        ]

    def _copy_out(self, slots: Int64Array, *, should_free: bool) -> tuple[RowArray, RowArray]:
        visits = self.state.visits.take(slots)
        events = np.empty(visits["event_count"].sum(), VISIT_EVENT_DTYPE)
        kernels.copy_out_events(self.state, slots, events, should_free)
        return visits, events

    def _checkpoint_slots(self, slots: Int64Array) -> list[tuple[bytes, bytes | None]]:
        """Return the encoded key and value of each visit in `slots`, and mark it as stored."""
        entries: list[tuple[bytes, bytes | None]] = []
        for chunk in self._split_into_chunks(slots):
            visits, events = self._copy_out(chunk, should_free=False)
            serialized = self.serialize_visits(visits, events)
            for key, visit in zip(visits["key"].tolist(), serialized, strict=True):
                self._deleted_keys.pop(key, None)
                entries.append((msgpack.encode(key), msgpack.encode(visit)))
        self.state.visits["is_stored"][slots], self.state.visits["is_dirty"][slots] = True, False
        return entries

    def _decode_rows(self, rows: RowArray) -> Iterator[Any]:
        """Yield the stored columns of each of `rows`, with strings instead of codes."""
        strings, columns = self.strings.strings, []
        for column, is_string in _iter_stored_columns(rows):
            values = column.tolist()
            if is_string:
                values = [None if code == EXTERNAL else strings[code] for code in values]
            columns.append(values)
        return zip(*columns, strict=True)

    def _encode_rows(self, values: list[list[Any]], dtype: np.dtype[Any]) -> RowArray:
        """Build an array of `dtype` from `values`, the inverse of `_decode_rows`."""
        rows, strings = np.zeros(len(values), dtype), self.strings
        stored_columns = zip(*values, strict=True)
        for (column, is_string), stored in zip(
            _iter_stored_columns(rows), stored_columns, strict=bool(values)
        ):
            if is_string:
                column[:] = [EXTERNAL if string is None else strings[string] for string in stored]
            else:
                column[:] = stored
        return rows


def _iter_stored_columns(rows: RowArray) -> Iterator[tuple[NDArray[Any], bool]]:
    """Yield a view of each stored column of the visits or events `rows`, and whether it has codes.

    The segment is stored as one column per dimension.
    """
    for name in rows.dtype.names or ():
        if name == "segment":
            for index in _STORED_DIMENSIONS[rows.dtype]:
                yield rows[name][:, index], True
        elif name not in _TRANSIENT_COLUMNS:
            yield rows[name], name in STRING_COLUMNS[rows.dtype]


def _grow_array(array: RowArray, required: int) -> RowArray:
    """Return a copy of `array` with over `required` rows. Unwritten rows take no real memory."""
    grown = np.zeros(required * 5 // 4 + 1, array.dtype)
    grown.view(np.uint8)[: array.nbytes] = array.view(np.uint8)
    return grown
