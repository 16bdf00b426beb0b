"""Data cleaning (thesis 5.1.1): convert the fields of any format to hit rows.

Python code runs once per distinct URL, user agent and client. The rest is array operations.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self
from zlib import crc32

import numpy as np

from schemas.arrays import BoolArray, Int32Array, Int64Array, RowArray
from schemas.hits import BLOCK_SHIFT, HIT_DTYPE, HIT_STRING_COLUMNS, HitFlag, Hits, HttpMethod
from schemas.settings.pipeline import Settings
from schemas.strings import StringTable
from stream.core.cache import MemoCache
from stream.core.cipher import Cipher
from stream.parsing.enrichment import hit_assembly, request_kinds
from stream.parsing.enrichment.asset_versions import VERSION_KEYS, add_version_mark
from stream.parsing.enrichment.browser_releases import is_implausible_agent
from stream.parsing.enrichment.exploit_queries import has_exploit_query
from stream.parsing.enrichment.field_cache import CachedStrings, FieldCache
from stream.parsing.enrichment.hasher import KeyedHasher
from stream.parsing.enrichment.pages import PageResolver
from stream.parsing.enrichment.proxies import ClientResolver, get_host_prefix, get_network_prefix
from stream.parsing.enrichment.span_trimming import SpanTrimmer
from stream.parsing.enrichment.traffic_sources import TagParser
from stream.parsing.enrichment.unnamed_fields import (
    EXTRA_NAMES,
    parse_extra_fields,
    split_host_and_hops,
)
from stream.parsing.enrichment.urls import INVALID_HOST, NORMALIZED_HOSTS, split_url
from stream.parsing.enrichment.user_agents import parse_user_agent
from stream.parsing.enrichment.visitor_ids import VisitorIdExtractor, get_cookie_names
from stream.parsing.formats.tokenized_block import TokenizedBlock
from stream.parsing.tokenizer.block import EncodedColumn
from stream.parsing.tokenizer.log_field import LogField

MAX_CACHE_BYTES = 48 << 20
"""All caches are cleared when their total size exceeds this."""

_PEER_FIELDS = (LogField.PREFIX, LogField.CLIENT)
_FORWARDING_FIELDS = (LogField.CONNECTING, LogField.FORWARDED)
_EXTRA_FIELDS = (LogField.EXTRA, LogField.COOKIE, LogField.VISITOR)
_ATTRIBUTE_FIELDS = (
    LogField.METHOD,
    LogField.PROTOCOL,
    LogField.PURPOSE,
    LogField.DESTINATION,
    LogField.MODE,
    LogField.CONTENT_TYPE,
)
_EMPTY_VALUES = (b"", b"-")
_SPACE, _QUESTION_MARK = b" ?"
_IPV6_BLOCK_BYTES = 4
_SHORT_HASH_MASK = 2**32 - 1
_CHECKSUM_DTYPE = np.dtype([("checksum", "i8")])
_FORWARDED_DTYPE = np.dtype([("raw_headers", "i4"), ("has_client_address", "?")])
_RELAY_DTYPE = np.dtype([("raw_peer", "i4")])


class UnroutedHits(NamedTuple):
    """Hits with the columns that decide which site, if any, each belongs to."""

    hits: Hits
    is_excluded: BoolArray
    hosts: EncodedColumn[str]
    """The virtual host of each hit; empty for a line without a host field."""
    observed_fields: set[str]
    """Which of ``host``, ``cookie`` and ``forwarded-for`` had a value."""

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Concatenate `parts` and sort the hits by sequence number."""
        if len(parts) == 1:
            return parts[0]
        hits = Hits.join([part.hits for part in parts])
        sort_order = np.argsort(hits.rows["sequence_number"], kind="stable")
        hosts: list[str] = []
        codes = []
        for part in parts:
            codes.append(part.hosts.codes + len(hosts))
            hosts += part.hosts.values
        is_excluded = np.concatenate([part.is_excluded for part in parts])
        observed_fields = set().union(*(part.observed_fields for part in parts))
        return cls(
            hits[sort_order],
            is_excluded[sort_order],
            EncodedColumn(np.concatenate(codes)[sort_order], hosts),
            observed_fields,
        )


