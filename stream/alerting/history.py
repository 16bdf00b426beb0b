"""A bounded history of a site's clicks or sessions, for diagnosing changes after detection.

All recent micro-batches are stored. Older ones are downsampled, so that the history of a busy site
still covers several days.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from schemas.arrays import Float64Array, Int64Array, RowArray, UInt32Array
from schemas.batches import Clicks, Sessions, concatenate_ranges
from schemas.times import DAY
from stream.alerting.history_rows import ClickRows, SessionPageSequences
from stream.alerting.parameter import parse_segment
from stream.alerting.statistics.scores import FloatOrArray
from stream.alerting.string_table import PersistentStringTable
from stream.core.stage import Stage
from stream.core.state import Table, ValueState

HISTORY_RETENTION_S = 7 * DAY
DOWNSAMPLED_SPAN_S = 4 * DAY
MIN_CHANGED_SHARE = 0.03
"""A route that gains or loses less than this share of its views keeps its rates."""


class MicroBatch[T: (ClickRows, SessionPageSequences)](
    Struct, array_like=True, forbid_unknown_fields=True
):
    """The items of one slide, or of as many consecutive slides as a test needs on a quiet site."""

    start: int
    end: int
    items: T


class ParameterEvents(NamedTuple):
    """The individual trials and successes of one parameter, as parallel arrays."""

    event_time: Float64Array
    successes: Float64Array
    trials: Float64Array
    segments: RowArray
    """Has a column of string codes for each segment dimension."""
    strings: PersistentStringTable

    @classmethod
    def from_rows(
        cls,
        rows: RowArray,
        successes: NDArray[Any],
        trials: NDArray[Any],
        strings: PersistentStringTable,
    ) -> ParameterEvents:
        return cls(
            rows["event_time"].astype(float),
            successes.astype(float),
            trials.astype(float),
            rows,
            strings,
        )

    def restrict_to_segment(self, segment: str | None) -> ParameterEvents:
        """Return a copy with zero weight for events outside `segment`."""
        if not segment:
            return self
        masks = [
            self.segments[dimension] == self.strings.find_code(value)
            for dimension, value in parse_segment(segment)
        ]
        return self.apply_mask(np.logical_and.reduce(masks))

    def drop_late_successes(self, onset: int) -> ParameterEvents:
        """Return a copy of these clicks without the successes since `onset` of earlier trials."""
        visit_ids, is_recent = self.segments["visit_id"], self.event_time >= onset
        recent_visit_ids = visit_ids[is_recent & (self.trials != 0)]
        is_late = is_recent & ~np.isin(visit_ids, recent_visit_ids)
        return self._replace(successes=self.successes * ~is_late)

    def apply_mask(self, mask: FloatOrArray) -> ParameterEvents:
        """Return a copy in which events where `mask` is false have weight zero."""
        return self._replace(successes=self.successes * mask, trials=self.trials * mask)


def select_usable_slides[B: (Clicks, Sessions)](
    batch: B, bounds: list[int], usable: list[bool]
) -> tuple[B, list[int]]:
    """Return the rows of `batch` in the slides marked `usable`, and each slide's row count."""
    sizes = [
        (end - start) * is_usable
        for (start, end), is_usable in zip(pairwise(bounds), usable, strict=True)
    ]
    if sum(sizes) < bounds[-1]:
        batch = batch[concatenate_ranges(np.array(bounds[:-1]), np.array(sizes))]
    return batch, sizes


def find_changed_routes(
    old_routes: UInt32Array, new_routes: UInt32Array, dictionary: list[str]
) -> set[str]:
    """Return the routes whose share of the views differs between two routings of one history."""
    old, new = (np.bincount(codes, minlength=len(dictionary)) for codes in (old_routes, new_routes))
    is_changed = np.abs(old - new) > MIN_CHANGED_SHARE * np.maximum(old, new)
    return {dictionary[code] for code in np.flatnonzero(is_changed).tolist()} - {""}


