"""Parses the times and changes given on the command line. Invalid input raises `UserError`."""

from datetime import UTC, datetime

import msgspec

from clicksift.simulator.changes import (
    Deploy,
    Diversion,
    FailedRequests,
    FlashCrowd,
    LogGap,
    LostClicks,
    MixShift,
    Newsletter,
    ScenarioChange,
    SlowResponses,
    TrafficLoss,
)
from clicksift.simulator.injected_robots import RobotTraffic
from clicksift.simulator.scenario import LATEST_START
from schemas.errors import UserError
from schemas.times import parse_duration

CHANGE_TYPES: dict[str, type[ScenarioChange]] = {
    "lose": LostClicks,
    "divert": Diversion,
    "mix": MixShift,
    "gap": LogGap,
    "fail": FailedRequests,
    "slow": SlowResponses,
    "drop": TrafficLoss,
    "deploy": Deploy,
    "crowd": FlashCrowd,
    "newsletter": Newsletter,
    "robots": RobotTraffic,
}


def parse_duration_option(text: str) -> int:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise UserError(str(error)) from None


def parse_time_option(text: str) -> int:
    """Return the Unix time of the ISO 8601 date or time `text`, which is in UTC unless it has a
    zone.
    """
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise UserError(f"{text!r} is not a time; write it like 2025-03-03T14:05") from None
    return int(time.replace(tzinfo=time.tzinfo or UTC).timestamp())


def parse_change_option(text: str, start: int) -> ScenarioChange:
    """Parse a change such as ``gap:start=2h,end=3h``. Durations are relative to `start`."""
    kind, _, fields_text = text.partition(":")
    try:
        if kind not in CHANGE_TYPES:
            raise UserError(f"begin with one of {', '.join(CHANGE_TYPES)}, and a colon")
        return msgspec.convert(_parse_fields(fields_text, start), CHANGE_TYPES[kind], strict=False)
    except (UserError, msgspec.ValidationError) as error:
        raise UserError(f"--change {text}: {error}") from None


def _parse_fields(text: str, start: int) -> dict[str, str | int]:
    fields: dict[str, str | int] = {}
    for pair in filter(None, text.split(",")):
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not equals or name in fields:
            raise UserError(f"write each field once, as name=value, not {pair!r}")
        fields[name] = _parse_change_time(value, start) if name in ("start", "end") else value
    return fields


def _parse_change_time(text: str, start: int) -> int:
    """Return the Unix time of `text`, which is an ISO 8601 time or a duration after `start`."""
    event_time = parse_time_option(text) if "-" in text else start + parse_duration_option(text)
    if not 0 <= event_time < LATEST_START:
        raise UserError(f"{text} is outside the years 1970 to 2199")
    return event_time
