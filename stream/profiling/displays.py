"""Estimates a site's `DisplayModel`. A request *names* the page that is its referrer.

A *fetch* is a request for a page that may or may not be displayed: a script's request for its data
or, on a site that prefetches, any click. Most displayed pages are named at once by what they load.
Of the others, the visitor either goes on from the fetched page, which proves a view, or stays on
the fetching page, which is a prefetch or a view followed by the back button. The pages that are
named at once show how often the back button is used, and so how many of those stays are views.
"""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from schemas.arrays import BoolArray, Int64Array
from schemas.display_model import DisplayModel, ViewLikelihood
from schemas.hits import HitFlag
from stream.profiling.hits_by_client import EMPTY_CODE, HOME_CODE, NO_HIT, HitsByClient
from stream.profiling.serving import API, MIN_CLICKS, MIN_CLIENTS, get_path_shape
from stream.profiling.subresources import MAX_PATHS, PAGE_LOAD_S, get_path_shapes

LATE_CALL_S = 3
"""A page that was left may still complete a request this many seconds into the next view."""
BURST_S = 1
"""Fetches of different pages this close together are prefetches."""
MIN_SOFT_SHARE, MIN_CACHED_ENTRY_SHARE, OVERWHELMING_SHARE = 0.1, 0.45, 0.9
SAMPLE_WARM_UP_S = 300
"""Clients that appear this early in a sample may have requested their page before it."""
MIN_OBSERVATIONS = 3
PRIOR_BACK_COUNT, PRIOR_ONWARD_COUNT = 3, 10
MIN_PREFETCHING_CLIENT_SHARE = 0.4
_PREFETCH, _PAGE_FETCH = int(HitFlag.PREFETCH), int(HitFlag.PAGE_FETCH)


class _FetchOutcomes(NamedTuple):
    """For each hit, what followed it if it is a fetch."""

    is_named: BoolArray
    """Its page was named within `LATE_CALL_S`."""
    went_on: BoolArray
    """The first later request named its page."""
    stayed: BoolArray
    """The first later request named its referrer."""

    def estimate_back_odds(self) -> float:
        """Return how many displayed pages are left by the back button for each left by a link."""
        back_count = np.count_nonzero(self.is_named & self.stayed) + PRIOR_BACK_COUNT
        onward_count = np.count_nonzero(self.is_named & self.went_on) + PRIOR_ONWARD_COUNT
        return float(max(back_count / onward_count, PRIOR_BACK_COUNT / PRIOR_ONWARD_COUNT))


def get_section(path: str) -> str:
    """Return the first directory of `path` and its depth, as in ``/blog/*/*`` or ``/*``."""
    first, *rest = path.strip("/").split("/")
    return get_path_shape(f"/{first}") + "/*" * len(rest) if rest else "/*"


def remove_trailing_slash(path: str) -> str:
    """Return the form that `path` shares with the variant to which a router may correct it."""
    return path.rstrip("/") or path


def estimate_display_model(
    hits: HitsByClient,
    subresource_patterns: tuple[str, ...],
    poll_intervals_s: dict[str, int],
    previous: DisplayModel,
) -> DisplayModel:
    """Return the model of `hits`. What they are too few to decide is taken from `previous`."""
    hits = _normalize_hits(hits, subresource_patterns, poll_intervals_s)
    is_linked = hits.is_page & hits.is_from_page & (hits.referrer != hits.target)
    is_click = is_linked & (hits.previous_page != NO_HIT)
    is_click &= hits.find_previous(hits.is_asset) != NO_HIT
    clicks = _observe_fetches(hits, is_click)
    prefetches_pages = previous.prefetches_pages
    if np.count_nonzero(is_click) >= MIN_CLICKS:
        prefetches_pages = _has_prefetches(hits, is_click, clicks)
    fetches = _observe_fetches(hits, _find_solitary_fetches(hits) | is_click & prefetches_pages)
    likelihoods = _estimate_likelihoods(hits, fetches)

    is_unrequested = _find_unrequested_pages(hits)
    soft_count = np.count_nonzero(is_unrequested & (hits.previous_page != NO_HIT))
    has_cached_entries = _has_cached_entries(hits, is_unrequested, previous.has_cached_entries)
    click_count = np.count_nonzero(is_click)
    has_soft_navigation = soft_count >= max(2, MIN_SOFT_SHARE * click_count) or (
        previous.has_soft_navigation and click_count < MIN_CLICKS
    )
    return DisplayModel(
        has_soft_navigation=bool(has_soft_navigation or has_cached_entries),
        has_cached_entries=has_cached_entries,
        prefetches_pages=prefetches_pages,
        view_likelihoods=dict(
            list((likelihoods | previous.view_likelihoods | likelihoods).items())[:MAX_PATHS]
        ),
        poll_intervals_s=poll_intervals_s,
        origin_only_shapes=_find_origin_only_shapes(hits, previous.origin_only_shapes),
    )


