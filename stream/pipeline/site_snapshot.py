"""The aggregates of one site at one moment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from schemas.alerts import AlertStatus
from schemas.patterns import DiscoveredFunnel, Funnel
from schemas.stats import AudienceStats
from stream.aggregates.dwell_time import DwellTimeStats
from stream.aggregates.timeline import BucketCounts
from stream.aggregates.traffic_counts import TrafficCounts
from stream.aggregates.usage import UsageTables, UsageTotals
from stream.routes.router import Router


@dataclass(frozen=True, slots=True)
class SiteSnapshot:
    """Later input does not modify a snapshot, so any thread may read it.

    The tables are shallow copies with immutable values, which cost one reference per entry.
    """

    totals: UsageTotals
    usage: UsageTables
    router: Router
    dwell_times: Mapping[str, DwellTimeStats]
    """By page. Empty unless the settings have a site map, page types, queries or clusters."""
    timeline: Mapping[int, BucketCounts]
    """By bucket size in seconds."""
    funnels: Sequence[Funnel]
    alert_status: AlertStatus
    audience: AudienceStats
    traffic: TrafficCounts
    discovered_funnels: Sequence[DiscoveredFunnel]
    """With the sessions since their discovery. Only a live pipeline counts these and `traffic`."""
