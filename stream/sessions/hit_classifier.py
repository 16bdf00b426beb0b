"""Applies a site profile to hits, and converts them to the input of `update_visits`."""

from collections.abc import Iterator
from itertools import filterfalse

import numpy as np

from schemas.arrays import Int32Array, Int64Array, RowArray, UInt32Array
from schemas.hits import HIT_SEGMENT_COLUMNS, HitFlag, Hits
from schemas.segments import DIMENSION_INDICES
from schemas.site_profile import SiteProfile
from schemas.strings import StringTable
from stream.jit.decorators import jit_inline, jit_no_alloc
from stream.jit.records import KernelRow, copy_common_columns
from stream.parsing.enrichment.traffic_sources import (
    REFERRAL,
    TAGS_PREFIX,
    TrafficSource,
    classify_host,
    decode_tags,
)
from stream.parsing.enrichment.urls import get_site_key
from stream.profiling.hosts import is_traffic_source
from stream.profiling.serving import HTTP_OK
from stream.profiling.subresources import ASSET_WORD, get_path_shapes
from stream.sessions.display_classifier import DisplayClassifier
from stream.sessions.dtypes import (
    API,
    ASSET,
    BEACON,
    COLD_CACHE,
    ERROR,
    EXTERNAL,
    PAGE,
    PROXIED,
    UNKNOWN_PAGE,
    VISIT_EVENT_DTYPE,
)
from stream.sessions.hit_signs import find_hit_signs
from stream.sessions.request_classifier import RequestClassifier
from stream.sessions.segments import (
    CAMPAIGN,
    CHANNEL,
    SOURCE,
)

NO_BODY, PAGE_PATH, PRIVATE = int(HitFlag.NO_BODY), int(HitFlag.PAGE_PATH), int(HitFlag.PRIVATE)

HIT_INFO_DTYPE = np.dtype(
    [
        ("client_hash", "i8"),
        ("identity_hash", "i8"),
        ("signs", "i8"),  # see `stream.sessions.hit_signs`
        ("address_hash", "u4"),
        ("user_agent_hash", "u4"),
        ("action", "i4"),  # the code of an action's name
        ("referrer_key", "u4"),  # the `page_key` of its referrer
        ("poll_interval_s", "i4"),  # 0 unless its path is polled
        ("flags", "u2"),
        ("request_type", "u1"),
        ("has_tags", "?"),
        ("names_page", "?"),  # its referrer is a page of the site that may be on the screen
    ],
    align=True,
)
"""The client and classification of a hit. Its other columns go into a `VISIT_EVENT_DTYPE` row."""

_ATTRIBUTES_DTYPE = np.dtype(
    [
        ("bits", "i4"),  # the `_IS_*` constants below
        ("code", "i4"),  # the string's own code
        ("referrer", "i4"),  # as a referring page: its code, or `UNKNOWN_PAGE`
        # As a referring host or as campaign tags: the codes of its `TrafficSource`.
        *((name, "i4") for name in ("channel", "source", "campaign", "fallback_source")),
        ("fallback_channel", "i4"),
    ]
)
"""The classification of a string: a path, a host, tags or the value of a dimension."""

_IS_CLASSIFIED = 1 << 0
_IS_ASSET = 1 << 1
_IS_API_CALL = 1 << 2
_IS_DISPLAYED = 1 << 3
_IS_CACHED_ASSET = 1 << 4
_IS_BEACON = 1 << 5
_IS_OWN_HOST = 1 << 8
_IS_EXTERNAL_RETURN = 1 << 9
_IS_DIRECT = 1 << 10
_IS_TAGS = 1 << 11


