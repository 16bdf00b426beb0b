"""Fallback for timestamps that the kernels cannot resolve: unusual formats and local times."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import numpy as np

from schemas.arrays import Int64Array
from schemas.times import MINUTE, parse_zone, to_datetime
from stream.parsing.tokenizer.timestamp_kernels import FIRST_YEAR, INVALID, LAST_YEAR

MAX_TIME_BYTES = 64
OFFSET_STEP_S = 15 * MINUTE
"""UTC offsets change only at multiples of this interval."""

_CLF_FORMATS = ("%d/%b/%Y:%H:%M:%S %z", "%d/%b/%Y:%H:%M:%S")
_FRACTION = re.compile(r"(?<=:\d\d)[.,]\d+")
_EXPONENT = re.compile(r"\d\.\d++[eE]\+?0?9")
_ZONE_NAME = re.compile(r"[A-Z][A-Za-z]{1,3}T|UTC|MSK|WIB|[+-]\d\d(?:\d\d)?\b")
_UTC_NAME = re.compile(r"(?: \+0000)? (?:UTC|GMT)$")


class DefaultTimeZone:
    """The time zone of timestamps that have none.

    A local time that occurs twice resolves to its first occurrence, which the parser corrects.
    """

    def __init__(self, name: str) -> None:
        try:
            self._zone = parse_zone(name)
        except KeyError, ValueError, OSError:
            raise ValueError(
                f"{name!r} is not a time zone such as Europe/Berlin or +02:00"
            ) from None

    def convert_to_utc(self, local_times: Int64Array) -> Int64Array:
        """Convert `local_times`, in seconds since 1970-01-01 local time, to Unix times."""
        steps, step_indices = np.unique(local_times // OFFSET_STEP_S, return_inverse=True)
        wall_times = (
            to_datetime(step * OFFSET_STEP_S).replace(tzinfo=self._zone) for step in steps.tolist()
        )
        utc_times: Int64Array = np.array([int(wall_time.timestamp()) for wall_time in wall_times])[
            step_indices
        ]
        return utc_times + local_times % OFFSET_STEP_S


def parse_timestamp(raw: bytes, time_format: str) -> tuple[int, bool]:
    """Return the Unix time of `raw` (negative if invalid) and whether it has a zone.

    A time without a zone is treated as UTC. If `time_format` is empty, the format is guessed.
    """
    time = (
        _parse_datetime(raw.decode("latin-1"), time_format) if len(raw) <= MAX_TIME_BYTES else None
    )
    if time is None or not FIRST_YEAR <= time.year <= LAST_YEAR:
        return INVALID, True
    return int(time.replace(tzinfo=time.tzinfo or UTC).timestamp()), time.tzinfo is not None


def _parse_datetime(text: str, time_format: str) -> datetime | None:
    """Parse `text` with `time_format`, or else a guessed format. Return None if it is invalid."""
    try:
        if "%Z" in time_format:
            return _parse_with_zone_name(text, time_format)
        if time_format:
            return datetime.strptime(text, time_format)
        if _EXPONENT.fullmatch(text):
            return to_datetime(int(float(text)))
        text = _UTC_NAME.sub(" +0000", _FRACTION.sub("", text.strip("[]")))
        if text[:4].isdigit() and ":" in text:
            return datetime.fromisoformat(text)
        if "/" in text:
            return datetime.strptime(text, _CLF_FORMATS[" " not in text])
        return parsedate_to_datetime(text)
    except ValueError, OverflowError:
        return None


def _parse_with_zone_name(text: str, time_format: str) -> datetime:
    """Parse `text` with a `time_format` that has ``%Z``. Raise ValueError if it does not match.

    Abbreviations such as CST are ambiguous, so any but UTC gives a time without a zone.
    """
    for name in _ZONE_NAME.findall(text):
        with suppress(ValueError):
            time = datetime.strptime(text, time_format.replace("%Z", name))
            is_exact = name in ("UTC", "GMT") or name[0] in "+-"
            return time.replace(tzinfo=parse_zone(name)) if is_exact and not time.tzinfo else time
    raise ValueError(f"{text!r} does not match {time_format!r}")
