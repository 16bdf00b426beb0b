"""Decides which logs duplicate each other, and which copy of each request counts.

A file is split into sorted runs, so a log that was appended to itself is a duplicate too.
`deduplication` matches the hits of two blocks; this module chooses the blocks to compare.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from schemas.arrays import ByteArray, Int64Array
from schemas.hits import Hits
from stream.parsing.deduplication import (
    MAX_OFFSET_S,
    OverlapStats,
    find_duplicate_hits,
    has_hidden_clients,
    has_referrers,
    match_hits,
)
from stream.parsing.site_router import UNNAMED_SITE

MAX_JUMPS_PER_BLOCK = 8
"""A block with more backward jumps in time is treated as shuffled, not as concatenated logs."""
MAX_COMPARED_BLOCKS = 32
"""The maximum number of overlapping blocks with which one block is compared."""
ROBOT_SITE_KEY = " robots"
"""The pseudo site key of the hits of declared robots."""


class SortedRun(NamedTuple):
    """A range of a file in which event time never jumps back by more than the lateness bound."""

    file_index: int
    jump_count: int


class RunSplitter:
    """Splits the consecutive blocks of each file at its backward jumps in event time."""

    def __init__(self, lateness_s: int) -> None:
        self._lateness_s = lateness_s
        self._jump_counts: dict[int, int] = defaultdict(int)
        self._last_times: dict[int, int] = {}

    def split_block(
        self, file_index: int, hits_by_site: dict[str, Hits]
    ) -> Iterator[tuple[str, SortedRun, Hits]]:
        """Yield the site, run and hits of each part of the next block of file `file_index`."""
        if not hits_by_site:
            return
        first_run = self._jump_counts[file_index]
        jumps = self._find_jumps(file_index, list(hits_by_site.values()))
        self._jump_counts[file_index] += len(jumps)
        for site, hits in hits_by_site.items():
            if not len(jumps):
                yield site, SortedRun(file_index, first_run), hits
                continue
            run_offsets = jumps.searchsorted(hits.rows["sequence_number"], "right")
            for run_offset in np.flatnonzero(np.bincount(run_offsets)).tolist():
                part = hits[np.flatnonzero(run_offsets == run_offset)].compact()
                yield site, SortedRun(file_index, first_run + run_offset), part

    def _find_jumps(self, file_index: int, parts: list[Hits]) -> Int64Array:
        """Return the sequence number of each hit in `parts` at which time jumps back."""
        sequence_numbers = np.concatenate([part.rows["sequence_number"] for part in parts])
        line_order = np.argsort(sequence_numbers, kind="stable")
        times = np.concatenate([part.rows["event_time"] for part in parts])[line_order]
        steps = np.diff(times, prepend=self._last_times.get(file_index, times[0]))
        self._last_times[file_index] = int(times[-1])
        jumps: Int64Array = sequence_numbers[line_order[steps < -self._lateness_s]]
        return jumps if len(jumps) <= MAX_JUMPS_PER_BLOCK else jumps[:0]


type _SiteRun = tuple[str, SortedRun]
"""A site key and a run: identifies the hits of one site in that run."""


@dataclass
class HitBlock:
    """Describes the hits of one site and one run that came from one block of lines."""

    site: str
    run: SortedRun
    start_time: int
    end_time: int
    hit_count: int
    duplicate_masks: list[ByteArray] = field(default_factory=list, kw_only=True)
    """Bit-packed masks over the hits. A hit is a duplicate if any mask selects it."""

    @property
    def site_run(self) -> _SiteRun:
        return self.site, self.run

    def select_hits(self, hits: Hits, *, duplicates: bool) -> Hits:
        """Return the duplicate or the unique ones of `hits`, which are this block's."""
        if not self.duplicate_masks:
            return hits[:0] if duplicates else hits
        mask = np.unpackbits(np.bitwise_or.reduce(self.duplicate_masks), count=self.hit_count)
        return hits[np.flatnonzero(mask == duplicates)]


