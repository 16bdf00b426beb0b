"""Removes the requests that two live sources both deliver, such as a proxy and its server.

While a source may duplicate another, its hits are held until the watermark needs them. They are
then compared as `analyze` compares finished logs, with evidence that accumulates for each pair.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from itertools import chain, combinations, product

import numpy as np
from msgspec import Struct, field
from msgspec.structs import astuple

from schemas.arrays import BoolArray
from schemas.hits import ROBOT_NAME_COLUMN, Hits, LineOutcome, PackedHits
from schemas.stats import LineStats
from schemas.times import MAX_WATERMARK
from stream.core.cipher import Cipher
from stream.core.reorder import MAX_BUFFERED_HITS
from stream.core.stage import Stage
from stream.core.state import Table
from stream.parsing.deduplication import (
    MAX_OFFSET_S,
    MIN_MATCHES,
    OverlapStats,
    find_duplicate_hits,
    has_hidden_clients,
    has_referrers,
    match_hits,
)
from stream.parsing.duplicate_logs import ROBOT_SITE_KEY
from stream.parsing.site_router import UNNAMED_SITE

WINDOW_S = 20
"""Hits are compared in whole windows where possible. A shorter one could not be shifted far enough
to measure how many match by chance.
"""
MAX_HELD_HITS = MAX_BUFFERED_HITS // 2
MAX_UNDECIDED_PAIRS = 32
"""The maximum number of pairs that one release compares, besides known duplicates."""
MAX_COMPARED_HITS = 20_000
"""A pair's counts are halved above this, so that a change in the logs is noticed."""
MAX_PAIRS = 10_000

type _Stream = tuple[str, str]
"""A source key and a site key."""


class _HeldHits(Struct, array_like=True, forbid_unknown_fields=True):
    source_key: str
    site: str
    start_time: int
    hit_count: int
    hits: PackedHits


class _SourceTraits(Struct, array_like=True, forbid_unknown_fields=True):
    """What the compared hits of one source were like."""

    hit_count: int = 0
    hidden_client_count: int = 0
    has_referrers: bool = False

    def add_hits(self, hits: Hits) -> None:
        self.hit_count += len(hits)
        self.hidden_client_count += len(hits) * has_hidden_clients(hits)
        self.has_referrers = self.has_referrers or has_referrers(hits)

    @property
    def preference_key(self) -> tuple[bool, bool, int]:
        """The lower is kept: real client addresses, then referrers, then more hits."""
        is_proxied = 2 * self.hidden_client_count > self.hit_count
        return is_proxied, not self.has_referrers, -self.hit_count


class _SourcePair(Struct, array_like=True, forbid_unknown_fields=True):
    source_keys: tuple[str, str]
    traits: tuple[_SourceTraits, _SourceTraits]
    overlap: OverlapStats = field(default_factory=OverlapStats)

    @property
    def is_duplicate(self) -> bool:
        return bool(self.overlap.matched) and self.overlap.indicates_duplicates(
            self.overlap.compared
        )

    @property
    def duplicate_index(self) -> int:
        """The index of the source whose copies are removed."""
        return int(self.traits[0].preference_key <= self.traits[1].preference_key)


