"""The phrases for times, shares and segments that the texts of all alerts use."""

from itertools import starmap

from schemas.times import parse_zone, to_datetime
from stream.alerting.parameter import parse_segment

_DEVICE_PLURALS = {"iPhone": "iPhones", "iPad": "iPads", "Mac": "Macs", "other": "other devices"}
_CHANNEL_PHRASES = {
    "direct": "with no referrer",
    "search": "from search engines",
    "paid": "from advertisements",
    "social": "from social networks",
    "email": "from e-mail",
    "ai": "from AI assistants",
    "referral": "from other sites",
}
_CLIENT_PREFIXES = ("device=", "browser=", "browser_version=")


def format_onset(onset: int, event_time: int, timezone: str) -> str:
    """Format `onset` in `timezone`, with its date unless that is the date of `event_time`."""
    zone = parse_zone(timezone)
    local_onset, local_now = (to_datetime(time).astimezone(zone) for time in (onset, event_time))
    is_same_day = local_onset.date() == local_now.date()
    return f"{local_onset:%H:%M %Z}" if is_same_day else f"{local_onset:%Y-%m-%d %H:%M %Z}"


def format_percent(share: float) -> str:
    return f"{share:.1%}" if 0.0005 <= share < 0.095 else f"{share:.0%}"


def describe_session_count(count: int, *, is_firing: bool) -> str:
    return f"About {count:,} session{'s' * (count != 1)} {'so far' if is_firing else 'in all'}."


def describe_segment(segment: str) -> str:
    """Return a phrase that can follow "sessions", for `segment` (``dimension=value,...``)."""
    return " ".join(starmap(_describe_value, parse_segment(segment)))


def _describe_value(dimension: str, value: str) -> str:
    match dimension:
        case "device":
            return f"on {_DEVICE_PLURALS.get(value, value)}"
        case "browser" | "browser_version":
            return f"in {'other browsers' if value == 'other' else value}"
        case "channel" | "source" if dimension == "channel" or value == "direct":
            return _CHANNEL_PHRASES.get(value, f"from {value}")
        case "source":
            return f"from {value}"
        case "entry":
            return f"that begin at {value}"
    return f"with {dimension.replace('_', ' ')} {value}"


def format_segment_clause(segment: str) -> str:
    """Return a phrase such as "on iPhones" or "in sessions from example.com"."""
    prefix = "" if segment.startswith(_CLIENT_PREFIXES) else "in sessions "
    return prefix + describe_segment(segment)
