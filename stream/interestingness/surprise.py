"""Ranks patterns by how far their usage conflicts with the site structure (thesis 7.3, 9.2.3).

Surprise is equation 7.27, with the link graph as the existing belief and an itemset's best
confidence as the new evidence. It is computed for pairs and maximal itemsets whose usage lies
outside the interval that the structure supports, and is 0 for other patterns. Pages that co-occur
no more often than independence or the usual paths between them predict count as linked, so an
ordinary funnel has no surprise.
"""

from itertools import combinations, permutations
from math import log, sqrt

from msgspec import structs

from schemas.patterns import Pattern, WindowPatterns
from stream.aggregates.link_graph import LinkGraph
from stream.interestingness.belief import SOFT_LOW, Belief, compute_interestingness, soften_belief
from stream.interestingness.structure_evidence import compute_structure_evidence

MIN_EXCESS_RATIO = 1.5
"""The ratio of observed to expected sessions from which a pair of pages is unexplained."""
MIN_EXCESS_Z_SCORE = 3
"""The excess must also be this many Poisson standard deviations: about 1 in 200 for each pair."""


class SurpriseRanking:
    """Scores `patterns` against the link `graph`, and sorts them."""

    def __init__(self, patterns: WindowPatterns, graph: LinkGraph) -> None:
        itemsets = patterns.itemsets.patterns
        self._graph = graph
        self.session_count = patterns.itemsets.records
        self.min_count = patterns.itemsets.min_count
        self.counts = {itemset.pages: itemset.count for itemset in itemsets}
        """The session count of each frequent itemset, keyed by its pages."""
        pairs = (itemset for itemset in itemsets if len(itemset.pages) == 2)
        self.unlinked_pairs = {pair.pages for pair in pairs if self._is_unexplained(pair)}
        """The pairs of pages that are used together although no link or path explains it."""
        non_maximal = {
            part for pages in self.counts for part in combinations(pages, len(pages) - 1)
        }
        self._beliefs = {
            itemset.pages: belief
            for itemset in itemsets
            if len(itemset.pages) == 2
            or (len(itemset.pages) > 2 and itemset.pages not in non_maximal)
            if (belief := self._find_conflicting_structure(itemset))
        }
        scored = map(self._score_pattern, patterns.list_patterns())
        self.patterns = sorted(scored, key=_get_rank_key)
        """All the patterns, most interesting first."""

    def _is_unexplained(self, pair: Pattern) -> bool:
        """Return whether `pair` co-occurs more than links, independence and paths predict."""
        first, second = pair.pages
        if pair.confidence <= SOFT_LOW or self._graph.is_linked(first, second):
            return False
        if not all(map(self._graph.has_link_evidence, pair.pages)):
            return False
        first_count, second_count = self.counts[first,], self.counts[second,]
        if not is_significant_excess(pair.count, first_count * second_count / self.session_count):
            return False
        reach = self._graph.get_reach_probability
        return is_significant_excess(
            pair.count, first_count * reach(first, second) + second_count * reach(second, first)
        )

    def _find_conflicting_structure(self, itemset: Pattern) -> Belief | None:
        """Return the structure evidence for `itemset`, or None unless usage contradicts it."""
        pages = itemset.pages
        pairs = list(combinations(pages, 2))
        links = [link for link in permutations(pages, 2) if link in self._graph.links]
        if self.unlinked_pairs.isdisjoint(pairs):
            if itemset.interest >= 1 or not is_significant_excess(
                itemset.count / itemset.interest, itemset.count
            ):
                return None
            structure = compute_structure_evidence(pages, links)
            return structure if _to_usage_evidence(itemset).possible < structure.necessary else None
        links += [
            pair
            for pair in pairs
            if pair not in self.unlinked_pairs and not self._graph.is_linked(*pair)
        ]
        structure = compute_structure_evidence(pages, links)
        return structure if _to_usage_evidence(itemset).necessary > structure.possible else None

    def _score_pattern(self, pattern: Pattern) -> Pattern:
        structure = self._beliefs.get(tuple(sorted(pattern.pages)))
        # A sequence is scored only if it shows the order within an unlinked pair.
        if structure and pattern.kind == "sequence":
            is_informative = (
                len(pattern.pages) == 2
                and _to_usage_evidence(pattern).necessary > structure.possible
            )
            structure = structure if is_informative and len(pattern.visits or ()) == 1 else None
        if structure is None:
            return pattern
        return structs.replace(
            pattern, surprise=compute_interestingness(structure, _to_usage_evidence(pattern))
        )


def _to_usage_evidence(pattern: Pattern) -> Belief:
    """Return the usage evidence for `pattern` (equation 7.29)."""
    return soften_belief(Belief(pattern.confidence, pattern.confidence))


def is_significant_excess(count: float, expected: float) -> bool:
    """Return whether `count` exceeds `expected` by `MIN_EXCESS_RATIO` and `MIN_EXCESS_Z_SCORE`."""
    min_excess = MIN_EXCESS_Z_SCORE * sqrt(expected + 1)
    return count >= MIN_EXCESS_RATIO * expected and count - expected >= min_excess


def _get_rank_key(pattern: Pattern) -> tuple[object, ...]:
    """Return a sort key: by surprise, then by the evidence that the pages are not independent."""
    dependence = pattern.support * log(pattern.interest) / len(pattern.pages)
    rounded = round(pattern.surprise, 6)
    return -rounded, -dependence, -pattern.count, pattern.kind, pattern.pages, pattern.visits or ()