def _normalize_hits(
    hits: HitsByClient, subresource_patterns: tuple[str, ...], poll_intervals_s: dict[str, int]
) -> HitsByClient:
    """Return `hits` with subresources as API calls, and one code for both variants of a path.

    Polls, and the subresources of prerendered pages, no longer name a page.
    """
    patterns, first_codes = frozenset(subresource_patterns), {"/": HOME_CODE}
    is_subresource, is_polled = np.zeros((2, len(hits.dictionary)), np.bool_)
    codes = np.arange(len(hits.dictionary))
    for code, string in enumerate(hits.dictionary):
        if string.startswith("/"):
            codes[code] = first_codes.setdefault(remove_trailing_slash(string), code)
            if patterns or poll_intervals_s:
                shapes = get_path_shapes(string)
                is_subresource[code] = not patterns.isdisjoint(shapes)
                is_polled[code] = shapes[0] in poll_intervals_s
    kind = np.where(hits.is_page & is_subresource[hits.target], API, hits.kind)
    is_hidden = hits.flags & (_PREFETCH | _PAGE_FETCH) == _PREFETCH
    is_hidden |= is_polled[hits.target] & (is_subresource[hits.target] | ~hits.is_page)
    referrer = np.where(is_hidden & hits.is_referred, EMPTY_CODE, codes[hits.referrer])
    return replace(hits, kind=kind, target=codes[hits.target], referrer=referrer)


def _find_unrequested_pages(hits: HitsByClient) -> BoolArray:
    """Return whether each hit is its client's first to name a page that it never requested."""
    clients = hits.client_index * len(hits.dictionary)
    requested = (clients + hits.target)[hits.flags & _PAGE_FETCH == 0]
    last_naming = hits.find_previous_match(hits.is_from_page, hits.referrer, hits.referrer)
    is_first: BoolArray = (
        (last_naming == NO_HIT) & hits.is_from_page & ~hits.is_page & (hits.kind <= API)
    )
    # Later in a visit, "/" is more often a referrer that was reduced to the origin.
    is_first &= (hits.referrer != HOME_CODE) | (hits.previous_page == NO_HIT)
    is_first[is_first] = ~np.isin((clients + hits.referrer)[is_first], requested)
    return is_first


