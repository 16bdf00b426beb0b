"""Summarizes a batch of requests by slide, route and visitor.

A *trial* is one visitor's use of one route in one slide, however many requests that took.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from schemas.arrays import BoolArray, Int64Array, RowArray
from schemas.batches import Slides
from schemas.hits import HttpMethod
from schemas.requests import MIN_ERROR_STATUS, RequestKind, format_action

_METHOD_BITS = 8


class RouteTrials(NamedTuple):
    """The trials of one route in one slide."""

    name: str
    """The route, after its method unless that is GET."""
    kind: int
    start: int
    end: int
    """The range of its rows in `RequestGroups.trials`."""
    max_status: int
    max_time_ms: int
    timed_count: int
    log_time_sum: float
    log_time_square_sum: float


class RequestGroups:
    """The trials of the complete slides of a batch."""

    def __init__(self, slides: Slides) -> None:
        offsets = np.array(slides.request_offsets[: slides.complete_count + 1])
        rows = slides.requests.rows[: offsets[-1]]
        self.dictionary = slides.requests.dictionary
        slide_indices = np.arange(len(offsets) - 1).repeat(np.diff(offsets))
        is_script = rows["kind"] == RequestKind.SCRIPT
        is_counted = (rows["retracted_at"] == 0) & (
            rows["has_referrer"] | rows["has_loaded_assets"]
        )
        is_counted &= ~is_script | (rows["status"] >= MIN_ERROR_STATUS)
        indices = np.flatnonzero(is_counted)
        rows, slide_indices = rows.take(indices), slide_indices[indices]
        visitors = _find_dense_ranks(rows["visitor"])
        slide_bounds = np.arange(len(offsets))
        self.visitor_counts = _count_distinct(slide_indices, visitors, slide_bounds)
        networks = _find_dense_ranks(rows["network_hash"])
        self.network_counts = _count_distinct(slide_indices, networks, slide_bounds)

        paths = np.where(is_script[indices], rows["path"], rows["route"]).astype(np.int64)
        routes = paths << _METHOD_BITS | rows["method"]
        route_keys = np.unique(routes)
        names = list(map(self._name_route, route_keys.tolist()))
        # Ranking by name makes the order independent of the dictionary.
        order = sorted(range(len(names)), key=names.__getitem__)
        groups = slide_indices * len(names) + np.argsort(order)[route_keys.searchsorted(routes)]
        trial_keys = groups * (len(rows) + 1) + visitors
        selected = _select_trial_rows(rows, trial_keys)
        self.trials: RowArray = rows.take(selected)
        """For each trial, its first server error, or else client error, or else request."""
        self._summarize_groups(groups[selected], [names[index] for index in order], slide_bounds)

    def iter_routes(self, slide_index: int) -> Iterator[RouteTrials]:
        """Yield the trials of each route in the slide `slide_index`, in order of name."""
        start, end = self._group_offsets[slide_index : slide_index + 2]
        return map(RouteTrials._make, self._groups[start:end])

    def count_visitors(self, slide_index: int, min_time: int, route: RouteTrials | None) -> int:
        """Return the visitors with a trial from `min_time`, of `route` or else of any route."""
        if route is None:
            start, end = self._trial_offsets[slide_index : slide_index + 2]
        else:
            start, end = route.start, route.end
        trials = self.trials[start:end]
        return len(set(trials["visitor"][trials["event_time"] >= min_time].tolist()))

    def _name_route(self, key: int) -> str:
        code, method = divmod(key, 1 << _METHOD_BITS)
        route = self.dictionary[code]
        return format_action(HttpMethod(method).name, route) if method else route

    def _summarize_groups(
        self, groups: Int64Array, names: list[str], slide_bounds: Int64Array
    ) -> None:
        """Reduce the `trials` of each of the sorted `groups`: a slide index and a name's rank."""
        starts = np.flatnonzero(_mark_changes(groups))
        slide_indices, ranks = np.divmod(groups[starts], max(len(names), 1))
        self._group_offsets: list[int] = slide_indices.searchsorted(slide_bounds).tolist()
        self._trial_offsets: list[int] = groups.searchsorted(slide_bounds * len(names)).tolist()
        statuses = self.trials["status"]
        times_ms = np.where(statuses < MIN_ERROR_STATUS, self.trials["response_time_ms"], -1)
        # Rounding makes the sums exact, and so independent of the order of visitors.
        log_times = np.round(np.log(np.maximum(times_ms, 1)) * 256) / 256
        columns = (
            np.minimum.reduceat(self.trials["kind"], starts),
            starts,
            np.append(starts[1:], len(groups))[: len(starts)],
            np.maximum.reduceat(statuses, starts),
            np.maximum.reduceat(times_ms, starts),
            np.add.reduceat((times_ms >= 0).astype(np.int64), starts),
            np.add.reduceat(log_times, starts),
            np.add.reduceat(log_times**2, starts),
        )
        route_names = [names[rank] for rank in ranks.tolist()]
        self._groups = list(zip(route_names, *(c.tolist() for c in columns), strict=True))


def _select_trial_rows(rows: RowArray, trial_keys: Int64Array) -> Int64Array:
    """Return the index of the row that represents each of `trial_keys`, in order of key.

    A visitor's rows come from one sessionizer, so their order does not depend on partitioning.
    """
    statuses = rows["status"].astype(np.int64)
    severities = np.where(statuses >= MIN_ERROR_STATUS, np.minimum(statuses // 100, 5) - 3, 0)
    order = (trial_keys * 3 - severities).argsort(kind="stable")
    return order[_mark_changes(trial_keys[order])]


def _find_dense_ranks(values: Int64Array) -> Int64Array:
    return np.unique(values, return_inverse=True)[1]


def _count_distinct(slide_indices: Int64Array, ranks: Int64Array, bounds: Int64Array) -> list[int]:
    """Return the number of distinct `ranks` in each slide."""
    keys = np.sort(slide_indices * (len(ranks) + 1) + ranks)
    counts: list[int] = np.diff(
        keys[_mark_changes(keys)].searchsorted(bounds * (len(ranks) + 1))
    ).tolist()
    return counts


def _mark_changes(values: Int64Array) -> BoolArray:
    """Return whether each of `values` is the first, or differs from its predecessor."""
    is_changed = np.ones(len(values), np.bool_)
    is_changed[1:] = values[1:] != values[:-1]
    return is_changed
