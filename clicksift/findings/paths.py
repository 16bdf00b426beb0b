"""Findings on the main path through a site, and on the pages from which visitors turn back."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from clicksift.findings.finding import Finding, describe_period, format_percent
from stream.insights.contrasts import find_contrasts
from stream.insights.funnels import find_reaching_sessions
from stream.insights.session_table import SessionTable
from stream.interestingness.levels import LevelAnalysis

MIN_PATH_SUPPORT = 0.1
MIN_PATH_DIFFERENCE = 0.2
"""How much more likely each step of the main path is after its predecessor than after others."""
MAX_PATH_CANDIDATES = 10
MIN_BACKTRACK_DIFFERENCE, MIN_BACKTRACK_SUPPORT = 0.15, 0.005


def find_main_path(table: SessionTable, routes: LevelAnalysis) -> Iterator[Finding]:
    """Yield the loop-free path along links that accounts for the most clicks, if many take it."""
    paths = [
        pattern
        for pattern in routes.patterns.sequences.patterns
        if len(pattern.visits or ()) == 1 and len(set(pattern.pages)) == len(pattern.pages) > 1
        if routes.graph.links.issuperset(pairwise(pattern.pages))
    ]
    paths.sort(key=lambda path: (-path.count * (len(path.pages) - 1), path.pages))
    for steps in (path.pages for path in paths[:MAX_PATH_CANDIDATES]):
        counts = list(map(len, find_reaching_sessions(table, steps)))
        if counts[-1] >= MIN_PATH_SUPPORT * len(table) and all(
            _is_preferred_move(table, *move) for move in pairwise(steps)
        ):
            conversions = ", and of those ".join(
                f"{format_percent(count, previous_count)} go on to {step}"
                for step, (previous_count, count) in zip(steps[1:], pairwise(counts), strict=True)
            )
            yield Finding(
                "Main path",
                f"Of {table.format_count(counts[0])} sessions that reach {steps[0]}, "
                f"{conversions}. {format_percent(counts[-1], len(table))} of all sessions "
                "take this path.",
                steps,
                "Keep these steps short and fast.",
            )
            return


def _is_preferred_move(table: SessionTable, source: str, target: str) -> bool:
    """Return whether `target` follows `source` much more often than it follows other routes."""
    views = table.route_views.keep_first_occurrences()
    is_followed = np.append(
        (views.session[1:] == views.session[:-1]) & (views.item[1:] == table.strings[target]), False
    )
    is_trial = views.item != table.strings[target]
    in_group = (views.item == table.strings[source]).astype(np.int64)
    contrasts = find_contrasts(
        table,
        views.session[is_trial],
        in_group[is_trial],
        is_followed[is_trial],
        min_difference=MIN_PATH_DIFFERENCE,
        search_count=len(table.strings),
    )
    return bool(contrasts) and contrasts[0].excess > 0


def find_backtracks(table: SessionTable) -> Iterator[Finding]:
    """Yield the routes from which visitors go back much more often than from the others."""
    views, routes = table.sessions.views, table.route_views
    is_click = (views["linked_from"] != 0) & ~views["is_inferred"]
    is_backtrack = np.append(views["is_inferred"][1:] & (np.diff(routes.session) == 0), False)
    sessions, items, is_backtrack = (column[is_click] for column in (*routes, is_backtrack))
    for contrast in find_contrasts(table, sessions, items, is_backtrack, MIN_BACKTRACK_DIFFERENCE):
        affected = np.unique(sessions[(items == contrast.code) & is_backtrack])
        if contrast.excess > 0 and len(affected) >= MIN_BACKTRACK_SUPPORT * len(table):
            route = table.get_name(contrast.code)
            yield Finding(
                "Turning back",
                f"{format_percent(contrast.rate)} of {table.format_count(contrast.trials)} clicks "
                f"to {route} are followed by a return to an earlier page, against "
                f"{format_percent(contrast.other_rate)} elsewhere."
                + describe_period(table, affected),
                (route,),
                "Check that the links to it say what it holds, and that it links onward.",
                round(min(contrast.excess, len(affected)) * table.stride),
            )
