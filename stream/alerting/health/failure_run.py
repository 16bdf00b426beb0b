"""A run of failures on one route, and the anomaly that describes it."""

from collections.abc import Iterable
from heapq import nlargest
from math import exp, log, sqrt
from typing import NamedTuple
from zlib import crc32

from msgspec import field

from schemas.alerts import Alert, Anomaly, ChartPoint, Severity
from schemas.requests import RequestKind
from schemas.settings.pipeline import Settings
from stream.alerting.health.failure_model import (
    Symptom,
    compute_change_evidence,
    compute_recovery_evidence,
    is_large_increase,
)
from stream.alerting.health.request_groups import RouteTrials
from stream.alerting.health.run import CHART_Z_SCORE, Counts, Run
from stream.alerting.phrases import format_onset, format_percent

SITE = "*"
"""The name under which the failures of all pages, actions and calls are also counted."""
MAX_VISITORS, MAX_NETWORKS, MAX_ROUTES = 5_000, 10, 50
RELATED_ROUTE_COUNT, MIN_RELATED_SHARE = 5, 0.1
CRITICAL_SITE_SHARE, CRITICAL_FLOW_SHARE = 0.1, 0.25
"""Harm to the first share of all visitors is critical, as is the second of a flow's step."""
ONLY_ERRORS_SHARE = 0.9


class Failure(NamedTuple):
    """One visitor's failed or slow trial."""

    event_time: int
    visitor: int
    network: int
    status: int
    time_ms: int
    route: str
    referring_route: str
    client: str
    """The device and the browser version."""


