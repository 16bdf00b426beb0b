"""Defines the dashboards. ``python -m deploy.grafana.generate`` writes them as JSON."""

from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from deploy.grafana.panels import (
    Panel,
    build_bar_gauge,
    build_dashboard,
    build_stat,
    build_time_series,
    stack_series,
)
from deploy.grafana.queries import (
    LINE_RATE_QUERY,
    PATTERN_LEGEND,
    ROUTE_ERROR_QUERY,
    SITE_SELECTOR,
    STEP_LEGEND,
    build_top_pattern_queries,
    compute_percentile,
    divide_queries,
    select_pattern_metric,
    select_top_ten,
    sum_hourly_increase,
    sum_metric,
    sum_request_rate,
)

OUTPUT_DIRECTORY = Path(__file__).parent / "dashboards"


def build_traffic_rows() -> dict[str, list[Panel]]:
    steps = "site, journey, step, item"
    views = sum_hourly_increase("page_views")
    pages = f"max by (site, page) (clicksift_page_support_ratio{SITE_SELECTOR})"
    return {
        "Traffic": [
            build_stat(
                "Open visits", "Clients not yet timed out.", "short", sum_metric("open_visits")
            ),
            build_stat(
                "Sessions, last hour",
                "Counted as they close.",
                "short",
                sum_hourly_increase("sessions"),
            ),
            build_stat(
                "Views a session",
                "In the last hour.",
                "short",
                divide_queries(views, sum_hourly_increase("sessions")),
            ),
            build_stat(
                "Views from the cache",
                "The share of the last hour's views that no log line shows.",
                "percentunit",
                divide_queries(sum_hourly_increase("inferred_views"), views),
            ),
            build_time_series(
                "Sessions and views an hour",
                "Those of people, counted when a session closes.",
                "short",
                {
                    "sessions ({{site}})": sum_hourly_increase("sessions", "site"),
                    "views ({{site}})": sum_hourly_increase("page_views", "site"),
                },
            ),
            stack_series(
                build_time_series(
                    "Lines a second", "Of all sites.", "short", {"{{outcome}}": LINE_RATE_QUERY}
                )
            ),
            build_bar_gauge(
                "Top pages",
                "The share of the window's sessions that see each.",
                "percentunit",
                {"{{page}} ({{site}})": select_top_ten(pages)},
            ),
            build_time_series(
                "Lines of disguised robots an hour",
                "Clients with a browser's agent that behaved as robots.",
                "short",
                {"{{site}}": sum_hourly_increase("disguised_robot_lines", "site")},
            ),
        ],
        "Journeys (name them under [analysis.journeys] in the settings)": [
            build_bar_gauge(
                "Funnels",
                "Visitors whose history reaches each step.",
                "short",
                {STEP_LEGEND: f"sort_desc({sum_metric('journey_visitors', steps)})"},
            ),
            build_time_series(
                "Conversion at each step",
                "Of the last hour's sessions that could take a step, the share that did.",
                "percentunit",
                {
                    STEP_LEGEND: divide_queries(
                        sum_hourly_increase("journey_steps", steps),
                        sum_hourly_increase("journey_chances", steps),
                    )
                },
            ),
        ],
    }


