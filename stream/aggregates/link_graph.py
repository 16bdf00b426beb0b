"""The link graph of a site, and the probability that a visitor gets from one page to another.

A graph learned from referrers has only the links that several visitors used. If a log has no
referrers, or they have no path, a transition that several sessions made is treated as a link.
"""

import numpy as np

from schemas.arrays import Float64Array
from schemas.sitemap import SiteMap
from stream.aggregates.usage import MIN_VISITORS, UsageTables
from stream.site.topology import list_site_map_links

MAX_MARKOV_STEPS = 30
MAX_MARKOV_TRANSITIONS = 10_000


class LinkGraph:
    """The links of the site map together with those observed in `usage`."""

    def __init__(self, usage: UsageTables, site_map: SiteMap) -> None:
        steps = usage.steps.values()
        self.is_from_referrers = 10 * sum(s.clicks for s in steps) >= sum(s.count for s in steps)
        self._pages = usage.pages
        self.site_map = site_map
        self.has_site_map = bool(site_map)
        self.links = set(list_site_map_links(site_map))
        for key, step in usage.steps.items():
            if step.has_min_visitors() if self.is_from_referrers else step.count >= MIN_VISITORS:
                page, _, target = key.partition(" ")
                self.links.add((page, target))
        move_counts = [s.clicks + s.unlinked if self.is_from_referrers else s.count for s in steps]
        self._markov_chain = _MarkovChain(_select_top_transitions(usage, move_counts))

    def is_linked(self, page: str, other: str) -> bool:
        """Return whether there is a link between `page` and `other` in either direction."""
        return (page, other) in self.links or (other, page) in self.links

    def has_link_evidence(self, page: str) -> bool:
        """Return whether `page` is in the site map or has enough visitors for a missing link to be
        significant.
        """
        page_usage = self._pages.get(page)
        return page in self.site_map or (page_usage is not None and page_usage.has_min_visitors())

    def get_reach_probability(self, page: str, target: str) -> float:
        """Return the probability that a visitor on `page` reaches `target` under the
        Markov chain.
        """
        return self._markov_chain.get_reach_probability(page, target)


def _select_top_transitions(
    usage: UsageTables, move_counts: list[int]
) -> list[tuple[int, str, str, float]]:
    """Return the count, source, target and probability of the most frequent transitions.

    `move_counts` holds the count of each entry of `usage.steps`.
    """
    keys, transitions = list(usage.steps), list[tuple[int, str, str, float]]()
    for index in sorted(range(len(move_counts)), key=move_counts.__getitem__, reverse=True):
        count = move_counts[index]
        if not count or (len(transitions) >= MAX_MARKOV_TRANSITIONS and count < transitions[-1][0]):
            break
        page, _, target = keys[index].partition(" ")
        if page_usage := usage.pages.get(page):
            transitions.append(
                (count, page, target, count / max(page_usage.count - page_usage.reloads, count))
            )
    return sorted(transitions, reverse=True)[:MAX_MARKOV_TRANSITIONS]


class _MarkovChain:
    """A first-order Markov chain over pages. A page's remaining probability is that of an exit."""

    def __init__(self, steps: list[tuple[int, str, str, float]]) -> None:
        self._page_ids: dict[str, int] = {}
        page_ids = self._page_ids
        endpoints = [
            page_ids.setdefault(page, len(page_ids)) for step in steps for page in step[1:3]
        ]
        self._origins, self._targets = np.array(endpoints, np.int64).reshape(-1, 2).T
        probabilities = np.array([step[3] for step in steps])
        self._probabilities = (
            probabilities / np.maximum(np.bincount(self._origins, probabilities), 1)[self._origins]
        )
        self._reach_cache: dict[int, Float64Array] = {}

    def get_reach_probability(self, page: str, target: str) -> float:
        """Return the probability of reaching `target` from `page` within `MAX_MARKOV_STEPS`."""
        if page not in self._page_ids or (target_id := self._page_ids.get(target)) is None:
            return 0.0
        if target_id not in self._reach_cache:
            probabilities = np.zeros(len(self._page_ids))
            for _ in range(MAX_MARKOV_STEPS):
                probabilities[target_id] = 1
                contributions = self._probabilities * probabilities[self._targets]
                probabilities = np.bincount(
                    self._origins, contributions, len(probabilities)
                ).astype(np.float64)
            self._reach_cache[target_id] = probabilities
        return float(self._reach_cache[target_id][self._page_ids[page]])
