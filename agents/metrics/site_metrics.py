"""Per-site metrics that are plain counts: traffic, alerts and journeys."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import get_args

from prometheus_client.core import Metric

from agents.metrics.families import create_counter, create_gauge, truncate_label
from schemas.alerts import AlertKind, Severity
from stream.pipeline.results import SiteOverview

OTHER_SITES = "(other)"
MAX_JOURNEY_SERIES = 240


def build_traffic_metrics(sites: Sequence[SiteOverview]) -> Iterator[Metric]:
    sessions = create_counter("sessions", "Closed sessions of people.", "site")
    views = create_counter(
        "page_views", "Views in closed sessions, inferred ones included.", "site"
    )
    inferred = create_counter("inferred_views", "Views from the browser's cache.", "site")
    robots = create_counter(
        "disguised_robot_lines", "Lines of robots with a browser's user agent.", "site"
    )
    visits = create_gauge("open_visits", "Clients that have not yet timed out.", "site")
    for site in sites:
        totals, labels = site.snapshot.totals, [site.name]
        sessions.add_metric(labels, totals.sessions)
        views.add_metric(labels, totals.views)
        inferred.add_metric(labels, totals.inferred)
        robots.add_metric(labels, sum(site.stats.lines.robots.values()))
        visits.add_metric(labels, site.stats.open_visit_count)
    yield from (sessions, views, inferred, robots, visits)


def build_alert_metrics(
    sites: Sequence[SiteOverview], omitted_sites: Sequence[SiteOverview]
) -> Iterator[Metric]:
    """Yield the alert metrics. Those of `omitted_sites` are summed under `OTHER_SITES`."""
    firing = create_gauge("alerts_firing", "Alerts that are firing.", "site", "kind")
    warming = create_gauge(
        "alerts_warming_up", "1 while there is too little history to alert.", "site"
    )
    watched = create_gauge(
        "watched_parameters", "Supports, confidences and links under test.", "site"
    )
    incidents = create_gauge("incidents_firing", "Alerts that are firing.", "site", "severity")
    deploy = create_gauge("deploy_timestamp_seconds", "The latest deploy, or 0.", "site")
    alerts_by_site = {}
    for site in sites:
        status = site.snapshot.alert_status
        warming.add_metric([site.name], status.warming_up)
        watched.add_metric([site.name], status.watched)
        deploys = site.analytics.detector.get_deploys()
        deploy.add_metric([site.name], max((entry.onset for entry in deploys), default=0))
        alerts_by_site[site.name] = list(status.firing)
    for site in omitted_sites:
        alerts_by_site.setdefault(OTHER_SITES, []).extend(site.snapshot.alert_status.firing)
    for name, site_alerts in alerts_by_site.items():
        kinds = Counter(alert.kind for alert in site_alerts)
        for kind in get_args(AlertKind):
            firing.add_metric([name, kind], kinds[kind])
        severities = Counter(alert.severity for alert in site_alerts)
        for severity in get_args(Severity):
            incidents.add_metric([name, severity], severities[severity])
    yield from (firing, incidents, deploy, warming, watched)


def build_journey_metrics(sites: Sequence[SiteOverview]) -> Iterator[Metric]:
    """Yield the journey metrics, omitting each journey that would exceed `MAX_JOURNEY_SERIES`."""
    labels = "site", "journey", "step", "item"
    visitors = create_gauge("journey_visitors", "Visitors whose history reaches a step.", *labels)
    chances = create_counter("journey_chances", "Sessions that could have taken a step.", *labels)
    taken = create_counter("journey_steps", "Sessions that took a step.", *labels)
    completed = create_gauge(
        "journey_completed", "Visitors who match the whole template.", *labels[:2]
    )
    omitted = create_gauge("omitted_journeys", "Journeys of exported sites that have no series.")
    remaining_series, omitted_count = MAX_JOURNEY_SERIES, 0
    for site in sites:
        for funnel in site.snapshot.funnels:
            if (series_count := 1 + 3 * len(funnel.steps)) > remaining_series:
                omitted_count += 1
                continue
            remaining_series -= series_count
            completed.add_metric([site.name, funnel.journey], funnel.completed)
            for number, step in enumerate(funnel.steps, 1):
                values = [site.name, funnel.journey, str(number), truncate_label(step.item)]
                visitors.add_metric(values, step.visitors)
                chances.add_metric(values, step.chances)
                taken.add_metric(values, step.taken)
    omitted.add_metric([], omitted_count)
    yield from (visitors, chances, taken, completed, omitted)
