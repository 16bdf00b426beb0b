"""Exact mining of a complete input, on the same records that a window would use.

Memory use is a few bytes per view and per session, plus the names of `MAX_NAMED_PAGES` pages. Later
pages are hashed into buckets by a checksum of their names. A bucket's support is at least that of
each of its pages, so if no bucket is frequent one pass is enough. Otherwise a second pass assigns
individual codes to the pages of the frequent buckets.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple
from zlib import crc32

import numpy as np

from schemas.arrays import Int32Array, Int64Array
from schemas.batches import Sessions, coalesce_batches
from schemas.patterns import WindowPatterns
from schemas.settings.pipeline import Settings
from schemas.times import MAX_WATERMARK, MIN_WATERMARK
from stream.jit.arrays import gather_slices
from stream.mining.levels import summarize_level
from stream.mining.packing import count_page_records
from stream.mining.records import (
    RECORD_END,
    SEPARATOR_CODES,
    SKIPPED,
    VISIT_END,
    EncodedRecords,
    Token,
    encode_tokens,
    get_page_names,
)
from stream.mining.session_records import compute_min_count, is_in_history, mine_frequent_patterns
from stream.routes.router import Router
from stream.sessions.visit_pages import extract_visit_codes

MAX_NAMED_PAGES = 200_000
HASH_BUCKET_COUNT = 2**24


class _FirstPassCodes(dict[Token, int]):
    """Gives the first `MAX_NAMED_PAGES` pages individual codes, and the rest bucket codes."""

    uses_buckets = False

    def __missing__(self, page: str) -> int:
        code = len(self) - len(SEPARATOR_CODES)
        if code < MAX_NAMED_PAGES:
            self[page] = code
            return code
        self.uses_buckets = True
        return _compute_bucket_code(page)


class _SecondPassCodes(dict[Token, int]):
    """Assigns individual codes to the pages of frequent buckets, and `SKIPPED` to the rest."""

    def __init__(self, first: _FirstPassCodes, frequent_codes: bytes) -> None:
        super().__init__(first)
        self._frequent_codes = frequent_codes

    def __missing__(self, page: str) -> int:
        if not self._frequent_codes[_compute_bucket_code(page)]:
            return SKIPPED
        return self.setdefault(page, len(self) - len(SEPARATOR_CODES))


def _compute_bucket_code(page: str) -> int:
    """Return the code of the hash bucket of `page`. These codes follow the individual ones."""
    return MAX_NAMED_PAGES + crc32(page.encode(errors="surrogatepass")) % HASH_BUCKET_COUNT


class _BatchInput(NamedTuple):
    """The time range and the records of a complete input."""

    start: int
    end: int
    itemsets: EncodedRecords
    sequences: EncodedRecords


def mine_batch(
    read_sessions: Callable[[], Iterable[Sessions]],
    settings: Settings,
    router: Router | None = None,
) -> WindowPatterns:
    """Return the frequent itemsets and sequences of all sessions, by route if given `router`.

    `read_sessions` returns the sessions in order of close time, and is called once or twice.
    """
    codes = _FirstPassCodes(SEPARATOR_CODES)
    batch_input = _encode_batches(read_sessions(), codes, settings, router)
    if codes.uses_buckets:
        frequent_codes = _find_frequent_codes(batch_input, settings)
        if frequent_codes.find(1, MAX_NAMED_PAGES) >= 0:
            del batch_input
            batch_input = _encode_batches(
                read_sessions(), _SecondPassCodes(codes, frequent_codes), settings, router
            )
        else:
            for tokens in (batch_input.itemsets.tokens, batch_input.sequences.tokens):
                tokens[tokens >= MAX_NAMED_PAGES] = SKIPPED
    itemsets = mine_frequent_patterns(batch_input.itemsets, settings)
    sequences = mine_frequent_patterns(batch_input.sequences, settings)
    return WindowPatterns(
        batch_input.start,
        batch_input.end,
        summarize_level(itemsets, router),
        summarize_level(sequences, router),
    )


def _find_frequent_codes(batch_input: _BatchInput, settings: Settings) -> bytes:
    """Return one byte per code: 1 if the code is frequent in either kind of record."""
    frequent_codes = np.zeros(MAX_NAMED_PAGES + HASH_BUCKET_COUNT, bool)
    for records in (batch_input.itemsets, batch_input.sequences):
        counts = count_page_records(records.tokens, len(frequent_codes))
        frequent_codes |= counts >= compute_min_count(records.record_count, settings)
    return frequent_codes.tobytes()


def _encode_batches(
    batches: Iterable[Sessions], codes: dict[Token, int], settings: Settings, router: Router | None
) -> _BatchInput:
    """Encode `batches` as one itemset record per session and one sequence record per visitor."""
    itemset_buffer = bytearray()
    visit_buffer = bytearray()
    visitors = bytearray()
    close_times = bytearray()
    start, end = MAX_WATERMARK, MIN_WATERMARK
    for batch in coalesce_batches(batches):
        pages, code_map = batch.views["page"], np.zeros(len(batch.dictionary), np.int32)
        used = np.bincount(pages).nonzero()[0]
        items = map(batch.dictionary.__getitem__, used.tolist())
        code_map[used] = encode_tokens(
            map(router.routes.__getitem__, items) if router else items, codes
        )
        visits, bounds = extract_visit_codes(batch)
        itemset_tokens = _insert_separators(code_map.take(pages), batch.view_offsets, RECORD_END)
        itemset_buffer += itemset_tokens.data
        visit_buffer += _insert_separators(code_map.take(visits), bounds, VISIT_END).data
        visitors += batch.rows["visitor"].tobytes()
        close_times += batch.rows["closed_at"].tobytes()
        start, end = min(start, int(batch.start_times.min())), max(end, int(batch.end_times.max()))
    names = get_page_names(codes)
    histories = _build_histories(
        np.frombuffer(visit_buffer, np.int32),
        np.frombuffer(visitors, np.int64),
        np.frombuffer(close_times, np.int64),
        settings,
    )
    itemsets = EncodedRecords("itemset", names, np.frombuffer(itemset_buffer, np.int32))
    return _BatchInput(min(start, end), end, itemsets, EncodedRecords("sequence", names, histories))


def _insert_separators(pages: Int32Array, bounds: Int64Array, separator: int) -> Int32Array:
    """Return `pages` with `separator` after each range `bounds[i]:bounds[i + 1]`."""
    return np.insert(pages, bounds[1:], separator)


def _build_histories(
    visits: Int32Array, visitors: Int64Array, close_times: Int64Array, settings: Settings
) -> Int32Array:
    """Return the tokens of one sequence record per visitor.

    `visits` holds the tokens of each session's visit, each followed by `VISIT_END`. `visitors` and
    `close_times` have one entry per session.
    """
    order = np.argsort(visitors, kind="stable")
    visitors, close_times = visitors[order], close_times[order]
    latest = np.searchsorted(visitors, visitors, side="right") - 1
    ends = np.flatnonzero(visits == VISIT_END)
    lengths = np.diff(ends, prepend=-1)[order] - 1
    cumulative_lengths = np.cumsum(lengths)
    later_visit_counts = latest - np.arange(len(order))
    retained = is_in_history(
        later_visit_counts + 1,
        cumulative_lengths[latest] - cumulative_lengths + lengths,
        close_times[latest] - close_times,
        settings,
    )
    sizes = lengths[retained] + 1
    tokens = gather_slices(visits, ends[order[retained]] + 1 - sizes, sizes)
    tokens[sizes.cumsum()[later_visit_counts[retained] == 0] - 1] = RECORD_END
    return tokens
