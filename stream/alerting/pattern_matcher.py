"""Matches given itemsets and sequences against sessions, with bit-parallel scanning.

Alerts need to know which sessions contain a pattern, whereas the miner only counts them. A bitmap
has one bit per page view and one per session end. Adding a page's bitmap to that of all views
propagates a carry from the page's first view to the end of the session, which marks the views that
follow it (Cameron et al. 2011, "Parallel scanning with bitstream addition").
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numba.extending import intrinsic

from schemas.arrays import BoolArray, Float64Array, Int32Array, Int64Array
from stream.alerting.history_rows import SessionPageSequences
from stream.alerting.parameter import Parameter
from stream.alerting.string_table import PersistentStringTable
from stream.jit.decorators import jit_no_alloc

_WORD_BITS = 62
"""The bits of a word that represent positions. The next bit receives the carry."""
_NEVER_MATCHES, _EMPTY_PATTERN = range(2)
"""The indices of the pattern that no session contains, and of the one that all contain."""
_END_ITEM, _OTHER_ITEM = range(2)
"""The items for a session end and for a page that is in no pattern."""
_PREFIX, _ITEM, _UNORDERED_MASK = range(3)
"""The columns of a pattern: its prefix, its last item, and -1 for an itemset or 0 otherwise."""


class SessionPatternMatcher:
    def __init__(
        self,
        strings: PersistentStringTable,
        parameters: Mapping[int, Parameter],
        width: int,
        *,
        matches_pages: bool = False,
    ) -> None:
        """Compile `parameters`, keyed by slot, for results that have `width` slots.

        Their items are routes. If `matches_pages`, they may also be pages of a template.
        """
        self._strings, self._matches_pages = strings, matches_pages
        self._item_by_page: dict[str, int] = {"": _END_ITEM}
        self._rows = [(_NEVER_MATCHES, _END_ITEM, 0), (_EMPTY_PATTERN, _END_ITEM, 0)]
        self._pattern_indices: dict[tuple[bool, tuple[str, ...]], int] = {}
        successes, trials = [_NEVER_MATCHES] * width, [_NEVER_MATCHES] * width
        for slot, parameter in parameters.items():
            if parameter.kind != "step":
                successes[slot] = self._intern_pattern(parameter.kind == "itemset", parameter.pages)
                trials[slot] = self._intern_pattern(parameter.kind == "itemset", parameter.given)
        self._slot_patterns = np.array([successes, trials], np.int64)
        self._patterns = np.array(self._rows)
        self._item_by_code, self._strings_version = np.zeros(0, np.int32), -1

    def count_sessions(self, sessions: SessionPageSequences) -> Float64Array:
        """Return a row of successes and a row of trials, indexed by slot."""
        counts: Float64Array = self._scan_sessions(sessions, 1)[0].take(self._slot_patterns)
        return counts

    def match_sessions(self, sessions: SessionPageSequences) -> BoolArray:
        """Return which sessions count, indexed by (successes or trials, slot, session)."""
        _, matches = self._scan_sessions(sessions, len(sessions.pages) // _WORD_BITS + 1)
        words, bits = np.divmod(sessions.bounds[1:] - 1, _WORD_BITS)
        mask: BoolArray = matches.T[self._slot_patterns].take(words, -1) >> bits & 1 > 0
        return mask

    def _intern_pattern(self, is_itemset: bool, pages: tuple[str, ...]) -> int:
        """Return the index of the pattern `pages`, adding it and its prefixes if necessary."""
        if not pages:
            return _EMPTY_PATTERN
        if (pattern_index := self._pattern_indices.get((is_itemset, pages))) is None:
            item = self._item_by_page.setdefault(pages[-1], len(self._item_by_page) + _OTHER_ITEM)
            self._rows.append((self._intern_pattern(is_itemset, pages[:-1]), item, -is_itemset))
            pattern_index = self._pattern_indices[is_itemset, pages] = len(self._rows) - 1
        return pattern_index

    def _scan_sessions(
        self, sessions: SessionPageSequences, word_count: int
    ) -> tuple[Float64Array, Int64Array]:
        if self._strings_version != self._strings.version:
            # The last entry absorbs `NO_CODE`, for pages that are not in the string table.
            self._item_by_code = np.full(len(self._strings.dictionary) + 1, _OTHER_ITEM, np.int32)
            self._item_by_code[list(map(self._strings.find_code, self._item_by_page))] = list(
                self._item_by_page.values()
            )
            self._strings_version = self._strings.version
        size, items = len(self._patterns), self._item_by_code.take(sessions.routes)
        if self._matches_pages:
            page_items = self._item_by_code.take(sessions.pages)
            items = np.where(page_items == _OTHER_ITEM, items, page_items)
        counts, matches = np.zeros(size), np.zeros((word_count, size), np.int64)
        item_bitmaps = np.zeros(len(self._item_by_page) + _OTHER_ITEM, np.int64)
        _scan_items(items, self._patterns, item_bitmaps, np.zeros(size, np.int64), matches, counts)
        return counts, matches


@intrinsic  # type: ignore[untyped-decorator]
def _count_bits(_: Any, word: Any) -> Any:
    return word(word), lambda _context, builder, _signature, values: builder.ctpop(*values)


@jit_no_alloc
def _scan_items(
    items: Int32Array,
    patterns: Int64Array,
    item_bitmaps: Int64Array,
    carries: Int64Array,
    matches: Int64Array,
    counts: Float64Array,
) -> None:
    """Add to `counts` the number of sessions that contain each of `patterns`.

    `items` has one item per view or session end. `item_bitmaps` (by item) and `carries` (by
    pattern) are scratch space. In `matches[word, pattern]`, the bit of a session end is set if the
    session contains the pattern. Its rows are used cyclically, so one row is enough for counting.
    """
    for word in range(len(items) // _WORD_BITS + 1):
        for item in range(len(item_bitmaps)):
            item_bitmaps[item] = 0
        for bit in range(min(_WORD_BITS, len(items) - word * _WORD_BITS)):
            item_bitmaps[items[word * _WORD_BITS + bit]] |= 1 << bit
        ends, after = item_bitmaps[_END_ITEM], matches[word % len(matches)]
        pages, after[_EMPTY_PATTERN] = ends ^ (2**_WORD_BITS - 1), -1
        counts[_EMPTY_PATTERN] += _count_bits(ends)
        for pattern in range(_EMPTY_PATTERN + 1, len(patterns)):
            after_prefix = after[patterns[pattern, _PREFIX]]
            views = item_bitmaps[patterns[pattern, _ITEM]] & (
                after_prefix | patterns[pattern, _UNORDERED_MASK]
            )
            total = views + pages + carries[pattern]
            carries[pattern] = total >> _WORD_BITS
            after[pattern] = after_prefix = (total ^ views ^ pages) & after_prefix
            counts[pattern] += _count_bits(after_prefix & ends)
