"""Incremental counts of a window's patterns as slides enter and leave it.

Counts are exact at every update. An update compares the window with the one that was last counted,
so slides that enter and leave between two updates cost nothing.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import get_args

from schemas.patterns import Pattern, PatternKind, WindowPatterns
from schemas.settings.pipeline import Settings
from stream.mining.histories import VisitorHistory
from stream.mining.levels import generalize_records, summarize_level
from stream.mining.records import EncodedRecords, encode_itemsets, encode_sequences
from stream.mining.session_records import mine_frequent_patterns
from stream.mining.snapshot import SlideRecords, WindowSnapshot
from stream.mining.tree import FixedPatternCounter, MiningResult
from stream.routes.router import Router


class PatternTracker:
    """Tracks the patterns of successive snapshots of one window, rediscovering them when stale.

    Which patterns are tracked depends on the snapshots that it was given. Their counts do not.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._counter: IncrementalCounter | None = None
        self._discovery_serials = range(0)
        """The serial numbers of the sessions in which the tracked patterns were discovered."""

    def update_window(self, window: WindowSnapshot, router: Router | None = None) -> WindowPatterns:
        """Return the patterns that were frequent at the last discovery, counted in `window`.

        Discovery is repeated when all the sessions of the last one have left the window, or when as
        many new sessions have entered it, or when `router` has changed. With a `router`, the
        patterns are those of routes.
        """
        current, previous = window.serials, self._discovery_serials
        is_stale = current.start >= previous.stop or current.stop - previous.stop >= len(previous)
        if self._counter is None or is_stale or self._counter.router is not router:
            self._counter = IncrementalCounter(window, self._settings, router)
            self._discovery_serials = current
        else:
            self._counter.update_window(window)
        return self._counter.get_patterns()

    def count_patterns(self, patterns: Sequence[Pattern]) -> Iterator[Pattern]:
        """Yield `patterns`, their prefixes and their pages, counted in the latest window.

        No threshold applies, so a count may be 0.
        """
        for kind in get_args(PatternKind):
            selected = [pattern for pattern in patterns if pattern.kind == kind]
            if selected and self._counter:
                visits = [pattern.visits or (pattern.pages,) for pattern in selected]
                visits += [((page,),) for pattern in selected for page in pattern.pages]
                records = self._counter.encode_window(kind)
                result = FixedPatternCounter(kind, visits).count_prefixes(records)
                yield from summarize_level(result, self._counter.router).patterns


class IncrementalCounter:
    """Discovers the frequent itemsets and sequences of a window, then maintains their counts."""

    def __init__(
        self, window: WindowSnapshot, settings: Settings, router: Router | None = None
    ) -> None:
        """With a `router`, the items are routes instead of pages."""
        self._window, self.router = window, router
        self._session_counts = Counter(_iter_visitors(window.slides.values()))
        self._counted_histories = {
            visitor: window.histories[visitor] for visitor in self._session_counts
        }
        self._itemsets = mine_frequent_patterns(self.encode_window("itemset"), settings)
        self._sequences = mine_frequent_patterns(self.encode_window("sequence"), settings)

    def get_patterns(self) -> WindowPatterns:
        """Return the discovered patterns with their counts in the latest window."""
        itemsets, sequences = (
            summarize_level(result, self.router) for result in (self._itemsets, self._sequences)
        )
        return WindowPatterns(self._window.start, self._window.end, itemsets, sequences)

    def encode_window(self, kind: PatternKind) -> EncodedRecords:
        """Return the records of `kind` of the latest window."""
        if kind == "itemset":
            return self._encode_slides(self._window.slides.values())
        return self._encode_histories(self._counted_histories.values())

    def update_window(self, window: WindowSnapshot) -> None:
        """Update the counts to those of `window`, a later snapshot of the same window."""
        old_slides, self._window = self._window.slides, window
        entered = [slide for key, slide in window.slides.items() if key not in old_slides]
        evicted = [slide for key, slide in old_slides.items() if key not in window.slides]
        if not entered and not evicted:
            return
        self._session_counts.update(_iter_visitors(entered))
        self._session_counts.subtract(_iter_visitors(evicted))
        old_histories, new_histories = [], []
        for visitor in dict.fromkeys(_iter_visitors(entered + evicted)):
            if visitor in self._counted_histories:
                old_histories.append(self._counted_histories.pop(visitor))
            if self._session_counts[visitor]:
                self._counted_histories[visitor] = window.histories[visitor]
                new_histories.append(window.histories[visitor])
            else:
                del self._session_counts[visitor]
        self._itemsets = update_counts(
            self._itemsets, self._encode_slides(entered), self._encode_slides(evicted)
        )
        self._sequences = update_counts(
            self._sequences,
            self._encode_histories(new_histories),
            self._encode_histories(old_histories),
        )

    def _encode_slides(self, slides: Iterable[SlideRecords]) -> EncodedRecords:
        """Return one itemset record per session of `slides`."""
        records = encode_itemsets(chain.from_iterable(slide.pages for slide in slides))
        return generalize_records(records, self.router)

    def _encode_histories(self, histories: Iterable[VisitorHistory]) -> EncodedRecords:
        """Return one sequence record for each of `histories`."""
        records = encode_sequences(history.visits for history in histories)
        return generalize_records(records, self.router)


def update_counts(
    result: MiningResult, entering: EncodedRecords, leaving: EncodedRecords
) -> MiningResult:
    """Return `result` with the records `entering` added to its counts and `leaving` subtracted."""
    count_records = result.tree.count_records
    return result._replace(counts=result.counts + count_records(entering) - count_records(leaving))


def _iter_visitors(slides: Iterable[SlideRecords]) -> Iterable[int]:
    """Yield the visitor of every session of `slides`."""
    return chain.from_iterable(slide.visitors for slide in slides)
