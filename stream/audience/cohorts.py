"""Kernels that count each visit in its cohorts, and move it as its evidence changes."""

from schemas.visit_reports import Evidence
from stream.audience.dtypes import (
    ADDRESS,
    AGENT,
    AGENT_ENTRY,
    BEHAVIOUR_COUNT,
    CLIENT,
    COHORT_KIND_COUNT,
    ENTRY,
    ENTRY_CACHE,
    FOLLOWER,
    HALF_LIVES_S,
    LOADER,
    LONG_TERM,
    MAX_EVIDENCE_BITS,
    NETWORK,
    OBSOLETE_NETWORK,
    RARE_AGENT_ENTRY,
    SITE_CACHE,
    TIMESCALE_COUNT,
    UNVERIFIED,
    AudienceState,
)
from stream.audience.row_table import get_or_create_row, get_row
from stream.audience.weights import DISQUALIFYING_EVIDENCE
from stream.jit.decorators import jit_inline
from stream.jit.records import KernelRow, copy_common_columns

MIN_COMMON_AGENT_VISITS = 2.5
"""A user agent with fewer visits that loaded an asset or followed a link is rare."""
_ENTRY_BITS = int(Evidence.EXTERNAL_ENTRY | Evidence.INTERNAL_ENTRY | Evidence.HOME_ENTRY)
_TRAIT_BITS = _ENTRY_BITS | int(
    Evidence.OBSOLETE_BROWSER
    | Evidence.IMPLAUSIBLE_USER_AGENT
    | Evidence.PROBED
    | Evidence.HTTP_1
    | Evidence.HTTP_1_0
    | Evidence.ADDRESS_REFERRER
    | Evidence.SCRIPT_ENTRY
)
"""Splits the cohorts of user agents, so that plain robots do not implicate the others."""
_KIND_SHIFT, _HASH_SHIFT = 58, 24
_TRAIT_MODULUS = 2**_HASH_SHIFT - 3
"""A prime that folds the trait bits into those below the hash."""
_CLIENT_MULTIPLIER = 0x2545F491
_LOW_BITS = 2**_KIND_SHIFT - 1


@jit_inline
def get_decay(elapsed_s: int, timescale: int) -> float:
    """Return the factor by which a count of `timescale` decays in `elapsed_s` seconds."""
    return 0.5 ** (elapsed_s / HALF_LIVES_S[timescale]) if elapsed_s > 0 else 1.0


@jit_inline
def classify_behaviour(evidence: int) -> int:
    """Return `LOADER` after an asset, `FOLLOWER` after only a link, or else `UNVERIFIED`."""
    if evidence & DISQUALIFYING_EVIDENCE:
        return UNVERIFIED
    if evidence & Evidence.LOADED_ASSET.value:
        return LOADER
    return FOLLOWER if evidence & Evidence.FOLLOWED_LINK.value else UNVERIFIED


@jit_inline
def get_entry_key(kind: int, evidence: int) -> int:
    """Return the key of the cohort of `kind` that has the entry described by `evidence`."""
    return kind << _KIND_SHIFT | evidence & _ENTRY_BITS


@jit_inline
def get_cohort_key(visit: KernelRow, kind: int) -> int:
    """Return the key of the cohort of `kind` to which `visit` belongs."""
    agent, address, value = int(visit.user_agent_hash), int(visit.address_hash), 0
    if kind in (NETWORK, OBSOLETE_NETWORK):
        value = int(visit.network_hash)
    elif kind == ADDRESS:
        value = address
    elif kind == CLIENT:
        value = (agent * _CLIENT_MULTIPLIER ^ address << 26) & _LOW_BITS
    elif kind == AGENT:
        value = agent
    elif kind == AGENT_ENTRY:
        value = agent << _HASH_SHIFT | (visit.evidence & _TRAIT_BITS) % _TRAIT_MODULUS
    elif kind == RARE_AGENT_ENTRY:
        value = visit.evidence & _TRAIT_BITS
    elif kind in (ENTRY, ENTRY_CACHE):
        value = visit.evidence & _ENTRY_BITS
    return kind << _KIND_SHIFT | value


