"""Scores the routes of page views against the true kind of each page."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

FUNNEL_STEPS = ("cart", "checkout", "shipping", "payment", "thanks", "subscribe", "welcome")
SHORT_LIST_KINDS = ("answer", "section")
"""Kinds with at most six pages, each of which may be its own route."""
UNKNOWN_KIND = "(not a true page)"
_LANGUAGE_PREFIX = re.compile(r"^/(en|de|fr|\{\w+\})(?=/|$)")

type PageKey = tuple[str, frozenset[tuple[str, str]]]


class RouteScore(NamedTuple):
    recall_by_kind: dict[str, float]
    """The share of the kind's views with its most frequent route, unless that is another kind's."""
    merged_steps: list[str]
    """The routes that a funnel step shares with another kind."""
    routes_by_kind: dict[str, Counter[str]]
    truncated_view_count: int
    """The views whose page lacks a query parameter that identifies the true page."""


def score_routes(
    view_counts: Counter[tuple[str, str]], kind_by_page: dict[str, str], has_languages: bool
) -> RouteScore:
    """Score `view_counts`, keyed by page and route. A language prefix is ignored."""
    kind_by_key = {_get_page_key(page): kind for page, kind in kind_by_page.items()}
    routes_by_kind = {kind: Counter() for kind in kind_by_page.values()}
    kinds_by_route, truncated_view_count = defaultdict(Counter), 0
    for (page, route), view_count in view_counts.items():
        key = _get_page_key(page)
        kind = kind_by_key.get(key) or _find_truncated_kind(key, kind_by_key)
        truncated_view_count += view_count * (key not in kind_by_key and kind != UNKNOWN_KIND)
        if has_languages:
            route = _LANGUAGE_PREFIX.sub("", route) or "/"
        routes_by_kind.setdefault(kind, Counter())[route] += view_count
        kinds_by_route[route][kind] += view_count
    recall_by_kind = {}
    for kind, routes in routes_by_kind.items():
        if kind != UNKNOWN_KIND:
            candidates = routes.most_common(None if kind in SHORT_LIST_KINDS else 1)
            correct_count = sum(
                count
                for route, count in candidates
                if kinds_by_route[route].most_common(1)[0][0] == kind
            )
            recall_by_kind[kind] = correct_count / max(routes.total(), 1)
    merged_steps = [
        f"{route} ({', '.join(kinds)})"
        for route, kinds in kinds_by_route.items()
        if len(kinds) > 1 and not kinds.keys().isdisjoint(FUNNEL_STEPS)
    ]
    return RouteScore(recall_by_kind, merged_steps, routes_by_kind, truncated_view_count)


def _find_truncated_kind(key: PageKey, kind_by_key: dict[PageKey, str]) -> str:
    """Return the kind of the true pages that have `key` and more parameters, if it is unique."""
    kinds = {
        kind for (path, query), kind in kind_by_key.items() if path == key[0] and query > key[1]
    }
    return kinds.pop() if len(kinds) == 1 else UNKNOWN_KIND


def _get_page_key(page: str) -> PageKey:
    """Return a key that ignores a trailing slash, parameter order, escapes and the search term."""
    url = urlsplit(page)
    return url.path.rstrip("/"), frozenset(p for p in parse_qsl(url.query) if p[0] != "q")
