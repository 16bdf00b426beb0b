"""The state of a live pipeline's input: what delays it, and what is wrong with it."""

from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct

from schemas.stats import LineStats, sum_line_stats

MAX_REPORTED_SOURCES = 20
MAX_NOTICES = 20


class NoticeKind(StrEnum):
    """The values are stored, and are metric labels."""

    MISSING = "missing"
    UNREADABLE = "unreadable"
    UNPARSEABLE = "unparseable"
    GAP = "gap"
    CLOCK = "clock"
    LAG = "lag"
    DUPLICATE = "duplicate"


class Notice(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """A condition of the input that the user should know of."""

    kind: NoticeKind
    subject: str
    """What it concerns, such as a path. With `kind`, it identifies the notice as `text` changes."""
    text: str


class TailStatus(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """What a tailer knows of its files."""

    notices: list[Notice] = []
    backlog_bytes: int = 0
    gap_count: int = 0
    """The number of logs that disappeared before they were known to be read to their end."""
    host: str = ""
    """The shipper's host name."""


class SourceStatus(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """What has been learned about the delivery of one source."""

    name: str
    event_time: int
    disorder_s: int
    interval_s: int

    @property
    def lag_s(self) -> int:
        """The longest delay that this source adds to `lateness`."""
        return self.disorder_s + self.interval_s


class InputStatus(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    sources: list[SourceStatus] = []
    """The `MAX_REPORTED_SOURCES` with the longest lag."""
    notices: list[Notice] = []
    backlog_bytes: int = 0
    gap_count: int = 0
    corrected_line_count: int = 0
    duplicate_corrections: LineStats = LineStats()
    """Corrections to the parser's counts for the lines that two sources hold. They sum to zero."""


def merge_input_statuses(statuses: Sequence[InputStatus]) -> InputStatus:
    """Return the combined `statuses`, limited to `MAX_REPORTED_SOURCES` and `MAX_NOTICES`."""
    sources = [source for status in statuses for source in status.sources]
    notices = [notice for status in statuses for notice in status.notices]
    kinds = list(NoticeKind)
    return InputStatus(
        sorted(sources, key=lambda source: (-source.lag_s, source.name))[:MAX_REPORTED_SOURCES],
        sorted(notices, key=lambda notice: (kinds.index(notice.kind), notice.text))[:MAX_NOTICES],
        sum(status.backlog_bytes for status in statuses),
        sum(status.gap_count for status in statuses),
        sum(status.corrected_line_count for status in statuses),
        sum_line_stats(status.duplicate_corrections for status in statuses),
    )
