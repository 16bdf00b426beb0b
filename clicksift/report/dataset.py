"""Encodes a site's sessions as compressed columns, from which the browser computes every view.

A string is a code into `names`, in descending order of use. Code 0 is "none". A string that too
few visitors share has the name null, and all such pages of one route share a code.
"""

from collections.abc import Mapping
from enum import IntFlag
from typing import Any, NamedTuple

import numpy as np

from clicksift.report.packing import pack_column, pack_json
from clicksift.results.collection import SiteResults
from schemas.arrays import BoolArray, Int64Array, IntegerArray
from schemas.requests import MIN_ERROR_STATUS
from schemas.segments import CLIENT_DIMENSIONS, DIMENSIONS
from stream.insights.session_table import SessionTable

MAX_SESSIONS = 100_000
MAX_NAMED_PAGES = 30_000
DWELL_TIME_BITS = 4
"""Dwell times are rounded to this many significant bits, so that they compress well."""
_FIXED_VOCABULARY_DIMENSIONS = (*CLIENT_DIMENSIONS, "channel")


class StepFlag(IntFlag):
    INFERRED = 1
    RELOAD = 2
    """The view has the same page as the session's previous view."""
    ACTION = 4
    SOFT = 8


class Dataset(NamedTuple):
    """The columns of some sessions of a site. docs/report.md describes them."""

    start_time: int
    weight: float
    """The number of sessions that each row represents."""
    names: list[str | None]
    columns: dict[str, Int64Array]

    def pack(self) -> dict[str, Any]:
        return {
            "start_time": self.start_time,
            "weight": self.weight,
            "names": pack_json(self.names),
            "columns": {name: pack_column(column) for name, column in self.columns.items()},
        }


