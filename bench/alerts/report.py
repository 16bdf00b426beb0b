"""Scores alerts, and prints the benchmark's tables."""

import re
from collections import defaultdict
from collections.abc import Iterable
from math import inf
from statistics import mean, median
from typing import NamedTuple

from bench.alerts.replay import CLICKSIFT, THRESHOLDS, FiringAlert
from bench.alerts.routes import UNKNOWN_KIND, RouteScore
from bench.alerts.scenarios import QUIET_DAYS, Incident, Measurement, QuietRun, RouteRun
from schemas.times import MINUTE, format_duration, format_time

MIN_ROUTE_RECALL = 0.95


class Result(NamedTuple):
    """One measurement for one seed: the score of its routes, or each detector's alerts."""

    name: str
    seed: int
    alerts: dict[str, list[FiringAlert]] | None = None
    route_score: RouteScore | None = None


class Detection(NamedTuple):
    delay_s: float
    """The time from the onset to the first delivered alert."""
    cause_delay_s: float
    """The time to the first delivered record that names the cause."""
    alert_count: int


def count_alerts(alerts: list[FiringAlert], is_delivered: bool = True) -> int:
    return len({alert.id for alert in alerts if alert.is_delivered == is_delivered})


def score_detection(incident: Incident, result: Result, detector: str) -> Detection:
    onset = incident.draw_onset(result.seed)
    alerts = [alert for alert in result.alerts[detector] if alert.is_delivered]
    explained = [
        alert
        for alert in alerts
        if all(re.search(pattern, alert.record) for pattern in incident.cause_patterns)
    ]
    # A peer alerts on unrelated links all the time, so only the faulty link counts as detection.
    detections = alerts if detector in (CLICKSIFT, THRESHOLDS) else explained
    return Detection(
        min((alert.at - onset for alert in detections), default=inf),
        min((alert.at - onset for alert in explained), default=inf),
        count_alerts(alerts),
    )


def print_details(measurement: Measurement, result: Result) -> None:
    """Print Clicksift's alerts, or the routes of each kind whose recall is too low."""
    variant = " ".join(filter(None, measurement.site.get_variant(result.seed)))
    print(f"{result.name}, seed {result.seed}, {variant}")
    if score := result.route_score:
        for kind, routes in score.routes_by_kind.items():
            if (recall := score.recall_by_kind.get(kind, 0)) < MIN_ROUTE_RECALL:
                print(f"  {kind} {recall:.0%} of {routes.total()}: {dict(routes.most_common(4))}")
        for route in score.merged_steps:
            print(f"  merged: {route}")
        return
    onset = measurement.draw_onset(result.seed) if isinstance(measurement, Incident) else None
    for alert in result.alerts[CLICKSIFT]:
        time = f"+{_format_delay(alert.at - onset)}" if onset else format_time(alert.at)
        print(f"  {time} {alert.id}{'' if alert.is_delivered else ' (info)'}: {alert.text}")


def print_tables(measurements: list[Measurement], results: list[Result]) -> None:
    fault_rows, harmless_rows, route_rows = [], [], []
    for measurement in measurements:
        runs = [result for result in results if result.name == measurement.name]
        if isinstance(measurement, RouteRun):
            route_rows += _build_route_rows(measurement, runs)
        elif isinstance(measurement, Incident) and measurement.target_s:
            fault_rows += [_build_fault_row(measurement, runs, name) for name in runs[0].alerts]
        else:
            harmless_rows += [_build_harmless_row(measurement, runs, n) for n in runs[0].alerts]
    _print_table(
        "Fault|Onset|Target|Detector|Alerted in time|With its cause|And only one alert"
        "|Median minutes|Slowest|Most alerts",
        fault_rows,
    )
    _print_table("No fault|Detector|Runs with an alert|Mean alerts|Most|Mean info", harmless_rows)
    _print_table(
        f"Site|URL scheme|Runs with {MIN_ROUTE_RECALL:.0%} recall for every kind|Lowest recall"
        "|Runs with a merged funnel step|Views without their id|Views of no true page",
        route_rows,
    )


def _build_fault_row(incident: Incident, runs: list[Result], detector: str) -> tuple[object, ...]:
    detections = [score_detection(incident, result, detector) for result in runs]
    delays, target_s = [detection.delay_s for detection in detections], incident.target_s
    return (
        incident.description,
        incident.period,
        format_duration(target_s),
        detector,
        _format_count(delay <= target_s for delay in delays),
        _format_count(d.cause_delay_s <= target_s for d in detections),
        _format_count(d.cause_delay_s <= target_s and d.alert_count == 1 for d in detections),
        _format_delay(median(delays)),
        _format_delay(max(delays)),
        max(detection.alert_count for detection in detections),
    )


def _build_harmless_row(
    measurement: QuietRun | Incident, runs: list[Result], detector: str
) -> tuple[object, ...]:
    site, counts = measurement.site, [count_alerts(result.alerts[detector]) for result in runs]
    return (
        measurement.description
        if isinstance(measurement, Incident)
        else f"{QUIET_DAYS} days of {', '.join(site.shapes)} at {site.rate:,} an hour",
        detector,
        _format_count(map(bool, counts)),
        f"{mean(counts):,.2f}",
        max(counts),
        f"{mean(count_alerts(result.alerts[detector], False) for result in runs):.2f}",
    )


def _build_route_rows(measurement: RouteRun, runs: list[Result]) -> list[tuple[object, ...]]:
    scores_by_variant, rows = defaultdict(list), []
    for result in runs:
        scores_by_variant[measurement.site.get_variant(result.seed)[:2]].append(result.route_score)
    for variant, scores in scores_by_variant.items():
        lowest = [min((r, kind) for kind, r in score.recall_by_kind.items()) for score in scores]
        rows.append(
            (
                *variant,
                _format_count(recall >= MIN_ROUTE_RECALL for recall, _ in lowest),
                "{:.1%} ({})".format(*min(lowest)),
                _format_count(bool(score.merged_steps) for score in scores),
                sum(score.truncated_view_count for score in scores),
                sum(sum(score.routes_by_kind.get(UNKNOWN_KIND, {}).values()) for score in scores),
            )
        )
    return rows


def _print_table(header: str, rows: list[tuple[object, ...]]) -> None:
    if rows:
        columns = header.split("|")
        print()
        for row in (columns, ["---"] * len(columns), *rows):
            print("|", " | ".join(map(str, row)), "|")


def _format_count(conditions: Iterable[bool]) -> str:
    values = list(conditions)
    return f"{sum(values)}/{len(values)}"


def _format_delay(delay_s: float) -> str:
    return "never" if delay_s == inf else f"{delay_s / MINUTE:.0f}"