def build_request_rows() -> dict[str, list[Panel]]:
    routes, route_legend = "site, route", "{{route}} ({{site}})"
    steps = sum_hourly_increase("funnel_sessions", "site, funnel, step, item")
    starts = sum_hourly_increase("funnel_sessions", "site, funnel", '{site=~"$site",step="1"}')
    step_legend = "{{step}}: {{item}}, towards {{funnel}} ({{site}})"
    range_steps = steps.replace("[1h]", "[$__range]")
    return {
        "Requests of people (vertical lines mark deploys)": [
            stack_series(
                build_time_series(
                    "Incidents firing, by severity",
                    "The page explains each.",
                    "short",
                    {"{{severity}} ({{site}})": sum_metric("incidents_firing", "site, severity")},
                )
            ),
            stack_series(
                build_time_series(
                    "Requests a second, by status",
                    "Page requests, actions and API calls.",
                    "reqps",
                    {"{{status}} ({{site}})": sum_request_rate("requests_total", "site, status")},
                )
            ),
            build_time_series(
                "Requests a second, by route",
                "The busiest routes and actions.",
                "reqps",
                {route_legend: sum_request_rate("route_requests_total", routes)},
            ),
            build_time_series(
                "Errors, by route",
                "The share of a route's requests that answer 4xx or 5xx.",
                "percentunit",
                {route_legend: ROUTE_ERROR_QUERY},
            ),
            build_time_series(
                "Response time",
                "Empty unless the log has response times.",
                "s",
                {
                    f"p{percent} ({{{{site}}}})": compute_percentile(percent, "request", "site")
                    for percent in (50, 95, 99)
                },
            ),
            build_time_series(
                "Response time by route, 95th percentile",
                "Empty unless the log has response times.",
                "s",
                {route_legend: compute_percentile(95, "route_request", routes)},
            ),
        ],
        "Channels and discovered funnels": [
            stack_series(
                build_time_series(
                    "Sessions an hour, by channel",
                    "Counted when a session closes.",
                    "short",
                    {
                        "{{channel}} ({{site}})": sum_hourly_increase(
                            "channel_sessions", "site, channel"
                        )
                    },
                    24,
                )
            ),
            build_bar_gauge(
                "Funnels",
                "Sessions of the time range that reach each step in order.",
                "short",
                {step_legend: f"sort_desc(round({range_steps}))"},
            ),
            build_time_series(
                "Conversion",
                "Of the last hour's sessions that start a funnel, the share that reaches a step.",
                "percentunit",
                {step_legend: f"{steps} / on (site, funnel) group_left () ({starts} > 0)"},
            ),
        ],
    }


def build_pattern_rows() -> dict[str, list[Panel]]:
    support = select_pattern_metric("support_ratio")
    baseline = select_pattern_metric("baseline_support_ratio")
    change, firing = f"{divide_queries(support, baseline)} - 1", sum_metric("alerts_firing")
    sessions = sum_metric("window_records", selector='{site=~"$site",kind="itemset"}')
    return {
        "Drift": [
            build_stat(
                "Alerts firing", "The page explains each.", "short", firing, critical_threshold=1
            ),
            build_stat(
                "Sites warming up", "Too new to alert.", "short", sum_metric("alerts_warming_up")
            ),
            build_stat(
                "Parameters watched", "Under test.", "short", sum_metric("watched_parameters")
            ),
            build_stat("Sessions in the window", "What supports are shares of.", "short", sessions),
            build_time_series(
                "Support of the top itemsets against their baselines",
                "0% is as usual. A small window wobbles: only an alert says that a change is real.",
                "percentunit",
                {PATTERN_LEGEND: change},
            ),
            stack_series(
                build_time_series(
                    "Alerts firing, by kind",
                    "Clicksift sends these to its receivers itself.",
                    "short",
                    {"{{kind}} ({{site}})": sum_metric("alerts_firing", "site, kind")},
                )
            ),
        ],
        "Patterns (+ joins pages of a session, | leads on within a visit, and , to a later one)": [
            *(
                build_time_series(
                    f"{measure.title()} of the top {kind}s",
                    description,
                    "percentunit",
                    build_top_pattern_queries(measure, kind),
                )
                for kind, measure, description in (
                    ("itemset", "support", "The share of sessions with all of these pages."),
                    ("itemset", "confidence", "The best chance that one page brings the rest."),
                    ("sequence", "support", "The share of visitors who see these in order."),
                    ("sequence", "confidence", "The chance of the last step, given the others."),
                )
            ),
            build_bar_gauge(
                "Most surprising",
                "How far the use of these pages conflicts with the links between them.",
                "short",
                {PATTERN_LEGEND: select_top_ten(f"{select_pattern_metric('surprise')} > 0")},
            ),
            build_bar_gauge(
                "Furthest from their baselines",
                "The difference in support, up or down.",
                "percentunit",
                {PATTERN_LEGEND: select_top_ten(f"abs({support} - {baseline})")},
            ),
        ],
    }


