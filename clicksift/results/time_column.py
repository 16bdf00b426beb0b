"""Formats arrays of timestamps as RFC 3339."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from schemas.arrays import Int64Array
from schemas.times import DAY, HOUR, MINUTE, format_rfc3339

_DATE_LENGTH = len("2000-01-21T")
_TIMESTAMP_DTYPE = np.dtype([("date", f"S{_DATE_LENGTH}"), ("clock", "S5"), ("second", "S4")])


def format_rfc3339_column(times: Int64Array) -> NDArray[np.bytes_]:
    days, minutes = times // DAY, times // MINUTE
    distinct_days = np.unique(np.append(days[:1], days[1:][days[1:] != days[:-1]]))
    dates = np.array(
        [format_rfc3339(day * DAY)[:_DATE_LENGTH] for day in distinct_days.tolist()],
        _TIMESTAMP_DTYPE["date"],
    )
    hour_minutes, seconds = _build_lookup_tables()
    formatted = np.empty(len(times), _TIMESTAMP_DTYPE)
    formatted["date"] = dates.take(distinct_days.searchsorted(days))
    formatted["clock"] = hour_minutes.take(minutes - days * (DAY // MINUTE))
    formatted["second"] = seconds.take(times - minutes * MINUTE)
    return formatted.view(f"S{_TIMESTAMP_DTYPE.itemsize}")


@cache
def _build_lookup_tables() -> tuple[NDArray[np.bytes_], NDArray[np.bytes_]]:
    """Return ``HH:MM`` for each minute of a day, and ``:SSZ`` for each second of a minute."""
    hour_minutes = [
        b"%02d:%02d" % (offset_s // HOUR, offset_s % HOUR // MINUTE)
        for offset_s in range(0, DAY, MINUTE)
    ]
    return np.array(hour_minutes), np.array([b":%02dZ" % second for second in range(MINUTE)])
