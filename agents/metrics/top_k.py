"""Top-k selection with hysteresis, so that small changes of rank do not cause series churn."""

from collections.abc import Mapping, Sequence

from schemas.times import DAY, HOUR

HYSTERESIS_FACTOR = 3
"""A name gains TTL while it ranks within this multiple of k."""
INITIAL_TTL_S, MAX_TTL_S = HOUR, DAY
SITE_REPLACEMENT_RATIO = 2
"""A site replaces a selected site once it has over this multiple of its sessions."""


class StableTopK:
    """Selects the top k names of a changing ranking, and replaces a name only when its TTL is 0.

    A spurious pattern from the first minutes is soon replaced. An established pattern stays
    selected through a quiet night, or a fault that reduces its support to zero.
    """

    def __init__(self) -> None:
        self._ttls_s: dict[str, int] = {}
        self._event_time = 0

    def select_top_k(self, ranked_names: Sequence[str], k: int, event_time: int) -> list[str]:
        """Return at most `k` names to export, given `ranked_names` in order of rank.

        A selected name's TTL grows with `event_time` while it ranks within `HYSTERESIS_FACTOR * k`,
        and shrinks otherwise. A new name replaces it only once that TTL is 0.
        """
        elapsed_s = max(event_time - self._event_time, 0)
        self._event_time = max(event_time, self._event_time)
        near_top = set(ranked_names[: HYSTERESIS_FACTOR * k])
        ttls_s = {
            name: min(ttl_s + elapsed_s, MAX_TTL_S)
            if name in near_top
            else max(ttl_s - elapsed_s, 0)
            for name, ttl_s in self._ttls_s.items()
        }
        candidates = [name for name in ranked_names[:k] if name not in ttls_s]
        by_ttl = sorted(ttls_s, key=ttls_s.__getitem__, reverse=True)[::-1]
        expired_count = sum(not ttl_s for ttl_s in ttls_s.values())
        eviction_count = max(
            min(len(ttls_s) + len(candidates) - k, expired_count), len(ttls_s) - k, 0
        )
        for name in by_ttl[:eviction_count]:
            del ttls_s[name]
        self._ttls_s = ttls_s | dict.fromkeys(candidates[: k - len(ttls_s)], INITIAL_TTL_S)
        return list(self._ttls_s)


def select_busiest_sites(
    session_counts: Mapping[str, int], max_count: int, previous: Sequence[str]
) -> list[str]:
    """Return the `max_count` sites with the most sessions, keeping the order of `previous`."""

    def get_rank_key(site: str) -> tuple[int, bool, str]:
        return (
            -session_counts[site] * (SITE_REPLACEMENT_RATIO if site in previous else 1),
            site not in previous,
            site,
        )

    selected = sorted(session_counts, key=get_rank_key)[:max_count]
    return [site for site in dict.fromkeys([*previous, *selected]) if site in selected]
