"""A worker's metrics and health check. docs/kafka.md lists them.

Pipeline-wide metrics are exported only by the worker that runs the coordinator, and a site's
metrics only by the worker that analyzes it. Sums over all workers are therefore correct.
"""

import time
from collections.abc import Iterator
from functools import partial

from prometheus_client.core import Metric

from agents.kafka.worker import Worker
from agents.metrics import (
    MetricsExporter,
    create_counter,
    create_gauge,
    create_scalar_gauge,
    driver_health,
)
from agents.metrics.input_metrics import collect_input_metrics
from schemas.stats import LineStats
from schemas.times import MAX_WATERMARK
from stream.distributed.coordinator import Coordinator
from stream.distributed.routing import CONTROL_PARTITION, get_partition
from stream.distributed.task import ErrorCounter
from stream.pipeline.results import PipelineOverview

BROKER_TIMEOUT_S = 10
_ERROR_COUNTER_DESCRIPTIONS = {
    ErrorCounter.INVALID_RECORDS: "Undecodable or invalid records.",
    ErrorCounter.EXPIRED_SHIPPERS: "Shippers that timed out without ending their input.",
    ErrorCounter.LATE_HITS: "Hits that arrived behind the watermark.",
}


def get_unhealthy_reason(worker: Worker) -> str | None:
    """Return why `worker` is unhealthy, or None if it is healthy."""
    now = time.monotonic()
    if now - worker.last_broker_response_time > BROKER_TIMEOUT_S:
        return "the broker is not responding"
    if not worker.is_in_group:
        is_rejoining = now - worker.last_rebalance_time < worker.cluster.settings.kafka.takeover_s
        return None if is_rejoining and worker.rebalance_count else "not in the consumer group"
    for partition_id, runner in worker.runners.items():
        if runner.task.channel.gaps:
            return (
                f"{partition_id} is missing a message from {next(iter(runner.task.channel.gaps))}"
            )
        if (
            runner.task.offset < worker.end_offsets.get(partition_id, 0)
            and now - runner.last_progress_time > driver_health.STALL_TIMEOUT_S
        ):
            return f"reading {partition_id} has stalled"
    return None


def render_metrics(worker: Worker, exporter: MetricsExporter) -> bytes:
    """Return the body of /metrics for `worker`."""
    sites = [
        site.get_overview() for task in worker.get_analysis_tasks() for site in task.sites.values()
    ]
    coordinator = _find_coordinator(worker)
    line_stats = coordinator.status.line_stats if coordinator else LineStats()
    senders = [
        sender
        for task in worker.get_analysis_tasks()
        for sender in worker.senders[task.partition_id]
    ]
    is_healthy = not get_unhealthy_reason(worker)
    driver_metrics = [
        *_collect_partition_metrics(worker),
        *_collect_watermark_metrics(worker),
        *driver_health.collect_delivery_metrics(senders),
        *_collect_coordinator_metrics(coordinator),
        create_scalar_gauge("kafka_healthy", "1 while /healthz returns 200.", is_healthy),
    ]
    return exporter.render_metrics(
        PipelineOverview(worker.cluster.settings, line_stats, sites),
        driver_metrics,
        include_line_counts=bool(coordinator),
        owns_site=partial(_is_site_expected, worker),
    )


def _is_site_expected(worker: Worker, key: str) -> bool:
    """Return whether `worker` would analyze the site `key`.

    The unnamed site is expected only until the pipeline's first hit.
    """
    partition = get_partition(key, worker.cluster.partition_count)
    tasks = (
        task for task in worker.get_analysis_tasks() if task.partition_id.partition == partition
    )
    return any(key or not task.status.max_event_time for task in tasks)


def _find_coordinator(worker: Worker) -> Coordinator | None:
    runner = worker.runners.get(CONTROL_PARTITION)
    task = runner.task if runner and runner.is_restored else None
    return task if isinstance(task, Coordinator) else None


def _collect_partition_metrics(worker: Worker) -> Iterator[Metric]:
    labels = "topic", "partition"
    lag = create_gauge("kafka_lag_records", "Unread records of a partition.", *labels)
    checkpoint_times = [time.time()]
    for partition_id, runner in worker.runners.items():
        if runner.is_restored and partition_id in worker.end_offsets:
            name = worker.client.connection.add_prefix(partition_id.topic)
            lag_records = max(worker.end_offsets[partition_id] - runner.task.offset, 0)
            lag.add_metric([name, str(partition_id.partition)], lag_records)
        checkpoint_times.append(runner.checkpoint_time)
    for (name, partition_index), lag_records in worker.relay.lags.items():
        lag.add_metric([name, str(partition_index)], lag_records)
    rebalances = create_counter("kafka_rebalances", "Partition assignments received.")
    rebalances.add_metric([], worker.rebalance_count)
    yield from (lag, rebalances)
    yield create_scalar_gauge(
        "kafka_partitions", "Partitions assigned to this worker.", len(worker.runners)
    )
    yield driver_health.create_checkpoint_gauge(min(checkpoint_times))
    age_s = checkpoint_times[0] - min(checkpoint_times)
    yield create_scalar_gauge(
        "kafka_checkpoint_age_seconds", "The age of the oldest checkpoint.", age_s
    )


def _collect_watermark_metrics(worker: Worker) -> Iterator[Metric]:
    watermarks = [
        task.status.max_event_time + 1 if site.watermark == MAX_WATERMARK else site.watermark
        for task in worker.get_analysis_tasks()
        for site in task.sites.values()
        if site.watermark
    ]
    if watermarks:
        yield driver_health.create_watermark_gauge(min(watermarks))
        delay_s = time.time() - min(watermarks)
        yield create_scalar_gauge(
            "kafka_watermark_delay_seconds", "Wall-clock time minus the watermark.", delay_s
        )


def _collect_coordinator_metrics(coordinator: Coordinator | None) -> Iterator[Metric]:
    if coordinator:
        yield driver_health.create_buffered_hits_gauge(coordinator.pending_hit_count)
        yield from collect_input_metrics(coordinator.status.input_status)
        for error_counter, description in _ERROR_COUNTER_DESCRIPTIONS.items():
            family = create_counter(f"kafka_{error_counter}", description)
            family.add_metric([], coordinator.status.error_counts.get(error_counter, 0))
            yield family
