"""Pattern trees stored as arrays: mined from records or built from given patterns.

Node 0 is the empty pattern, whose count is the number of records. Nodes are ordered by length, then
by parent, then by step. A mined tree depends only on the multiset of records, and not on their
order or on the codes of their pages.
"""

import sys
from collections.abc import Iterable
from itertools import pairwise, repeat
from typing import NamedTuple

import numpy as np

from schemas.arrays import BoolArray, Int32Array, Int64Array, IntegerArray
from schemas.patterns import PatternKind
from stream.mining import engine
from stream.mining.engine import COUNT, LENGTH, PARENT, ROOT, SEQUENCE_ARC, STEP
from stream.mining.packing import count_page_records, pack_records
from stream.mining.records import SKIPPED, EncodedRecords, Visits

UNLIMITED = sys.maxsize
type NodeArray = IntegerArray
"""One row per node, with the engine's columns. Parents come before their children."""


class OverBudgetError(Exception):
    """More patterns are frequent than the budget allows, and the threshold must not rise."""


class PatternTree:
    """A prefix tree of patterns.

    Node `n` extends the pattern of `parents[n]` by `steps[n]`, and `names[item]` is the name of an
    item. The children of `n` are the nodes from `first_child[n]` up to `first_child[n + 1]`.
    """

    def __init__(
        self, kind: PatternKind, names: list[str], parents: Int64Array, steps: Int64Array
    ) -> None:
        self.kind = kind
        self.names = names
        self.parents = parents
        self.steps = steps
        self.first_child = 1 + np.cumsum(np.bincount(parents[1:] + 1, minlength=len(parents) + 1))
        self._item_by_name = {name: item for item, name in enumerate(names)}

    def count_records(self, records: EncodedRecords) -> Int64Array:
        """Return, for each node, the number of `records` that contain its pattern."""
        items = map(self._item_by_name.get, records.names, repeat(SKIPPED))
        packed = pack_records(records, np.fromiter(items, np.int32, len(records.names)))
        counts = engine.count_tree(*packed, len(self.names), self.steps, self.first_child)
        counts[ROOT] = records.record_count
        return counts


class MiningResult(NamedTuple):
    """A pattern tree, the count of each node, and the minimum count that was applied."""

    tree: PatternTree
    counts: Int64Array
    min_count: int
    budget_reached: bool
    report_mask: BoolArray | None = None
    """The nodes whose patterns are reported. None means all."""


def discover_patterns(
    records: EncodedRecords,
    min_count: int,
    budget: int,
    max_length: int = UNLIMITED,
    *,
    fail_over_budget: bool = False,
) -> MiningResult:
    """Return every pattern of up to `max_length` items that at least `min_count` records contain.

    If there are more than `budget`, the threshold rises to the lowest count at which they fit. If
    `fail_over_budget` is true, `OverBudgetError` is raised instead.
    """
    names, item_of = find_frequent_items(records, min_count)
    nodes, applied_min_count = engine.search_tree(
        *pack_records(records, item_of), len(names), min_count, max_length, budget, fail_over_budget
    )
    if fail_over_budget and applied_min_count > min_count:
        raise OverBudgetError
    return build_ordered_tree(records, names, nodes, min_count, applied_min_count)[0]


def find_frequent_items(records: EncodedRecords, min_count: int) -> tuple[list[str], Int32Array]:
    """Return the names of the frequent items, and for each page code its item or `SKIPPED`."""
    page_counts = count_page_records(records.tokens, len(records.names))
    pages = np.flatnonzero(page_counts >= min_count).tolist()
    # Items ascend by frequency, so the suffix after an item in a sorted record is short.
    pages.sort(key=lambda page: (page_counts.item(page), records.names[page]))
    item_of = np.full(len(page_counts), SKIPPED, np.int32)
    item_of[pages] = np.arange(len(pages))
    return [records.names[page] for page in pages], item_of


def build_ordered_tree(
    records: EncodedRecords,
    names: list[str],
    nodes: NodeArray,
    requested_min_count: int,
    applied_min_count: int,
) -> tuple[MiningResult, Int64Array]:
    """Return the tree of the `nodes` that reach `applied_min_count`, and their rows in `nodes`."""
    order, parents = _sort_nodes(nodes, applied_min_count)
    counts, steps = (nodes[:, column][order].astype(np.int64) for column in (COUNT, STEP))
    counts[ROOT] = records.record_count
    tree = PatternTree(records.kind, names, parents, steps)
    budget_reached = applied_min_count > requested_min_count
    return MiningResult(tree, counts, applied_min_count, budget_reached), order


def _sort_nodes(nodes: NodeArray, min_count: int) -> tuple[Int64Array, Int64Array]:
    """Return the rows of the root and of the nodes that reach `min_count`, in tree order.

    The second array holds the index of each node's parent in that order.
    """
    is_frequent = nodes[:, COUNT] >= min_count
    is_frequent[ROOT] = True
    parents, steps, lengths = (nodes[:, column].copy() for column in (PARENT, STEP, LENGTH))
    order = np.flatnonzero(is_frequent)
    # numpy uses radix sort for narrow integers.
    lengths = lengths[order].astype(np.min_scalar_type(lengths.max()))
    order = order[np.argsort(lengths, kind="stable")]
    new_index = np.zeros(len(nodes), np.int64)
    for begin, end in pairwise(np.cumsum(np.bincount(lengths))):
        level = order[begin:end]
        level[:] = level[np.argsort(new_index[parents[level]] << 32 | steps[level])]
        new_index[level] = np.arange(begin, end)
    return order, new_index[parents[order]]


class FixedPatternCounter:
    """Counts a fixed list of patterns of one kind in any number of batches of records."""

    def __init__(self, kind: PatternKind, patterns: Iterable[Visits]) -> None:
        """Each of `patterns` is a list of visits. An itemset is one visit, in any order."""
        items: dict[str, int] = {}
        child_by_step: dict[tuple[int, int], int] = {}
        rows = [(ROOT, 0, 0, 0)]
        pattern_nodes = []
        for visits in patterns:
            node = ROOT
            for visit in visits:
                path = [items.setdefault(page, len(items)) for page in visit]
                for index, item in enumerate(sorted(set(path)) if kind == "itemset" else path):
                    step = 2 * item + SEQUENCE_ARC * (index == 0)
                    if (node, step) not in child_by_step:
                        child_by_step[node, step] = len(rows)
                        rows.append((node, step, 0, rows[node][LENGTH] + 1))
                    node = child_by_step[node, step]
            pattern_nodes.append(node)
        nodes = np.array(rows, np.int64)
        order, parents = _sort_nodes(nodes, 0)
        self._tree = PatternTree(kind, list(items), parents, nodes[order, STEP])
        self._pattern_nodes = np.argsort(order)[pattern_nodes]

    def count_patterns(self, records: EncodedRecords) -> Int64Array:
        """Return, for each pattern in the order given, the number of `records` that contain it."""
        return self._tree.count_records(records)[self._pattern_nodes]

    def count_prefixes(self, records: EncodedRecords) -> MiningResult:
        """Return the patterns and all their prefixes with their counts, applying no threshold."""
        return MiningResult(self._tree, self._tree.count_records(records), 0, False)
