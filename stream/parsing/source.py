"""The parser's state for one log."""

from msgspec import Struct, field

from schemas.times import MAX_WATERMARK, MIN_WATERMARK
from stream.parsing import clock
from stream.parsing.formats.builtin import COMBINED
from stream.parsing.formats.spec import FROM_SETTINGS, FormatStack
from stream.parsing.fragments import Fragments

MAX_UNPARSED_LINES = 100_000
OPTIONAL_FIELDS = ("referrer", "agent", "host", "cookie", "forwarded-for", "zone", "response time")


class LogSource(Struct, array_like=True, forbid_unknown_fields=True):
    """The line counts, formats and event-time clock of one log."""

    line_count: int = 0
    unparsed_count: int = 0
    first_time: int = MIN_WATERMARK
    """The event time of the first parsed line."""
    error_message: str = ""
    """Why the log cannot be parsed; set only while it has unparsed lines and no parsed ones."""
    clock: list[int] = field(default_factory=lambda: [0] * clock.STATE_SIZE)
    formats: list[FormatStack] = []
    """The formats with which lines are tried, in order."""
    format_names: list[str] = []
    """The format of the last parsed line, followed by its wrappers from the inside out."""
    observed_fields: list[str] = []
    """The `OPTIONAL_FIELDS` that have had a value. Robots' lines do not count for the host, the
    cookie or the forwarded-for header.
    """
    has_browsers: bool = False
    """Whether any line had a browser's user agent, after which an empty one indicates a robot."""
    earliest_time: int = MAX_WATERMARK
    latest_time: int = MIN_WATERMARK
    """With `earliest_time`, the range of all parsed timestamps, outliers included."""
    fragments: Fragments = {}
    recent_request_ids: list[int] = []
    """Checksums of the latest request ids, if the format has several lines for one request."""
    corrected_count: int = 0
    """The number of future timestamps that were shifted back."""
    block_start_time: int = MIN_WATERMARK
    """The earliest event time in the last block."""

    @property
    def format_description(self) -> str:
        """The format, such as ``combined in CRI``; empty until a line is parsed."""
        is_common = self.format_names[:1] == [COMBINED.name] and {"referrer", "agent"}.isdisjoint(
            self.observed_fields
        )
        return " in ".join(["common", *self.format_names[1:]] if is_common else self.format_names)

    @property
    def matches_log_format(self) -> bool:
        """Whether the last parsed line matched a format from the `log_format` setting."""
        configured = (stack[-1].name for stack in self.formats if stack[-1].origin == FROM_SETTINGS)
        return any(name in configured for name in self.format_names[:1])

    @property
    def is_unparseable(self) -> bool:
        """Whether at least `MAX_UNPARSED_LINES` lines have failed to parse, and none has parsed."""
        return bool(self.error_message) and self.unparsed_count >= MAX_UNPARSED_LINES

    @property
    def confirmed_time(self) -> int:
        """The source's event-time clock, which ignores outliers."""
        return self.clock[clock.NOW]

    @property
    def last_time(self) -> int:
        """The event time of the last parsed line, which may be an outlier."""
        return self.clock[clock.LAST]
