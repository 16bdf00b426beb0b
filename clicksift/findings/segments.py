"""Searches the segment dimensions for the groups of sessions that behave differently."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from schemas.arrays import BoolArray, Int64Array
from schemas.segments import UNKNOWN_CLIENT_VALUE
from stream.alerting.phrases import describe_segment
from stream.insights.contrasts import Contrast, find_contrasts
from stream.insights.session_table import SessionTable

SEARCHED_DIMENSIONS = ("channel", "device", "browser", "source", "campaign", "browser_version")
"""Of two segments with the same sessions, that of the earlier dimension is named."""
MIN_SEGMENT_SHARE, MAX_SEGMENT_SHARE = 0.01, 0.5
"""A larger segment is described by how its complement differs."""


class SegmentContrast(NamedTuple):
    phrase: str
    """The words that describe the segment after "sessions"."""
    contrast: Contrast
    sessions: Int64Array


def find_segment_contrasts(
    table: SessionTable, sessions: Int64Array, is_success: BoolArray, min_difference: float
) -> Iterator[SegmentContrast]:
    """Yield the segments of `sessions` whose rate of `is_success` differs, strongest first.

    A segment is omitted if it no longer differs without the sessions of those before it.
    """
    is_remaining = np.ones(len(sessions), np.bool_)
    candidates = _search_dimensions(table, sessions, is_success, min_difference)
    for dimension, contrast in sorted(candidates, key=lambda entry: -round(entry[1].z_score, 1)):
        in_segment = table.sessions.rows[dimension][sessions] == contrast.code
        remaining = find_contrasts(
            table,
            sessions[is_remaining],
            in_segment[is_remaining].astype(np.int64),
            is_success[is_remaining],
            min_difference,
        )
        if remaining and remaining[0].excess * contrast.excess > 0:
            is_remaining &= ~in_segment
            phrase = describe_segment(f"{dimension}={table.get_name(contrast.code)}")
            yield SegmentContrast(phrase, contrast, sessions[in_segment])


def _search_dimensions(
    table: SessionTable, sessions: Int64Array, is_success: BoolArray, min_difference: float
) -> Iterator[tuple[str, Contrast]]:
    for dimension in SEARCHED_DIMENSIONS:
        codes = table.sessions.rows[dimension][sessions]
        for contrast in find_contrasts(
            table, sessions, codes, is_success, min_difference, len(SEARCHED_DIMENSIONS)
        ):
            is_known = table.get_name(contrast.code) != UNKNOWN_CLIENT_VALUE
            if (
                is_known
                and MIN_SEGMENT_SHARE <= contrast.trials / len(sessions) <= MAX_SEGMENT_SHARE
            ):
                yield dimension, contrast
