"""Prometheus metrics of a running pipeline, as listed in docs/metrics.md.

For any log, the set of series is bounded and stable between scrapes. A scrape only reads counts:
patterns are measured on a background thread, at most once per slide.
"""

from agents.metrics.exporter import MetricsExporter, render_metrics_once
from agents.metrics.families import create_counter, create_gauge, create_scalar_gauge

__all__ = [
    "MetricsExporter",
    "create_counter",
    "create_gauge",
    "create_scalar_gauge",
    "render_metrics_once",
]
