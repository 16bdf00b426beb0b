"""Parsing and formatting of durations and of event times (integer Unix seconds, UTC)."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY

MIN_WATERMARK = 0
"""The watermark before any input."""

MAX_WATERMARK = 2**62
"""The watermark that signals the end of input. It follows an ordinary one at the last hit."""

_UNITS = (
    (WEEK, ("w", "week", "weeks")),
    (DAY, ("d", "day", "days")),
    (HOUR, ("h", "hr", "hrs", "hour", "hours")),
    (MINUTE, ("m", "min", "mins", "minute", "minutes")),
    (1, ("s", "sec", "secs", "second", "seconds")),
)
_SECONDS_BY_UNIT = {name: seconds for seconds, names in _UNITS for name in names}
_DURATION_TERM = re.compile(r"\s*(\d{1,9}(?:\.\d+)?)\s*([a-z]+)\s*")
_UTC_OFFSET = re.compile(r"(?:UTC|GMT)?([+-])(\d\d?)(?::?([0-5]\d))?", re.I)


def parse_zone(name: str) -> tzinfo:
    """Return the time zone for an IANA name or a UTC offset."""
    if match := _UTC_OFFSET.fullmatch(name := name.strip()):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return timezone(offset if match[1] == "+" else -offset)
    return UTC if name.upper() in ("UTC", "GMT", "Z") else ZoneInfo(name)


def parse_duration(text: str) -> int:
    """Return the seconds in a duration such as ``90s``, ``5m``, ``1h30m`` or ``2 days``."""
    lowered = text.lower()
    terms = _DURATION_TERM.findall(lowered)
    if (
        not terms
        or _DURATION_TERM.sub("", lowered)
        or any(unit not in _SECONDS_BY_UNIT for _, unit in terms)
    ):
        raise ValueError(f"{text!r} is not a duration; write it like 90s, 5m, 1h or 7d")
    return round(sum(float(amount) * _SECONDS_BY_UNIT[unit] for amount, unit in terms))


def format_duration(seconds: int) -> str:
    """Format `seconds` in the largest unit, up to days, that divides it exactly."""
    unit_s, names = next(unit for unit in _UNITS[1:] if seconds % unit[0] == 0)
    return f"{seconds // unit_s}{names[0]}"


def to_datetime(event_time: int) -> datetime:
    """Convert `event_time` to a UTC datetime, which msgspec encodes as RFC 3339."""
    return datetime.fromtimestamp(event_time, UTC)


def format_rfc3339(event_time: int) -> str:
    """Format `event_time` as msgspec encodes `to_datetime(event_time)`."""
    return to_datetime(event_time).isoformat().replace("+00:00", "Z")


def format_time(event_time: int) -> str:
    """Format `event_time` to the minute, for use in messages."""
    return f"{to_datetime(event_time):%Y-%m-%d %H:%M} UTC"
