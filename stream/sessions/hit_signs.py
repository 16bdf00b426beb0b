"""Finds what a single hit says about its client: its path, referrer, protocol and browser."""

import re
import struct
from collections import Counter

import numpy as np

from schemas.arrays import RowArray
from schemas.hits import HitFlag, Hits
from schemas.times import DAY
from schemas.visit_reports import Evidence
from stream.core.cache import MemoCache
from stream.jit.decorators import jit_no_alloc
from stream.jit.records import KernelRow
from stream.parsing.enrichment.browser_releases import estimate_release_time
from stream.parsing.enrichment.urls import is_address

OUTDATED_AGE_S, OBSOLETE_AGE_S = 270 * DAY, 2 * 365 * DAY
"""Safari is released yearly and with the system, so it is never merely outdated."""
MIN_SEGMENT_REPEATS = 3

IS_SELF_REFERRED = 1 << 55
IS_ICON, IS_LOGIN, IS_PROBED_LOGIN, IS_ADMIN_PATH, IS_SCANNED = (1 << bit for bit in range(56, 61))
"""Signs that only describe one hit. The other bits of a hit's signs are `Evidence`."""
_PATH_PATTERNS = {
    int(Evidence.SCRIPT_ENTRY): r"\.(?:php\d?|aspx?|jsp|cgi|action|do)(?:$|\?)",
    IS_SCANNED: r"(?i)/\.(?!well-known|netlify)\w|\.(?:sql|bak|old|ini|ya?ml|conf|pem|swp)$"
    r"|phpinfo|phpunit|/cgi-bin/luci|^/(?:actuator|owa|solr|boaform|hnap1|_profiler"
    r"|server-status|manager/html|geoserver|telescope|autodiscover|backup/?$)\b",
    IS_ICON: r"icon|manifest\.\w+$|/(?:app-)?ads\.txt$",
    IS_LOGIN: r"/(?:log-?in|sign-?(?:in|up)|register)(?:\.\w+|/)?$",
    IS_PROBED_LOGIN: r"/wp-login\.php|/administrator/?$",
    IS_ADMIN_PATH: r"/wp-admin/(?!admin-(?:ajax|post)|install|setup|load-)(?:[\w-]+\.php|$)"
    r"|^(?:/[a-z]{2})?/(?:admin|administrator|backend|typo3|umbraco|ghost/api/admin)"
    r"(?:/(?!.*(?:log-?in|log-?out|sign-?in|password))|\.php\?)[^/]",
}
_PATH_REGEXES = [(sign, re.compile(pattern)) for sign, pattern in _PATH_PATTERNS.items()]
_STRING_DTYPE = np.dtype([("signs", "i8"), ("outdated_from", "i8"), ("obsolete_from", "i8")])
_STRING_ROW = struct.Struct("=qqq")
_NEVER = 2**62
_FLAG_EVIDENCE = (
    (int(HitFlag.ROBOTS_TXT), int(Evidence.READ_ROBOTS_TXT)),
    (int(HitFlag.PROBE), int(Evidence.PROBED)),
    (int(HitFlag.OLD_PROTOCOL), int(Evidence.HTTP_1_0)),
    (int(HitFlag.IMPLAUSIBLE_AGENT), int(Evidence.IMPLAUSIBLE_USER_AGENT)),
    (int(HitFlag.PRIVATE), int(Evidence.PRIVATE_ADDRESS)),
)
_MULTIPLEXED = int(HitFlag.MULTIPLEXED)


def _classify_path(path: str) -> int:
    signs = int(Evidence.HOME_ENTRY) if path == "/" else 0
    signs |= sum(sign for sign, regex in _PATH_REGEXES if regex.search(path))
    if path.count("/") > MIN_SEGMENT_REPEATS:
        # Numbers and masks repeat in dates and nested ids, and one letter in sharded directories.
        names = [name for name in path.split("/") if len(name) > 2 and name[0].isalpha()]
        if len(names) - len(set(names)) > 1 and max(Counter(names).values()) >= MIN_SEGMENT_REPEATS:
            signs |= Evidence.REPEATING_URL.value
    return signs


def _classify_string(string: str) -> bytes:
    """Return the `_STRING_DTYPE` row of a path, a referrer's host or a browser version."""
    if string[:1] == "/":
        return _STRING_ROW.pack(_classify_path(string), _NEVER, _NEVER)
    signs = Evidence.SENT_REFERRER * bool(string) | Evidence.ADDRESS_REFERRER * is_address(string)
    release_time = estimate_release_time(string) or _NEVER
    outdated_from = _NEVER if string.startswith("Safari") else release_time + OUTDATED_AGE_S
    return _STRING_ROW.pack(signs, outdated_from, release_time + OBSOLETE_AGE_S)


_STRING_CACHE = MemoCache(_classify_string)


def find_hit_signs(hits: Hits, hit_infos: RowArray) -> None:
    """Set the `signs` of `hit_infos`, which are parallel to `hits`."""
    data = b"".join(map(_STRING_CACHE.__getitem__, hits.dictionary))
    rows = hits.rows[:]
    rows.flags.writeable = False  # Otherwise the kernel is compiled for both array types.
    _combine_signs(rows, np.frombuffer(data, _STRING_DTYPE), hit_infos)


@jit_no_alloc
def _combine_signs(rows: RowArray, strings: RowArray, hit_infos: RowArray) -> None:
    for index in range(len(rows)):
        row: KernelRow = rows[index]
        signs = strings[row.target]["signs"] | strings[row.referrer_host]["signs"]
        for flag, evidence in _FLAG_EVIDENCE:
            signs |= evidence if row.flags & flag else 0
        if row.referrer_page == row.target and not signs & Evidence.HOME_ENTRY.value:
            signs |= IS_SELF_REFERRED  # Whichever host the referrer names.
        if not row.flags & _MULTIPLEXED:
            signs |= Evidence.HTTP_1.value
        if row.event_time > strings[row.browser_version]["obsolete_from"]:
            signs |= Evidence.OBSOLETE_BROWSER.value
        elif row.event_time > strings[row.browser_version]["outdated_from"]:
            signs |= Evidence.OUTDATED_BROWSER.value
        hit_infos[index]["signs"] = signs