class FailureRun(Run, kw_only=True):
    """`counts` has failed and all trials. For slow responses, `points` has sums of log times."""

    name: str
    kind: int
    symptom: Symptom
    mean: float
    concentration: float
    """The baseline's distribution at the onset."""
    usual_log_time: tuple[float, float]
    """The baseline's mean and standard deviation."""
    onset: int
    last_time: int = 0
    is_in_flow: bool = False
    """Whether the route is a step of a main flow."""
    is_represented: bool = False
    """Whether a firing run, of the site or of one route, reports these failures instead."""
    unlearned_failures: int = 0
    unlearned_pairs: int = 0
    """The failures and their pairs before it fired, which the baseline learns when it ends."""
    site_visitors: Counts = field(default_factory=Counts)
    """The failed trials, and all visitors of the site, in the slides with trials."""
    last_failure_times: dict[int, int] = field(default_factory=dict)
    """By visitor, within the session timeout."""
    session_count: int = 0
    networks: list[int] = field(default_factory=list)
    clients: list[str] = field(default_factory=list)
    """Up to two."""
    statuses: dict[int, int] = field(default_factory=dict)
    routes: dict[str, int] = field(default_factory=dict)
    referring_routes: dict[str, int] = field(default_factory=dict)
    failure_count: int = 0
    log_time_sum: float = 0.0
    severity: Severity = "warning"

    def add_slide(
        self, counts: Counts, route: RouteTrials, failures: list[Failure], timeout_s: int
    ) -> None:
        """Add the `failures` among a slide's trials of `route`. `counts` begin at the onset."""
        success_count = max(route.end - route.start - int(counts.observed), 0)
        new_count = self._record_failures(failures, timeout_s) if failures else 0
        if self.symptom == Symptom.SLOW_RESPONSE:
            self.add_point(Counts(counts.start, counts.end, route.log_time_sum, route.timed_count))
        else:
            self.add_point(counts)
        if self.fired_at:
            evidence = compute_recovery_evidence(counts, self.mean, self.counts.ratio)
            self.add_recovery_evidence(counts, evidence)
            if self.has_recovered and is_large_increase(
                self.symptom, self.mean, self.recovery.ratio
            ):
                self.cancel_recovery()  # The change has only become smaller.
            return
        # A visitor who fails again is no new evidence.
        distribution = self.mean, self.concentration
        self.add_evidence(
            counts, compute_change_evidence(new_count, new_count + success_count, *distribution)
        )
        self.unlearned_failures += int(counts.observed)
        self.unlearned_pairs += new_count * (new_count - 1)

    def _record_failures(self, failures: list[Failure], timeout_s: int) -> int:
        """Record `failures`, and return how many of their visitors had not just failed before."""
        min_time = min(failure.event_time for failure in failures) - timeout_s
        known = {key: time for key, time in self.last_failure_times.items() if time >= min_time}
        new_count = len({failure.visitor for failure in failures} - known.keys())
        self.session_count += new_count
        self.last_time = max(failure.event_time for failure in failures)
        known.update((failure.visitor, failure.event_time) for failure in sorted(failures))
        self.last_failure_times = known if len(known) <= MAX_VISITORS else {}
        networks = {*self.networks, *(failure.network for failure in failures)}
        self.networks = sorted(networks)[:MAX_NETWORKS]
        self.clients = sorted({*self.clients, *(failure.client for failure in failures)})[:2]
        self.statuses = _count_top(self.statuses, (failure.status for failure in failures))
        self.routes = _count_top(self.routes, (failure.route for failure in failures))
        self.referring_routes = _count_top(
            self.referring_routes, (failure.referring_route for failure in failures)
        )
        self.failure_count += len(failures)
        self.log_time_sum += sum(sorted(log(max(failure.time_ms, 1)) for failure in failures))
        return new_count

    def find_main_route(self, min_share: float) -> str | None:
        """Return the route that has at least `min_share` of the failures, if any."""
        route = next(iter(self.routes))
        return route if self.routes[route] >= min_share * self.failure_count else None

    def build_anomaly(self, end: int, settings: Settings, *, is_ended: bool = False) -> Anomaly:
        """Return the state of the run at the slide that ends at `end`."""
        event_time, is_slow = end + settings.lateness_s, self.symptom == Symptom.SLOW_RESPONSE
        if self.site_visitors.ratio >= CRITICAL_SITE_SHARE or (
            self.is_in_flow and self.counts.ratio >= CRITICAL_FLOW_SHARE
        ):
            self.severity = "critical"
        baseline, observed = self.mean, min(self.counts.ratio, 1)
        if is_slow:
            baseline = exp(self.usual_log_time[0]) / 1000
            observed = exp(self.log_time_sum / self.failure_count) / 1000
        if not is_ended:
            text = self._describe_change(
                baseline, observed, format_onset(self.onset, event_time, settings.timezone)
            )
        elif self.has_recovered:
            since = format_onset(self.recovery.start, event_time, settings.timezone)
            text = f"{self._subject} answers normally again since {since}."
            observed = baseline if is_slow else self.recovery.ratio
        else:
            text = f"{self._subject} has not recovered, and this is its baseline from now on."
        is_site_wide = self.name == SITE or self.kind == RequestKind.SCRIPT
        alert = Alert(
            id=f"drift-{self.fired_at}-{crc32(f'{self.symptom.name} {self.name}'.encode()):08x}",
            state="resolved" if is_ended else "firing",
            kind="drift",
            at=event_time,
            pages=() if self.name == SITE else (self.name,),
            parameter="latency" if is_slow else "error-rate",
            baseline=round(baseline, 4),
            observed=round(observed, 4),
            segment=None,
            text=text,
            onset=self.onset,
            sessions=self.session_count,
            severity=self.severity,
        )
        return Anomaly(
            alert=alert,
            related_routes=self._list_related_routes(),
            is_site_wide=is_site_wide or self.site_visitors.ratio >= CRITICAL_SITE_SHARE,
            is_conclusive=bool(self.fired_at),
            chart=tuple(self._build_chart_point(point) for point in self.points if point.exposure),
        )

    def _list_related_routes(self) -> tuple[str, ...]:
        """Return the site's main failing routes, or a route's main referrers and its section.

        All server errors are related to each other, and to an outage, through `SITE`.
        """
        counts = self.routes if self.name == SITE else self.referring_routes
        routes = [
            route
            for route, count in list(counts.items())[:RELATED_ROUTE_COUNT]
            if route and count >= MIN_RELATED_SHARE * self.failure_count
        ]
        if (section := self.name.partition("{")[0]) != "/":
            routes.append(section)
        return (SITE, *routes) if self.symptom == Symptom.SERVER_ERROR else tuple(routes)

    @property
    def _subject(self) -> str:
        return "The server" if self.name == SITE else self.name

    def _describe_change(self, baseline: float, observed: float, since: str) -> str:
        share, status = min(self.counts.ratio, 1), next(iter(self.statuses))
        extent = f"for {format_percent(share)} of visitors since {since}"
        if self.name == SITE and (route := self.find_main_route(0.5)):
            extent += f", mostly on {route}"
        if self.symptom == Symptom.SLOW_RESPONSE:
            before, after = _format_seconds(baseline), _format_seconds(observed)
            return f"{self._subject} takes {after} {extent}, up from {before}."
        if self.name == SITE and share >= ONLY_ERRORS_SHARE and not self.find_main_route(0.9):
            return f"The server answers only errors: {status} {extent}. Its log is still arriving."
        before = format_percent(baseline if baseline >= 0.005 else 0)
        return f"{self._subject} answers {status} {extent}, up from {before}."

    def _build_chart_point(self, point: Counts) -> ChartPoint:
        if self.symptom == Symptom.SLOW_RESPONSE:
            mean, deviation = self.usual_log_time
            margin = CHART_Z_SCORE * deviation * sqrt(1 / point.exposure + 0.1)
            log_times = point.ratio, mean, mean - margin, mean + margin
            return ChartPoint(point.end, *(exp(log_time) / 1000 for log_time in log_times))
        variance = self.mean * (1 - self.mean) * (1 / point.exposure + 1 / self.concentration)
        margin = CHART_Z_SCORE * sqrt(variance) + 0.5 / point.exposure
        low, high = max(self.mean - margin, 0), min(self.mean + margin, 1)
        return ChartPoint(point.end, min(point.ratio, 1), self.mean, low, high)


def count_visitors(failures: list[Failure]) -> int:
    return len({failure.visitor for failure in failures})


def _count_top[K: (int, str)](counts: dict[K, int], keys: Iterable[K]) -> dict[K, int]:
    """Return the `MAX_ROUTES` largest of `counts` after adding `keys`, in descending order."""
    for key in keys:
        counts[key] = counts.get(key, 0) + 1
    return {key: counts[key] for key in nlargest(MAX_ROUTES, sorted(counts), counts.__getitem__)}


def _format_seconds(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.2g} s"
