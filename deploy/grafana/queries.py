"""PromQL fragments shared by the dashboards.

Per-site queries drop the `instance` label, so a series continues when its site moves to another
worker. Sessions are counted once per slide, so they are shown per hour.
"""

from deploy.grafana.panels import Queries

SITE_SELECTOR = '{site=~"$site"}'
_ERROR_SELECTOR = '{site=~"$site",status=~"4xx|5xx"}'
PATTERN_LEGEND = "{{pattern}} ({{site}})"
STEP_LEGEND = "{{journey}} {{step}}: {{item}} ({{site}})"


def sum_metric(metric: str, by: str = "", selector: str = SITE_SELECTOR) -> str:
    return f"sum by ({by}) (clicksift_{metric}{selector})"


def sum_hourly_increase(metric: str, by: str = "", selector: str = SITE_SELECTOR) -> str:
    return f"sum by ({by}) (increase(clicksift_{metric}_total{selector}[1h]))"


def sum_request_rate(series: str, by: str, selector: str = SITE_SELECTOR) -> str:
    return f"sum by ({by}) (rate(clicksift_{series}{selector}[15m]))"


def compute_percentile(percent: int, prefix: str, by: str) -> str:
    buckets = sum_request_rate(f"{prefix}_duration_seconds_bucket", f"{by}, le")
    return f"histogram_quantile({percent / 100}, {buckets})"


def divide_queries(numerator: str, denominator: str) -> str:
    return f"{numerator} / ({denominator} > 0)"


def select_pattern_metric(metric: str, selector: str = SITE_SELECTOR) -> str:
    return f"max by (site, kind, pattern) (clicksift_pattern_{metric}{selector})"


def select_top_ten(query: str) -> str:
    return f"sort_desc(topk(10, {query}))"


def build_top_pattern_queries(measure: str, kind: str) -> Queries:
    """Query `measure` for the ten patterns of `kind` with the most support over the time range."""
    selector = f'{{site=~"$site",kind="{kind}"}}'
    support = f"avg_over_time(clicksift_pattern_support_ratio{selector}[$__range] @ end())"
    top_patterns = f"topk(10, max by (site, kind, pattern) ({support}))"
    return {
        PATTERN_LEGEND: f"{select_pattern_metric(f'{measure}_ratio', selector)} and {top_patterns}"
    }


LINE_RATE_QUERY = "sum by (outcome) (rate(clicksift_lines_total[$__rate_interval]))"
ROUTE_ERROR_QUERY = divide_queries(
    sum_request_rate("route_requests_total", "site, route", _ERROR_SELECTOR),
    sum_request_rate("route_requests_total", "site, route"),
)
