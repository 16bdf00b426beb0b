"""Counts the successes and trials of the monitored pages and links in a micro-batch of clicks.

A click counts for its route, and also for its page if that is monitored in its own right.

Clicks are counted in a grid with one row per slot, one column for all visitors and one per
monitored segment. The row after the slots collects unmonitored pages and links, and the last row
stays zero. One column collects the unmonitored segments.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from schemas.arrays import Float64Array, Int32Array, Int64Array, RowArray
from schemas.segments import DIMENSION_INDICES, WATCHED_DIMENSIONS, group_segment_columns
from stream.alerting.parameter import Parameter
from stream.alerting.rate_tests import RateTests
from stream.alerting.string_table import PersistentStringTable
from stream.jit.decorators import jit_inline, jit_no_alloc
from stream.jit.hash_table import create_hash_table, find_value, insert_key
from stream.jit.records import KernelRow

_DIMENSION_INDICES = np.array([DIMENSION_INDICES[name] for name in WATCHED_DIMENSIONS])

_KEY, _SUCCESSES_ROW, _TRIALS_ROW, _COLUMN = range(4)
"""The columns of a slot spec.

A key has the code of a link's source above that of its page. A per-segment slot has key 0.
"""
_PAGE_BITS = 32
_PAGE_MASK = 2**_PAGE_BITS - 1
_ROUTE_VIEW, _PAGE_VIEW, _ROUTE_TO_ROUTE, _PAGE_TO_ROUTE, _PAGE_TO_PAGE = _ROLES = range(5)
"""The ways in which one click can be counted."""
_ROLE_COUNT = len(_ROLES)
_UNMONITORED_ROW, _ZERO_ROW = -2, -1
_TOTAL_COLUMN, _UNMONITORED_COLUMN = 1, 0
_FREE_SLOT_SPEC = 0, _ZERO_ROW, _ZERO_ROW, _TOTAL_COLUMN


class ClickCounter:
    """An index from the pages, links and segments of clicks to the slots of `rates`."""

    def __init__(self, strings: PersistentStringTable, rates: RateTests) -> None:
        """Index the parameters of `rates`. Call `add` and `remove` whenever those change."""
        self._strings, self._rates = strings, rates
        self.page_slots: set[int] = set()
        self.link_slots: set[int] = set()
        """The slots of the links that are not restricted to a segment."""
        self._slot_specs = np.tile(_FREE_SLOT_SPEC, (rates.width, 1))
        self._column_by_segment: dict[str, int] = {}
        self._column_by_code = np.zeros((len(WATCHED_DIMENSIONS), 1), np.int32)
        """The grid column by dimension and string code. The last entry covers all higher codes."""
        self._reset_index()
        for parameter in rates.slots:
            self.add(parameter)

    def add(self, parameter: Parameter) -> None:
        slots, intern = self._rates.slots, self._strings.intern
        if missing_count := self._rates.width - len(self._slot_specs):
            self._slot_specs = np.vstack(
                [self._slot_specs, np.tile(_FREE_SLOT_SPEC, (missing_count, 1))]
            )
            self._reset_index()
        slot, trials_slot = slots[parameter], slots[Parameter("page", parameter.pages[:1])]
        if parameter.segment:
            column = self._allocate_column(parameter.segment)
            self._slot_specs[slot] = 0, slots[parameter.without_segment()], trials_slot, column
            return
        source, page = ("", *parameter.pages)[-2:]
        self._slot_specs[slot] = (
            intern(source) << _PAGE_BITS | intern(page),
            slot,
            trials_slot,
            _TOTAL_COLUMN,
        )
        (self.link_slots if source else self.page_slots).add(slot)
        self._unindexed_slots.append(slot)

    def remove(self, slots: list[int]) -> None:
        self._slot_specs[slots] = _FREE_SLOT_SPEC
        self.page_slots.difference_update(slots)
        self.link_slots.difference_update(slots)
        self._reset_index()

    def get_referenced_codes(self) -> list[NDArray[Any]]:
        return [
            *np.divmod(self._slot_specs[:, _KEY], _PAGE_MASK + 1),
            self._column_by_code.nonzero()[1],
        ]

    def count_clicks(
        self, clicks: RowArray, *, lists_page_links: bool = False
    ) -> tuple[Float64Array, Int64Array]:
        """Return the rows of successes and trials by slot, and a key per occurrence of a candidate.

        A candidate is an unmonitored route, or an unmonitored link from a monitored source to a
        route. If `lists_page_links`, its target may also be a monitored page of a template.
        """
        width = len(self._slot_specs)
        counts, candidate_keys = np.empty((2, width)), np.empty(_ROLE_COUNT * len(clicks), np.int64)
        grid = np.zeros((width + 2, len(self._column_by_segment) + 2), np.int32)
        index = self._slot_specs, self._hash_table, np.array(self._unindexed_slots, np.int64)
        clicks = clicks.view(group_segment_columns(clicks.dtype))
        segment_index = _DIMENSION_INDICES, self._column_by_code
        candidate_count = _count_clicks(
            clicks, *index, *segment_index, lists_page_links, grid, counts, candidate_keys
        )
        self._unindexed_slots.clear()
        return counts, candidate_keys[:candidate_count]

    def decode_keys(self, keys: Int64Array) -> Iterator[tuple[str, str, int]]:
        """Yield each distinct key's source ("" for a page), its page, and its count in `keys`."""
        dictionary = self._strings.dictionary
        for key, count in Counter(keys.tolist()).items():
            yield dictionary[key >> _PAGE_BITS], dictionary[key & _PAGE_MASK], count

    def _reset_index(self) -> None:
        self._hash_table = create_hash_table(len(self._slot_specs))
        self._unindexed_slots: list[int] = sorted(self.page_slots | self.link_slots)

    def _allocate_column(self, segment: str) -> int:
        """Return the grid column of `segment`, allocating one on first use."""
        if segment not in self._column_by_segment:
            dimension, _, value = segment.partition("=")
            code, column = self._strings.intern(value), len(self._column_by_segment) + 2
            missing_count = max(code + 2 - self._column_by_code.shape[1], 0)
            self._column_by_code = np.pad(
                self._column_by_code,
                [(0, 0), (0, missing_count)],
                constant_values=_UNMONITORED_COLUMN,
            )
            self._column_by_code[WATCHED_DIMENSIONS.index(dimension), code] = column
            self._column_by_segment[segment] = column
        return self._column_by_segment[segment]


