"""Selects and measures the top pages and patterns of one site, from a snapshot of its window."""

import time
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, zip_longest
from typing import NamedTuple, get_args

from msgspec import structs

from agents.metrics.top_k import StableTopK
from schemas.patterns import FrequentPatterns, Pattern, PatternKind, PatternLevel, WindowPatterns
from schemas.settings.pipeline import Settings
from stream.interestingness.levels import TwoLevelRanking
from stream.mining.incremental import PatternTracker
from stream.mining.snapshot import WindowSnapshot
from stream.pipeline.results import SiteOverview
from stream.pipeline.site_snapshot import SiteSnapshot

SERIES_BY_GROUP = {"page": 20, "itemset": 30, "sequence": 30, "surprise": 20}
"""The most frequent pages and patterns of each kind, and the most surprising, for all sites."""


class PatternMeasurement(NamedTuple):
    records: dict[PatternKind, int]
    end: int
    patterns: list[Pattern]
    cpu_s: float


EMPTY_MEASUREMENT = PatternMeasurement({"itemset": 0, "sequence": 0}, 0, [], 0.0)


class TopPatternSelector:
    """Call `take_snapshot` on the pipeline's thread, then `measure_patterns` on any thread."""

    def __init__(self, settings: Settings) -> None:
        self._site_map = settings.site_map
        self._window: WindowSnapshot | None = None
        self._trackers = {level: PatternTracker(settings) for level in get_args(PatternLevel)}
        self._top_k: dict[str, StableTopK] = defaultdict(StableTopK)
        self._selected: dict[str, Pattern] = {}

    def take_snapshot(self, site: SiteOverview) -> SiteSnapshot | None:
        """Return the input of `measure_patterns`, or None if the window has not moved."""
        window = site.analytics.miner.take_snapshot(self._window)
        if window is self._window:
            return None
        self._window = window
        return site.snapshot

    def measure_patterns(self, snapshot: SiteSnapshot, site_count: int) -> PatternMeasurement:
        """Select and measure the patterns to export, using 1 / `site_count` of the series limit."""
        assert self._window is not None
        start_cpu_s, router = time.thread_time(), snapshot.router
        tracked = self._trackers["page"].update_window(self._window)
        current, frequent_routes = _index_by_key(tracked.list_patterns()), None
        if router.has_templates:
            routes = self._trackers["route"].update_window(self._window, router)
            current = _index_by_key(routes.list_patterns()) | current
            frequent_routes = _select_frequent(routes)
        levels = TwoLevelRanking(
            _select_frequent(tracked), frequent_routes, snapshot.usage, self._site_map, router
        )
        current |= _index_by_key(levels.patterns)
        candidates = _rank_candidates(levels.patterns, levels.leading.level)
        selected = dict.fromkeys(
            name
            for group, series_count in SERIES_BY_GROUP.items()
            for name in self._top_k[group].select_top_k(
                candidates[group], series_count // site_count, tracked.end
            )
        )
        infrequent = [self._selected[name] for name in selected if name not in current]
        for level, tracker in self._trackers.items():
            patterns = [pattern for pattern in infrequent if pattern.level == level]
            current = _index_by_key(tracker.count_patterns(patterns)) | current
        self._selected = {name: current[name] for name in selected}
        return PatternMeasurement(
            {"itemset": tracked.itemsets.records, "sequence": tracked.sequences.records},
            tracked.end,
            list(self._selected.values()),
            time.thread_time() - start_cpu_s,
        )


def _select_frequent(tracked: WindowPatterns) -> WindowPatterns:
    itemsets, sequences = map(_drop_infrequent, (tracked.itemsets, tracked.sequences))
    return structs.replace(tracked, itemsets=itemsets, sequences=sequences)


def _drop_infrequent(mined: FrequentPatterns) -> FrequentPatterns:
    frequent = [pattern for pattern in mined.patterns if pattern.count >= mined.min_count]
    return structs.replace(mined, patterns=frequent)


def _format_pattern_key(pattern: Pattern) -> str:
    return f"{pattern.kind} {pattern.format_notation()}"


def _index_by_key(patterns: Iterable[Pattern]) -> dict[str, Pattern]:
    return {_format_pattern_key(pattern): pattern for pattern in patterns}


def _rank_candidates(ranked: list[Pattern], leading_level: PatternLevel) -> dict[str, list[str]]:
    """Return the pattern keys for each group of `SERIES_BY_GROUP`, best first.

    Among the most frequent, the levels alternate, because a route outnumbers each of its pages.
    """
    groups: dict[str, list[str]] = defaultdict(list)
    groups["surprise"] = [_format_pattern_key(pattern) for pattern in ranked if pattern.surprise]
    keys: dict[tuple[str, bool], list[str]] = defaultdict(list)
    for pattern in sorted(
        ranked, key=lambda pattern: (-pattern.count, len(pattern.pages), pattern.pages)
    ):
        if len(pattern.pages) > 1 or pattern.kind == "itemset":
            group = pattern.kind if len(pattern.pages) > 1 else "page"
            keys[group, pattern.level == leading_level].append(_format_pattern_key(pattern))
    for name in ("page", *get_args(PatternKind)):
        pairs = zip_longest(keys[name, True], keys[name, False])
        groups[name] = list(filter(None, chain.from_iterable(pairs)))
    return groups