@jit_inline
def is_member(visit: KernelRow, kind: int) -> bool:
    """Return whether `visit` has a cohort of `kind`. A proxy's address identifies no client."""
    if kind == RARE_AGENT_ENTRY:
        return bool(visit.has_rare_agent)
    if kind == OBSOLETE_NETWORK and not visit.evidence & Evidence.OBSOLETE_BROWSER.value:
        return False
    if kind in (NETWORK, OBSOLETE_NETWORK):
        has_network = visit.network_hash and not visit.evidence & Evidence.PRIVATE_ADDRESS.value
        return bool(has_network and not visit.evidence & Evidence.PROXY_ADDRESS.value)
    return kind > CLIENT or not visit.evidence & Evidence.PROXY_ADDRESS.value


@jit_inline
def get_cohort(state: AudienceState, key: int) -> KernelRow:
    """Return the cohort `key` with its counts decayed to the current time, creating it if new."""
    cohort, now = get_or_create_row(state.cohorts, key), state.site[0]["updated_at"]
    if cohort.updated_at and cohort.updated_at != now:
        for timescale in range(TIMESCALE_COUNT):
            decay = get_decay(now - cohort.updated_at, timescale)
            for behaviour in range(BEHAVIOUR_COUNT):
                cohort.counts[timescale, behaviour] *= decay
    cohort.updated_at = now
    return cohort


@jit_inline
def get_visit_cohort(state: AudienceState, visit: KernelRow, kind: int) -> KernelRow:
    return get_cohort(state, get_cohort_key(visit, kind))


@jit_inline
def advance_time(site: KernelRow, event_time: int) -> None:
    """Make `event_time` the current time, and decay the counts of `site` to it."""
    decay = get_decay(event_time - site.updated_at, LONG_TERM)
    site.updated_at = event_time
    for behaviour in range(UNVERIFIED):
        for bit in range(MAX_EVIDENCE_BITS):
            site.evidence_counts[behaviour, bit] *= decay
    for kind in range(ADDRESS + 1):
        site.source_counts[kind] *= decay
        site.exhausted_counts[kind] *= decay
    site.client_count *= decay
    site.staff_client_count *= decay


@jit_inline
def apply_report(state: AudienceState, report: KernelRow) -> None:
    """Record `report` in its visit. A visit is counted in its cohorts from its first page on."""
    visit, now = get_or_create_row(state.visits, report.visit_id), state.site[0]["updated_at"]
    visit.updated_at = now
    if report.report_number <= visit.report_number:
        return
    visit.report_number = report.report_number
    if report.evidence == visit.evidence:
        return
    for sign in range(-1 if visit.counted_at else 1, 2, 2):
        if sign > 0:
            copy_common_columns(visit, report)
        if visit.evidence & Evidence.HAS_PAGE.value:
            if not visit.counted_at:
                visit.counted_at, visit.has_rare_agent = now, _has_rare_agent(state, visit)
            _count_visit(state, visit, sign)


@jit_inline
def _has_rare_agent(state: AudienceState, visit: KernelRow) -> bool:
    counts = get_row(state.cohorts, get_cohort_key(visit, AGENT)).counts
    return bool(counts[LONG_TERM, LOADER] + counts[LONG_TERM, FOLLOWER] < MIN_COMMON_AGENT_VISITS)


@jit_inline
def _count_visit(state: AudienceState, visit: KernelRow, sign: int) -> None:
    """Add `visit` to all its counts if `sign` is 1, or remove it if `sign` is -1."""
    site: KernelRow = state.site[0]
    age_s, behaviour = site.updated_at - visit.counted_at, classify_behaviour(visit.evidence)
    weights = sign * get_decay(age_s, 0), sign * get_decay(age_s, 1), sign * get_decay(age_s, 2)
    has_followed = behaviour != UNVERIFIED and visit.evidence & Evidence.FOLLOWED_LINK.value
    entry_behaviour = FOLLOWER if visit.evidence & Evidence.WARM_ENTRY.value else LOADER
    for kind in range(SITE_CACHE + 1 if has_followed else COHORT_KIND_COUNT):
        if is_member(visit, kind):
            cohort = get_visit_cohort(state, visit, kind)
            column = behaviour if kind < COHORT_KIND_COUNT else entry_behaviour
            for timescale in range(TIMESCALE_COUNT):
                count = cohort.counts[timescale, column] + weights[timescale]
                cohort.counts[timescale, column] = max(count, 0.0)
    if behaviour != UNVERIFIED:
        for bit in range(MAX_EVIDENCE_BITS):
            if visit.evidence >> bit & 1:
                site.evidence_counts[behaviour, bit] += weights[LONG_TERM]
