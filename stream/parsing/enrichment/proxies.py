"""Resolve the client address behind trusted proxies.

A forwarded address is accepted only from a trusted proxy, so a forged X-Forwarded-For header from
any other peer has no effect. It is returned as a claim, for the site's profile to judge.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple

from schemas.hits import HitFlag
from stream.core.cache import MemoCache
from stream.parsing.enrichment.proxy_networks import CDN_NETWORKS, GOOGLE_NETWORKS, PRIVATE_NETWORKS

NO_DEFAULTS = "none"
MAX_HOPS = 16
IPV6_NETWORK_BYTES, IPV6_SUBNET_BYTES = 6, 8
PROXIED, PRIVATE = int(HitFlag.PROXIED), int(HitFlag.PRIVATE)
RELAYED, NO_CLIENT = int(HitFlag.RELAYED), int(HitFlag.NO_CLIENT)

_ADDRESS_WITH_PORT = re.compile(
    rb"(?:::ffff:)?((\d{1,3}\.\d{1,3})\.\d{1,3}\.\d{1,3})(?::\d+)?"
    rb"|\[?(([0-9a-f]{0,4}):[0-9a-f]{0,4}:[0-9a-f:.]{0,39}+)(?:%\w+)?(?:\](?::\d+)?)?",
    re.I,
)
_RFC_7239_HOP = re.compile(rb'for=(?:\\x22|\\?")?([\w.:\[\]]++)', re.I)
_HOP = re.compile(rb'[^\s,"+]++')
_EQUALS = ord("=")
_LOCAL_NAMES = (b"", b"localhost", b"unix:", b"unix", b"@")
_NO_ADDRESSES = (b"", b"0.0.0.0", b"::")


class _ProxyHop(NamedTuple):
    address: bytes
    flags: int
    is_trusted: bool
    appends_own_address: bool = False
    """Google's load balancer forwards the client's address followed by its own public one."""


class ResolvedClient(NamedTuple):
    address: bytes
    flags: int
    claimed_address: bytes = b""
    """The client for which `address` forwards the request, if it is a proxy after all."""


class _NetworkIndex:
    """Networks indexed by their first 16 bits, so that most addresses need not be parsed."""

    def __init__(self, ranges: Iterable[str]) -> None:
        self.by_prefix: dict[bytes, list[IPv4Network | IPv6Network]] = {}
        for network in (ip_network(text, strict=False) for text in ranges):
            first, last = (int.from_bytes(network[end].packed[:2]) for end in (0, -1))
            for bits in range(first, last + 1):
                prefix = b"%d.%d" % divmod(bits, 256) if network.version == 4 else b"%x" % bits
                self.by_prefix.setdefault(prefix, []).append(network)

    def contains_address(self, prefix: bytes, address: bytes) -> bool:
        """Return whether `address`, whose first 16 bits are written `prefix`, is in a network."""
        if prefix not in self.by_prefix:
            return False
        try:
            parsed = ip_address(address.decode())
        except ValueError:
            return False
        return any(parsed in network for network in self.by_prefix[prefix])


class ClientResolver:
    """Finds a request's client address from its peer and its forwarding headers."""

    def __init__(self, trusted_proxies: Sequence[str]) -> None:
        """Raise ValueError unless each of `trusted_proxies` is a network or `NO_DEFAULTS`."""
        configured = [entry for entry in trusted_proxies if entry != NO_DEFAULTS]
        self._private = _NetworkIndex(PRIVATE_NETWORKS)
        self._cdns = _NetworkIndex(CDN_NETWORKS)
        self._google = _NetworkIndex(GOOGLE_NETWORKS)
        self._configured = _NetworkIndex(configured)
        self._prefixes = {
            *self._private.by_prefix,
            *self._cdns.by_prefix,
            *self._configured.by_prefix,
        }
        self._trusts_defaults = NO_DEFAULTS not in trusted_proxies
        self._hops = MemoCache(self._parse_hop)
        self._peer_by_role: dict[tuple[object, ...], bytes] = {}

    def resolve_client(self, peer: bytes, forwarded: bytes = b"") -> ResolvedClient:
        """Return the client's address, without a port, and its hit flags.

        `peer` may be a list of hops. `forwarded` holds the forwarding headers, joined by commas.
        """
        match = None if forwarded else _ADDRESS_WITH_PORT.fullmatch(peer)
        if match and (prefix := match[2] or match[4]) and prefix.lower() not in self._prefixes:
            address = (match[1] or match[3]).lower()
            return ResolvedClient(address, NO_CLIENT * (address in _NO_ADDRESSES))
        *earlier, last = _split_hops(peer) or [b""]
        hop = self._hops[last] or self._classify_named_peer(last.lower())
        hops = [self._hops[text] for text in (_split_hops(forwarded) + earlier)[-MAX_HOPS:]]
        hop, relay_flag = _follow_hops(hop, hops)
        flags = hop.flags | relay_flag | NO_CLIENT * (hop.address in _NO_ADDRESSES)
        # A server that has replaced the peer by the client logs that address in the list too.
        if not hops or hop.is_trusted or not self._trusts_defaults or hop in hops:
            return ResolvedClient(hop.address, flags)
        claimed, _ = _follow_hops(hop._replace(is_trusted=True), hops)
        is_client = claimed.address != hop.address and not claimed.flags
        return ResolvedClient(hop.address, flags, claimed.address * is_client)

    def get_equivalent_peer(self, peer: bytes) -> bytes:
        """Return one address for all trusted proxies that forward as `peer` does."""
        hop = self._hops[peer]
        return self._peer_by_role.setdefault(hop[1:], peer) if hop else peer

    def is_trusted(self, peer: bytes) -> bool:
        """Return whether `peer` is the address of a single trusted proxy."""
        hop = self._hops[peer]
        return bool(hop and hop.is_trusted)

    def has_client_address(self, forwarded: bytes) -> bool:
        """Return whether `forwarded` ends with an address, which then replaces any trusted peer."""
        hops = _split_hops(forwarded)
        return bool(hops and self._hops[hops[-1]])

    def _parse_hop(self, text: bytes) -> _ProxyHop | None:
        """Classify the address in `text`, or return None if it is not an address."""
        if not (match := _ADDRESS_WITH_PORT.fullmatch(text.lower())):
            return None
        prefix, address = match[2] or match[4] or b"0", match[1] or match[3]
        if prefix not in self._prefixes:
            return _ProxyHop(address, 0, False)
        is_configured = self._configured.contains_address(prefix, address)
        is_private = self._private.contains_address(prefix, address)
        is_edge = is_configured or self._cdns.contains_address(prefix, address)
        flags = PRIVATE if is_private else PROXIED * is_edge
        is_trusted = is_configured or (self._trusts_defaults and (is_private or is_edge))
        return _ProxyHop(address, flags, is_trusted, self._google.contains_address(prefix, address))

    def _classify_named_peer(self, name: bytes) -> _ProxyHop:
        """Classify a peer that is not an address.

        An empty `name` is trusted: a server that logs no peer has appended it to the forwarded
        list.
        """
        is_local = name in _LOCAL_NAMES
        return _ProxyHop(name, PRIVATE * is_local, not name or (is_local and self._trusts_defaults))


