"""Assigns each hit to a site, without letting forged Host headers create or take over one.

A host becomes a site once the server has responded successfully for a path other than the front
page, which servers return for any host. Front-page hits are buffered until then. A host's weight is
the number of networks from which it had a successful request. One network can fill only some of
the sites, and when all are taken, a much heavier host displaces the lightest.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from schemas.arrays import BoolArray, Int64Array
from schemas.errors import UserError
from schemas.hits import HitFlag, Hits, LineOutcome, PackedHits
from schemas.settings.pipeline import Settings
from stream.core.cipher import Cipher
from stream.core.state import Table
from stream.parsing.enrichment.urls import INVALID_HOST, get_site_key, is_address
from stream.parsing.tokenizer.block import EncodedColumn

MAX_SITES = 200
MAX_CANDIDATES = 200
MIN_FRONT_PAGE_CLIENTS = 5
"""This many distinct clients of the front page alone also confirm a site."""
MAX_SITES_PER_NETWORK = 50
"""The limit on sites whose only traffic comes from the same network."""
MIN_NETWORKS, MAX_NETWORKS = 5, 64
"""The weight at which a host is established, and the highest weight.

Each displacement more than doubles a weight, which bounds the number of sites that ever exist.
"""
_SHARED_ADDRESS = int(HitFlag.PROXIED | HitFlag.PRIVATE)
UNNAMED_SITE = ""
"""The site key of a log without hosts."""


class SiteCandidate(Struct, array_like=True, forbid_unknown_fields=True):
    """A host that is not yet a site, with the latest buffered hit of each client."""

    last_event_time: int
    pending_hits: dict[int, PackedHits]


class RoutedHits(NamedTuple):
    by_site: dict[str, Hits]
    rejected_rows: Int64Array
    """The rows that are ignored because their host is not a site."""


@dataclass
class _Routing:
    """The sites of one batch of hits, as they are being decided."""

    site_codes: Int64Array
    is_rejected: BoolArray
    """Whether a hit without a site is ignored, and not buffered."""
    code_by_site: dict[str | None, int] = field(default_factory=lambda: {None: 0})
    released: dict[str, list[Hits]] = field(default_factory=lambda: defaultdict(list))

    def get_code(self, site: str | None) -> int:
        return self.code_by_site.setdefault(site, len(self.code_by_site))


class SiteRouter:
    """Groups hits by site, and discovers sites unless the settings list them."""

    def __init__(
        self,
        settings: Settings,
        sites: Table[str, bool],
        candidates: Table[str, SiteCandidate],
        networks: Table[str, frozenset[int]],
        cipher: Cipher,
    ) -> None:
        """`networks` holds those of each site and candidate, and under `UNNAMED_SITE` those of the
        requests without a host name.
        """
        self._configured_sites = [hosts[0] for hosts in settings.site]
        self._site_by_alias = {
            get_site_key(host): hosts[0] for hosts in settings.site for host in hosts
        }
        self._sites, self._candidates = sites, candidates
        self._networks, self._cipher = networks, cipher

    def route_hits(self, hits: Hits, hosts: EncodedColumn[str], rows: Int64Array) -> RoutedHits:
        """Group `rows` of `hits` by site, omitting those of a host that is not yet a site."""
        routing = _Routing(np.zeros(len(hits), np.int64), np.ones(len(hits), np.bool_))
        remaining_rows = rows
        while len(remaining_rows):
            remaining_rows = self._route_until_displacement(hits, hosts, remaining_rows, routing)
        site_codes = routing.site_codes[rows]
        rejected_rows = rows[(site_codes == 0) & routing.is_rejected[rows]]
        if not self._configured_sites:
            rejected_rows = rejected_rows[hits.rows["kind"][rejected_rows] < LineOutcome.REDIRECT]
        by_site = {}
        for site, code in routing.code_by_site.items():
            if site is not None and len(site_rows := rows[site_codes == code]):
                site_hits = hits if len(site_rows) == len(hits) else hits[site_rows].compact()
                by_site[site] = Hits.join([*routing.released[site], site_hits])
        return RoutedHits(by_site, rejected_rows)

    def _route_until_displacement(
        self, hits: Hits, hosts: EncodedColumn[str], rows: Int64Array, routing: _Routing
    ) -> Int64Array:
        """Route `rows` up to the first that displaces a site, and return the later ones."""
        known_codes = hosts.map_values(lambda host: routing.get_code(self._get_known_site(host)))
        routing.site_codes[rows] = known_codes.to_array()[rows]
        if self._configured_sites or not any(hosts.values):
            return rows[:0]
        nameless_rows = rows[hosts.map_values(_is_nameless).to_array()[rows] > 0]
        default_site = self._get_default_site() if len(nameless_rows) else None
        routing.site_codes[nameless_rows] = routing.get_code(default_site)
        for row in self._list_informative_rows(hits, hosts, rows).tolist():
            host, was_full = hosts.values[hosts.codes[row]], self._is_full
            is_new = get_site_key(host) not in self._sites
            site = self._observe_hit(host, hits, row, routing)
            routing.site_codes[row] = routing.get_code(site)
            if was_full and is_new and site == get_site_key(host):
                return rows.compress(rows > row)
            if len(nameless_rows) and (site := self._get_default_site()) != default_site:
                default_site = site
                routing.site_codes[nameless_rows[nameless_rows > row]] = routing.get_code(site)
        return rows[:0]

    def _list_informative_rows(
        self, hits: Hits, hosts: EncodedColumn[str], rows: Int64Array
    ) -> Int64Array:
        """Return the `rows` whose host is not a site, or that may add a network to their host."""

        def is_unknown(host: str) -> bool:
            return self._get_known_site(host) is None and not _is_nameless(host)

        def is_growing(host: str) -> bool:
            return bool(host) and len(self._get_networks(_get_host_key(host))) < MAX_NETWORKS

        unknown, growing = (
            hosts.map_values(f).to_array()[rows] > 0 for f in (is_unknown, is_growing)
        )
        successes = rows[growing & (hits.rows["kind"][rows] < LineOutcome.REDIRECT)]
        pairs = hosts.codes[successes].astype(np.int64) << 32 | hits.rows["network_hash"][successes]
        return np.union1d(rows[unknown], successes[np.unique(pairs, return_index=True)[1]])

    @property
    def _is_full(self) -> bool:
        return len(self._sites) >= MAX_SITES

    def _get_networks(self, key: str) -> frozenset[int]:
        return self._networks.get(key, frozenset())

    def _get_default_site(self) -> str | None:
        """Return the site of a request without a host name, or None if that is ambiguous.

        It is the heaviest named site, if that outweighs both the others and the nameless requests.
        """
        named_sites = sorted(
            filter(None, self._sites), key=lambda key: len(self._get_networks(key))
        )
        nameless, second, first = (
            self._get_networks(key) if key is not None else frozenset()
            for key in (UNNAMED_SITE, *[None, None, *named_sites][-2:])
        )
        if len(first) <= len(nameless) and len(first) < MAX_NETWORKS and nameless - first:
            return UNNAMED_SITE
        is_only_site = len(named_sites) == 1 or len(second) < MIN_NETWORKS <= len(first)
        return named_sites[-1] if is_only_site else None

    def _get_known_site(self, host: str) -> str | None:
        """Return the site key of `host` if no later line can change it, and otherwise None."""
        key = get_site_key(host)
        if not self._configured_sites:
            return key if not key or key in self._sites else None
        if not host and len(self._configured_sites) > 1:
            raise UserError("`site` lists several sites, but the log has no host field; list one")
        is_only_site = len(self._configured_sites) == 1 and (not host or _is_nameless(host))
        return self._site_by_alias.get(key, self._configured_sites[0] if is_only_site else None)

    def _observe_hit(self, host: str, hits: Hits, row: int, routing: _Routing) -> str | None:
        """Add ``hits[row]`` to the weight of `host`, and return its site, or None."""
        key, hit = _get_host_key(host), hits.rows[row]
        if is_success := hit["kind"] < LineOutcome.REDIRECT:
            networks, network = self._get_networks(key), int(hit["network_hash"])
            if len(networks) < MAX_NETWORKS and network not in networks:
                self._networks.put(key, networks | {network})
        if not key:
            return self._get_default_site()
        if key in self._sites:
            return key
        return self._confirm_site(key, hits, row, routing) if is_success else None

    def _confirm_site(self, key: str, hits: Hits, row: int, routing: _Routing) -> str | None:
        """Make `key` a site and return it if ``hits[row]`` confirms it, or else return None.

        The buffered hits of a newly confirmed site are added to `routing`.
        """
        hit = hits.rows[row]
        event_time, client = int(hit["event_time"]), int(hit["client_hash"])
        pending_hits = self._candidates[key].pending_hits if key in self._candidates else {}
        is_probe = hit["flags"] & int(HitFlag.PROBE)
        is_confirmed = (
            (hits.dictionary[hit["target"]] != "/" and not is_probe)
            or len({*pending_hits, client}) >= MIN_FRONT_PAGE_CLIENTS
            or not (any(self._sites) or self._get_networks(UNNAMED_SITE))
        )
        if not is_confirmed:
            pending_hits[client] = self._cipher.pack_hits(hits[row : row + 1].compact())
            routing.is_rejected[row] = False
        if not (is_confirmed and self._reserve_site(key, bool(hit["flags"] & _SHARED_ADDRESS))):
            self._store_candidate(key, SiteCandidate(event_time, pending_hits))
            return None
        if key in self._candidates:
            self._candidates.remove(key)
        batches = map(self._cipher.unpack_hits, pending_hits.values())
        routing.released[key] += sorted(batches, key=lambda batch: batch.rows["sequence_number"][0])
        self._sites.put(key, True)
        return key

    def _reserve_site(self, key: str, is_behind_proxy: bool) -> bool:
        """Return whether `key` may become a site, and displace a much lighter one if necessary."""
        networks = self._get_networks(key)
        if not self._is_full:
            sibling_count = sum(self._get_networks(site) == networks for site in self._sites)
            return is_behind_proxy or len(networks) > 1 or sibling_count < MAX_SITES_PER_NETWORK
        if len(networks) < MIN_NETWORKS:
            return False
        weight, lightest = min((len(self._get_networks(site)), site) for site in self._sites)
        if is_heavier := len(networks) > 2 * weight:
            self._remove_host(self._sites, lightest)
        return is_heavier

    def _store_candidate(self, key: str, candidate: SiteCandidate) -> None:
        """Store `candidate`. If there are too many, evict the lighter and older half."""
        self._candidates.put(key, candidate)
        if len(self._candidates) > MAX_CANDIDATES:
            ranked = sorted(
                (len(self._get_networks(name)), other.last_event_time, name)
                for name, other in self._candidates.items()
            )
            for *_, name in ranked[: MAX_CANDIDATES // 2]:
                self._remove_host(self._candidates, name)

    def _remove_host(self, table: Table[str, Any], key: str) -> None:
        table.remove(key)
        if key in self._networks:
            self._networks.remove(key)


def _get_host_key(host: str) -> str:
    return UNNAMED_SITE if _is_nameless(host) else get_site_key(host)


def _is_nameless(host: str) -> bool:
    """Return whether `host` is invalid, ``localhost`` or an IP address."""
    return host in (INVALID_HOST, "localhost") or is_address(host)
