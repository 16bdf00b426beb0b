"""Sequence search constrained by time gaps, templates and links (MiDAS section 7).

The tree is the same as the engine's, but a branch is abandoned as soon as no descendant could be
reported. That is sound because a pattern inherits the gaps and links of its prefix, and a template
is matched from left to right. Time gaps need every position at which a prefix can end, whereas the
engine keeps only the first in each visit.

The threshold rises to the lowest count at which the matching patterns fit the budget, and the nodes
that lead to them fit `NODES_PER_PATTERN` times the budget.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from schemas.arrays import Int64Array, UInt32Array
from schemas.settings.templates import get_item_field
from stream.jit.decorators import jit_cached
from stream.mining.engine import COUNT, ROOT, SEQUENCE_ARC
from stream.mining.packing import PackedRecords, pack_records
from stream.mining.records import SKIPPED, EncodedRecords
from stream.mining.templates import START_STATE, TemplateMatcher
from stream.mining.tree import (
    MiningResult,
    OverBudgetError,
    build_ordered_tree,
    find_frequent_items,
)

NODES_PER_PATTERN = 20
MAX_NODES = 2_000_000
ANY_GAP = (0, 2**62)


class SearchConstraints(NamedTuple):
    """The conditions that a reported sequence must satisfy."""

    matcher: TemplateMatcher
    may_follow: Callable[[str, str], bool] | None = None
    """Whether the second page may directly follow the first within one visit of a pattern."""
    gap_range_s: tuple[int, int] = ANY_GAP
    """The minimum and maximum time between consecutive pages of a pattern within one visit."""
    times: Int64Array | None = None
    """The event time of each token of the records, non-decreasing within a visit."""


class _SearchBranch(NamedTuple):
    """A node that is still to be expanded, its matcher state, and every position where it ends."""

    node: int
    state: int
    ends: UInt32Array


def discover_constrained(
    records: EncodedRecords,
    min_count: int,
    budget: int,
    max_length: int,
    constraints: SearchConstraints,
    *,
    fail_over_budget: bool = False,
) -> MiningResult:
    """Like `discover_patterns`, but report only the sequences that satisfy `constraints`."""
    search = _ConstrainedSearch(records, min_count, max_length, constraints)
    max_nodes = min(NODES_PER_PATTERN * budget, MAX_NODES)
    node_histogram: Counter[int] = Counter()
    match_histogram: Counter[int] = Counter()
    node_total = match_total = 0
    for count, is_match in search.generate_nodes():
        node_histogram[count] += 1
        match_histogram[count] += is_match
        node_total, match_total = node_total + 1, match_total + is_match
        while match_total > budget or node_total > max_nodes:
            if fail_over_budget:
                raise OverBudgetError
            node_total -= node_histogram.pop(search.min_count, 0)
            match_total -= match_histogram.pop(search.min_count, 0)
            search.min_count += 1
    rows = np.array(search.rows, np.int64)
    result, order = build_ordered_tree(records, search.names, rows, min_count, search.min_count)
    return result._replace(report_mask=np.array(search.report_mask)[order])


class _ConstrainedSearch:
    """A depth-first search that builds the tree's rows while the caller adjusts `min_count`."""

    def __init__(
        self,
        records: EncodedRecords,
        min_count: int,
        max_length: int,
        constraints: SearchConstraints,
    ) -> None:
        self.min_count = min_count
        """The caller may raise this between nodes."""
        self.names, item_of = find_frequent_items(records, min_count)
        self.rows = [(ROOT, 0, records.record_count, 0)]
        """One row per node, with the engine's first four columns."""
        self.report_mask = [False]
        self._max_length, self._constraints = max_length, constraints
        self._is_page = [get_item_field(name) is None for name in self.names]
        self._packed, self._record_count = pack_records(records, item_of)
        starts = self._packed.bounds[: self._record_count + 1]
        self._times = np.zeros(starts[-1], np.int64)
        if constraints.times is not None:
            token_indices = np.flatnonzero(records.tokens >= 0)
            token_indices = token_indices[item_of[records.tokens[token_indices]] != SKIPPED]
            item_positions = np.delete(np.arange(starts[-1]), starts[:-1])
            self._times[item_positions] = constraints.times[token_indices]
        self._matches = np.empty((2, 2 * len(self._times)), np.uint32)

    def generate_nodes(self) -> Iterator[tuple[int, bool]]:
        """Create the nodes depth first. Yield the count of each, and whether it is reported."""
        stack = [_SearchBranch(ROOT, START_STATE, self._packed.bounds[: self._record_count])]
        while stack:
            branch = stack.pop()
            if self.rows[branch.node][COUNT] < self.min_count:
                continue
            counts, steps, positions = self._find_extensions(branch)
            frequent = np.flatnonzero(counts >= self.min_count)
            expandable_children: dict[int, tuple[int, int]] = {}
            # The most frequent are expanded first, which raises the threshold soonest.
            for step in frequent[np.argsort(counts[frequent], kind="stable")].tolist():
                if (count := counts.item(step)) >= self.min_count and self._add_child(
                    branch, step, count, expandable_children
                ):
                    yield count, self.report_mask[-1]
            if expandable_children:
                is_expandable = np.zeros(len(counts), bool)
                is_expandable[list(expandable_children)] = True
                order = np.flatnonzero(is_expandable[steps])
                order = order[np.argsort(steps[order], kind="stable")]
                boundaries = np.searchsorted(steps[order], np.arange(len(counts) + 1)).tolist()
                stack += [
                    _SearchBranch(*child, positions[order[boundaries[step] : boundaries[step + 1]]])
                    for step, child in expandable_children.items()
                ]

    def _find_extensions(
        self, branch: _SearchBranch
    ) -> tuple[Int64Array, UInt32Array, UInt32Array]:
        """Return each step's record count after `branch`, and each match's step and position."""
        _, step, _, length = self.rows[branch.node]
        applies_gaps = length and self._is_page[step // 2]
        counts = np.zeros(2 * len(self.names), np.int64)
        min_gap_s, max_gap_s = self._constraints.gap_range_s if applies_gaps else ANY_GAP
        match_count = _count_extensions(
            self._packed, self._times, min_gap_s, max_gap_s, branch.ends, counts, self._matches
        )
        return counts, self._matches[0, :match_count], self._matches[1, :match_count]

    def _add_child(
        self,
        branch: _SearchBranch,
        step: int,
        count: int,
        expandable_children: dict[int, tuple[int, int]],
    ) -> bool:
        """Add the child of `branch` for `step` if it can lead to a match. Return true if added.

        A child that can be extended is entered in `expandable_children` with its matcher state.
        Single items are always added, because the interest measure needs their counts.
        """
        _, last_step, _, length = self.rows[branch.node]
        matcher, may_follow = self._constraints.matcher, self._constraints.may_follow
        item, previous_item, opens_visit = step // 2, last_step // 2, step % 2 == SEQUENCE_ARC
        within_visit = not opens_visit and self._is_page[previous_item] and self._is_page[item]
        if (
            may_follow
            and within_visit
            and not may_follow(self.names[previous_item], self.names[item])
        ):
            return False
        state = matcher.consume_item(branch.state, self.names[item], opens_visit)
        remaining_length = self._max_length - length - 1
        can_match = matcher.can_accept_within(state, remaining_length)
        if not can_match and branch.node != ROOT:
            return False
        if can_match and remaining_length:
            expandable_children[step] = len(self.rows), state
        self.rows.append((branch.node, step, count, length + 1))
        self.report_mask.append(matcher.is_accepting(state))
        return True


@jit_cached
def _count_extensions(
    packed: PackedRecords,
    times: Int64Array,
    min_gap_s: int,
    max_gap_s: int,
    prefix_ends: UInt32Array,
    counts: Int64Array,
    matches: UInt32Array,
) -> int:
    """Add to `counts[step]` the records in which `step` can follow one of `prefix_ends`.

    `prefix_ends` holds ascending positions of `packed`, and `times` the event time of every
    position. Write the step of each match to `matches[0]` and its position to `matches[1]`, and
    return the number of matches.
    """
    items, visit_end, record_of, bounds, _ = packed
    last_counted_record = np.full(len(counts), -1, np.int64)
    match_count = first = 0
    while first < len(prefix_ends):
        record, stop = np.int64(record_of[prefix_ends[first]]), first
        while stop < len(prefix_ends) and record_of[prefix_ends[stop]] == record:
            stop += 1
        # `prefix_ends[first:eligible_end]` are in an earlier visit or at least `min_gap_s` ago.
        eligible_end = first
        for position in range(np.int64(prefix_ends[first]) + 1, np.int64(bounds[record + 1])):
            while eligible_end < stop and prefix_ends[eligible_end] < position:
                if (
                    visit_end[prefix_ends[eligible_end]] > position
                    and times[position] - times[prefix_ends[eligible_end]] < min_gap_s
                ):
                    break
                eligible_end += 1
            latest = prefix_ends[max(eligible_end - 1, first)]
            within_gap = (
                eligible_end > first
                and visit_end[latest] > position
                and times[position] - times[latest] <= max_gap_s
            )
            in_later_visit = position >= visit_end[prefix_ends[first]]
            for arc in range(0 if within_gap else 1, 2 if in_later_visit else 1):
                step = 2 * np.int64(items[position]) + arc
                counts[step] += last_counted_record[step] != record
                last_counted_record[step] = record
                matches[0, match_count], matches[1, match_count] = step, position
                match_count += 1
        first = stop
    return match_count
