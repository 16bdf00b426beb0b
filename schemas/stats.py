"""Line and session statistics. Those of parallel stage instances can be summed."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import Struct

from schemas.site_profile import SiteProfile

MAX_UNPARSED_SAMPLES = 100


class UnparsedLine(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """A sample of a line that could not be parsed. `line` is its line number in `file`."""

    file: str
    line: int
    reason: str
    shape: str
    """The line with its letters and digits masked."""


class LineStats(Struct, frozen=True, forbid_unknown_fields=True):
    """Counts of input lines by outcome, robot and rejection reason."""

    outcomes: dict[int, int] = {}
    """Line counts by `LineOutcome`. A sessionizer reports corrections to the parser's counts, which
    sum to zero.
    """
    robots: dict[str, int] = {}
    """Line counts by robot name, or by the reason why a client was classified as a robot."""
    unparsed: list[UnparsedLine] = []
    reasons: dict[str, int] = {}
    """Counts of ignored and unparsed lines by rejection reason."""


class SessionizerStats(Struct, frozen=True, forbid_unknown_fields=True):
    """The statistics of one site's sessionizer."""

    profile: SiteProfile = SiteProfile()
    lines: LineStats = LineStats()
    has_seen_ids: bool = False
    open_visit_count: int = 0
    proxied_request_count: int = 0
    """The number of page requests that had a proxy's address and no visitor id."""


class AudienceStats(Struct, frozen=True, forbid_unknown_fields=True):
    """What one site's audience filter has removed, and how certain it was."""

    lines: LineStats = LineStats()
    """The corrections for the lines of robots."""
    proxied_request_count: int = 0
    robot_session_count: int = 0
    staff_session_count: int = 0
    staff_view_count: int = 0
    over_limit_session_count: int = 0
    """People's sessions beyond the share that one address or network may contribute."""
    uncertain_person_count: int = 0
    """Sessions that were counted as people's, although they may well be robots'."""
    uncertain_robot_count: int = 0
    """The reverse."""
    logs_assets: bool = False
    """Whether the log has the assets of the site's pages."""


def sum_line_stats(all_stats: Iterable[LineStats]) -> LineStats:
    """Return the sum of `all_stats`, with at most `MAX_UNPARSED_SAMPLES` unparsed lines."""
    outcomes: Counter[int] = Counter()
    robots: Counter[str] = Counter()
    reasons: Counter[str] = Counter()
    unparsed: list[UnparsedLine] = []
    for stats in all_stats:
        outcomes.update(stats.outcomes)
        robots.update(stats.robots)
        reasons.update(stats.reasons)
        unparsed += stats.unparsed
    return LineStats(dict(outcomes), dict(robots), unparsed[:MAX_UNPARSED_SAMPLES], dict(reasons))


def sum_sessionizer_stats(shard_stats: Sequence[SessionizerStats]) -> SessionizerStats:
    """Return the statistics of a site whose visitors are sharded across several sessionizers."""
    return SessionizerStats(
        shard_stats[0].profile,
        sum_line_stats(shard.lines for shard in shard_stats),
        any(shard.has_seen_ids for shard in shard_stats),
        sum(shard.open_visit_count for shard in shard_stats),
        sum(shard.proxied_request_count for shard in shard_stats),
    )
