"""Kernels that score a visit: the log-odds that it is a robot's (thesis 5.1.1).

The score is a prior, plus the weights of the visit's own evidence, plus those of its cohorts. The
site's *browsers* calibrate both: the visits that loaded an asset or, if the log has no assets, that
followed a link.
"""

from math import log

from schemas.visit_reports import Evidence
from stream.audience.anomalies import (
    estimate_warm_share,
    logs_assets,
    weigh_base_rate,
    weigh_fleet,
    weigh_swarms,
)
from stream.audience.cohorts import classify_behaviour, get_visit_cohort, is_member
from stream.audience.dtypes import (
    CLIENT,
    FOLLOWER,
    LOADER,
    LONG_TERM,
    OBSOLETE_NETWORK,
    SITE_CACHE,
    AudienceState,
)
from stream.audience.weights import (
    COHORT_REASONS,
    KNOWN_CLIENT_WEIGHT,
    PRIOR,
    PRIOR_WARM_SHARE,
    SHARED_ADDRESS_WEIGHT,
    WEIGHT_ROWS,
)
from stream.jit.decorators import jit_inline
from stream.jit.records import KernelRow

MIN_EARLIER_VISITS = 0.1
"""The decayed count above which a client's earlier visit is remembered."""
_FIRST_EVIDENCE_REASON = len(COHORT_REASONS)
_HAS_PAGE_BIT = Evidence.HAS_PAGE.bit_length() - 1
_OBSOLETE_BIT = Evidence.OBSOLETE_BROWSER.bit_length() - 1
_BROWSER_EVIDENCE = int(Evidence.LOADED_ASSET | Evidence.FOLLOWED_LINK)


@jit_inline
def score_visit(state: AudienceState, visit: KernelRow) -> float:
    """Return the score of `visit`, and set its `reason` to the largest contribution."""
    site: KernelRow = state.site[0]
    has_assets, warm_share = logs_assets(state, visit), 1.0
    site.logs_assets = has_assets
    if has_assets:
        cache = get_visit_cohort(state, visit, SITE_CACHE)
        warm_share = estimate_warm_share(cache, LONG_TERM, PRIOR_WARM_SHARE)

    max_weight = weigh_swarms(state, visit, has_assets, warm_share)
    fleet_weight = weigh_fleet(state, visit, _estimate_rate(site, _OBSOLETE_BIT, has_assets, 1.0))
    if fleet_weight > max_weight:
        max_weight, visit.reason = fleet_weight, OBSOLETE_NETWORK
    score = PRIOR + max(max_weight, weigh_base_rate(state, visit, warm_share) if has_assets else 0)

    for index in range(len(WEIGHT_ROWS)):
        if visit.evidence >> WEIGHT_ROWS[index]["bit"] & 1:
            weight = _weigh_evidence(site, WEIGHT_ROWS[index], has_assets, warm_share)
            score += weight
            if weight > max_weight:
                max_weight, visit.reason = weight, _FIRST_EVIDENCE_REASON + index

    if visit.evidence & Evidence.SHARED_ADDRESS.value and visit.evidence & _BROWSER_EVIDENCE:
        score += SHARED_ADDRESS_WEIGHT
    if is_member(visit, CLIENT) and not visit.evidence & Evidence.LOADED_ASSET.value:
        score += KNOWN_CLIENT_WEIGHT * _is_known_browser(state, visit, has_assets)
    return score


@jit_inline
def _is_known_browser(state: AudienceState, visit: KernelRow, has_assets: bool) -> bool:
    """Return whether an earlier visit of the client of `visit` was a browser's."""
    counts = get_visit_cohort(state, visit, CLIENT).counts
    count = counts[LONG_TERM, LOADER]
    if not has_assets and classify_behaviour(visit.evidence) != FOLLOWER:
        count += counts[LONG_TERM, FOLLOWER]
    return bool(count > MIN_EARLIER_VISITS)


@jit_inline
def _estimate_rate(site: KernelRow, bit: int, has_assets: bool, prior_rate: float) -> float:
    """Return the share of the site's browsers that have the evidence `bit`."""
    count = site.evidence_counts[LOADER, bit]
    browser_count = site.evidence_counts[LOADER, _HAS_PAGE_BIT]
    if not has_assets:
        count += site.evidence_counts[FOLLOWER, bit]
        browser_count += site.evidence_counts[FOLLOWER, _HAS_PAGE_BIT]
    return float((max(count, 0.0) + prior_rate) / (max(browser_count, 0.0) + 1))


@jit_inline
def _weigh_evidence(site: KernelRow, row: KernelRow, has_assets: bool, warm_share: float) -> float:
    """Return the weight on `site` of the evidence in `row`, a row of `WEIGHT_ROWS`."""
    weight = float(row.with_assets + warm_share * (row.without_assets - row.with_assets))
    if not row.neutral_rate:
        return weight
    rate = _estimate_rate(site, row.calibrator_bit, has_assets, row.neutral_rate)
    return min(max(log(row.neutral_rate / rate), 0.0), weight)