class HitClassifier:
    """Classifies hits under one site profile, and caches the result for each distinct string."""

    def __init__(self, profile: SiteProfile, strings: StringTable[str]) -> None:
        self._profile, self._strings = profile, strings
        self._request_classifier = RequestClassifier(profile, strings)
        self._display_classifier = DisplayClassifier(profile.display, strings)
        self._own_hosts = frozenset(map(get_site_key, profile.hosts))
        self._subresource_patterns = frozenset(profile.subresource_patterns)
        self._paths_by_bit = {
            _IS_DISPLAYED: frozenset(profile.displayed_paths),
            _IS_BEACON: frozenset(profile.beacon_paths),
            _IS_CACHED_ASSET: frozenset([profile.cached_asset]),
        }
        self._proxies = np.array(profile.proxy_address_hashes, np.uint32)
        self._attributes = np.zeros(0, _ATTRIBUTES_DTYPE)
        """The attributes of each string, indexed by its code."""

    def classify_hits(self, hits: Hits, type_corrections: Int64Array) -> tuple[RowArray, RowArray]:
        """Return a `HIT_INFO_DTYPE` row and a `VISIT_EVENT_DTYPE` row for each of `hits`.

        The change in the number of hits of each request type is added to `type_corrections`.
        """
        attributes = self._get_attributes(hits.dictionary)
        hit_infos = np.empty(len(hits), HIT_INFO_DTYPE)
        events = np.zeros(len(hits), VISIT_EVENT_DTYPE)
        rows = hits.rows[:]
        rows.flags.writeable = False  # Otherwise the kernel is compiled for both array types.
        _classify_rows(rows, attributes, self._proxies, hit_infos, events, type_corrections)
        for name in HIT_SEGMENT_COLUMNS:
            events["segment"][:, DIMENSION_INDICES[name]] = attributes["code"].take(rows[name])
        find_hit_signs(hits, hit_infos)
        self._request_classifier.classify_requests(hit_infos, events)
        self._display_classifier.annotate_hits(hit_infos, events)
        return hit_infos, events

    def _get_attributes(self, dictionary: list[str]) -> RowArray:
        """Return the attributes of each string of `dictionary`, and classify those that are new."""
        codes = self._strings.encode_strings(dictionary)
        if len(self._strings) > len(self._attributes):
            padding = np.zeros(len(self._strings), _ATTRIBUTES_DTYPE)
            self._attributes = np.concatenate([self._attributes, padding])
        if len(new_codes := codes[self._attributes["bits"][codes] == 0]):
            self._classify_strings(np.unique(new_codes))
        return self._attributes.take(codes)

    def _classify_strings(self, codes: Int32Array) -> None:
        """Set the attributes of the strings with `codes`."""
        attributes = self._attributes
        attributes["bits"][codes] = _IS_CLASSIFIED
        attributes["code"][codes] = attributes["referrer"][codes] = codes
        paths = []
        for string in self._strings.decode_strings(codes):
            if string[:1] == "/":
                paths.append(string)
            elif string[:1] == TAGS_PREFIX:
                self._set_source(string, _IS_TAGS, decode_tags(string))
            else:
                self._classify_host(string)
        self._classify_paths(paths)
        self._display_classifier.classify_paths(paths)

    def _classify_paths(self, paths: list[str]) -> None:
        """Set the attributes of the few `paths` that differ from the defaults."""
        codes, patterns = self._strings, self._subresource_patterns
        subresources = [
            path for path in paths if patterns and patterns.intersection(get_path_shapes(path))
        ]
        matches_by_bit: dict[int, Iterator[str]] = {
            _IS_ASSET: filter(ASSET_WORD.search, subresources),
            _IS_API_CALL: filterfalse(ASSET_WORD.search, subresources),
        }
        for bit, listed_paths in self._paths_by_bit.items():
            matches_by_bit[bit] = filter(listed_paths.__contains__, paths)
        bits = self._attributes["bits"]
        for bit, matches in matches_by_bit.items():
            for path in matches:
                bits[codes[path]] |= bit
        if self._profile.origin_only_referrers and "/" in paths:
            self._attributes["referrer"][codes["/"]] = UNKNOWN_PAGE

    def _classify_host(self, host: str) -> None:
        """Set the attributes of a referrer's `host`. "" is both an absent host and absent page."""
        if get_site_key(host) in self._own_hosts:
            self._set_source(host, _IS_OWN_HOST | _IS_DIRECT, classify_host(""))
        elif not host:
            self._set_source(host, _IS_DIRECT, classify_host(""))
        else:
            bits = 0 if is_traffic_source(host) else _IS_EXTERNAL_RETURN
            self._set_source(host, bits, classify_host(host))

    def _set_source(self, string: str, bits: int, source: TrafficSource) -> None:
        """Set the attributes of `string`, which is a host or encoded campaign tags."""
        code, *source_codes = map(self._strings.__getitem__, (string, *source, REFERRAL))
        self._attributes[code] = _IS_CLASSIFIED | bits, code, UNKNOWN_PAGE, *source_codes


