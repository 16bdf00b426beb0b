"""Kernels that bound the visits that one network or address contributes to the analysis.

Each has a leaky bucket, which each visit fills by 1. It drains with time and with the site's
admitted visits, so the bound is a share of the site's traffic. A site whose visitors come from a
few networks, or whose networks mostly exceed the bound, is exempt. A source that fills its bucket
far beyond the capacity is *flooding*, and its visits that were admitted no longer count either.
"""

from schemas.times import HOUR
from schemas.visit_reports import Evidence
from stream.audience.cohorts import get_visit_cohort, is_member
from stream.audience.dtypes import ADDRESS, AudienceState
from stream.jit.decorators import jit_inline
from stream.jit.records import KernelRow

BURST_VISITS = (15.0, 12.0)
VISITS_PER_HOUR = (1.0, 1.0)
SITE_SHARES = (0.05, 0.01)
"""The capacity and the two drain rates of a bucket, for a `NETWORK` and for an `ADDRESS`."""
FLOOD_LEVEL, MAX_LEVEL = 1.5, 3.0
"""As multiples of the capacity."""
MIN_SOURCES, MAX_EXHAUSTED_SHARE = 30, 0.1
"""A bound applies if a site has this many sources, of which at most this share exceed it."""


@jit_inline
def admit_visit(state: AudienceState, visit: KernelRow) -> bool:
    """Add `visit` to the buckets of its sources, and return whether it is within their bounds."""
    site: KernelRow = state.site[0]
    is_admitted = True
    for kind in range(ADDRESS + 1):
        if _has_source(visit, kind):
            source = get_visit_cohort(state, visit, kind)
            _fill_bucket(site, source, kind)
            is_admitted &= source.bucket_level <= BURST_VISITS[kind] or not _is_bounded(site, kind)
    site.admitted_count += is_admitted
    return is_admitted


@jit_inline
def is_flooding(state: AudienceState, visit: KernelRow) -> bool:
    """Return whether the network or the address of `visit` is flooding."""
    for kind in range(ADDRESS + 1):
        if _has_source(visit, kind) and _is_bounded(state.site[0], kind):
            source = get_visit_cohort(state, visit, kind)
            if source.bucket_level > FLOOD_LEVEL * BURST_VISITS[kind]:
                return True
    return False


@jit_inline
def _has_source(visit: KernelRow, kind: int) -> bool:
    return is_member(visit, kind) and not visit.evidence & Evidence.PRIVATE_ADDRESS.value


@jit_inline
def _is_bounded(site: KernelRow, kind: int) -> bool:
    """Return whether the bound on sources of `kind` applies to `site`."""
    source_count = site.source_counts[kind]
    is_typical = site.exhausted_counts[kind] > MAX_EXHAUSTED_SHARE * source_count
    return bool(source_count >= MIN_SOURCES and not is_typical)


@jit_inline
def _fill_bucket(site: KernelRow, source: KernelRow, kind: int) -> None:
    """Drain the bucket of `source`, a cohort of `kind`, and add one visit."""
    drained = VISITS_PER_HOUR[kind] * max(site.updated_at - source.admitted_at, 0) / HOUR
    drained += SITE_SHARES[kind] * (site.admitted_count - source.site_visit_count)
    source.admitted_at, source.site_visit_count = site.updated_at, site.admitted_count
    if source.bucket_level <= drained:
        # A source is counted again after each idle period, as the counts decay.
        site.source_counts[kind] += 1
        source.is_exhausted = False
    level = max(source.bucket_level - drained, 0.0) + 1
    source.bucket_level = min(level, MAX_LEVEL * BURST_VISITS[kind])
    if level > BURST_VISITS[kind]:
        site.exhausted_counts[kind] += not source.is_exhausted
        source.is_exhausted = True
