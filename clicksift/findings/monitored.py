"""Findings on alerts, and on the journeys and queries that the user has configured."""

from collections.abc import Iterator

from clicksift.findings.finding import Finding, format_percent
from schemas.alerts import Alert
from schemas.patterns import Funnel, QueryResult
from schemas.times import format_time
from stream.alerting.phrases import describe_session_count

MAX_ALERTS = 3
MAX_LISTED_PATTERNS = 3


def describe_alerts(alerts: list[Alert]) -> Iterator[Finding]:
    """Yield the most important usage alerts and pipeline alert, in order of time.

    Alerts of severity ``info`` are left to the report.
    """
    resolutions = {alert.id: alert for alert in alerts if alert.state == "resolved"}
    raised_times = {alert.id: alert.at for alert in reversed(alerts)}
    fired = {a.id: a for a in alerts if a.state == "firing" and a.severity != "info"}
    for is_pipeline, title, max_count in (
        (False, "Changed", MAX_ALERTS),
        (True, "Gap in the log", 1),
    ):
        matching = [alert for alert in fired.values() if (alert.kind == "pipeline") == is_pipeline]
        by_importance = sorted(matching, key=lambda alert: (alert.severity == "critical", alert.at))
        shown = sorted(by_importance[-max_count:], key=lambda alert: alert.at)
        for alert in shown:
            resolution = resolutions.get(alert.id)
            state_text = f"resolved {format_time(resolution.at)}" if resolution else "still firing"
            raised_text = format_time(raised_times[alert.id])
            text = _update_session_count(alert, resolution).rstrip(".")
            text += f". Raised {raised_text}, {state_text}."
            if alert is shown[-1] and len(matching) > max_count:
                text += f" alerts.jsonl has {len(matching) - max_count:,} more."
            yield Finding(title, text, alert.pages, sessions=(resolution or alert).sessions)


def _update_session_count(alert: Alert, resolution: Alert | None) -> str:
    """Return the text of `alert`, with the final count of sessions if it has a `resolution`."""
    if not resolution or not resolution.sessions:
        return alert.text
    text = alert.text.removesuffix(describe_session_count(alert.sessions, is_firing=True))
    return f"{text.rstrip('. ')}. {describe_session_count(resolution.sessions, is_firing=False)}"


def describe_journey(funnel: Funnel) -> Finding:
    first, *later_steps = funnel.steps
    text, previous = f"{first.visitors:,} of {funnel.visitors:,} visitors reach {first.item}", first
    reached = {first.item}
    for step in later_steps:
        if not previous.visitors:
            break
        conversion = (
            f"{format_percent(step.visitors, previous.visitors)} of those"
            if step.visitors
            else "none"
        )
        verb = "come back" if step.item in reached else "go on"
        text += f"; {conversion} {verb} to {step.item}"
        text += f" ({step.visitors:,})" if step.visitors else ""
        reached.add(step.item)
        previous = step
    text += "."
    if funnel.completed < previous.visitors:
        text += f" The histories of {funnel.completed:,} also end as the template does."
    if not first.visitors:
        text += " A template starts at a visitor's first page, unless it begins with `* ;`."
    return Finding(f"Journey: {funnel.journey}", text)


def describe_query(result: QueryResult) -> Finding:
    mined, unit = result.mined, result.unit
    support_text = f"at least {mined.min_count:,} of {mined.records:,} {unit}"
    if mined.budget_reached:
        support_text += " (raised to fit the pattern budget)"
    if not (pattern_count := len(mined.patterns)):
        return Finding(f"Query: {result.query}", f"No pattern that fits it is in {support_text}.")
    multi_page = [pattern for pattern in mined.patterns if len(pattern.pages) > 1] or mined.patterns
    top = ", ".join(
        f"“{pattern.format_notation()}” ({pattern.count:,})"
        for pattern in multi_page[:MAX_LISTED_PATTERNS]
    )
    count_text = "1 pattern is" if pattern_count == 1 else f"{pattern_count:,} patterns are"
    return Finding(f"Query: {result.query}", f"{count_text} in {support_text}, led by {top}.")
