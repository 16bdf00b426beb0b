"""Tells lasting pages from content that comes and goes, by their share of views over time.

The click history is divided into `WINDOW_COUNT` equal windows. A page or route is *transient* if
its share of the views differs significantly and severalfold between them.
"""

import numpy as np

from schemas.arrays import BoolArray, Int64Array, RowArray
from schemas.times import DAY, HOUR
from stream.alerting.parameter import Signal
from stream.alerting.severity import is_main_flow
from stream.alerting.statistics.scores import EPSILON
from stream.alerting.string_table import PersistentStringTable
from stream.routes.router import Router

WINDOW_COUNT = 3
MIN_SPAN_S, MAX_SPAN_S = 12 * HOUR, WINDOW_COUNT * 2 * DAY
MAX_SHARE_RATIO, MAX_STEADY_G = 4, 14
"""A G statistic of 14 has a probability of 0.1% for a constant share."""
MAX_LASTING_PAGES = 100
MIN_WINDOW_VIEWS, MIN_LASTING_SHARE = 10, 0.002
"""A lasting page has this many views, and this share of all, in every window."""
MIN_ROUTE_STABILITY = 0.5
"""The share of its busy pages' views that a route's steady pages need for any to be lasting."""
MIN_NEWCOMER_CLICKS, MIN_NEWCOMER_GROWTH, MIN_REPLACED_SHARE = 3, 4, 0.5


class ViewHistory:
    """The views of each page and route in `clicks` before `end_time`, by string code.

    The first window is the latest.
    """

    def __init__(self, clicks: RowArray, end_time: int, code_count: int) -> None:
        times = clicks["event_time"]
        is_view = clicks["is_first_view"] & (times < end_time) & (times >= end_time - MAX_SPAN_S)
        times, signs = times[is_view], clicks["sign"][is_view]
        self._pages, self._routes = clicks["page"][is_view], clicks["route"][is_view]
        self.span_s = end_time - int(times.min(initial=end_time))
        offsets = (end_time - 1 - times) * WINDOW_COUNT // max(self.span_s, 1) * code_count
        size = WINDOW_COUNT * code_count
        counts = np.bincount(offsets + self._pages, signs, size)
        counts += np.bincount(offsets + self._routes, signs * (self._routes != self._pages), size)
        self._counts = np.maximum(counts, 0).reshape(WINDOW_COUNT, code_count)
        totals = np.bincount(offsets // code_count, signs, WINDOW_COUNT)
        self._totals = np.maximum(totals, 0)[:, None] + EPSILON

    def find_transient(self, codes: Int64Array) -> BoolArray:
        """Return which of `codes` have only recent views, or a share that is far from constant."""
        counts = self._counts[:, codes]
        shares, expected = counts / self._totals, self._totals * counts.sum(0) / self._totals.sum()
        g_statistics = 2 * (counts * np.log((counts + EPSILON) / (expected + EPSILON))).sum(0)
        is_varying = shares.max(0) > MAX_SHARE_RATIO * shares.min(0)
        is_transient: BoolArray = ~counts[1:].any(0) | is_varying & (g_statistics > MAX_STEADY_G)
        return is_transient

    def find_lasting_pages(self, dictionary: list[str]) -> set[str]:
        """Return the busiest steady pages of the templates whose busy pages are mostly steady."""
        if self.span_s < MIN_SPAN_S:
            return set()
        route_by_page = np.zeros(self._counts.shape[1], np.int64)
        route_by_page[self._pages] = self._routes * (self._routes != self._pages)
        is_busy = self._counts >= np.maximum(MIN_WINDOW_VIEWS, MIN_LASTING_SHARE * self._totals)
        pages = np.flatnonzero(is_busy.any(0) & (route_by_page != 0))
        routes, views = route_by_page[pages], self._counts[:, pages].sum(0)
        is_steady = ~self.find_transient(pages)
        steady_views, all_views = np.bincount(routes, views * is_steady), np.bincount(routes, views)
        is_stable = (steady_views >= MIN_ROUTE_STABILITY * all_views)[routes]
        is_lasting = is_steady & is_stable & is_busy[:, pages].all(0)
        names = map(dictionary.__getitem__, pages[is_lasting].tolist())
        ranked = sorted(zip((-views[is_lasting]).tolist(), names, strict=True))
        return {name for _, name in ranked[:MAX_LASTING_PAGES]}


def find_turnover(
    signals: list[Signal], clicks: RowArray, strings: PersistentStringTable, router: Router
) -> list[Signal]:
    """Return the `signals` that turnover explains, given the history of `clicks`.

    These involve a transient page, a promoted one, or one that its siblings have replaced. A fall
    on the routes of a main flow is never turnover.
    """
    views = ViewHistory(clicks, min(signal.onset for signal in signals), len(strings.dictionary))

    def is_turnover(signal: Signal) -> bool:
        parameter, is_fall = signal.parameter, signal.residual < 0
        is_member = list(map(router.is_member, parameter.pages))
        is_route_link = parameter.kind == "link" and not any(is_member)
        if parameter.kind == "step" or (is_fall and is_route_link and is_main_flow(parameter)):
            return False
        codes = np.array([strings.find_code(page) for page in parameter.pages])
        if views.find_transient(np.maximum(codes, 0)).any():
            return True
        if not is_fall:
            return is_member[-1]
        if parameter.kind == "link":
            mask = clicks["linked_from" if is_member[0] else "linked_from_route"] == codes[0]
        else:
            mask = clicks["is_first_view"]
        return any(
            _is_replaced(clicks[mask], signal.onset, page, -signal.residual, strings.dictionary)
            for page in parameter.pages
            if page not in parameter.given and not router.is_template(page)
        )

    return list(filter(is_turnover, signals))


def _is_replaced(
    followed: RowArray, onset: int, target: str, lost_count: float, dictionary: list[str]
) -> bool:
    """Return whether new links to siblings of `target` gained most of its `lost_count` clicks.

    `followed` has the clicks that could have gone to `target`. Siblings share a route, or a
    directory other than the root, as the items of a rotated promotion do.
    """
    times, size = followed["event_time"], len(dictionary)
    # The estimated onset of a small fall may be hours after the rotation.
    midpoint = (onset + int(times.min(initial=onset))) // 2
    after, before = (
        np.bincount(followed["page"][mask], followed["sign"][mask], size)
        for mask in (times >= onset, times < midpoint)
    )
    expected = before * after.sum() / max(before.sum(), 1)
    route_by_page = dict(zip(followed["page"].tolist(), followed["route"].tolist(), strict=True))
    target_routes = {route for page, route in route_by_page.items() if dictionary[page] == target}
    directory = _get_directory(target)
    newcomers = np.flatnonzero(
        after >= np.maximum(MIN_NEWCOMER_CLICKS, MIN_NEWCOMER_GROWTH * expected)
    )
    gained_count = sum(
        after.item(page)
        for page in newcomers.tolist()
        if route_by_page[page] in target_routes
        or (directory and _get_directory(dictionary[page]) == directory)
    )
    return bool(gained_count >= MIN_REPLACED_SHARE * lost_count)


def _get_directory(page: str) -> str:
    return page.rstrip("/").rpartition("/")[0]
