"""Recognizes proxies that are on no list, by the addresses that they forward.

The parser keeps the address that an untrusted peer forwards as a claim, beside the peer's own. The
claims of a group of peers are accepted only if nearly all of the site's browsers arrive through
proxies, and that group forwards for several of them. A direct visitor's forged header meets neither
condition: most sites' browsers come directly, and elsewhere one visitor is not several browsers.
"""

import numpy as np

from schemas.arrays import BoolArray, Int64Array, RowArray
from schemas.hits import BLOCK_SHIFT, CLIENT_HASH_COLUMNS, HitFlag, Hits, LineOutcome
from schemas.site_profile import ForwardingProxies

MIN_FORWARDED_SHARE = 0.8
MIN_CLIENTS, MIN_AGENTS = 5, 3
MIN_SUBGROUPS = 3
"""A block needs this many networks, and a network this many addresses, to be accepted whole."""
MAX_GROUPS = 1000
_PEER_FLAGS = int(HitFlag.PROXIED | HitFlag.PRIVATE)


def find_forwarding_proxies(sample: Hits, previous: ForwardingProxies) -> ForwardingProxies:
    """Return the peers whose claims to accept. `previous` stays while the site has proxies."""
    has_claim = sample.rows["forwarded_client_hash"] != 0
    if not has_claim.any():
        return previous
    hashes = np.where(has_claim, sample.rows["forwarded_client_hash"], sample.rows["client_hash"])
    clients = np.unique(hashes, return_inverse=True)[1]
    is_browser = _find_browsers(sample, clients)
    if is_browser.sum() < MIN_CLIENTS:
        return previous
    is_relayed = has_claim | (sample.rows["flags"] & int(HitFlag.RELAYED) != 0)
    if (np.bincount(clients, is_relayed)[is_browser] > 0).mean() < MIN_FORWARDED_SHARE:
        return ForwardingProxies()

    rows = sample.rows[has_claim & is_browser[clients]]
    min_agents = min(
        MIN_AGENTS, len(np.unique(sample.rows["user_agent_hash"][is_browser[clients]]))
    )
    levels = []
    for level, known in enumerate(previous.levels):
        groups, *narrower = _get_peer_groups(rows)[level:]
        accepted = np.intersect1d(
            _find_diverse_groups(groups, rows["forwarded_client_hash"], MIN_CLIENTS),
            _find_diverse_groups(groups, rows["user_agent_hash"], min_agents),
        )
        if narrower:
            has_subgroups = _find_diverse_groups(groups, narrower[0], MIN_SUBGROUPS)
            accepted = np.intersect1d(accepted, has_subgroups)
        levels.append(tuple(dict.fromkeys([*accepted.tolist(), *known]))[:MAX_GROUPS])
        rows = rows[~np.isin(groups, levels[-1])]
    return ForwardingProxies(*levels)


def accept_forwarded_clients(hits: Hits, proxies: ForwardingProxies) -> Hits:
    """Return `hits` with the claimed client in place of each peer that is one of `proxies`."""
    if not any(proxies.levels):
        return hits
    is_proxy = np.zeros(len(hits), np.bool_)
    for groups, accepted in zip(_get_peer_groups(hits.rows), proxies.levels, strict=True):
        is_proxy |= np.isin(groups, accepted)
    indices = np.flatnonzero(is_proxy & (hits.rows["forwarded_client_hash"] != 0))
    rows = hits[np.arange(len(hits))].rows
    for name in CLIENT_HASH_COLUMNS:
        rows[name][indices] = rows[f"forwarded_{name}"][indices]
    rows["flags"][indices] &= ~np.uint16(_PEER_FLAGS)
    return Hits(rows, hits.dictionary)


def _get_peer_groups(rows: RowArray) -> list[Int64Array]:
    """Return the block, the network and the address of each row's peer."""
    networks = rows["network_hash"].astype(np.int64)
    return [networks >> BLOCK_SHIFT, networks, rows["address_hash"].astype(np.int64)]


def _find_browsers(sample: Hits, clients: Int64Array) -> BoolArray:
    """Return, for each client, whether it has a page, a second hit, and an asset or a referrer."""
    rows = sample.rows
    has_referrer = np.array([bool(text) for text in sample.dictionary])[rows["referrer_host"]]
    has_page = np.bincount(clients, rows["kind"] == LineOutcome.PAGE) > 0
    has_context = np.bincount(clients, has_referrer | (rows["kind"] == LineOutcome.ASSET)) > 0
    return has_page & has_context & (np.bincount(clients) > 1)


def _find_diverse_groups(groups: Int64Array, values: Int64Array, min_count: int) -> Int64Array:
    """Return the `groups` that occur with at least `min_count` distinct `values`."""
    pairs = np.unique(np.stack([groups, values.astype(np.int64)], axis=1), axis=0)
    distinct_groups, counts = np.unique(pairs[:, 0], return_counts=True)
    diverse_groups: Int64Array = distinct_groups[counts >= min_count]
    return diverse_groups