@jit_inline
def _get_key(click: KernelRow, role: int, hash_table: RowArray) -> int:
    """Return the key that `click` counts for in `role`, or 0 if there is none."""
    is_page_target = (role == _PAGE_VIEW) | (role == _PAGE_TO_PAGE)
    target: Any = np.int64(click["page"] if is_page_target else click["route"])
    source: Any = np.int64(
        click["linked_from_route"] if role == _ROUTE_TO_ROUTE else click["linked_from"]
    )
    source *= role >= _ROUTE_TO_ROUTE
    if role == _ROUTE_VIEW:
        is_counted = click["is_first_route_view"]
    elif role == _PAGE_VIEW:
        is_counted = click["is_first_view"]
    elif role == _ROUTE_TO_ROUTE:
        is_counted = click["is_first_route_link"]
    elif role == _PAGE_TO_ROUTE:
        is_counted = click["is_first_page_link"] & (source != click["linked_from_route"])
    else:
        is_counted = source != 0
    if is_counted and is_page_target:
        is_counted = (target != click["route"]) & (find_value(hash_table, target) != 0)
    if is_counted and source:
        is_counted = find_value(hash_table, source) != 0
    key: int = (source << _PAGE_BITS | target) * is_counted
    return key


@jit_no_alloc
def _count_clicks(
    clicks: RowArray,
    slot_specs: Int64Array,
    hash_table: RowArray,
    new_slots: Int64Array,
    dimension_indices: Int64Array,
    column_by_code: Int32Array,
    lists_page_links: bool,
    grid: Int32Array,
    counts: Float64Array,
    candidate_keys: Int64Array,
) -> int:
    """Write the successes and trials of each slot to `counts`. Return the number of candidates.

    `slot_specs` has each slot's key, grid rows and grid column. `hash_table` maps keys to slots,
    and `new_slots` are inserted into it first. `dimension_indices` has the index of each watched
    dimension in a click's `segment`, and `column_by_code` maps its values to columns of `grid`,
    which is zeroed scratch space. `candidate_keys` receives the unmonitored keys.
    """
    for slot in new_slots:
        # The offset makes values non-zero, and maps an absent key to `_UNMONITORED_ROW`.
        insert_key(hash_table, slot_specs[slot, _KEY], slot - _UNMONITORED_ROW)
    candidate_count, max_code = 0, column_by_code.shape[1] - 1
    for index in range(_ROLE_COUNT * len(clicks)):
        click, role = clicks[index // _ROLE_COUNT], index % _ROLE_COUNT
        key = _get_key(click, role, hash_table)
        if key:
            candidate_keys[candidate_count], sign = key, click["sign"]
            slot = find_value(hash_table, key) + _UNMONITORED_ROW
            is_candidate = sign > 0 and (lists_page_links or role != _PAGE_TO_PAGE)
            candidate_count += slot == _UNMONITORED_ROW and is_candidate
            grid[slot, _TOTAL_COLUMN] += sign
            for dimension in range(len(dimension_indices)):
                code = min(np.int64(click["segment"][dimension_indices[dimension]]), max_code)
                grid[slot, column_by_code[dimension, code]] += sign
    for slot in range(len(slot_specs)):
        counts[0, slot] = grid[slot_specs[slot, _SUCCESSES_ROW], slot_specs[slot, _COLUMN]]
        counts[1, slot] = grid[slot_specs[slot, _TRIALS_ROW], slot_specs[slot, _COLUMN]]
    return candidate_count