def build_dataset(site: SiteResults, scale: float) -> Dataset:
    """Return the sessions of `site` in order of start, evenly sampled if they exceed the fraction
    `scale` of `MAX_SESSIONS`.
    """
    source = site.table.sessions
    row_count = min(len(source), max(round(MAX_SESSIONS * scale), 1))
    order = source.start_times.argsort(kind="stable")
    selected = order[np.arange(row_count) * len(source) // max(row_count, 1)]
    table = SessionTable(source[selected], site.table.router)
    sessions, starts = table.sessions, table.sessions.start_times
    errors = np.flatnonzero(sessions.requests["status"] >= MIN_ERROR_STATUS)
    failed = sessions.requests[errors]
    step_sessions, step_items, step_columns = _build_steps(table)
    strings = {
        **{dimension: sessions.rows[dimension] for dimension in DIMENSIONS},
        "step_item": step_items,
        "error_item": table.request_items[errors],
        "error_linked_from": failed["linked_from"],
    }
    names, routes, new_codes = _build_dictionary(site, table, strings, scale)
    columns = {name: new_codes[codes] for name, codes in strings.items()}
    first_pages = new_codes[sessions.views["page"][sessions.view_offsets[:-1]]]
    columns["entry"] = np.where(columns["entry"] == first_pages, 0, columns["entry"] + 1)
    columns |= step_columns | {
        "route": routes,
        "start_delta": np.diff(starts, prepend=starts[:1]),
        "step_count": np.bincount(step_sessions, minlength=row_count),
        "previous_visit": _find_previous_visits(sessions.rows["visitor"]),
        "error_count": np.bincount(failed["session_index"], minlength=row_count),
        "error_status": failed["status"].astype(np.int64),
    }
    weight = site.table.stride * len(source) / row_count if row_count else 1
    return Dataset(int(starts[0]) if row_count else 0, weight, names, columns)


def _build_steps(table: SessionTable) -> tuple[Int64Array, Int64Array, dict[str, Int64Array]]:
    """Return the session, the item and the other columns of each view and successful action."""
    sessions, (view_sessions, pages) = table.sessions, table.page_views
    views, requests = sessions.views, sessions.requests
    has_next = np.diff(view_sessions, append=-1) == 0
    is_reload = np.roll(has_next & (np.diff(pages, append=0) == 0), 1)
    flags = views["is_inferred"] * StepFlag.INFERRED.value + is_reload * StepFlag.RELOAD.value
    flags += views["is_soft"] * StepFlag.SOFT.value
    dwell_s = (np.diff(views["event_time"], append=0) - views["load_time_s"]).clip(0) * has_next
    unit_s = 2.0 ** (np.frexp(dwell_s)[1] - DWELL_TIME_BITS).clip(0)
    dwell_s = (np.round(dwell_s / unit_s) * unit_s).astype(np.int64)
    is_action = table.is_successful_action
    actions = requests[is_action]
    action_sessions = actions["session_index"].astype(np.int64)

    def build_keys(indices: Int64Array, times: Int64Array) -> Int64Array:
        keys: Int64Array = indices << 32 | (times - sessions.start_times[indices]).clip(0)
        return keys

    # As in `SessionTable.steps`, an action precedes the views of the same second.
    positions = build_keys(view_sessions, views["event_time"]).searchsorted(
        build_keys(action_sessions, actions["event_time"])
    )
    return (
        np.insert(view_sessions, positions, action_sessions),
        np.insert(pages, positions, table.request_items[is_action]),
        {
            "step_flags": np.insert(flags, positions, StepFlag.ACTION.value),
            "step_dwell_s": np.insert(dwell_s, positions, 0),
        },
    )


def _find_previous_visits(visitors: Int64Array) -> Int64Array:
    """Return the distance from each session back to its visitor's previous one, or 0."""
    order, distances = visitors.argsort(kind="stable"), np.zeros(len(visitors), np.int64)
    distances[order[1:]] = np.diff(order) * (np.diff(visitors[order]) == 0)
    return distances


def _build_dictionary(
    site: SiteResults, table: SessionTable, strings: Mapping[str, IntegerArray], scale: float
) -> tuple[list[str | None], Int64Array, Int64Array]:
    """Return the new names, the new code of each one's route, and the new code of each old code."""
    sessions = table.sessions
    pages = np.unique(
        np.concatenate([table.page_views.item, strings["entry"], strings["error_linked_from"]])
    )
    page_routes = table.map_to_routes(pages)
    routes = np.arange(len(table.strings))
    routes[pages] = page_routes
    use_counts = np.bincount(np.concatenate([*strings.values()]), minlength=len(routes))
    is_shared = _find_shared_strings(table, routes, site.min_visitors)
    is_named = is_shared.copy()
    is_named[pages] = [*map(site.is_publishable, table.strings.decode_strings(pages))]
    named_pages = pages[is_named[pages]]
    # Names break ties, because the order of the dictionary depends on batching.
    name_ranks = np.argsort(sorted(range(len(routes)), key=table.get_name))
    by_use = named_pages[np.lexsort((name_ranks[named_pages], -use_counts[named_pages]))]
    is_named[by_use[round(MAX_NAMED_PAGES * scale) :]] = False
    templates = page_routes[page_routes != pages]
    is_named[templates] |= is_shared[templates]
    for dimension in _FIXED_VOCABULARY_DIMENSIONS:
        is_named[sessions.rows[dimension]] = True
    is_named[0] = True

    # An unnamed string is represented by the code of its route plus `unnamed`.
    unnamed = len(routes)
    routes = np.where(is_named[routes], routes, unnamed)
    keys = np.where(is_named, np.arange(unnamed), unnamed + routes % unnamed)
    key_counts = np.bincount(keys, use_counts, 2 * unnamed)
    key_counts[routes[use_counts > 0]] += 1
    key_counts[0] = np.inf
    key_ranks = np.concatenate([name_ranks, name_ranks + unnamed])
    used_keys = np.lexsort((key_ranks, -key_counts))[: np.count_nonzero(key_counts)]
    new_codes = np.zeros(2 * unnamed, np.int64)
    new_codes[used_keys] = np.arange(len(used_keys))
    route_by_key = np.concatenate([routes, [unnamed], np.arange(1, unnamed)])
    names = [table.get_name(key) if key < unnamed else None for key in used_keys.tolist()]
    return names, new_codes[route_by_key[used_keys]], new_codes[keys]


def _find_shared_strings(table: SessionTable, routes: Int64Array, min_visitors: int) -> BoolArray:
    """Return which segment values, routes and request items at least `min_visitors` have."""
    rows = table.sessions.rows
    visitors = np.unique(rows["visitor"], return_inverse=True)[1]
    occurrences = (
        (routes[table.page_views.item], visitors[table.page_views.session]),
        (table.request_items, visitors[table.sessions.requests["session_index"]]),
        *((rows[name].astype(np.int64), visitors) for name in ("source", "campaign")),
    )
    pairs = np.sort(np.concatenate([codes << 32 | owners for codes, owners in occurrences]))
    distinct = pairs[np.diff(pairs, prepend=-1) != 0]
    return np.bincount(distinct >> 32, minlength=len(routes)) >= min_visitors
