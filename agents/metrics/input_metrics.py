"""The metrics of a live pipeline's input."""

from collections import Counter
from collections.abc import Iterator
from operator import attrgetter

from prometheus_client.core import Metric

from agents.metrics.families import (
    create_counter,
    create_gauge,
    create_scalar_gauge,
    truncate_label,
)
from schemas.hits import LineOutcome
from schemas.input_status import InputStatus, NoticeKind

_SOURCE_GAUGES = (
    ("source_timestamp_seconds", "event_time", "The event time that a source has reached."),
    ("source_lag_seconds", "lag_s", "The longest delay that a source's delivery adds."),
    ("source_interval_seconds", "interval_s", "The learned interval between deliveries."),
    ("source_disorder_seconds", "disorder_s", "How far out of order a source's lines arrive."),
)


def collect_input_metrics(status: InputStatus) -> Iterator[Metric]:
    sources = {truncate_label(source.name): source for source in reversed(status.sources)}
    for name, attribute, description in _SOURCE_GAUGES:
        gauge = create_gauge(name, description, "source")
        for label, source in sources.items():
            gauge.add_metric([label], attrgetter(attribute)(source))
        yield gauge
    yield create_scalar_gauge("backlog_bytes", "Unread bytes of log files.", status.backlog_bytes)
    notices = create_gauge("input_notices", "Current notices on the input.", "kind")
    counts = Counter(notice.kind for notice in status.notices)
    for kind in NoticeKind:
        notices.add_metric([kind], counts[kind])
    yield notices
    duplicate_count = status.duplicate_corrections.outcomes.get(LineOutcome.DUPLICATE, 0)
    for name, description, value in (
        ("log_gaps", "Logs that disappeared with lines that may be unread.", status.gap_count),
        ("future_lines", "Lines whose future time was corrected.", status.corrected_line_count),
        ("duplicate_lines", "Lines that another source also holds.", duplicate_count),
    ):
        counter = create_counter(name, description)
        counter.add_metric([], value)
        yield counter
