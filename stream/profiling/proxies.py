"""Detects a log that records a proxy's address instead of the visitors' addresses.

A proxy appears as many user agents at one address, with almost no clients at other addresses. An
intranet also has private addresses, but only one or two user agents at each. Only clients that
behave as browsers are counted, so a scraper that rotates its user agent is not taken for a proxy.
"""

from collections import Counter

from schemas.hits import HitFlag
from stream.profiling.hits_by_client import HitsByClient

MIN_AGENTS_PER_PRIVATE_ADDRESS, MIN_AGENTS_PER_PUBLIC_ADDRESS = 5, 10
TOP_ADDRESS_COUNT = 3
MAX_ADDRESSES_BESIDE_PUBLIC_PROXY = 30
MAX_PROXIES = 100
MIN_PROXY_SHARE = 0.8
MIN_PAGES_WITHOUT_AGENTS = 100


def find_proxy_addresses(
    hits: HitsByClient, has_agents: bool, previous: tuple[int, ...]
) -> tuple[int, ...]:
    """Return the hashes of the proxy addresses, or `previous` if the sample is too small.

    `has_agents` says whether the log records user agents.
    """
    addresses = hits.address_hash[hits.first_indices]
    private_addresses = set(addresses[hits.has_initial_flag(HitFlag.PRIVATE)].tolist())
    if not has_agents:
        return _find_proxies_by_page_count(hits, private_addresses)
    is_viewer = hits.find_clients_with(hits.is_page)
    is_browser = is_viewer & hits.find_clients_with(hits.is_asset | hits.is_referred)
    agent_counts = Counter(addresses[is_browser if is_browser.any() else is_viewer].tolist())
    if agent_counts.total() < MIN_AGENTS_PER_PRIVATE_ADDRESS:
        return previous
    # A public address among many others may be a stranger who rotates user agents.
    has_few_addresses = len(agent_counts) < MAX_ADDRESSES_BESIDE_PUBLIC_PROXY
    candidates = [
        address
        for rank, (address, count) in enumerate(agent_counts.most_common(MAX_PROXIES))
        if (address in private_addresses and count >= MIN_AGENTS_PER_PRIVATE_ADDRESS)
        or (
            has_few_addresses
            and rank < TOP_ADDRESS_COUNT
            and count >= MIN_AGENTS_PER_PUBLIC_ADDRESS
        )
        or address in previous
    ]
    return _keep_if_dominant(candidates, agent_counts)


def _find_proxies_by_page_count(hits: HitsByClient, private_addresses: set[int]) -> tuple[int, ...]:
    """Return the few private addresses that request nearly all pages, in a log without
    user agents.
    """
    page_counts = Counter(hits.address_hash[hits.is_page].tolist())
    busiest = page_counts.most_common(TOP_ADDRESS_COUNT)
    candidates = [
        address
        for address, count in busiest
        if address in private_addresses and count >= MIN_PAGES_WITHOUT_AGENTS
    ]
    return _keep_if_dominant(candidates, page_counts)


def _keep_if_dominant(addresses: list[int], counts: Counter[int]) -> tuple[int, ...]:
    """Return `addresses` if they account for `MIN_PROXY_SHARE` of `counts`, else an empty tuple."""
    covered_count = sum(counts[address] for address in addresses)
    return tuple(addresses) if covered_count >= MIN_PROXY_SHARE * counts.total() else ()
