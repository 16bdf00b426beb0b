"""Combines the inference functions of this package into a complete `SiteProfile`."""

import numpy as np

from schemas.display_model import DisplayModel
from schemas.hits import HitFlag, Hits
from schemas.site_profile import SiteProfile
from stream.profiling import serving, subresources
from stream.profiling.automatic_posts import find_automatic_post_shapes
from stream.profiling.displays import estimate_display_model
from stream.profiling.forwarding import accept_forwarded_clients, find_forwarding_proxies
from stream.profiling.hits_by_client import HitsByClient
from stream.profiling.hosts import infer_hosts
from stream.profiling.navigation import estimate_navigation_model
from stream.profiling.network_limits import limit_networks
from stream.profiling.polls import find_poll_intervals
from stream.profiling.proxies import find_proxy_addresses


def infer_profile(
    sample: Hits, previous: SiteProfile, timeout_s: int, *, has_site_key: bool
) -> SiteProfile:
    """Return the profile of the non-empty, time-ordered `sample`, without an effective time.

    A field that `sample` does not decide keeps its value in `previous`. The hosts are inferred only
    if the site has no key, which means that neither the log nor the settings name its host.
    """
    forwarding_proxies = find_forwarding_proxies(sample, previous.forwarding_proxies)
    sample = accept_forwarded_clients(sample, forwarding_proxies)
    hits = HitsByClient.from_hits(sample)
    hosts = previous.hosts if has_site_key else infer_hosts(hits, previous.hosts)
    hits = hits.mask_external_referrers(hosts)

    proxies = find_proxy_addresses(hits, sample.has_user_agents(), previous.proxy_address_hashes)
    if not proxies and (limited := limit_networks(sample)) is not sample:
        hits = HitsByClient.from_hits(limited).mask_external_referrers(hosts)
    # Different visitors behind one proxy address would distort the per-client statistics.
    is_proxied = np.isin(hits.address_hash[hits.first_indices], proxies)
    unproxied = hits.select_clients(~is_proxied & ~hits.has_initial_flag(HitFlag.PROXIED))

    # Subresources and beacons are recognized by the path of their referrer.
    is_origin_only = serving.has_origin_only_referrers(hits, previous.origin_only_referrers)
    subresource_patterns = previous.subresource_patterns
    beacon_paths: tuple[str, ...] = ()
    display = DisplayModel()
    if not is_origin_only:
        polls = find_poll_intervals(unproxied, previous.display.poll_intervals_s)
        subresource_patterns = subresources.find_subresource_shapes(
            hits, polls, subresource_patterns
        )
        display = estimate_display_model(unproxied, subresource_patterns, polls, previous.display)
        beacon_paths = subresources.find_beacon_paths(unproxied, previous.beacon_paths)

    return SiteProfile(
        hosts=hosts,
        referrers_logged=serving.logs_referrers(hits),
        origin_only_referrers=is_origin_only,
        cached_asset=serving.find_cached_asset(hits, previous.cached_asset),
        subresource_patterns=subresource_patterns,
        displayed_paths=subresources.find_displayed_paths(hits, previous.displayed_paths),
        navigation=estimate_navigation_model(unproxied, timeout_s, previous.navigation),
        proxy_address_hashes=proxies,
        forwarding_proxies=forwarding_proxies,
        lacks_client_addresses=bool(np.mean(hits.flags & HitFlag.NO_CLIENT.value != 0) > 0.5),
        beacon_paths=beacon_paths,
        automatic_post_shapes=find_automatic_post_shapes(hits, previous.automatic_post_shapes),
        display=display,
    )
