"""Estimates how a site's visitors navigate, to resolve requests that have two explanations.

A page requested again with the same referrer was either refetched by the browser (a reload, or the
back button on an uncacheable page), or its link was clicked again after going back. An entry page
has no link to click again, so entry pages give the refetch rate. If inner pages repeat more than
twice as often, a second click is the likelier explanation.
"""

from collections import Counter
from math import sqrt
from typing import NamedTuple

import numpy as np

from schemas.arrays import BoolArray, Int64Array
from schemas.site_profile import NavigationModel
from stream.jit.decorators import jit_no_alloc
from stream.parsing.enrichment.request_kinds import NOT_MODIFIED
from stream.profiling.hits_by_client import NO_HIT, HitsByClient
from stream.profiling.serving import MIN_CLICKS

QUICK_CLICK_S = 3
MIN_REPEATS = 5
MIN_BACKTRACKS = 10
TAB_SWITCH_DEPTH_COUNT = 3
"""Deep tab switches are assumed to be uniformly distributed over this many depths."""
MAX_BACKTRACK_DEPTH = 48
REPEAT, BACK, UNLINKED = -1, -2, -3
"""The move types other than a click. A click's move is its backtrack depth: the number of steps
back to the page that had the link.
"""


class _EntryInnerCounts(NamedTuple):
    """A count, split into entry pages (no same-site referrer) and inner pages."""

    entry: int
    inner: int


class _MoveCounts(NamedTuple):
    """The page requests of a sample, classified against each visit's history stack."""

    requests: _EntryInnerCounts
    reloads: _EntryInnerCounts
    """Repeats of the current page's request, other than with status 304."""
    revalidations: _EntryInnerCounts
    """Repeats of the current page's request with status 304."""
    back_requests: _EntryInnerCounts
    """Repeats of the request for the page before the current one."""
    departures: _EntryInnerCounts
    """Moves to a new page, by the page that was left."""
    click_count: int
    """Clicks on a link of the current page."""
    quick_click_count: int
    """Clicks within `QUICK_CLICK_S` of the previous page request."""
    modified_revisit_count: int
    """Clicks to a page that is on the stack, other than with status 304."""
    not_modified_revisit_count: int
    """Clicks to a page that is on the stack, with status 304."""
    backtracks: Counter[int]
    """Clicks on a link of an earlier page, by backtrack depth."""
    link_indices: Int64Array
    """The indices of the hits that followed a link."""


def estimate_navigation_model(
    hits: HitsByClient, timeout_s: int, previous: NavigationModel
) -> NavigationModel:
    """Return the navigation model of `hits`, or `previous` below `MIN_CLICKS` clicks."""
    moves = _count_moves(hits, timeout_s)
    if moves.click_count < MIN_CLICKS:
        return previous
    # A second click gets status 304 only on a site where other revisits of a page do.
    clicks_revalidate = moves.not_modified_revisit_count >= moves.modified_revisit_count / 10
    max_depth = _estimate_max_backtrack_depth(moves) or NavigationModel().max_backtrack_depth
    return NavigationModel(
        repeat_is_click=_is_repeat_a_click(moves.reloads, moves.requests, previous.repeat_is_click),
        revalidation_is_click=clicks_revalidate
        and _is_repeat_a_click(moves.revalidations, moves.requests, previous.revalidation_is_click),
        earlier_repeat_is_click=_is_back_cached(moves)
        or _is_repeat_a_click(
            moves.back_requests, moves.departures, previous.earlier_repeat_is_click
        ),
        has_dwell_time=moves.quick_click_count < moves.click_count / 4,
        max_backtrack_depth=max_depth,
        popular_links=_find_popular_links(hits, moves),
    )


def _count_moves(hits: HitsByClient, timeout_s: int) -> _MoveCounts:
    """Classify and count the page requests. A pause longer than `timeout_s` starts a new visit."""
    pages = np.flatnonzero(hits.is_page)
    elapsed_s = hits.compute_elapsed_s(hits.previous_page)[pages]
    is_visit_start = (hits.previous_page[pages] == NO_HIT) | (elapsed_s > timeout_s)
    stack, move, departed = np.full((3, len(pages)), NO_HIT)
    is_revisit = np.zeros(len(pages), np.bool_)
    _classify_moves(
        is_visit_start, hits.target[pages], hits.referrer[pages], stack, move, departed, is_revisit
    )
    is_inner, is_not_modified = hits.is_referred[pages], hits.status[pages] == NOT_MODIFIED
    is_click = move == 0
    return _MoveCounts(
        requests=_split_counts(is_inner),
        reloads=_split_counts(is_inner[(move == REPEAT) & ~is_not_modified]),
        revalidations=_split_counts(is_inner[(move == REPEAT) & is_not_modified]),
        back_requests=_split_counts(is_inner[move == BACK]),
        departures=_split_counts(is_inner[departed[departed != NO_HIT]]),
        click_count=int(is_click.sum()),
        quick_click_count=int((is_click & (elapsed_s <= QUICK_CLICK_S)).sum()),
        modified_revisit_count=int((is_click & is_revisit & ~is_not_modified).sum()),
        not_modified_revisit_count=int((is_click & is_revisit & is_not_modified).sum()),
        backtracks=Counter(move[move > 0].tolist()),
        link_indices=pages[(move != REPEAT) & (move != BACK) & hits.is_from_page[pages]],
    )


