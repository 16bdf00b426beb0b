"""Parses the values of ``--since``, ``--until``, ``--filter`` and of period flags."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from schemas.errors import UserError
from schemas.segments import DIMENSIONS
from schemas.times import MAX_WATERMARK, MIN_WATERMARK, parse_duration, parse_zone
lazy from stream.insights.selection import SessionSelection


class TimeBound(NamedTuple):
    """An event time, or if `is_relative` a number of seconds before the end of the log."""

    seconds: int
    is_relative: bool = False

    def resolve(self, end_time: int) -> int:
        return end_time - self.seconds if self.is_relative else self.seconds


class SelectionFlags(NamedTuple):
    """A selection of sessions whose times may still depend on the end of the log."""

    since: TimeBound
    until: TimeBound
    values_by_dimension: dict[str, frozenset[str]]

    def resolve(self, end_time: int) -> SessionSelection:
        since, until = self.since.resolve(end_time), self.until.resolve(end_time)
        if since >= until:
            raise UserError("--since must be earlier than --until")
        return SessionSelection(since, until, self.values_by_dimension)


def parse_selection(
    since: str | None, until: str | None, filters: Iterable[str], timezone: str
) -> SelectionFlags:
    """Parse the flags of a selection. A time without a zone is in `timezone`."""
    return SelectionFlags(
        TimeBound(MIN_WATERMARK) if since is None else parse_time("--since", since, timezone),
        TimeBound(MAX_WATERMARK) if until is None else parse_time("--until", until, timezone),
        _parse_filters(filters),
    )


def parse_time(flag: str, text: str, timezone: str) -> TimeBound:
    """Parse the ISO 8601 date or time, or the duration, that `text` gives for `flag`."""
    with suppress(ValueError):
        return TimeBound(parse_duration(text), is_relative=True)
    try:
        time = datetime.fromisoformat(text.strip().upper().replace(" UTC", "Z"))
        return TimeBound(int(time.replace(tzinfo=time.tzinfo or parse_zone(timezone)).timestamp()))
    except ValueError, OverflowError:
        raise UserError(
            f"{flag}: {text!r} is not a time; write it like 2026-03-31, 2026-03-31T14:00 or, for a "
            "time before the end of the log, 7d"
        ) from None


def parse_period(flag: str, text: str, timezone: str) -> tuple[TimeBound, TimeBound]:
    """Parse the ``START/END`` that `text` gives for `flag`."""
    if len(parts := text.split("/")) != 2:
        raise UserError(
            f"{flag}: {text!r} is not START/END, such as 2026-03-24/2026-03-31 or 14d/7d"
        )
    return parse_time(flag, parts[0], timezone), parse_time(flag, parts[1], timezone)


def _parse_filters(filters: Iterable[str]) -> dict[str, frozenset[str]]:
    values_by_dimension = defaultdict(set)
    for text in filters:
        name, separator, value = text.partition("=")
        dimension = name.strip().lower().replace("-", "_")
        if not separator or dimension not in DIMENSIONS:
            raise UserError(
                f"--filter: {text!r} is not DIMENSION=VALUE, with one of the dimensions "
                + ", ".join(sorted(DIMENSIONS))
            )
        values_by_dimension[dimension].add(value.strip().casefold())
    return {dimension: frozenset(values) for dimension, values in values_by_dimension.items()}
