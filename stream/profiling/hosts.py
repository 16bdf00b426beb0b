"""Infers a site's own hosts from the referrers in a sample of its hits.

A host belongs to the site if its referrers name pages that the same client has just requested here.
Without such a confirmation, the site's host is the one that refers requests during visits rather
than at their start.
"""

import re

import numpy as np

from stream.parsing.enrichment.urls import get_site_key
from stream.profiling.hits_by_client import EMPTY_CODE, HOME_CODE, NO_HIT, HitsByClient
from stream.profiling.serving import MIN_CLIENTS

MAX_HOSTS = 50
MIN_NETWORKS = 5
"""An own host is the referrer within visits from this many networks, or a fifth of all if fewer."""
_TRAFFIC_SOURCE_HOST = re.compile(
    r"(?:^|\.)(?:google|bing|baidu|yahoo|yandex|duckduckgo|facebook|instagram|twitter|linkedin"
    r"|reddit|youtube)\.[a-z.]{2,6}$|^t\.co$"
)


def is_traffic_source(host: str) -> bool:
    """Return whether `host` is a major search engine or social network."""
    return bool(_TRAFFIC_SOURCE_HOST.search(host))


def infer_hosts(hits: HitsByClient, previous_hosts: tuple[str, ...]) -> tuple[str, ...]:
    """Return `previous_hosts`, followed by the further own hosts that `hits` reveal."""
    page = hits.referrer
    was_requested = hits.find_previous_match(hits.is_page, hits.target, page) != NO_HIT
    # Other sites also have a page "/", and most send only their origin as the referrer.
    confirms = was_requested & (page != hits.target) & ((page != HOME_CODE) | hits.is_asset)
    confirms_first = confirms & (hits.find_previous_match(confirms, hits.host, hits.host) == NO_HIT)
    referral_counts = hits.count_codes(hits.host[hits.host != EMPTY_CODE])
    confirmation_counts = hits.count_codes(hits.host[confirms])
    confirming_clients = hits.count_codes(hits.host[confirms_first])
    entry_counts = hits.count_codes(hits.host[hits.previous_page == NO_HIT])

    def get_rank_key(host: int) -> tuple[int, int, str]:
        return -confirming_clients[host], -referral_counts[host], hits.dictionary[host]

    # Anyone can forge a referrer, so a host needs visits from several networks.
    in_visit = (hits.host != EMPTY_CODE) & (confirms | (hits.previous_page != NO_HIT))
    network_counts = hits.count_codes(
        np.unique((hits.host << 32 | hits.network_hash)[in_visit]) >> 32
    )
    min_network_count = np.clip(len(np.unique(hits.network_hash)) // MIN_NETWORKS, 1, MIN_NETWORKS)
    hosts = np.flatnonzero(network_counts >= min_network_count).tolist()
    ranked = sorted(
        (h for h in hosts if not is_traffic_source(hits.dictionary[h])), key=get_rank_key
    )
    own_hosts = [host for host in ranked if 2 * confirmation_counts[host] >= referral_counts[host]]
    candidates = [
        host
        for host in ranked
        if confirmation_counts[host] or referral_counts[host] > 2 * entry_counts[host]
    ]
    if candidates and (confirmation_counts[candidates[0]] or not previous_hosts):
        own_hosts.insert(0, candidates[0])
    elif not previous_hosts:
        own_hosts += _find_calling_host(hits, int(min_network_count))
    by_key: dict[str, str] = {}
    for host in (*previous_hosts, *(hits.dictionary[host] for host in own_hosts)):
        by_key.setdefault(get_site_key(host), host)
    return tuple(by_key.values())[:MAX_HOSTS]


def _find_calling_host(hits: HitsByClient, min_network_count: int) -> list[int]:
    """Return the host, if any, that refers the subresources of most clients.

    If a CDN serves the HTML, the log has only what the site's pages request.
    """
    is_call = ~hits.is_page & (hits.host != EMPTY_CODE)
    host = int(hits.count_codes(hits.host[is_call]).argmax())
    is_call &= hits.host == host
    is_common = hits.find_clients_with(is_call).sum() >= max(MIN_CLIENTS, len(hits) / 2)
    is_widespread = len(np.unique(hits.network_hash[is_call])) >= min_network_count
    is_own = is_common and is_widespread and not is_traffic_source(hits.dictionary[host])
    return [host] if is_own else []