def _split_counts(is_inner: BoolArray) -> _EntryInnerCounts:
    inner_count = int(is_inner.sum())
    return _EntryInnerCounts(len(is_inner) - inner_count, inner_count)


@jit_no_alloc
def _classify_moves(
    is_visit_start: BoolArray,
    target: Int64Array,
    referrer: Int64Array,
    stack: Int64Array,
    move: Int64Array,
    departed: Int64Array,
    is_revisit: BoolArray,
) -> None:
    """Replay each visit's history stack. All arrays have one element per page request.

    The inputs are `is_visit_start` and the page codes `target` and `referrer`; `stack` is scratch
    space. The outputs are `move` (`REPEAT`, `BACK`, `UNLINKED` or the backtrack depth of a click),
    `departed` (the index of the request below it on the stack) and `is_revisit` (whether its page
    was on the stack).
    """
    top = -1
    for page in range(len(is_visit_start)):
        if is_visit_start[page]:
            top = -1
        page_code, referrer_code = target[page], referrer[page]
        current, previous = stack[top], stack[top - 1 if top > 0 else 0]
        if top >= 0 and page_code == target[current] and referrer_code == referrer[current]:
            move[page] = REPEAT
        elif (
            top > 0
            and page_code == target[previous]
            and referrer_code == referrer[previous]
            and referrer_code != target[current]
        ):
            move[page] = BACK
            top -= 1
        else:
            depth = UNLINKED
            steps = top if top < MAX_BACKTRACK_DEPTH else MAX_BACKTRACK_DEPTH
            while steps >= 0:
                stacked_code = target[stack[top - steps]]
                is_revisit[page] |= stacked_code == page_code
                if stacked_code == referrer_code:
                    depth = steps
                steps -= 1
            move[page] = depth
            if depth > 0:
                top -= depth
            if top >= 0:
                departed[page] = stack[top]
            top += 1
            stack[top] = page


def _is_repeat_a_click(
    repeats: _EntryInnerCounts, trials: _EntryInnerCounts, previous: bool
) -> bool:
    """Return whether `repeats` per trial are over twice as frequent on inner as on entry pages."""
    # The count on entry pages is small, so it is biased towards the `previous` decision.
    refetches = repeats.entry - 2 * sqrt(repeats.entry) if previous else repeats.entry + 1
    refetch_rate = refetches / (trials.entry + 1)
    return repeats.inner > max(2 * refetch_rate * trials.inner, MIN_REPEATS)


def _find_popular_links(hits: HitsByClient, moves: _MoveCounts) -> dict[str, tuple[str, ...]]:
    """Return the link targets for which a second click is likelier than a reload, by source page.

    Only pages with at least `MIN_CLICKS` clicks are included. A visitor who has gone back is
    assumed to choose a link no more often than other visitors.
    """
    if moves.backtracks[1] < MIN_BACKTRACKS:
        return {}
    backtrack_rate = moves.backtracks[1] / moves.click_count
    reload_rate = moves.reloads.entry / (moves.requests.entry + 1)
    sources, targets = hits.referrer[moves.link_indices], hits.target[moves.link_indices]
    click_counts = hits.count_codes(sources)
    has_min_clicks = click_counts[sources] >= MIN_CLICKS
    links = zip(sources[has_min_clicks].tolist(), targets[has_min_clicks].tolist(), strict=True)
    min_counts = (reload_rate / backtrack_rate * click_counts).tolist()
    popular_links: dict[str, list[str]] = {}
    for (page, target), count in Counter(links).items():
        popular = popular_links.setdefault(hits.dictionary[page], [])
        if count >= min_counts[page]:
            popular.append(hits.dictionary[target])
    return {page: tuple(popular) for page, popular in popular_links.items()}


def _is_back_cached(moves: _MoveCounts) -> bool:
    """Return whether `moves.back_requests` are rare enough to all be second clicks."""
    backtracks = moves.backtracks
    return backtracks[1] >= MIN_BACKTRACKS and moves.back_requests.inner <= backtracks[2] / 2


def _estimate_max_backtrack_depth(moves: _MoveCounts) -> int | None:
    """Return the greatest depth at which the back button is likelier than a tab switch, or None.

    Each further press of the back button is rarer by a constant factor. A tab switch can cross any
    number of pages, so tab switches appear as a tail heavier than that geometric distribution.
    """
    backtracks = moves.backtracks
    if sum(moves.back_requests) >= max(MIN_BACKTRACKS, 2 * backtracks.total()):
        # The back button makes a request on this site, so a backtrack without one is a tab switch.
        return 1
    if backtracks[1] < MIN_CLICKS:
        return None
    factor = min((backtracks[2] + 1) / backtracks[1], 1)
    depths = range(3, NavigationModel().max_backtrack_depth + 1)
    expected_counts = {depth: backtracks[1] * factor ** (depth - 1) for depth in depths}
    deep_count = sum(count for depth, count in backtracks.items() if depth >= depths.start)
    # Tabs are used on every site, so assume one tab switch more than the sample shows.
    tab_switches = (max(deep_count - sum(expected_counts.values()), 0) + 1) / TAB_SWITCH_DEPTH_COUNT
    return next((depth - 1 for depth in depths if expected_counts[depth] < tab_switches), None)