def _has_cached_entries(hits: HitsByClient, is_unrequested: BoolArray, previous: bool) -> bool:
    """Return whether most clients that name a page begin with an unrequested one.

    Robots and stale tabs that request one page's assets do so too, so this must also hold for the
    clients that go on to name another page, unless there are hardly any of those.
    """
    if not len(hits):
        return previous
    start_times = hits.event_time[hits.first_indices]
    warm_up_s = min(SAMPLE_WARM_UP_S, int(np.ptp(start_times)) // 2)
    is_call = hits.is_from_page & ~hits.is_page
    is_counted = hits.find_clients_with(is_call) & (start_times >= start_times.min() + warm_up_s)
    if np.count_nonzero(is_counted) < MIN_CLIENTS:
        return previous
    is_cached = hits.find_clients_with(is_unrequested & (hits.previous_page == NO_HIT))
    last_call = hits.find_previous(is_call)
    is_move = is_call & (last_call != NO_HIT) & (hits.referrer[last_call] != hits.referrer)
    has_moved = is_counted & hits.find_clients_with(is_move)
    if np.count_nonzero(has_moved) < MIN_CLIENTS:
        return bool(is_cached[is_counted].mean() >= OVERWHELMING_SHARE)
    shares = is_cached[is_counted].mean(), is_cached[has_moved].mean()
    return bool(min(shares) >= MIN_CACHED_ENTRY_SHARE)


def _find_solitary_fetches(hits: HitsByClient) -> BoolArray:
    """Return whether each hit is a script's fetch outside any page load or burst of fetches."""
    is_fetch = (hits.flags & _PAGE_FETCH != 0) & (hits.kind == API) & hits.is_from_page
    last_fetch = hits.find_previous(is_fetch)
    in_burst = is_fetch & (hits.compute_elapsed_s(last_fetch) <= BURST_S)
    in_burst &= hits.target[last_fetch] != hits.target
    is_solitary: BoolArray = is_fetch & ~in_burst & (hits.flags & _PREFETCH == 0)
    is_solitary[last_fetch[in_burst & (hits.referrer[last_fetch] == hits.referrer)]] = False
    is_solitary &= hits.compute_elapsed_s(hits.previous_page) > PAGE_LOAD_S
    is_solitary &= hits.target != hits.referrer
    return is_solitary


def _observe_fetches(hits: HitsByClient, is_fetch: BoolArray) -> _FetchOutcomes:
    """Return what followed each hit for which `is_fetch` is true."""
    is_named, went_on, stayed = np.zeros((3, len(is_fetch)), np.bool_)
    if not is_fetch.any():
        return _FetchOutcomes(is_named, went_on, stayed)
    named_fetch = hits.find_previous_match(is_fetch, hits.target, hits.referrer)
    is_prompt = ~hits.is_page & (hits.compute_elapsed_s(named_fetch) <= LATE_CALL_S)
    is_named[named_fetch[is_prompt]] = True

    naming = np.flatnonzero(hits.is_from_page)
    # Times of different clients never overlap on this axis, on which all hits are sorted.
    span_s = np.ptp(hits.event_time) + LATE_CALL_S + 1
    times = hits.client_index * span_s + hits.event_time
    positions = times[naming].searchsorted(times[is_fetch] + LATE_CALL_S, "right")
    later = naming[np.minimum(positions, len(naming) - 1)]
    exists = (positions < len(naming)) & (hits.client_index[later] == hits.client_index[is_fetch])
    went_on[is_fetch] = exists & (hits.referrer[later] == hits.target[is_fetch])
    stayed[is_fetch] = exists & (hits.referrer[later] == hits.referrer[is_fetch])
    return _FetchOutcomes(is_named, went_on, stayed)


def _has_prefetches(hits: HitsByClient, is_click: BoolArray, clicks: _FetchOutcomes) -> bool:
    """Return whether visitors stay behind after far more unnamed `clicks` than going back explains.

    This can only be told on a site where most displayed pages are named at once.
    """
    stayed = clicks.stayed & ~clicks.is_named
    onward_count = int(np.count_nonzero(clicks.went_on & ~clicks.is_named))
    expected_count = (onward_count + 1) * clicks.estimate_back_odds()
    min_clients = MIN_PREFETCHING_CLIENT_SHARE * hits.find_clients_with(is_click).sum()
    return bool(
        np.count_nonzero(clicks.is_named) >= max(onward_count, MIN_CLIENTS)
        and np.count_nonzero(stayed) >= 2 * expected_count
        and hits.find_clients_with(stayed).sum() >= max(MIN_CLIENTS, min_clients)
    )


def _estimate_likelihoods(hits: HitsByClient, fetches: _FetchOutcomes) -> dict[str, ViewLikelihood]:
    """Return the likelihood of each section with `MIN_OBSERVATIONS` fetches that had an outcome."""
    masks = (
        fetches.is_named,
        fetches.went_on & ~fetches.is_named,
        fetches.stayed & ~fetches.is_named,
    )
    counts: dict[str, list[int]] = defaultdict(lambda: [0] * len(masks))
    for index, mask in enumerate(masks):
        for page in hits.decode_strings(hits.target[mask]):
            counts[get_section(page)][index] += 1
    back_odds, likelihoods = fetches.estimate_back_odds(), {}
    for section, (named_count, onward_count, stay_count) in sorted(counts.items()):
        if named_count + onward_count + stay_count < MIN_OBSERVATIONS:
            continue
        back_count = onward_count * back_odds
        if stay_count <= 2 * back_count + 1:
            likelihoods[section] = ViewLikelihood.LIKELY
        elif onward_count + back_count >= stay_count - back_count:
            likelihoods[section] = ViewLikelihood.LIKELY_IF_LAST
        else:
            likelihoods[section] = ViewLikelihood.UNLIKELY
    return likelihoods


def _find_origin_only_shapes(hits: HitsByClient, previous: tuple[str, ...]) -> tuple[str, ...]:
    """Return the shapes of the pages that are never named, and whose assets name ``/`` instead."""
    loading_page = hits.previous_page[
        hits.is_asset
        & (hits.referrer == HOME_CODE)
        & (hits.compute_elapsed_s(hits.previous_page) <= PAGE_LOAD_S)
    ]
    load_counts = Counter(_list_shapes(hits, hits.target[np.unique(loading_page)]))
    shapes = {shape for shape, count in load_counts.items() if count >= MIN_OBSERVATIONS}
    if shapes := shapes.union(previous) - {"/"}:
        shapes.difference_update(_list_shapes(hits, np.unique(hits.referrer)))
    return tuple(sorted(shapes)[:MAX_PATHS])


def _list_shapes(hits: HitsByClient, codes: Int64Array) -> list[str]:
    return [get_path_shape(remove_trailing_slash(page)) for page in hits.decode_strings(codes)]