class HitBuilder:
    """Builds hits from tokenized lines.

    The caches `agents` and `checksums` are public because robots' lines, which become no hits, use
    them.
    """

    def __init__(self, settings: Settings, hasher: KeyedHasher, cipher: Cipher) -> None:
        self._hash = hasher.__call__
        self._block_hashes = MemoCache[bytes, int](
            lambda block: hasher(block) << BLOCK_SHIFT & _SHORT_HASH_MASK
        )
        self._page_resolver = PageResolver(settings, cipher)
        self._client_resolver = ClientResolver(settings.trusted_proxies)
        self._id_extractor = VisitorIdExtractor(settings)
        self._tag_parser = TagParser(settings.analysis.campaign_key)
        extra_names = EXTRA_NAMES + get_cookie_names(settings)
        self._trimmer = SpanTrimmer(
            [
                *self._page_resolver.query_keys,
                *self._id_extractor.query_keys,
                *self._tag_parser.query_keys,
                *VERSION_KEYS,
            ],
            None if self._id_extractor.accepts_unnamed_field else extra_names,
        )
        self._reset_caches()

    def _reset_caches(self) -> None:
        self.strings, self._raw_values = CachedStrings(), StringTable([b""])
        self.agents = FieldCache([LogField.AGENT], self._parse_agent, hit_assembly.AGENT_DTYPE)
        self.checksums = FieldCache([LogField.TARGET], _compute_path_checksum, _CHECKSUM_DTYPE)
        self._extras = FieldCache(_EXTRA_FIELDS, self._parse_extras, hit_assembly.EXTRA_DTYPE)
        self._headers = FieldCache(
            _FORWARDING_FIELDS, self._join_forwarding_headers, _FORWARDED_DTYPE
        )
        self._relays = FieldCache(_PEER_FIELDS, self._classify_peer, _RELAY_DTYPE)
        self._clients = FieldCache(
            [*_PEER_FIELDS, LogField.HOST], self._parse_client, hit_assembly.CLIENT_DTYPE
        )
        self._attributes = FieldCache(
            _ATTRIBUTE_FIELDS, _parse_request_attributes, hit_assembly.REQUEST_ATTRIBUTES_DTYPE
        )
        self._targets = FieldCache(
            [LogField.TARGET, LogField.QUERY], self._parse_target, hit_assembly.TARGET_DTYPE
        )
        self._referrers = FieldCache(
            [LogField.REFERRER], self._parse_referrer, hit_assembly.REFERRER_DTYPE
        )
        self._caches = [
            value for value in vars(self).values() if isinstance(value, FieldCache | StringTable)
        ]

    def evict_if_full(self) -> None:
        """Clear the caches if over budget. This invalidates codes, so call it between blocks."""
        if sum([cache.byte_count for cache in self._caches]) > MAX_CACHE_BYTES:
            self._reset_caches()

    def resolve_targets(self, block: TokenizedBlock, lines: Int64Array) -> RowArray:
        """Return a `TARGET_DTYPE` row for each of `lines` of `block`, and trim their spans."""
        self._trimmer.trim_spans(block, lines)
        return self._targets(block, lines)

    def build_hits(
        self,
        block: TokenizedBlock,
        lines: Int64Array,
        sequence_numbers: Int64Array,
        agents: RowArray,
    ) -> UnroutedHits:
        """Return the hits on `lines` of `block`. `lines` must not be empty.

        `sequence_numbers` and `agents`, the results of the `agents` cache, are parallel to `lines`.
        """
        self._trimmer.trim_spans(block, lines)
        extras = self._extras(block, lines, LogField.VISITOR in block.fields)
        # A line that lacks a captured host counts as having no host field.
        has_host = LogField.HOST in block.fields and LogField.CAPTURED not in block.fields
        headers, relays = self._resolve_forwarding(block, lines, extras["raw_forwarded"])
        clients = self._clients(
            block, lines, agents["raw_agent"], headers, relays, extras["raw_host"], has_host
        )
        attributes = self._attributes(block, lines, LogField.METHOD in block.fields)
        targets, referrers = self._targets(block, lines), self._referrers(block, lines)

        rows = np.empty(len(lines), HIT_DTYPE)
        hit_assembly.assemble_hits(
            lines, block.event_times, block.statuses, block.response_times_ms, sequence_numbers,
            agents, extras, clients, attributes, targets, rows,
        )  # fmt: skip
        # Only fonts and images, whatever their names, are requested by a stylesheet.
        styled = np.flatnonzero(referrers["is_stylesheet"])
        styled = styled[
            (rows["kind"][styled] == request_kinds.PAGE) & ~targets["has_rule_kind"][styled]
        ]
        rows["kind"][styled] = request_kinds.ASSET
        dictionary = self._fill_string_columns(rows, agents, extras, attributes, targets, referrers)
        host_codes = clients["host"]
        if block.spec.has_url_hosts:
            url_hosts = targets["host"]
            if LogField.CAPTURED in block.fields:
                # HAProxy logs an absolute URL for HTTP/2. In HTTP/1, one is a scan for proxies.
                is_multiplexed = attributes["flags"] & int(HitFlag.MULTIPLEXED) != 0
                has_url_host = is_multiplexed & (url_hosts != 0)
                url_hosts = np.where(has_url_host, url_hosts, self.strings[INVALID_HOST])
            host_codes = np.where(host_codes, host_codes, url_hosts)
        hosts = self.strings.get_column(host_codes)

        presence = {
            "host": any(host not in ("", INVALID_HOST) for host in hosts.values),
            "cookie": np.count_nonzero(extras["identity_hash"]),
            "forwarded-for": np.count_nonzero(clients["is_forwarded"]),
        }
        observed_fields = {name for name, has_value in presence.items() if has_value}
        return UnroutedHits(Hits(rows, dictionary), targets["is_excluded"], hosts, observed_fields)

    def _fill_string_columns(self, rows: RowArray, *results: RowArray) -> list[str]:
        """Copy each string column of the hit `rows` from the one of `results` that has it.

        Return the dictionary of the copied columns, which holds only the strings that they use.
        """
        source_by_name = {name: result for result in results for name in result.dtype.names or ()}
        columns = [source_by_name[name][name] for name in HIT_STRING_COLUMNS]
        codes, strings = self.strings.get_column(np.concatenate(columns, dtype=np.int64))
        for name, column in zip(HIT_STRING_COLUMNS, codes.reshape(-1, len(rows)), strict=True):
            rows[name] = column
        return list(strings)

    def _resolve_forwarding(
        self, block: TokenizedBlock, lines: Int64Array, extra_codes: Int32Array
    ) -> tuple[Int32Array, Int32Array | int]:
        """Return the codes of each line's forwarding headers, and of a peer that replaces its own.

        A CDN has thousands of edge addresses, each of which would be a cache miss for the same
        client. Peers that only relay are therefore cleared, and one address stands for them.
        """
        if block.fields.isdisjoint(_FORWARDING_FIELDS) and not np.count_nonzero(extra_codes):
            return extra_codes, 0
        headers = self._headers(block, lines, extra_codes)
        relays, is_forwarded = np.zeros(len(lines), np.int32), headers["has_client_address"]
        relays[is_forwarded] = self._relays(block, lines[is_forwarded])["raw_peer"]
        relayed = lines[relays != 0]
        for field in block.fields.intersection(_PEER_FIELDS):
            block.clear_field(field, relayed)
        return headers["raw_headers"], relays

    def _parse_agent(self, raw: bytes) -> tuple[int, ...]:
        """Return an `AGENT_DTYPE` row."""
        codes = [self.strings[value or ""] for value in parse_user_agent(raw)]
        flags = HitFlag.IMPLAUSIBLE_AGENT * is_implausible_agent(raw)
        return *codes, self._hash(raw) & _SHORT_HASH_MASK, self._raw_values[raw], flags

    def _parse_extras(
        self, extra: bytes, cookie: bytes, visitor: bytes, has_visitor: bool
    ) -> tuple[int, ...]:
        """Return an `EXTRA_DTYPE` row. With `has_visitor`, only `visitor` can hold the id."""
        forwarded, host, is_prefetch = parse_extra_fields(extra)
        visitor_id = 0
        if self._id_extractor.is_enabled:
            value = (
                visitor if has_visitor else self._id_extractor.find_in_extra_fields(cookie or extra)
            )
            visitor_id = self._hash_visitor_id(value)
        return (
            visitor_id,
            self._raw_values[forwarded],
            self._raw_values[host],
            is_prefetch * request_kinds.API,
            is_prefetch * (HitFlag.PREFETCH | HitFlag.PAGE_FETCH),
        )

    def _join_forwarding_headers(
        self, connecting: bytes, forwarded: bytes, extra_code: int
    ) -> tuple[int, bool]:
        """Return a `_FORWARDED_DTYPE` row. `extra_code` is the header in the extra fields."""
        candidates = (connecting, forwarded, self._raw_values.strings[extra_code])
        headers = b",".join([header for header in candidates if header not in _EMPTY_VALUES])
        return self._raw_values[headers], self._client_resolver.has_client_address(headers)

    def _classify_peer(self, prefix: bytes, hops: bytes) -> tuple[int]:
        """Return the code of an equivalent of a single trusted peer without a host, or else 0."""
        host, hops = split_host_and_hops(prefix) if prefix else (b"", hops)
        if host or not self._client_resolver.is_trusted(hops):
            return (0,)
        return (self._raw_values[self._client_resolver.get_equivalent_peer(hops)],)

    def _parse_client(
        self,
        prefix: bytes,
        hops: bytes,
        host: bytes,
        agent_code: int,
        headers_code: int,
        relay_code: int,
        extra_host_code: int,
        has_host: bool,
    ) -> tuple[int, ...]:
        """Return a `CLIENT_DTYPE` row. The ``_code`` arguments are codes of `_raw_values`."""
        raw_values = self._raw_values.strings
        prefix_host, hops = split_host_and_hops(prefix) if prefix else (host, hops)
        host = host if has_host else raw_values[extra_host_code] or prefix_host
        name = NORMALIZED_HOSTS[host] or INVALID_HOST if host or has_host else ""
        peer, agent = hops or raw_values[relay_code], raw_values[agent_code]
        address, flags, claimed = self._client_resolver.resolve_client(
            peer, raw_values[headers_code]
        )
        hashes = self._hash_client(address, agent)
        claimed_hashes = self._hash_client(claimed, agent) if claimed else (0, 0, 0)
        is_forwarded = headers_code > 0 or _SPACE in hops
        return *hashes, *claimed_hashes, self.strings[name], flags, is_forwarded

    def _hash_client(self, address: bytes, agent: bytes) -> tuple[int, int, int]:
        """Return the `CLIENT_HASH_COLUMNS` of a hit."""
        client_hash = self._hash(get_host_prefix(address) + b" " + agent)
        network = get_network_prefix(address)
        block = network[:_IPV6_BLOCK_BYTES] if b":" in address else network.rpartition(b".")[0]
        network_hash = self._block_hashes[block or network] | self._hash(network) % (
            1 << BLOCK_SHIFT
        )
        return client_hash, self._hash(address) & _SHORT_HASH_MASK, network_hash

    def _parse_target(self, raw: bytes, query: bytes) -> tuple[int, ...]:
        """Return a `TARGET_DTYPE` row. `query` is set if the format logs it apart from `raw`."""
        if query not in _EMPTY_VALUES and _QUESTION_MARK not in raw:
            raw += b"?" + query.removeprefix(b"?")
        host, rest = split_url(raw)
        name, kind, flags, has_rule_kind, is_excluded = self._page_resolver.resolve_url(rest)
        if kind == request_kinds.ASSET:
            name = add_version_mark(name, rest)
        embedded_id = self._id_extractor.find_in_target(raw)
        visitor_id = self._hash_visitor_id(embedded_id) if embedded_id else 0
        flags |= HitFlag.PROBE.value * has_exploit_query(rest)
        host_code, page_code = self.strings[host], self.strings[name]
        has_tags = kind == request_kinds.PAGE and _QUESTION_MARK in rest
        tags_code = self.strings[self._tag_parser.encode_tags(rest)] if has_tags else 0
        return visitor_id, host_code, page_code, kind, flags, has_rule_kind, is_excluded, tags_code

    def _parse_referrer(self, raw: bytes) -> tuple[int, ...]:
        """Return a `REFERRER_DTYPE` row. An asset or an excluded path has no page."""
        host, rest = split_url(raw)
        if not host:
            return 0, 0, False
        name, kind, _, _, is_excluded = self._page_resolver.resolve_url(rest)
        has_page = kind != request_kinds.ASSET and not is_excluded
        return self.strings[host], self.strings[name] if has_page else 0, name.endswith(".css")

    def _hash_visitor_id(self, value: bytes | None) -> int:
        return self._hash(b"id\0" + value) if value and value != b"-" else 0


def _parse_request_attributes(
    method: bytes,
    protocol: bytes,
    purpose: bytes,
    destination: bytes,
    mode: bytes,
    content_type: bytes,
    has_method: bool,
) -> tuple[int, ...]:
    """Return a `REQUEST_ATTRIBUTES_DTYPE` row."""
    http_method = request_kinds.parse_method(method) if has_method else HttpMethod.GET
    flags = int(request_kinds.get_method_flags(http_method))
    flags |= HitFlag.OLD_PROTOCOL * protocol.startswith(b"HTTP/1.0")
    flags |= HitFlag.MULTIPLEXED * protocol.startswith((b"HTTP/2", b"HTTP/3"))
    header_kind, header_flags = request_kinds.classify_headers(
        purpose, destination, mode, content_type
    )
    return http_method, flags | header_flags, header_kind


def _compute_path_checksum(url: bytes) -> tuple[int]:
    return (crc32(split_url(url)[1].partition(b"?")[0]),)
