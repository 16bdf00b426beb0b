"""Findings on where sessions start, and on the entries and segments that visitors leave at once."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from clicksift.findings.finding import HOME_PAGE, Finding, describe_period, format_percent
from clicksift.findings.segments import find_segment_contrasts
from schemas.arrays import Int64Array
from stream.insights.contrasts import (
    MIN_RISK_RATIO,
    MIN_VISITORS,
    Contrast,
    compute_poisson_z_score,
    find_contrasts,
    is_significant,
)
from stream.insights.session_table import SessionTable

MIN_BOUNCE_DIFFERENCE = 0.15
MIN_ENTRY_SHARE, MIN_MAIN_ENTRY_SHARE = 0.03, 0.2
MAX_BOUNCE_FINDINGS = 2
MAX_OVERLAP = 0.5
"""A finding is omitted if an earlier one covers more than this fraction of its sessions."""


def find_entries(table: SessionTable) -> Iterator[Finding]:
    """Yield the main entry and the strongest findings on bounces, one for each page."""
    main_entry = next(_find_main_entry(table), None)
    for finding in islice(_find_bounces(table), MAX_BOUNCE_FINDINGS):
        if main_entry and finding.pages == main_entry.pages:
            main_entry = main_entry._replace(
                text=f"{main_entry.text} {finding.text}", sessions=finding.sessions
            )
        else:
            yield finding
    if main_entry:
        yield main_entry


def _find_main_entry(table: SessionTable) -> Iterator[Finding]:
    """Yield the entry page that has many more sessions than any other, unless it is the home."""
    pages = table.page_views.item[table.sessions.view_offsets[:-1]]
    counts = np.bincount(pages, minlength=2)
    runner_up, top = counts.argsort(kind="stable")[-2:].tolist()
    sessions, home_count = (
        np.flatnonzero(pages == top),
        int(np.sum(pages == table.strings[HOME_PAGE])),
    )
    visitor_count = table.count_visitors(sessions)
    if (
        home_count
        and (page := table.get_name(top)) != HOME_PAGE
        and counts[top]
        >= max(MIN_MAIN_ENTRY_SHARE * len(table), MIN_RISK_RATIO * counts[runner_up])
        and visitor_count >= max(MIN_VISITORS, counts[runner_up])
        and is_significant(compute_poisson_z_score(visitor_count, counts[runner_up]), len(counts))
    ):
        yield Finding(
            "The home page is not the main entry",
            f"{format_percent(len(sessions), len(table))} of sessions start at {page} "
            f"({table.format_count(len(sessions))}), and {format_percent(home_count, len(table))} "
            "at the home page." + describe_period(table, sessions),
            (page,),
            "Treat it as a front page: say what the site offers, and link onward.",
            int(table.is_bounce[sessions].sum()) * table.stride,
        )


def _find_bounces(table: SessionTable) -> Iterator[Finding]:
    """Yield the entries and segments whose sessions bounce most beyond the others' rate."""
    is_covered = np.zeros(len(table), np.bool_)
    candidates = [*_find_bouncing_entries(table), *_find_bouncing_segments(table)]
    for finding, sessions in sorted(candidates, key=lambda candidate: -candidate[0].sessions):
        if is_covered[sessions].mean() <= MAX_OVERLAP:
            is_covered[sessions] = True
            yield finding


def _find_bouncing_entries(table: SessionTable) -> Iterator[tuple[Finding, Int64Array]]:
    all_sessions = np.arange(len(table))
    for views in (table.page_views, table.route_views):
        entries = views.item[table.sessions.view_offsets[:-1]]
        for contrast in find_contrasts(
            table, all_sessions, entries, table.is_bounce, MIN_BOUNCE_DIFFERENCE, search_count=2
        ):
            if contrast.excess > 0 and contrast.trials >= MIN_ENTRY_SHARE * len(table):
                entry, sessions = (
                    table.get_name(contrast.code),
                    all_sessions[entries == contrast.code],
                )
                finding = Finding(
                    "An entry that visitors leave at once",
                    _describe_bounces(table, f"that start at {entry}", contrast, sessions),
                    (entry,),
                    "If they should go on, give them a clear next step there.",
                    round(contrast.excess * table.stride),
                )
                yield finding, sessions


def _find_bouncing_segments(table: SessionTable) -> Iterator[tuple[Finding, Int64Array]]:
    for phrase, contrast, sessions in find_segment_contrasts(
        table, np.arange(len(table)), table.is_bounce, MIN_BOUNCE_DIFFERENCE
    ):
        is_frequent = contrast.trials >= MIN_ENTRY_SHARE * len(table)
        if (
            is_frequent
            and contrast.rate - _predict_bounce_rate(table, sessions) >= MIN_BOUNCE_DIFFERENCE
        ):
            finding = Finding(
                "A segment that leaves at once",
                _describe_bounces(table, phrase, contrast, sessions),
                advice="Check what those visitors see first, and what they came for.",
                sessions=round(contrast.excess * table.stride),
            )
            yield finding, sessions


def _predict_bounce_rate(table: SessionTable, sessions: Int64Array) -> float:
    """Return the bounce rate of the other sessions, weighted by the entry routes of `sessions`."""
    entries = table.route_views.item[table.sessions.view_offsets[:-1]]
    is_other = np.ones(len(table))
    is_other[sessions] = 0
    counts, bounces = (
        np.bincount(entries, is_other),
        np.bincount(entries, is_other * table.is_bounce),
    )
    overall_rate = bounces.sum() / counts.sum()
    return float(((bounces + overall_rate) / (counts + 1))[entries[sessions]].mean())


def _describe_bounces(
    table: SessionTable, phrase: str, contrast: Contrast, sessions: Int64Array
) -> str:
    return (
        f"Of {table.format_count(contrast.trials)} sessions {phrase}, "
        f"{format_percent(contrast.rate)} see no other page, against "
        f"{format_percent(contrast.other_rate)} of the others.{describe_period(table, sessions)}"
    )