@jit_no_alloc
def _classify_rows(
    rows: RowArray,
    attributes: RowArray,
    proxies: UInt32Array,
    hit_infos: RowArray,
    events: RowArray,
    type_corrections: Int64Array,
) -> None:
    """Fill `hit_infos[i]` and `events[i]` from each hit `rows[i]`.

    `attributes` is indexed by the codes of `rows`. `proxies` holds the
    profile's hashes. `type_corrections` accumulates changes of request type.
    """
    for index in range(len(rows)):
        row: KernelRow = rows[index]
        hit_info: KernelRow = hit_infos[index]
        event: KernelRow = events[index]
        target: KernelRow = attributes[row.target]
        host: KernelRow = attributes[row.referrer_host]
        tags: KernelRow = attributes[row.tags]
        request_type, flags = _correct_request_type(row, target.bits)
        if request_type != row.kind:
            type_corrections[request_type] += 1
            type_corrections[row.kind] -= 1
        # A proxy in a private network may have another address after it restarts.
        if len(proxies) and (flags & PRIVATE or _contains_hash(proxies, row.address_hash)):
            flags |= PROXIED
        copy_common_columns(hit_info, row)
        hit_info.request_type, hit_info.flags = request_type, flags

        copy_common_columns(event, row)
        event.page, hit_info.has_tags = target.code, tags.bits & _IS_TAGS != 0
        _set_traffic_source(event, host, tags)
        is_internal = host.bits & _IS_OWN_HOST
        event.referrer = attributes[row.referrer_page]["referrer"] if is_internal else EXTERNAL
        event.has_external_referrer = not is_internal and host.code != 0
        event.is_external_return = host.bits & _IS_EXTERNAL_RETURN != 0


@jit_inline
def _set_traffic_source(event: KernelRow, host: KernelRow, tags: KernelRow) -> None:
    """Set the channel, source and campaign of `event`. The attributes `tags` override `host`."""
    channel, source = host.channel, host.source
    if tags.bits & _IS_TAGS:
        if host.bits & _IS_DIRECT:
            channel, source = tags.fallback_channel, tags.fallback_source or source
        channel, source = tags.channel or channel, tags.source or source
        event.segment[CAMPAIGN] = tags.campaign
    event.segment[CHANNEL], event.segment[SOURCE] = channel, source


@jit_inline
def _correct_request_type(row: KernelRow, bits: int) -> tuple[int, int]:
    """Return the request type and flags of the hit `row`, given its path's attribute `bits`."""
    request_type, flags = row.kind + 0, row.flags + 0
    if bits & (_IS_ASSET | _IS_API_CALL):
        if request_type == PAGE:
            request_type = ASSET if bits & _IS_ASSET else API
        elif request_type == ERROR:
            flags &= ~PAGE_PATH
    if bits & _IS_DISPLAYED and row.kind == API and row.status == HTTP_OK and not flags & NO_BODY:
        request_type = PAGE
    if bits & _IS_CACHED_ASSET and row.status == HTTP_OK:
        flags |= COLD_CACHE
    if bits & _IS_BEACON and ASSET <= request_type <= API:
        flags |= BEACON
    return request_type, flags


@jit_inline
def _contains_hash(hashes: UInt32Array, value: int) -> bool:
    is_present = False
    for index in range(len(hashes)):
        is_present |= hashes[index] == value
    return is_present
