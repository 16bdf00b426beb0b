"""Joins the records of each alert, its chart and its example sessions into one incident."""

from collections.abc import Set
from typing import Any

from clicksift.report.sample import RARE_VALUE
from clicksift.results.collection import SiteResults
from schemas.alerts import Alert, build_alert_record
from schemas.times import format_rfc3339

RARE_STEP = "a rarely seen page"


def build_incidents(site: SiteResults, names: Set[str | None]) -> list[dict[str, Any]]:
    """Return the incidents of `site`: firing ones first, those of severity info after the others,
    and then the newest first. Their example sessions show only `names`.
    """
    fired = {alert.id: alert for alert in site.alerts if alert.state == "firing"}
    resolved = {alert.id: alert for alert in site.alerts if alert.state == "resolved"}
    ordered = sorted(fired.values(), key=lambda a: (a.id in resolved, a.severity == "info", -a.at))
    return [_build_incident(site, alert, resolved.get(alert.id), names) for alert in ordered]


def _build_incident(
    site: SiteResults, alert: Alert, resolution: Alert | None, names: Set[str | None]
) -> dict[str, Any]:
    record = build_alert_record(site.name, alert)
    if resolution:
        final = build_alert_record(site.name, resolution)
        record["evidence"] = final["evidence"] or record["evidence"]
    return record | {
        "state": (resolution or alert).state,
        "resolved": resolution and {field: final[field] for field in ("at", "text", "sessions")},
        "chart": [
            (format_rfc3339(point.end_time), point.observed, point.baseline, point.low, point.high)
            for point in site.charts.get(alert.id, ())
        ],
        "examples": [
            {
                "start": format_rfc3339(example.start_time),
                "device": example.device,
                "browser": example.browser,
                "source": example.source if example.source in names else RARE_VALUE,
                "steps": [_name_step(site, step, names) for step in example.steps],
            }
            for example in site.examples.get(alert.id, ())
        ],
    }


def _name_step(site: SiteResults, step: str, names: Set[str | None]) -> str:
    """Return `step` if it is among `names`, else its route if that is. A status suffix stays."""
    item, separator, status = step.partition(" (")
    item = item.removeprefix("GET ")
    candidates = (name for name in (item, site.table.router.routes[item]) if name in names)
    return next(candidates, RARE_STEP) + separator + status