def build_health_rows() -> dict[str, list[Panel]]:
    job = '{job="clicksift"}'
    watermark_lag = "time() - min(clicksift_watermark_timestamp_seconds > 0)"
    dropped = '{outcome=~"unparsed|late|duplicate"}'
    all_lines = sum_hourly_increase("lines", selector="")
    dropped_share = f"{sum_hourly_increase('lines', 'outcome', dropped)} / scalar({all_lines} > 0)"
    return {
        "Pipeline": [
            build_stat(
                "Processes down",
                "Those that miss scrapes.",
                "short",
                f"sum(1 - up{job})",
                critical_threshold=1,
            ),
            build_stat(
                "Behind the clock", "It grows while the logs are quiet, too.", "s", watermark_lag
            ),
            build_stat(
                "Undelivered alerts",
                "They are kept until a receiver takes them.",
                "short",
                f"{sum_metric('undelivered_alerts', selector='')} or vector(0)",
                critical_threshold=1,
            ),
            build_stat(
                "Sites left out",
                "Too many for series of their own.",
                "short",
                sum_metric("omitted_sites", selector=""),
            ),
            stack_series(
                build_time_series(
                    "Lines a second", "By outcome.", "short", {"{{outcome}}": LINE_RATE_QUERY}, 8
                )
            ),
            build_time_series(
                "Lines not used",
                "Their share of the last hour's.",
                "percentunit",
                {"{{outcome}}": dropped_share},
                8,
            ),
            build_time_series(
                "Hits waiting",
                "In the reorder buffers.",
                "short",
                {"hits": sum_metric("waiting_hits", selector="")},
                8,
            ),
            *(
                build_time_series(title, description, unit, {"{{instance}}": query}, 8)
                for title, description, unit, query in (
                    (
                        "CPU",
                        "100% is one core.",
                        "percentunit",
                        f"rate(process_cpu_seconds_total{job}[$__rate_interval])",
                    ),
                    ("Memory", "Resident.", "bytes", f"process_resident_memory_bytes{job}"),
                    (
                        "Age of the checkpoint",
                        "It grows while nothing changes.",
                        "s",
                        "time() - clicksift_checkpoint_timestamp_seconds",
                    ),
                )
            ),
        ],
        "Kafka workers": [
            build_time_series(
                "Unread records",
                "A record holds many lines.",
                "short",
                {"{{topic}}": sum_metric("kafka_lag_records", "topic", "")},
                8,
            ),
            stack_series(
                build_time_series(
                    "Partitions",
                    "How the work is shared.",
                    "short",
                    {"{{instance}}": "clicksift_kafka_partitions"},
                    8,
                )
            ),
            build_time_series(
                "Troubles an hour",
                "All but the odd rebalance should be zero.",
                "short",
                {
                    name.replace("_", " "): sum_hourly_increase(f"kafka_{name}", selector="")
                    for name in (
                        "rebalances",
                        "given_up_shippers",
                        "set_aside_records",
                        "overtaken_hits",
                    )
                },
                8,
            ),
        ],
        "clicksift watch": [
            build_time_series(
                "Logs",
                "Empty with Kafka, whose shippers serve no metrics.",
                "short",
                {
                    state: sum_metric(f"{state}_files", selector="")
                    for state in ("open", "unreadable")
                },
                24,
            )
        ],
    }


def render_dashboards() -> dict[str, str]:
    """Return the JSON text of each dashboard, keyed by file name."""
    dashboards = {
        "traffic": build_dashboard(
            "traffic", "traffic and journeys", build_traffic_rows(), by_site=True
        ),
        "requests": build_dashboard(
            "requests", "requests and funnels", build_request_rows(), by_site=True
        ),
        "patterns": build_dashboard(
            "patterns", "patterns and drift", build_pattern_rows(), by_site=True
        ),
        "health": build_dashboard("health", "pipeline health", build_health_rows(), by_site=False),
    }
    encoder = JSONEncoder(sort_keys=True, indent=1)
    return {
        f"{name}.json": encoder.encode(dashboard) + "\n" for name, dashboard in dashboards.items()
    }


if __name__ == "__main__":
    for name, text in render_dashboards().items():
        (OUTPUT_DIRECTORY / name).write_text(text)
