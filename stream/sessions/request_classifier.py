"""Decides which hits belong to the request stream, and which of them are actions."""

import re

import numpy as np
from numpy.typing import NDArray

from schemas.arrays import RowArray
from schemas.hits import HitFlag, HttpMethod
from schemas.requests import MIN_ERROR_STATUS, format_action
from schemas.site_profile import SiteProfile
from schemas.strings import StringTable
from stream.jit.decorators import jit_inline, jit_no_alloc
from stream.jit.records import KernelRow
from stream.parsing.enrichment.asset_versions import SCRIPT_PATH, remove_version_mark
from stream.parsing.enrichment.request_kinds import classify_path
from stream.profiling.serving import HTTP_OK, get_path_shape
from stream.sessions.clicks import CLIENT_CLOSED, TIMED_OUT
from stream.sessions.dtypes import API, BEACON, EXTERNAL, NONE, PAGE
from stream.sessions.requests import ACTION_KIND, CALL_KIND, PAGE_KIND, SCRIPT_KIND

_TELEMETRY_PATH = re.compile(
    r"(?<![a-z])(?:beacons?|collect|rum|analytics|telemetry|(?:web-?)?vitals|heartbeat|keep-?alive"
    r"|ping|csp|sentry|piwik|matomo|umami|plausible|wp-cron|socket\.io|sockjs|cdn-cgi|_vercel)"
    r"(?![a-z])|/(?:track|logs?|stats|metrics|pixel|impressions?)/?$|^/api/(?:event|send)$",
    re.I,
)
"""Paths to which scripts report, without a person asking for anything or seeing a failure."""

_IS_CLASSIFIED, _IS_SCRIPT, _IS_TELEMETRY, _IS_AUTOMATIC, _IS_API_PATH = 1, 2, 4, 8, 16
_IS_PENDING = 32
_GET, _POST, _DELETE = int(HttpMethod.GET), int(HttpMethod.POST), int(HttpMethod.DELETE)
_PAGE_PATH, _NO_BODY, _PROBE = int(HitFlag.PAGE_PATH), int(HitFlag.NO_BODY), int(HitFlag.PROBE)


class RequestClassifier:
    """Assigns a `RequestKind` to hits under one site profile, with a cache for each path."""

    def __init__(self, profile: SiteProfile, strings: StringTable[str]) -> None:
        self._profile, self._strings = profile, strings
        self._automatic_shapes = frozenset(profile.automatic_post_shapes)
        self._path_bits = np.zeros(0, np.uint8)
        """The `_IS_*` bits of each path, by its code."""

    def classify_requests(self, hit_infos: RowArray, events: RowArray) -> None:
        """Set the `request_kind` of `events`, and the `action` of the `hit_infos` of actions."""
        if len(self._strings) > len(self._path_bits):
            self._path_bits = np.pad(self._path_bits, (0, len(self._strings)))
        while _assign_request_kinds(
            hit_infos, events, self._path_bits, self._profile.referrers_logged
        ):
            codes = np.flatnonzero(self._path_bits == _IS_PENDING)
            paths = self._strings.decode_strings(codes)
            self._path_bits[codes] = list(map(self._classify_path, paths))
        if not self._profile.referrers_logged:
            events["has_external_referrer"] = True
        self._unmark_failed_scripts(events)
        if len(actions := np.flatnonzero(events["request_kind"] == ACTION_KIND)):
            keys = events["page"][actions].astype(np.int64) << 8 | events["method"][actions]
            distinct_keys, indices = np.unique(keys, return_inverse=True)
            dictionary = self._strings.strings
            names = [
                format_action(HttpMethod(key & 0xFF).name, dictionary[key >> 8])
                for key in distinct_keys.tolist()
            ]
            hit_infos["action"][actions] = self._strings.encode_strings(names)[indices]

    def _unmark_failed_scripts(self, events: RowArray) -> None:
        """Remove the version mark from the paths of failed scripts, which appear in results."""
        failed = np.flatnonzero(events["status"] >= MIN_ERROR_STATUS)
        if len(failed := failed[events["request_kind"][failed] == SCRIPT_KIND]):
            codes, indices = np.unique(events["page"][failed], return_inverse=True)
            paths = list(map(remove_version_mark, self._strings.decode_strings(codes)))
            events["page"][failed] = self._strings.encode_strings(paths)[indices]

    def _classify_path(self, path: str) -> int:
        if SCRIPT_PATH.search(path):
            return _IS_CLASSIFIED | _IS_SCRIPT
        return (
            _IS_CLASSIFIED
            | _IS_TELEMETRY * bool(_TELEMETRY_PATH.search(path))
            | _IS_AUTOMATIC * (get_path_shape(path) in self._automatic_shapes)
            | _IS_API_PATH * (classify_path(path.partition("?")[0])[0] == API)
        )


@jit_no_alloc
def _assign_request_kinds(
    hit_infos: RowArray, events: RowArray, path_bits: NDArray[np.uint8], referrers_logged: bool
) -> bool:
    """Set the `request_kind` of `events`, and return whether any `path_bits` were missing.

    Those are set to `_IS_PENDING`, and the caller must classify their paths and call again.
    """
    has_pending_paths = False
    for index in range(len(events)):
        hit_info: KernelRow = hit_infos[index]
        hit: KernelRow = events[index]
        status, is_from_site = hit.status, hit.referrer != EXTERNAL or not referrers_logged
        is_page_path = hit_info.flags & _PAGE_PATH and not hit_info.flags & _NO_BODY
        if status < HTTP_OK or status in (TIMED_OUT, CLIENT_CLOSED) or hit_info.flags & _PROBE:
            hit.request_kind = NONE
        elif (hit.method == _GET or not is_from_site) and (
            hit_info.request_type == PAGE
            or (status >= MIN_ERROR_STATUS and is_page_path and hit.method == _GET)
        ):
            hit.request_kind = PAGE_KIND
        elif not is_from_site:
            hit.request_kind = NONE
        elif path_bits[hit.page] & _IS_CLASSIFIED:
            hit.request_kind = _classify_subrequest(hit_info, hit, path_bits[hit.page])
        else:
            path_bits[hit.page], has_pending_paths = _IS_PENDING, True
    return has_pending_paths


@jit_inline
def _classify_subrequest(hit_info: KernelRow, hit: KernelRow, bits: int) -> int:
    """Return the kind of `hit`, which a page sent to a path with `bits`, or `NONE`."""
    is_write = _POST <= hit.method <= _DELETE
    if hit_info.request_type == PAGE:
        return ACTION_KIND
    if bits & _IS_SCRIPT and hit.method == _GET:
        return SCRIPT_KIND
    if hit_info.flags & BEACON or bits & _IS_TELEMETRY:
        return NONE
    if is_write:
        return CALL_KIND if bits & _IS_AUTOMATIC else ACTION_KIND
    is_call = hit_info.request_type == API or (
        hit.status >= MIN_ERROR_STATUS and bits & _IS_API_PATH
    )
    return CALL_KIND if is_call and hit.method == _GET else NONE
