"""When browser versions were released, and which user agents no browser sends."""

import re
from datetime import UTC, datetime

import numpy as np

from schemas.times import DAY
from stream.parsing.enrichment.user_agents import MAX_AGENT_BYTES

_RELEASES = {
    "Chrome": {1: (2008, 12), 9: (2011, 2), 49: (2016, 3), 94: (2021, 9), 132: (2025, 1)},
    "Edge": {12: (2015, 7), 18: (2018, 11), 79: (2020, 1), 94: (2021, 9), 132: (2025, 1)},
    "Firefox": {1: (2004, 11), 4: (2011, 3), 52: (2017, 3), 72: (2020, 1), 134: (2025, 1)},
    "Safari": {3: (2007, 6), 6: (2012, 7), 18: (2024, 9), 26: (2025, 9)},
    "IE": {5: (1999, 3), 6: (2001, 8), 7: (2006, 10), 8: (2009, 3), 11: (2013, 10)},
}
"""The year and month of some major versions. Those in between are interpolated."""
_MAX_DAYS_PER_VERSION = {"Chrome": 31, "Edge": 31, "Firefox": 31, "Safari": 366, "IE": 0}
"""The pace at which later versions are extrapolated. A faster pace makes none seem older."""

_ANDROID_BROWSER = "Safari 4"
"""What every release of the browsers built into Android claims to be."""

_IMPLAUSIBLE = re.compile(
    # A prefix without an engine, a browser's name alone, or only words.
    r"""^["'\\]*(?:Mozilla/(?:[\d.]+|5\.0 \((?![^)]*(?:MSIE|Trident))[^)]*\))"""
    r"|(?:Chrome|Firefox|Safari|Edge)/[\d.]+|[A-Za-z ]+)$"
    r"|^Mozilla/5\.0 (?:\([^)]*\) AppleWebKit/[\d.]+$|AppleWebKit)"
    # Versions that never ran on that system, or two systems at once.
    r"|Windows (?:NT [45]\.\d|9[58]).*(?:Chrome|Firefox)/(?:[6-9]\d|\d{3})\."
    r"|\((?:iPhone|iPad|Macintosh)[^)]*Win(?:dows|64)|Chrome/.*Safari/60\d\.1\.15"
    r"|Chrome/\d+\.0\.\d+\.\d{4}|^Mozilla/5\.0 \(iPhone.*Gecko\) Chrome/"
    # Injected code, or a quoted copy of a header.
    r"""|^(?:\\?["']|-?1\b)|\$\{|<script|(?i:\bsleep\(|waitfor delay|\bselect[ (].*\bfrom\b)"""
)


def estimate_release_time(browser_version: str) -> int | None:
    """Return the approximate release time of a version such as "Chrome 120", or None if unknown."""
    browser, _, version = browser_version.partition(" ")
    if browser not in _RELEASES or not version.isdecimal() or browser_version == _ANDROID_BROWSER:
        return None
    releases = _RELEASES[browser]
    times = [datetime(*month, 1, tzinfo=UTC).timestamp() for month in releases.values()]
    later_days = max(int(version) - max(releases), 0) * _MAX_DAYS_PER_VERSION[browser]
    return int(np.interp(int(version), list(releases), times)) + later_days * DAY


def is_implausible_agent(user_agent: bytes) -> bool:
    """Return whether `user_agent` imitates a browser's in a way that no browser would."""
    return bool(_IMPLAUSIBLE.search(user_agent[:MAX_AGENT_BYTES].decode("latin-1")))
