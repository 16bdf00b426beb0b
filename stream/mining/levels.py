"""Patterns of routes (MiDAS 2.2.4), and how they relate to the patterns of pages.

Records store pages. Their routes are those of the latest router, so a change of routes applies to
all the records that are mined together.
"""

from collections.abc import Iterable

from msgspec import structs

from schemas.patterns import FrequentPatterns, Pattern, PatternKind
from stream.mining.measures import PatternVisits, summarize_result
from stream.mining.records import EncodedRecords, rename_pages
from stream.mining.tree import MiningResult
from stream.routes.router import Router

type PatternKey = tuple[PatternKind, PatternVisits]


def generalize_records(records: EncodedRecords, router: Router | None) -> EncodedRecords:
    """Return `records` with each page replaced by its route, or unchanged if `router` is None."""
    return rename_pages(records, router.routes.__getitem__) if router else records


def summarize_level(result: MiningResult, router: Router | None) -> FrequentPatterns:
    """Return the patterns of `result`, whose items are routes unless `router` is None."""
    mined = summarize_result(result)
    if not router:
        return mined
    patterns = [structs.replace(pattern, level="route") for pattern in mined.patterns]
    return structs.replace(mined, patterns=patterns)


def get_pattern_key(pattern: Pattern) -> PatternKey:
    return pattern.kind, pattern.visits or (pattern.pages,)


def generalize_pattern(pattern: Pattern, router: Router) -> PatternKey:
    """Return the key of the pattern of routes that `pattern`, of pages, is an instance of."""
    get_route = router.routes.__getitem__
    if pattern.visits:
        return pattern.kind, tuple(tuple(map(get_route, visit)) for visit in pattern.visits)
    return pattern.kind, (tuple(sorted(map(get_route, pattern.pages))),)


def select_new_route_patterns(
    page_patterns: Iterable[Pattern], route_patterns: Iterable[Pattern], router: Router
) -> list[Pattern]:
    """Return the `route_patterns` that occur in more records than any one of their instances."""
    instances = {(generalize_pattern(pattern, router), pattern.count) for pattern in page_patterns}
    return [p for p in route_patterns if (get_pattern_key(p), p.count) not in instances]