class DuplicateMarker[B: HitBlock]:
    """Finds the duplicate hits among `blocks`, the whole input. `read_hits` loads one block."""

    def __init__(self, blocks: list[B], read_hits: Callable[[B], Hits]) -> None:
        self._read_hits = read_hits
        self._visitor_blocks = [block for block in blocks if block.site != ROBOT_SITE_KEY]
        self._robot_blocks = [block for block in blocks if block.site == ROBOT_SITE_KEY]
        self._blocks_by_site_run: dict[_SiteRun, list[B]] = defaultdict(list)
        for block in self._visitor_blocks:
            self._blocks_by_site_run[block.site_run].append(block)
        self._preference_keys: dict[_SiteRun, tuple[bool, bool, int, SortedRun]] = {}

    def mark_duplicates(self) -> None:
        """Fill in the `duplicate_masks` of the blocks."""
        duplicate_runs = self._mark_visitor_duplicates()
        # Health checks reach every server in the same second, so robots' hits are no evidence that
        # two runs are duplicates.
        for pair in _find_overlapping_pairs(self._robot_blocks):
            original, duplicate = sorted(pair, key=attrgetter("run"))
            if {original.run, duplicate.run} in duplicate_runs:
                mask = find_duplicate_hits(self._read_hits(original), self._read_hits(duplicate))
                duplicate.duplicate_masks.append(np.packbits(mask))

    def _mark_visitor_duplicates(self) -> set[frozenset[SortedRun]]:
        """Mark the non-robot duplicates. Return the pairs of runs that are duplicate logs."""
        overlaps: dict[tuple[_SiteRun, _SiteRun], OverlapStats] = defaultdict(OverlapStats)
        candidate_masks = defaultdict(list)
        for blocks in _find_overlapping_pairs(self._visitor_blocks):
            original, duplicate = sorted(blocks, key=self._get_preference_key)
            pair = original.site_run, duplicate.site_run
            if not (overlap := overlaps[pair]).excludes_duplicates():
                _, mask = match_hits(self._read_hits(original), self._read_hits(duplicate), overlap)
                candidate_masks[pair].append((duplicate, np.packbits(mask)))
        duplicate_runs = set()
        for pair, overlap in overlaps.items():
            if overlap.indicates_duplicates(min(map(self._count_hits, pair))):
                duplicate_runs.add(frozenset(run for _, run in pair))
                for block, packed_mask in candidate_masks[pair]:
                    block.duplicate_masks.append(packed_mask)
        return duplicate_runs

    def _count_hits(self, site_run: _SiteRun) -> int:
        return sum(block.hit_count for block in self._blocks_by_site_run[site_run])

    def _get_preference_key(self, block: B) -> tuple[bool, bool, int, SortedRun]:
        """Return the sort key of the run of `block`. Of two duplicate runs, the lower is kept.

        Prefer real client addresses, then referrers, then more hits.
        """
        if (site_run := block.site_run) not in self._preference_keys:
            hit_count, proxied_count, has_referrer = self._count_hits(site_run), 0, False
            for hits in map(self._read_hits, self._blocks_by_site_run[site_run]):
                proxied_count += len(hits) * has_hidden_clients(hits)
                has_referrer = has_referrer or has_referrers(hits)
            is_proxied = 2 * proxied_count > hit_count
            self._preference_keys[site_run] = is_proxied, not has_referrer, -hit_count, block.run
        return self._preference_keys[site_run]


def _find_overlapping_pairs[B: HitBlock](blocks: list[B]) -> Iterator[tuple[B, B]]:
    """Yield the pairs of `blocks` from different runs that overlap in time and share a site.

    A log without host names can belong to any site.
    """
    open_by_site: dict[str, list[B]] = defaultdict(list)
    for block in sorted(blocks, key=attrgetter("start_time")):
        sites = list(open_by_site) if block.site == UNNAMED_SITE else [block.site, UNNAMED_SITE]
        for site in sites:
            open_by_site[site] = [
                other
                for other in open_by_site[site][-MAX_COMPARED_BLOCKS:]
                if other.end_time + MAX_OFFSET_S >= block.start_time
            ]
            yield from ((other, block) for other in open_by_site[site] if other.run != block.run)
        open_by_site[block.site].append(block)
