"""The `Finding` record, and the phrases that findings share."""

from typing import NamedTuple

import numpy as np

from schemas.arrays import Int64Array
from schemas.times import format_time
from stream.insights.session_table import SessionTable

HOME_PAGE = "/"
MIN_COUNT = 5
"""The minimum number of sessions or visitors that support a finding."""
MIN_DATED_SESSIONS = 10
MAX_TEMPORARY_SHARE = 0.3
"""A finding is temporary if four fifths of its sessions fall in a period with this share of all."""


class Finding(NamedTuple):
    title: str
    text: str
    pages: tuple[str, ...] = ()
    """The pages, routes or actions that it is about."""
    advice: str = ""
    """What the site's owner can do."""
    sessions: int = 0
    """The sessions at stake, by which findings are ranked. 0 for one that only describes."""


def format_percent(part: float, total: float = 1) -> str:
    """Format `part / total` as a percentage, with one decimal near 0% and 100%."""
    ratio = part / total
    if 0 < ratio < 0.001:
        return "<0.1%"
    if 0.999 < ratio < 1:
        return ">99.9%"
    return f"{ratio:.1%}" if 0 < ratio < 0.01 or 0.99 < ratio < 1 else f"{ratio:.0%}"


def describe_period(table: SessionTable, sessions: Int64Array) -> str:
    """Return a sentence with the dates of `sessions` if they cluster in time, and otherwise ""."""
    if len(sessions) < MIN_DATED_SESSIONS:
        return ""
    start_times = table.sessions.start_times
    start, end = np.quantile(start_times[sessions], [0.1, 0.9], method="nearest").tolist()
    if np.mean((start_times >= start) & (start_times <= end)) > MAX_TEMPORARY_SHARE:
        return ""
    return f" Most were between {format_time(start).removesuffix(' UTC')} and {format_time(end)}."