class SourceDeduplicator:
    """Holds, compares and releases the hits of live sources, in tables of `stage`."""

    def __init__(self, stage: Stage, cipher: Cipher) -> None:
        self._cipher = cipher
        self._held = stage.declare_log("held_hits", _HeldHits)
        self._pairs: Table[str, _SourcePair] = stage.declare_table("source_pairs", _SourcePair)
        self._outcomes: Table[int, int] = stage.declare_table("duplicate_outcomes", int)
        self._robots: Table[str, int] = stage.declare_table("duplicate_robots", int)

    def count_held_hits(self) -> int:
        return sum(batch.hit_count for batch in self._held.values())

    def get_corrections(self) -> LineStats:
        return LineStats(dict(self._outcomes), dict(self._robots))

    def iter_duplicate_pairs(self) -> Iterator[tuple[str, str]]:
        """Yield the keys of the kept and the duplicate source of each well-established pair."""
        for pair in self._pairs.values():
            if pair.is_duplicate and pair.overlap.matched >= MIN_MATCHES:
                index = pair.duplicate_index
                yield pair.source_keys[1 - index], pair.source_keys[index]

    def may_duplicate(self, source_key: str, all_source_keys: Collection[str]) -> bool:
        """Return whether any other source is not yet known to differ from `source_key`."""
        others = (key for key in all_source_keys if key != source_key)
        pairs = (self._pairs.get(_make_pair_key(source_key, other)) for other in others)
        return any(not (pair and pair.overlap.excludes_duplicates()) for pair in pairs)

    def hold_hits(self, source_key: str, site: str, hits: Hits) -> None:
        if len(hits):
            start_time, packed = (
                int(hits.rows["event_time"].min()),
                self._cipher.pack_hits(hits.compact()),
            )
            self._held.append(_HeldHits(source_key, site, start_time, len(hits), packed))

    def release_hits(self, watermark: int, complete_time: int) -> dict[str, Hits]:
        """Return by site the held hits before `watermark`, without duplicates.

        The rest of the last window is included if it ends by `complete_time`, the event time that
        all sources have reached.
        """
        end = watermark + -watermark % WINDOW_S
        end = end if end <= complete_time - MAX_OFFSET_S else watermark
        if self.count_held_hits() > MAX_HELD_HITS:
            end = MAX_WATERMARK
        if all(batch.start_time >= end for batch in self._held.values()):
            return {}
        horizon, parts = end + MAX_OFFSET_S, defaultdict(list)
        for key in [key for key, batch in self._held.items() if batch.start_time < horizon]:
            batch = self._held.remove(key)
            parts[batch.source_key, batch.site].append(self._cipher.unpack_hits(batch.hits))
        streams = {
            stream: self._hold_from(stream, Hits.join(batches), horizon)
            for stream, batches in sorted(parts.items())
        }
        self._remove_duplicates(streams)
        released = defaultdict(list)
        for (source_key, site), hits in streams.items():
            if (
                len(due := self._hold_from((source_key, site), hits, end))
                and site != ROBOT_SITE_KEY
            ):
                released[site].append(due)
        return {site: Hits.join(batches) for site, batches in released.items()}

    def remove_sources(self, source_keys: Collection[str]) -> None:
        for key, pair in list(self._pairs.items()) if source_keys else ():
            if any(source_key in source_keys for source_key in pair.source_keys):
                self._pairs.remove(key)

    def _hold_from(self, stream: _Stream, hits: Hits, event_time: int) -> Hits:
        """Hold the `hits` from `event_time` on, and return the others."""
        is_due = hits.rows["event_time"] < event_time
        self.hold_hits(*stream, hits[np.flatnonzero(~is_due)])
        return hits[np.flatnonzero(is_due)]

    def _remove_duplicates(self, streams: dict[_Stream, Hits]) -> None:
        undecided_count = 0
        for members in _iter_comparable_pairs(streams):
            key = _make_pair_key(members[0][0], members[1][0])
            pair, both = self._pairs.get(key), [streams[member] for member in members]
            is_duplicate = bool(pair and pair.is_duplicate)
            if not all(map(len, both)) or (pair and pair.overlap.excludes_duplicates()):
                continue
            if members[0][1] == ROBOT_SITE_KEY:
                # Health checks reach every server at once, so robots' hits are no evidence.
                if not (pair and is_duplicate):
                    continue
                index = pair.duplicate_index
                mask = find_duplicate_hits(both[1 - index], both[index])
            else:
                undecided_count += not is_duplicate
                is_over_limit = undecided_count > MAX_UNDECIDED_PAIRS or (
                    not pair and len(self._pairs) >= MAX_PAIRS
                )
                if is_over_limit and not is_duplicate:
                    continue
                source_keys, traits = (members[0][0], members[1][0]), _SourceTraits
                pair = self._pairs.put(key, pair or _SourcePair(source_keys, (traits(), traits())))
                masks = _compare_hits(pair, *both)
                if not pair.is_duplicate:
                    continue
                mask = masks[index := pair.duplicate_index]
            self._count_duplicates(both[index][np.flatnonzero(mask)])
            streams[members[index]] = both[index][np.flatnonzero(~mask)]

    def _count_duplicates(self, hits: Hits) -> None:
        for outcome, count in Counter(hits.rows["kind"].tolist()).items():
            self._outcomes.increment(outcome, -count)
            self._outcomes.increment(int(LineOutcome.DUPLICATE), count)
        robots = hits[np.flatnonzero(hits.rows["kind"] == LineOutcome.ROBOT)]
        for name, count in Counter(robots.decode_column(ROBOT_NAME_COLUMN)).items():
            self._robots.increment(name, -count)


def _compare_hits(pair: _SourcePair, first: Hits, second: Hits) -> tuple[BoolArray, BoolArray]:
    """Add the evidence of `first` and `second` to `pair`, and return masks of their matches."""
    overlap = pair.overlap
    if overlap.compared > MAX_COMPARED_HITS:
        pair.overlap = overlap = OverlapStats(*(count // 2 for count in astuple(overlap)))
    for traits, hits in zip(pair.traits, (first, second), strict=True):
        traits.add_hits(hits)
    return match_hits(first, second, overlap, min_span_s=WINDOW_S)


def _make_pair_key(first: str, second: str) -> str:
    return "\n".join(sorted((first, second)))


def _iter_comparable_pairs(streams: Collection[_Stream]) -> Iterator[tuple[_Stream, _Stream]]:
    """Yield the sorted pairs of different sources that can share a site, with robots last."""
    by_site: dict[str, list[_Stream]] = defaultdict(list)
    for stream in streams:
        by_site[stream[1]].append(stream)
    robots, unnamed = by_site.pop(ROBOT_SITE_KEY, []), by_site.pop(UNNAMED_SITE, [])
    pairs = chain(
        *(chain(combinations(named, 2), product(named, unnamed)) for named in by_site.values()),
        combinations(unnamed, 2),
        combinations(robots, 2),
    )
    return ((min(pair), max(pair)) for pair in pairs if pair[0][0] != pair[1][0])
