"""Find the requests that two logs both contain, such as a server's and its proxy's.

A single repeated request proves nothing: people click twice, and servers behind a load balancer
serve the same popular pages. Two logs are therefore duplicates only if, in their common time range,
most requests of the smaller are in the other at the same time, and not at a shifted time.
"""

import numpy as np
from msgspec import Struct

from schemas.arrays import BoolArray, Int64Array, IntegerArray, UInt64Array
from schemas.hits import HitFlag, Hits

type RequestKeys = UInt64Array

OFFSETS_S = (0, 1, -1, 2, -2)
"""The time differences to try: one server logs a request's start, and another its end."""
MAX_OFFSET_S = max(OFFSETS_S)
MIN_MATCHED_SHARE = 0.8
MIN_EXCESS_SHARE = 0.05
MIN_MATCHES = 20
MIN_COMPARED_TO_REJECT = 2000
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class OverlapStats(Struct, array_like=True, forbid_unknown_fields=True):
    """The cumulative counts of hits compared and matched between two logs."""

    compared: int = 0
    matched: int = 0
    matched_by_chance: int = 0

    def indicates_duplicates(self, smaller_hit_count: int) -> bool:
        """Return whether the logs are duplicates, given the hit count of the smaller.

        Matches do not count where chance explains nearly all of them, as on a busy front page.
        """
        excess = self.matched - self.matched_by_chance
        unmatched = self.compared - self.matched
        return (
            self.matched
            >= max(
                min(MIN_MATCHES, MIN_MATCHED_SHARE * smaller_hit_count),
                MIN_MATCHED_SHARE * self.compared,
            )
            and excess >= min(MIN_MATCHES, smaller_hit_count) / 2
            and excess > max(3 * unmatched, MIN_EXCESS_SHARE * self.compared)
        )

    def excludes_duplicates(self) -> bool:
        """Return whether enough hits were compared, with few enough matches, to stop comparing."""
        return self.compared >= MIN_COMPARED_TO_REJECT and 4 * self.matched < self.compared


def has_hidden_clients(hits: Hits) -> bool:
    """Return whether over 90% of `hits` have a proxy's or a private address as their client."""
    hidden_count = np.count_nonzero(hits.rows["flags"] & int(HitFlag.PROXIED | HitFlag.PRIVATE))
    return bool(hidden_count > 0.9 * len(hits))


def has_referrers(hits: Hits) -> bool:
    return _has_values(hits, "referrer_host", "")


def _has_values(hits: Hits, column: str, missing_value: str) -> bool:
    used = np.flatnonzero(np.bincount(hits.rows[column]))
    return any(hits.dictionary[code] != missing_value for code in used)


def match_hits(
    first: Hits, second: Hits, stats: OverlapStats, min_span_s: int = 0
) -> tuple[BoolArray, BoolArray]:
    """Pair the hits of `first` and `second`, each at most once, and add the counts to `stats`.

    Their common time range is extended back to `min_span_s`. Return a mask of the matched hits of
    each.
    """
    times = first.rows["event_time"], second.rows["event_time"]
    start, end = (
        max(event_times.min() for event_times in times),
        min(event_times.max() for event_times in times),
    )
    if min_span_s:
        start = min(start, end - min_span_s)
    by_client, by_request = (
        _hash_requests((first, second), with_client) for with_client in (True, False)
    )
    matched = _pair_requests(by_client, times)
    requests = by_client
    if 2 * matched[0].sum() < min(len(first), len(second)) and (
        has_hidden_clients(first) or has_hidden_clients(second)
    ):
        requests = by_request
        matched = _pair_requests(requests, times)
    count = int(matched[0].sum())
    stats.compared += max(
        min(int(((event_times >= start) & (event_times <= end)).sum()) for event_times in times),
        count,
    )
    stats.matched += count
    stats.matched_by_chance += int(
        _pair_requests(requests, (_rotate_timestamps(times[0], start, end), times[1]))[0].sum()
    )
    return matched


def find_duplicate_hits(first: Hits, second: Hits) -> BoolArray:
    """Return a mask of the hits of `second` that are also in `first`, a known duplicate log."""
    return _pair_requests(
        _hash_requests((first, second), True), (first.rows["event_time"], second.rows["event_time"])
    )[1]


def _rotate_timestamps(times: Int64Array, start: int, end: int) -> Int64Array:
    """Return `times` with the two halves of the range [start, end] swapped."""
    span = max(end - start + 1, 1)
    rotated = start + (times - start + span // 2) % span
    return np.where((times >= start) & (times <= end), rotated, times)


def _hash_requests(pair: tuple[Hits, Hits], with_client: bool) -> list[RequestKeys]:
    """Return a key for each hit of each log in `pair`, from the fields that both logs have."""
    columns = ["target"]
    if all(map(has_referrers, pair)):
        columns += ["referrer_host", "referrer_page"]
    if has_agents := all(hits.has_user_agents() for hits in pair):
        columns += ["device", "browser"]
    code_by_string: dict[str, int] = {}
    keys = []
    for hits in pair:
        shared_codes = np.array(
            [code_by_string.setdefault(text, len(code_by_string)) for text in hits.dictionary]
        )
        clients = hits.rows["client_hash" if has_agents else "address_hash"] * with_client
        keys.append(
            _hash_columns(
                *(shared_codes[hits.rows[column]] for column in columns),
                hits.rows["status"],
                clients,
            )
        )
    return keys


def _hash_columns(*columns: IntegerArray) -> RequestKeys:
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes = (hashes ^ column.astype(np.uint64)) * _HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(29)
    return hashes


def _pair_requests(
    requests: list[RequestKeys], times: tuple[Int64Array, Int64Array]
) -> tuple[BoolArray, BoolArray]:
    """Return masks of the two logs' `requests` that pair up at `times` within `OFFSETS_S`."""
    matched = np.zeros(len(times[0]), np.bool_), np.zeros(len(times[1]), np.bool_)
    for offset in OFFSETS_S:
        left, right = np.flatnonzero(~matched[0]), np.flatnonzero(~matched[1])
        _, left_matches, right_matches = np.intersect1d(
            _disambiguate_keys(_hash_columns(requests[0][left], times[0][left] + offset)),
            _disambiguate_keys(_hash_columns(requests[1][right], times[1][right])),
            assume_unique=True,
            return_indices=True,
        )
        matched[0][left[left_matches]] = matched[1][right[right_matches]] = True
    return matched


def _disambiguate_keys(keys: RequestKeys) -> RequestKeys:
    """Return `keys` made unique by hashing each with its rank among equal keys."""
    order = np.argsort(keys, kind="stable")
    ranks = np.empty(len(keys), np.int64)
    ranks[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return _hash_columns(keys, ranks)
