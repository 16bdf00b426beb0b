"""Kernels that weigh how anomalous the cohorts of a visit are.

People who leave no sign of a browser come with others who do, at odds that the site's own traffic
shows. A cohort's *excess* is the ratio of its visits without such a sign to the number that its
browsers account for. That is the inverse of the probability that one of them is a person's, and its
logarithm is the cohort's weight.
"""

from math import inf, log

from schemas.visit_reports import Evidence
from stream.audience.cohorts import (
    classify_behaviour,
    get_cohort,
    get_decay,
    get_entry_key,
    get_visit_cohort,
    is_member,
)
from stream.audience.dtypes import (
    AGENT,
    CLIENT,
    ENTRY,
    ENTRY_CACHE,
    FOLLOWER,
    LOADER,
    LONG_TERM,
    NETWORK,
    OBSOLETE_NETWORK,
    RARE_AGENT_ENTRY,
    SITE,
    SITE_CACHE,
    TIMESCALE_COUNT,
    UNVERIFIED,
    AudienceState,
)
from stream.audience.weights import (
    MAX_BASE_RATE_WEIGHT,
    MAX_COHORT_WEIGHT,
    MAX_COHORT_WEIGHT_WITH_ASSETS,
    MAX_FLEET_WEIGHT,
)
from stream.jit.decorators import jit_inline
from stream.jit.records import KernelRow

MIN_BROWSERS = 4.5
"""The fewest visits from which a site's use of assets, or its bounce rate, is estimated."""
MIN_FULL_LOADERS = 1.5
"""Fewer suffice for its use of assets, if each loaded many."""
MIN_LOADERS_PER_FOLLOWER, MIN_LOADER_SHARE = 0.25, 0.01
PRIOR_FOLLOWERS = 4.0
"""The weight, in visits, of the prior in an estimate of the share of warm caches."""
MIN_WARM_ODDS, MIN_BOUNCE_ODDS = 0.1, 2.0
BOUNCE_SPREAD = 2.0
"""Bounce rates differ more between groups of people than caches do, by this factor in the odds."""
FEW_ASSETS_ODDS = 0.5
"""The odds for a visit with few assets, since some members of a swarm load one."""
NETWORK_SHARE_OF_SITE_ODDS = 0.3
"""A swarm that is spread over people's networks says nothing about any one of them."""
PSEUDO_BROWSERS, PSEUDO_VISITS = 2.0, 1.0
"""Added to a cohort's counts, so that a small cohort is not anomalous by chance."""
MIN_FLEET_SHARE, MAX_OBSOLETE_RATE, WEIGHT_PER_FLEET_VISIT = 0.7, 0.25, 0.5
_MANY_ASSETS_BIT = Evidence.LOADED_MANY_ASSETS.bit_length() - 1


@jit_inline
def logs_assets(state: AudienceState, visit: KernelRow) -> bool:
    """Return whether the log has the assets of the site's pages, and not just stray ones."""
    counts = get_visit_cohort(state, visit, SITE).counts
    loaders = counts[LONG_TERM, LOADER]
    full_loaders = state.site[0]["evidence_counts"][LOADER, _MANY_ASSETS_BIT]
    has_sample = loaders >= MIN_BROWSERS or full_loaders >= MIN_FULL_LOADERS
    if not has_sample or loaders < MIN_LOADERS_PER_FOLLOWER * counts[LONG_TERM, FOLLOWER]:
        return False
    cold_followers = get_visit_cohort(state, visit, SITE_CACHE).counts[LONG_TERM, LOADER]
    has_loader_share = loaders >= MIN_LOADER_SHARE * counts[LONG_TERM, UNVERIFIED]
    return bool(has_loader_share or cold_followers >= MIN_BROWSERS)


@jit_inline
def estimate_warm_share(cache: KernelRow, timescale: int, prior_share: float) -> float:
    """Return the share of the link followers in `cache` whose first page loaded no asset."""
    warm, cold = cache.counts[timescale, FOLLOWER], cache.counts[timescale, LOADER]
    return float((warm + PRIOR_FOLLOWERS * prior_share) / (warm + cold + PRIOR_FOLLOWERS))


@jit_inline
def weigh_swarms(
    state: AudienceState, visit: KernelRow, has_assets: bool, warm_share: float
) -> float:
    """Return the weight of the cohort of `visit` with most excess, and set `reason` to its kind.

    `warm_share` is that of the whole site.
    """
    if not has_assets and classify_behaviour(visit.evidence) != UNVERIFIED:
        return 0.0
    max_excess = 1.0
    for kind in range(RARE_AGENT_ENTRY + 1):
        if is_member(visit, kind) and kind != AGENT:
            excess = _measure_excess(state, visit, kind, has_assets, warm_share)
            if excess > max_excess:
                max_excess, visit.reason = excess, kind
    is_browser = visit.evidence & Evidence.LOADED_MANY_ASSETS.value
    return min(log(max_excess), MAX_COHORT_WEIGHT_WITH_ASSETS if is_browser else MAX_COHORT_WEIGHT)


@jit_inline
def weigh_base_rate(state: AudienceState, visit: KernelRow, warm_share: float) -> float:
    """Return the weight of the excess among all visits that enter the site as `visit` does."""
    entry, cache = (
        get_visit_cohort(state, visit, ENTRY),
        get_visit_cohort(state, visit, ENTRY_CACHE),
    )
    excess = _compute_excess(
        _count_suspects(entry, LONG_TERM, visit.evidence, True),
        _count_browsers(entry, LONG_TERM, True),
        _estimate_warm_odds(cache, LONG_TERM, warm_share),
    )
    return min(max(log(excess), 0.0), MAX_BASE_RATE_WEIGHT)