def _follow_hops(hop: _ProxyHop, hops: list[_ProxyHop | None]) -> tuple[_ProxyHop, int]:
    """Pop from `hops` while `hop` is trusted. Return the last hop, and `RELAYED` or 0."""
    relay_flag = 0
    while hop.is_trusted and hops:
        if hop.appends_own_address and len(hops) > 1:
            hops.pop()
        if not (previous_hop := hops.pop()):
            break
        relay_flag |= RELAYED * (hop.flags == PROXIED)
        hop = previous_hop
    return hop, relay_flag


def _split_hops(text: bytes) -> list[bytes]:
    hops: list[bytes] = (_RFC_7239_HOP if _EQUALS in text else _HOP).findall(text)
    return [hop for hop in hops if hop != b"-"]


def is_bare_address(text: bytes) -> bool:
    """Return whether `text` is an address without a port."""
    match = _ADDRESS_WITH_PORT.fullmatch(text)
    return bool(match and text.endswith(match[1] or match[3]))


def get_host_prefix(address: bytes) -> bytes:
    """Return `address`, or its /64 subnet if it is IPv6, within which a device changes addresses.

    Addresses in ``::/8`` are kept whole, as those of NAT64 embed many unrelated IPv4 addresses.
    """
    if b":" in address:
        with suppress(ValueError):
            if (packed := IPv6Address(address.decode()).packed)[0]:
                return packed[:IPV6_SUBNET_BYTES]
    return address


def get_network_prefix(address: bytes) -> bytes:
    """Return a key for the /24 or /48 network of `address`, which has no port.

    Any other text is its own network. A host name's parent domain may be a whole provider's.
    """
    if b":" in address:
        try:
            return IPv6Address(address.decode()).packed[:IPV6_NETWORK_BYTES]
        except ValueError:
            return address
    if address[-1:].isdigit():
        return address.rpartition(b".")[0] or address
    return address
