"""The view of a pipeline that results and metrics read, independent of the driver."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from msgspec import structs

from schemas.input_status import InputStatus
from schemas.settings.pipeline import Settings
from schemas.stats import LineStats, SessionizerStats, sum_line_stats
from stream.parsing.robot_activity import RobotActivityCounter
from stream.pipeline.site_analytics import SiteAnalytics
from stream.pipeline.site_snapshot import SiteSnapshot

UNKNOWN_SITE = "unknown"


def get_site_name(key: str, stats: SessionizerStats) -> str:
    """Return the name that users see: the site's primary host, else `key`, else `UNKNOWN_SITE`."""
    return next(iter(stats.profile.hosts), key or UNKNOWN_SITE)


class SiteOverview(NamedTuple):
    """The statistics and aggregates of one site."""

    key: str
    """The site's host, or the empty string if the log has no host field."""
    stats: SessionizerStats
    snapshot: SiteSnapshot
    analytics: SiteAnalytics
    """The live stages, for results too costly to compute for every reader: patterns, charts and
    baselines. Use them only on the pipeline's thread.
    """
    unfiltered: SiteSnapshot | None = None
    """The snapshot of all sessions, if `snapshot` covers only a selection."""

    @classmethod
    def from_analytics(cls, key: str, stats: SessionizerStats, analytics: SiteAnalytics) -> Self:
        """Flush `analytics`, and return an overview with its current snapshot."""
        snapshot = analytics.take_snapshot()
        audience = snapshot.audience
        stats = structs.replace(
            stats,
            lines=sum_line_stats([stats.lines, audience.lines]),
            proxied_request_count=stats.proxied_request_count + audience.proxied_request_count,
        )
        return cls(key, stats, snapshot, analytics)

    @property
    def name(self) -> str:
        return get_site_name(self.key, self.stats)


class PipelineOverview(NamedTuple):
    """The settings, line statistics and sites of a pipeline."""

    settings: Settings
    parser_stats: LineStats
    """The outcome of each line as parsed, before sessionization. These counts are monotonic."""
    sites: list[SiteOverview]
    input_status: InputStatus = InputStatus()
    robot_counters: Sequence[RobotActivityCounter] = ()
    """Those of the parsers. Like `SiteOverview.analytics`, they are live state."""

    def get_line_stats(self) -> LineStats:
        """Return the outcome of every line, after reclassification by later stages."""
        corrections = [site.stats.lines for site in self.sites]
        corrections.append(self.input_status.duplicate_corrections)
        return sum_line_stats([self.parser_stats, *corrections])
