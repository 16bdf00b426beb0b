"""The health metrics that `watch` and the Kafka worker both export."""

from collections import Counter
from collections.abc import Iterable

from prometheus_client.core import Metric

from agents.metrics.families import create_counter, create_gauge, create_scalar_gauge
from agents.notify.sender import AlertSender

STALL_TIMEOUT_S = 120
"""/healthz fails once reading has made no progress for this long."""


def create_watermark_gauge(watermark: int) -> Metric:
    return create_scalar_gauge("watermark_timestamp_seconds", "The event time reached.", watermark)


def create_checkpoint_gauge(checkpoint_time: float) -> Metric:
    return create_scalar_gauge(
        "checkpoint_timestamp_seconds", "When state was last saved.", checkpoint_time
    )


def create_buffered_hits_gauge(hit_count: int) -> Metric:
    return create_scalar_gauge("waiting_hits", "Hits in the reorder buffer.", hit_count)


def collect_delivery_metrics(senders: Iterable[AlertSender]) -> list[Metric]:
    """Return the counts of undelivered alerts and failed attempts, summed by receiver."""
    pending_counts: Counter[str] = Counter()
    failure_counts: Counter[str] = Counter()
    for sender in senders:
        name = sender.receiver.name
        pending_counts[name] += len(sender.outbox.get_pending(name))
        failure_counts[name] += sender.failure_count
    pending = create_gauge("undelivered_alerts", "Alerts not yet sent to a receiver.", "receiver")
    failures = create_counter("delivery_failures", "Failed attempts to send an alert.", "receiver")
    for name, pending_count in pending_counts.items():
        pending.add_metric([name], pending_count)
        failures.add_metric([name], failure_counts[name])
    return [pending, failures]
