"""Tells users who was left out of the results, and how certain the count of people is."""

from msgspec import Struct

from clicksift.results.source import ResultSource
from stream.pipeline.results import SiteOverview

MIN_NOTED_SHARE = 0.02
"""Robots, and the uncertainty about them, are noted from this share of people's sessions."""
MIN_NOTED_SESSIONS = 5


class AudienceSummary(Struct, frozen=True):
    """A site's `audience` in summary.json. Only the `over_limit` counts follow a selection."""

    people_sessions: int
    min_people_sessions: int
    max_people_sessions: int
    """The count if every close verdict fell to robots, and if every one fell to people."""
    robot_sessions: int
    """Of robots that pose as browsers. Those that declare themselves have no sessions."""
    staff_sessions: int
    staff_views: int
    over_limit_sessions: int
    over_limit_views: int
    over_limit_inferred_views: int
    assets_logged: bool


def summarize_audience(site: SiteOverview, source: ResultSource) -> AudienceSummary:
    stats = site.snapshot.audience
    session_count = view_count = inferred_count = 0
    if source.collectors:  # A live report does not read the stored sessions again.
        session_count = stats.over_limit_session_count
    needs_counting = stats.over_limit_session_count and not source.collectors
    for batch in source.read_all_sessions(site.key) if needs_counting else ():
        sessions = batch[batch.rows["is_over_limit"].nonzero()[0]]
        session_count += len(sessions)
        view_count += len(sessions.views)
        inferred_count += int(sessions.views["is_inferred"].sum())
    people_count = (
        site.unfiltered or site.snapshot
    ).totals.sessions + stats.over_limit_session_count
    return AudienceSummary(
        people_sessions=people_count,
        min_people_sessions=people_count - stats.uncertain_person_count,
        max_people_sessions=people_count + stats.uncertain_robot_count,
        robot_sessions=stats.robot_session_count,
        staff_sessions=stats.staff_session_count,
        staff_views=stats.staff_view_count,
        over_limit_sessions=session_count,
        over_limit_views=view_count,
        over_limit_inferred_views=inferred_count,
        assets_logged=stats.logs_assets,
    )


def build_audience_notes(audience: AudienceSummary) -> list[str]:
    """Return a note on each of robots, staff and network limits that affects the results."""
    notes = [" ".join(sentences)] if (sentences := _describe_robots(audience)) else []
    if audience.staff_sessions:
        notes.append(
            f"Left out {_count_sessions(audience.staff_sessions)} of staff, who used an admin area "
            f"({audience.staff_views:,} page views). To count them, set `keep_staff`."
        )
    if audience.over_limit_sessions:
        notes.append(
            f"Alerts and findings leave out {_count_sessions(audience.over_limit_sessions)} more, "
            "beyond the share that one address or network may contribute. sessions.jsonl marks "
            "them `over_limit`. If the address is your own proxy's, add it to `trusted_proxies`."
        )
    return notes


def _describe_robots(audience: AudienceSummary) -> list[str]:
    min_count = max(MIN_NOTED_SESSIONS, MIN_NOTED_SHARE * audience.people_sessions)
    low, high = audience.min_people_sessions, audience.max_people_sessions
    sentences = []
    if audience.robot_sessions >= min_count:
        sentences.append(
            f"Left out {_count_sessions(audience.robot_sessions)} of robots that pose as browsers."
        )
    if high - low >= min_count:
        sentences.append(
            f"Some visits could be either a person or a robot, so people's sessions in the whole "
            f"log number from {low:,} to {high:,}."
        )
    if (
        not audience.assets_logged
        and audience.people_sessions >= MIN_NOTED_SESSIONS / MIN_NOTED_SHARE
    ):
        sentences.append(
            "The log has almost no images, scripts or stylesheets, so a robot that requests one "
            "page looks like a person unless it is part of a swarm. The count may be too high."
        )
    return sentences


def _count_sessions(count: int) -> str:
    return f"{count:,} session{'s' * (count != 1)}"