class EventHistory[T: (ClickRows, SessionPageSequences)]:
    """Assembles slides into micro-batches, and stores the processed micro-batches."""

    def __init__(self, stage: Stage, name: str, row_type: type[T], capacity: int) -> None:
        """Store up to `capacity` recent items, and as many downsampled older ones."""
        self._row_type: type[T] = row_type
        self._capacity = capacity
        batch_type = MicroBatch[row_type]  # type: ignore[valid-type]
        self._open: ValueState[MicroBatch[T]] = stage.declare_value(
            f"{name}_open", MicroBatch(0, 0, row_type()), batch_type
        )
        self._recent: Table[int, MicroBatch[T]] = stage.declare_table(f"{name}_recent", batch_type)
        self._downsampled: Table[int, MicroBatch[T]] = stage.declare_table(
            f"{name}_downsampled", batch_type
        )
        self._recent_size = self._downsampled_size = 0

    def load(self) -> None:
        """Recompute the item counts after a restore."""
        self._recent_size = sum(len(batch.items) for batch in self._recent.values())
        self._downsampled_size = sum(len(batch.items) for batch in self._downsampled.values())

    def get_referenced_codes(self) -> list[NDArray[Any]]:
        """Return every column of string codes, as roots for garbage collection."""
        return self.get_all_items().get_code_columns()

    def assemble_batches(
        self, items: T, sizes: list[int], starts: list[int], slide_s: int, min_item_count: int
    ) -> dict[int, MicroBatch[T]]:
        """Append `items` to the open micro-batch, which closes once it has `min_item_count` items.

        It closes only at the end of a slide. `sizes` and `starts` have each slide's item count and
        start time. Return the closed micro-batches, keyed by the index of their last slide.
        """
        ends, batches, consumed = list(accumulate(sizes)), {}, 0
        batch = self._open.value
        while consumed < ends[-1]:
            last_slide = bisect_left(
                ends, min(consumed + min_item_count - len(batch.items), ends[-1])
            )
            start = batch.start if len(batch.items) else starts[bisect_right(ends, consumed)]
            part = (
                items.slice_rows(consumed, ends[last_slide])
                if ends[last_slide] - consumed < len(items)
                else items
            )
            joined = self._row_type.join([batch.items, part])
            batch = MicroBatch(start, starts[last_slide] + slide_s, joined)
            consumed = ends[last_slide]
            if len(joined) >= min_item_count:
                batches[last_slide], batch = batch, MicroBatch(0, 0, self._row_type())
        self._open.set(batch)
        return batches

    def append_batch(self, batch: MicroBatch[T]) -> None:
        """Store `batch`, downsampling or evicting the oldest micro-batches."""
        recent = self._recent
        downsampled = self._downsampled
        cutoff_time = batch.start - HISTORY_RETENTION_S
        recent.put(batch.start, batch)
        self._recent_size += len(batch.items)
        while self._recent_size > self._capacity or next(iter(recent)) < cutoff_time:
            evicted = recent.remove(next(iter(recent)))
            self._recent_size -= len(evicted.items)
            spacing_s = DOWNSAMPLED_SPAN_S * len(evicted.items) // self._capacity
            if evicted.start >= next(reversed(downsampled), 0) + spacing_s:
                self._downsampled_size += len(downsampled.put(evicted.start, evicted).items)
        while downsampled and (
            self._downsampled_size > self._capacity or next(iter(downsampled)) < cutoff_time
        ):
            self._downsampled_size -= len(downsampled.remove(next(iter(downsampled))).items)

    def get_all_items(self) -> T:
        """Return the items of the stored micro-batches and of the open one, oldest first."""
        return self._join_items(chain(self._iter_batches(), [self._open.value]))

    def get_item_start_times(self) -> Int64Array:
        """Return the start of the micro-batch of each item of `get_all_items`."""
        batches = list(chain(self._iter_batches(), [self._open.value]))
        return np.repeat([batch.start for batch in batches], [len(b.items) for b in batches])

    def replace_items(self, items: T) -> None:
        """Replace the items of `get_all_items` by the same number of `items`."""
        offset = 0
        for table in (self._downsampled, self._recent, self._open):
            for key, batch in table.items():
                part = items.slice_rows(offset, offset := offset + len(batch.items))
                if part != batch.items:
                    batch.items = part
                    table.mark_dirty(key)

    def clear(self) -> None:
        for table in (self._downsampled, self._recent):
            for key in list(table):
                table.remove(key)
        self._open.set(MicroBatch(0, 0, self._row_type()))
        self.load()

    def count_blocks(self, block_s: int) -> int:
        """Return the number of intervals of `block_s` seconds in which a micro-batch starts."""
        return len({batch.start // block_s for batch in self._iter_batches()})

    def sample_items(self, complete_since: int, sample_size: int) -> T:
        """Return all items since `complete_since`, and about `sample_size` earlier ones."""
        step = (self._downsampled_size + self._recent_size) // sample_size + 1
        batches = enumerate(self._iter_batches())
        return self._join_items(
            batch for index, batch in batches if batch.end > complete_since or not index % step
        )

    def get_items(self, since: int = 0) -> T:
        """Return the items of the micro-batches that start at or after `since`, oldest first."""
        return self._join_items(batch for batch in self._iter_batches() if batch.start >= since)

    def _iter_batches(self) -> Iterable[MicroBatch[T]]:
        return chain(self._downsampled.values(), self._recent.values())

    def _join_items(self, batches: Iterable[MicroBatch[T]]) -> T:
        return self._row_type.join([batch.items for batch in batches])