@jit_inline
def weigh_fleet(state: AudienceState, visit: KernelRow, obsolete_rate: float) -> float:
    """Return the weight of a network whose browsers are obsolete, as a rendering service's are.

    `obsolete_rate` is the share of obsolete ones among all the site's browsers.
    """
    is_suspect = is_member(visit, OBSOLETE_NETWORK) and obsolete_rate < MAX_OBSOLETE_RATE
    if not is_suspect or visit.evidence & Evidence.FOLLOWED_LINK.value:
        return 0.0
    count = _count_visits(get_visit_cohort(state, visit, OBSOLETE_NETWORK))
    if count < MIN_FLEET_SHARE * _count_visits(get_visit_cohort(state, visit, NETWORK)):
        return 0.0
    # One person's return visits are no fleet.
    count -= _count_visits(get_visit_cohort(state, visit, CLIENT))
    return min(max(WEIGHT_PER_FLEET_VISIT * count, 0.0), MAX_FLEET_WEIGHT)


@jit_inline
def _measure_excess(
    state: AudienceState, visit: KernelRow, kind: int, has_assets: bool, warm_share: float
) -> float:
    """Return the excess of the other visits in a cohort of `visit`, at its worst timescale."""
    cohort, max_excess = get_visit_cohort(state, visit, kind), 1.0
    is_loader = classify_behaviour(visit.evidence) == LOADER
    for timescale in range(TIMESCALE_COUNT):
        suspects = _count_suspects(cohort, timescale, visit.evidence, has_assets)
        if suspects <= max_excess:
            continue
        if not is_loader:
            suspects -= get_decay(state.site[0]["updated_at"] - visit.counted_at, timescale)
        browsers, odds = _count_browsers(cohort, timescale, has_assets), FEW_ASSETS_ODDS
        if not has_assets:
            odds = _estimate_bounce_odds(state, visit, cohort, timescale)
            browsers *= BOUNCE_SPREAD
        elif not is_loader:
            cache = get_visit_cohort(state, visit, ENTRY_CACHE)
            odds = _estimate_warm_odds(cache, timescale, warm_share)
        if kind == NETWORK:
            site = get_visit_cohort(state, visit, SITE)
            site_suspects = _count_suspects(site, timescale, visit.evidence, has_assets)
            site_browsers = _count_browsers(site, timescale, has_assets) + PSEUDO_BROWSERS
            odds = max(odds, NETWORK_SHARE_OF_SITE_ODDS * site_suspects / site_browsers)
        max_excess = max(max_excess, _compute_excess(suspects, browsers, odds))
    return max_excess


@jit_inline
def _count_visits(cohort: KernelRow) -> float:
    return float(_count_browsers(cohort, LONG_TERM, False) + cohort.counts[LONG_TERM, UNVERIFIED])


@jit_inline
def _count_browsers(cohort: KernelRow, timescale: int, has_assets: bool) -> float:
    followers = 0.0 if has_assets else cohort.counts[timescale, FOLLOWER]
    return float(cohort.counts[timescale, LOADER] + followers)


@jit_inline
def _count_suspects(cohort: KernelRow, timescale: int, evidence: int, has_assets: bool) -> float:
    """Return the visits of `cohort` that are no browser's, and resemble one with `evidence`.

    A swarm of single requests says nothing about a visit that followed a link.
    """
    has_followed = (
        evidence & Evidence.FOLLOWED_LINK.value and classify_behaviour(evidence) != UNVERIFIED
    )
    unverified = 0.0 if has_followed else cohort.counts[timescale, UNVERIFIED]
    return float(unverified + (cohort.counts[timescale, FOLLOWER] if has_assets else 0.0))


@jit_inline
def _compute_excess(suspects: float, browsers: float, odds: float) -> float:
    return (suspects + PSEUDO_VISITS) / (odds * (browsers + PSEUDO_BROWSERS) + PSEUDO_VISITS)


@jit_inline
def _estimate_warm_odds(cache: KernelRow, timescale: int, site_share: float) -> float:
    """Return the odds that a person's first page loads no asset, for the entry of `cache`."""
    share = estimate_warm_share(cache, LONG_TERM, site_share)
    share = max(share, estimate_warm_share(cache, timescale, share))
    return max(share / (1 - share), MIN_WARM_ODDS)


@jit_inline
def _estimate_bounce_odds(
    state: AudienceState, visit: KernelRow, cohort: KernelRow, timescale: int
) -> float:
    """Return the odds that a person like `visit` follows no link, or infinity if unknown.

    Swarms seldom send a referrer, so a direct visit is compared with the visits referred to an
    inner page, if there are enough. Otherwise it is compared with those that enter as it does,
    apart from `cohort`.
    """
    own_entry = get_visit_cohort(state, visit, ENTRY)
    referred = get_cohort(state, get_entry_key(ENTRY, Evidence.EXTERNAL_ENTRY.value))
    bounces = referred.counts[timescale, UNVERIFIED]
    browsers = _count_browsers(referred, timescale, False)
    if visit.evidence & Evidence.EXTERNAL_ENTRY.value or browsers < MIN_BROWSERS:
        bounces = own_entry.counts[timescale, UNVERIFIED] - cohort.counts[timescale, UNVERIFIED]
        browsers = _count_browsers(own_entry, timescale, False)
        browsers -= _count_browsers(cohort, timescale, False)
    return float(max(bounces / browsers, MIN_BOUNCE_ODDS)) if browsers >= MIN_BROWSERS else inf
