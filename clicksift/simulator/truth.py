"""The records of the ground truth files."""

from datetime import datetime
from typing import Any

from msgspec import Struct, to_builtins

from clicksift.simulator.addresses import has_shared_address
from clicksift.simulator.changes import LogGap, ScenarioChange
from clicksift.simulator.visit import CACHED, SimulatedVisit, find_lost_steps, find_traced_steps
from schemas.times import to_datetime


class TrueView(Struct, omit_defaults=True, gc=False):
    page: str
    kind: str
    at: datetime
    how: str
    cached: bool
    traced: bool | None = None
    """Set for a cached view: whether the log reveals that the visitor had left the
    previous page.
    """
    lost: bool = False
    """Whether its request was in a log gap."""


class TrueRequest(Struct, gc=False):
    """An action, or a page request that failed."""

    method: str
    path: str
    kind: str
    status: int
    at: datetime


class TrueSession(Struct, gc=False):
    person: int
    start: datetime
    device: str
    browser: str
    source: str
    shared_address: bool
    views: list[TrueView]
    browser_version: str
    channel: str
    campaign: str | None
    requests: list[TrueRequest]


class TrueRobotVisit(Struct, gc=False):
    type: str
    start: datetime
    address: str
    agent: str
    lines: int


class SimulationSummary(Struct):
    lines: int
    outcomes: dict[str, int]
    disguised_robot_lines: int
    """The lines with the outcome ``robot`` whose user agent does not declare a robot."""
    sessions: int
    changes: list[dict[str, Any]]
    associations: list[dict[str, Any]]
    robot_visits: dict[str, int]
    """By robot type."""


def build_true_session(
    visit: SimulatedVisit, gaps: list[LogGap], has_referrers: bool
) -> TrueSession:
    """Return the ground truth of `visit`, which has at least one step."""
    lost = find_lost_steps(visit.steps, gaps)
    traced = find_traced_steps(visit.steps, lost) if has_referrers else set()
    views = []
    for index, step in enumerate(visit.steps):
        assert step.site_page
        is_cached, at = step.navigation in CACHED, to_datetime(step.event_time)
        is_traced = index in traced if is_cached else None
        kind = step.site_page.kind
        views.append(
            TrueView(step.page, kind, at, step.navigation, is_cached, is_traced, index in lost)
        )
    requests = [
        TrueRequest(r.method, r.path, r.kind, r.status, to_datetime(r.event_time))
        for r in visit.requests
        if not any(gap.is_active(r.event_time) for gap in gaps)
    ]
    person, source = visit.person, visit.source
    return TrueSession(
        person.person_id,
        views[0].at,
        person.device.name,
        person.browser.name,
        source.name,
        has_shared_address(person.person_id),
        views,
        person.browser.version,
        source.channel,
        source.campaign,
        requests,
    )


def serialize_change(change: ScenarioChange) -> dict[str, Any]:
    end = None if change.end is None else to_datetime(change.end)
    return {**to_builtins(change), "start": to_datetime(change.start), "end": end}
