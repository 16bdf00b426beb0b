"""Findings on pairs of pages whose joint use conflicts with their links (thesis 9.2).

The surprise ranking proposes the pairs. Each is then tested against a null model that keeps
session lengths.
"""

from collections.abc import Iterator

from clicksift.findings.finding import HOME_PAGE, Finding, describe_period, format_percent
from stream.insights.co_occurrence import CoOccurrence, CoOccurrenceModel
from stream.insights.contrasts import (
    MIN_RISK_RATIO,
    MIN_VISITORS,
    compute_poisson_z_score,
    is_significant,
)
from stream.insights.session_table import SessionTable
from stream.interestingness.levels import LevelAnalysis

MAX_TESTED_PAIRS = 200
MIN_PAIR_CONFIDENCE = 0.2
MAX_APART_RATIO = 0.5
"""Two linked pages are used apart if they share under this fraction of the expected sessions."""


def _iter_surprising_pairs(
    table: SessionTable, level: LevelAnalysis, *, unlinked: bool
) -> Iterator[tuple[str, str, CoOccurrence]]:
    """Yield the surprising pairs that are `unlinked`, or the others, with the rarer page first."""
    pairs = [
        pattern.pages
        for pattern in level.ranking.patterns
        if pattern.surprise and pattern.rules and len(pattern.pages) == 2
        if (pattern.pages in level.ranking.unlinked_pairs) == unlinked
    ]
    if pairs:
        model = CoOccurrenceModel(table.page_views if level.level == "page" else table.route_views)
        for pair in pairs[:MAX_TESTED_PAIRS]:
            first, second = sorted(pair, key=lambda page: level.ranking.counts[page,])
            yield first, second, model.count_pair(table.strings[first], table.strings[second])


def _count_candidate_pairs(level: LevelAnalysis) -> int:
    page_count = sum(len(pages) == 1 for pages in level.ranking.counts)
    return page_count * (page_count - 1) // 2


def find_unlinked_pairs(table: SessionTable, level: LevelAnalysis) -> Iterator[Finding]:
    """Yield pairs of pages that are used together but not linked, each page at most once."""
    if level.graph.has_site_map:
        reason = "the site map has no link between them"
    elif level.graph.is_from_referrers:
        reason = "hardly anyone follows a link between them"
    else:
        reason = "hardly anyone goes straight from one to the other"
    reported_pages: set[str] = set()
    candidate_count = _count_candidate_pairs(level)
    for first, second, pair in _iter_surprising_pairs(table, level, unlinked=True):
        count, visitor_count = len(pair.sessions), table.count_visitors(pair.sessions)
        z_score = compute_poisson_z_score(
            visitor_count, pair.expected * visitor_count / max(count, 1)
        )
        if (
            visitor_count >= MIN_VISITORS
            and count >= max(MIN_RISK_RATIO * pair.expected, MIN_PAIR_CONFIDENCE * pair.first_count)
            and is_significant(z_score, candidate_count)
            and reported_pages.isdisjoint((first, second))
        ):
            reported_pages.update((first, second))
            yield Finding(
                "Used together, but not linked",
                f"{format_percent(count, pair.first_count)} of the sessions that see {first} also "
                f"see {second} ({table.format_count(count)} sessions, {count / pair.expected:.1f} "
                f"times chance for sessions of their length), but {reason}."
                + describe_period(table, pair.sessions),
                (first, second),
                "Link them to each other.",
                round((count - pair.expected) * table.stride),
            )


def find_pairs_used_apart(table: SessionTable, level: LevelAnalysis) -> Iterator[Finding]:
    """Yield pairs of linked pages that rarely share a session. Every page links to the home."""
    if not (level.graph.has_site_map or level.graph.is_from_referrers):
        return
    candidate_count = _count_candidate_pairs(level)
    for first, second, pair in _iter_surprising_pairs(table, level, unlinked=False):
        count = len(pair.sessions)
        if (
            HOME_PAGE not in (first, second)
            and count < MAX_APART_RATIO * pair.min_expected
            and is_significant(compute_poisson_z_score(count, pair.min_expected), candidate_count)
        ):
            yield Finding(
                "Linked, but used apart",
                f"A link joins {first} and {second}, yet only "
                f"{format_percent(count, pair.first_count)} of the sessions that see the first "
                "also see the second. Chance would give at least "
                f"{format_percent(pair.min_expected, pair.first_count)}.",
                (first, second),
                "If they serve different visitors, the link may not be needed.",
            )
