"""Converts a counted tree to `Pattern` records with the measures of thesis 6.2.1 and MiDAS 4.3.

Patterns are ordered by ascending length and then by descending count, and are produced in blocks of
bounded size. Every measure is finite: a fraction of zero records is 0. A single page has no rule,
and its confidence equals its support.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise, repeat
from typing import Any

import numpy as np
from msgspec import UNSET

from schemas.arrays import BoolArray, Float64Array, Int64Array
from schemas.patterns import AssociationRule, FrequentPatterns, Pattern
from stream.jit.decorators import jit_no_alloc
from stream.mining.engine import ROOT, SEQUENCE_ARC
from stream.mining.tree import MiningResult, PatternTree

type PatternVisits = tuple[tuple[str, ...], ...]
"""A pattern's pages, grouped by visit. An itemset is one visit."""

_PAGES_PER_BLOCK = 20_000


def summarize_result(result: MiningResult) -> FrequentPatterns:
    """Return the reported patterns of `result` with its record count and threshold."""
    patterns = [pattern for block in iter_pattern_blocks(result) for pattern in block]
    return FrequentPatterns(
        int(result.counts[ROOT]), result.min_count, result.budget_reached, patterns
    )


def filter_patterns(result: MiningResult, min_length: int, min_confidence: float) -> MiningResult:
    """Return `result` without the patterns below `min_length` or `min_confidence` (MiDAS 2.2.1)."""
    tree, counts, item_counts = result.tree, result.counts, _get_item_counts(result)
    report_mask = np.zeros(len(counts), bool)
    for nodes, paths in _iter_node_blocks(tree, counts, result.report_mask):
        has_rules = tree.kind == "itemset" and paths.shape[1] > 1
        antecedent_counts = (
            item_counts[paths // 2].min(axis=1) if has_rules else counts[tree.parents[nodes]]
        )
        is_confident = _compute_fraction(counts[nodes], antecedent_counts) >= min_confidence
        report_mask[nodes] = is_confident & (paths.shape[1] >= min_length)
    return result._replace(report_mask=report_mask)


def iter_node_visits(
    tree: PatternTree, node_mask: BoolArray | None = None
) -> Iterator[tuple[int, PatternVisits]]:
    """Yield each node in `node_mask` (default: all but the root) with its visits, in tree order."""
    names = np.array(tree.names, object)
    for nodes, paths in _iter_node_blocks(tree, np.ones(len(tree.steps), np.int64), node_mask):
        pages = list(_group_values(names[paths.ravel() // 2].tolist(), paths.shape[1]))
        yield from zip(nodes.tolist(), _split_into_visits(pages, paths), strict=True)


def iter_pattern_blocks(result: MiningResult) -> Iterator[list[Pattern]]:
    """Yield the reported patterns of `result` with their measures, in lists of bounded size."""
    tree, counts, item_counts = result.tree, result.counts, _get_item_counts(result)
    names = np.array(tree.names, object)
    alphabetical = np.argsort(np.argsort(names))
    for nodes, paths in _iter_node_blocks(tree, counts, result.report_mask):
        length = paths.shape[1]
        items, count = paths // 2, counts[nodes]
        if tree.kind == "itemset":
            items = np.take_along_axis(items, np.argsort(alphabetical[items]), axis=1)
        flat_pages = names[items.ravel()].tolist()
        pages = list(_group_values(flat_pages, length))
        confidence = _compute_fraction(count, counts[tree.parents[nodes]])
        visits: Iterable[Any] = repeat(UNSET)
        rules: Iterable[Any] = repeat(UNSET)
        if tree.kind == "sequence":
            visits = _split_into_visits(pages, paths)
        elif length == 1:
            rules = repeat(())
        else:
            rule_confidences = _compute_fraction(count[:, None], item_counts[items])
            confidence = rule_confidences.max(axis=1)
            rules = _group_values(
                map(AssociationRule, flat_pages, rule_confidences.ravel().tolist()), length
            )
        support = _compute_fraction(count, counts[ROOT])
        interest = _compute_interest(support, _compute_fraction(item_counts[items], counts[ROOT]))
        measures = (column.tolist() for column in (count, support, confidence, interest))
        rows = zip(pages, visits, rules, *measures, strict=False)
        yield [
            Pattern(
                kind=tree.kind,
                pages=pages,
                visits=visits,
                count=count,
                support=support,
                confidence=confidence,
                interest=interest,
                rules=rules,
            )
            for pages, visits, rules, count, support, confidence, interest in rows
        ]


def _get_item_counts(result: MiningResult) -> Int64Array:
    """Return, for each item, the count of the pattern that consists of that item alone."""
    item_counts = np.zeros(len(result.tree.names), np.int64)
    first_level = slice(1, result.tree.first_child[1])
    item_counts[result.tree.steps[first_level] // 2] = result.counts[first_level]
    return item_counts


def _iter_node_blocks(
    tree: PatternTree, counts: Int64Array, node_mask: BoolArray | None = None
) -> Iterator[tuple[Int64Array, Int64Array]]:
    """Yield blocks of nodes of equal length, each with a matrix of the steps from the root."""
    begin, length = 1, 1
    while begin < len(counts):
        end = int(tree.first_child[begin])
        level = begin + np.argsort(-counts[begin:end], kind="stable")
        if node_mask is not None:
            level = level[node_mask[level]]
        block_size = _PAGES_PER_BLOCK // length + 1
        for first in range(0, len(level), block_size):
            nodes = level[first : first + block_size]
            paths = np.empty((len(nodes), length), np.int64)
            _trace_paths(tree.parents, tree.steps, nodes, paths)
            yield nodes, paths
        begin, length = end, length + 1


@jit_no_alloc
def _trace_paths(
    parents: Int64Array, steps: Int64Array, nodes: Int64Array, paths: Int64Array
) -> None:
    """Fill `paths[i]` with the steps from the root to `nodes[i]`, by following `parents`."""
    for row in range(len(nodes)):
        node = nodes[row]
        for column in range(paths.shape[1] - 1, -1, -1):
            paths[row, column] = steps[node]
            node = parents[node]


def _group_values[T](values: Iterable[T], length: int) -> Iterator[tuple[T, ...]]:
    """Group `values` into consecutive tuples of `length`."""
    return zip(*[iter(values)] * length, strict=True)


def _split_into_visits(pages: list[tuple[str, ...]], paths: Int64Array) -> list[PatternVisits]:
    """Split each tuple of `pages` into visits at the sequence arcs of its row in `paths`."""
    visits: list[PatternVisits] = [(row,) for row in pages]
    opens_visit = paths % 2 == SEQUENCE_ARC
    multi_visit_rows = np.flatnonzero(opens_visit[:, 1:].any(axis=1))
    for row, opens in zip(
        multi_visit_rows.tolist(), opens_visit[multi_visit_rows].tolist(), strict=True
    ):
        boundaries = [index for index, opening in enumerate([*opens, True]) if opening]
        visits[row] = tuple(pages[row][begin:end] for begin, end in pairwise(boundaries))
    return visits


def _compute_fraction(numerator: Int64Array, denominator: Int64Array) -> Float64Array:
    """Return `numerator / denominator` elementwise, treating a denominator of 0 as 1."""
    return numerator / np.maximum(denominator, 1)


def _compute_interest(support: Float64Array, item_supports: Float64Array) -> Float64Array:
    """Return `support` divided by the product of each row of `item_supports` (equation 6.2).

    The product is clamped to the smallest normal float, so that a very long pattern stays finite.
    """
    expected: Float64Array = np.maximum(item_supports.prod(axis=1), np.finfo(np.float64).tiny)
    return support / expected
