"""The row types and constants of the audience filter's state.

A *cohort* is the visits that share a network, an address, a user agent or a kind of entry. It
counts them by *behaviour*, with exponential decay at each of several half-lives.
"""

from typing import NamedTuple

import numpy as np

from schemas.arrays import RowArray
from schemas.times import DAY, HOUR, MINUTE
from schemas.visit_reports import Evidence
from stream.audience.row_table import ROW_HEADER, KeyedRows

HALF_LIVES_S = (15 * MINUTE, 6 * HOUR, 14 * DAY)
"""The shortest reveals a swarm as it starts, and the longest a fleet that is spread over weeks."""
TIMESCALE_COUNT = len(HALF_LIVES_S)
LONG_TERM = TIMESCALE_COUNT - 1

BEHAVIOUR_COUNT = 3
LOADER, FOLLOWER, UNVERIFIED = range(BEHAVIOUR_COUNT)
"""A visit loaded an asset; or else followed a link; or did neither, or is plainly a robot's."""

COHORT_KIND_COUNT = 9
NETWORK, ADDRESS, CLIENT, AGENT, AGENT_ENTRY, RARE_AGENT_ENTRY = range(6)
OBSOLETE_NETWORK, ENTRY, SITE = range(6, COHORT_KIND_COUNT)
"""The kinds of cohort to which a visit belongs. `RARE_AGENT_ENTRY` pools rare user agents,
and `OBSOLETE_NETWORK` is the part of a network that has obsolete browsers.
"""
ENTRY_CACHE, SITE_CACHE = COHORT_KIND_COUNT, COHORT_KIND_COUNT + 1
"""Cohorts of the visits that followed a link. A `LOADER` there had loaded an asset before it."""
MAX_COHORTS_PER_VISIT = COHORT_KIND_COUNT + 2

PERSON, ROBOT, STAFF, OVER_LIMIT = range(4)
"""The verdicts on a visit. `OVER_LIMIT` is a person's, beyond the share of its network."""

COHORT_DTYPE = np.dtype(
    [
        *ROW_HEADER,
        ("is_person", "?"),  # of a client: it has been judged a person or staff
        ("is_staff", "?"),  # of a client: it has used an admin area
        ("is_exhausted", "?"),  # of a network or address: it has exceeded its limit
        ("counts", "<f4", (TIMESCALE_COUNT, BEHAVIOUR_COUNT)),
        ("bucket_level", "<f4"),  # of a network or address: the visits not yet drained
        ("admitted_at", "<i8"),  # the time of its latest request for admission, or 0
        ("site_visit_count", "<i8"),  # the site's `admitted_count` at that time
    ],
    align=True,
)
OPEN_VISIT_DTYPE = np.dtype(
    [
        *ROW_HEADER,
        ("verdict", "u1"),
        ("reason", "u1"),  # an index into `REASONS`
        ("is_uncertain", "?"),
        ("has_rare_agent", "?"),  # its user agent was rare when it was first counted
        ("has_requested_admission", "?"),
        ("is_over_limit", "?"),
        ("is_blocked", "?"),  # it was counted live, and then no longer
        ("report_number", "<i4"),
        ("address_hash", "<u4"),
        ("network_hash", "<u4"),
        ("user_agent_hash", "<u4"),
        ("evidence", "<i8"),
        ("counted_at", "<i8"),  # the time at which it first entered its cohorts, or 0
        ("first_passed_time", "<i8"),  # the span of its clicks and requests that were counted live
        ("last_passed_time", "<i8"),
    ],
    align=True,
)
MAX_EVIDENCE_BITS = 48
SITE_DTYPE = np.dtype(
    [
        ("updated_at", "<i8"),
        ("admitted_count", "<i8"),
        ("logs_assets", "<i8"),  # 1 if it did when the latest visit was scored
        # The rest decays at the longest half-life. Evidence is counted by behaviour and bit.
        ("evidence_counts", "<f8", (UNVERIFIED, MAX_EVIDENCE_BITS)),
        ("source_counts", "<f8", ADDRESS + 1),  # of networks and addresses
        ("exhausted_counts", "<f8", ADDRESS + 1),
        ("client_count", "<f8"),  # of people and staff
        ("staff_client_count", "<f8"),
    ]
)
assert len(Evidence) <= MAX_EVIDENCE_BITS


class AudienceState(NamedTuple):
    """The state of one site, as kernels take it."""

    visits: KeyedRows
    cohorts: KeyedRows
    site: RowArray
    """One row of `SITE_DTYPE`. Its `updated_at` is the current time."""
