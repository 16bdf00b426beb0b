"""Reads the workers' results as of their last checkpoints. It writes nothing to Kafka."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from aiokafka import errors

from agents.kafka.checkpoints import CheckpointStore
from agents.kafka.client import KafkaClient
from agents.kafka.connection import RETRY_INTERVAL_S, WORKER_GROUP
from agents.kafka.session_reader import SessionTopicReader
from schemas.alerts import Alert
from schemas.batches import Activity
from schemas.hits import EMPTY_HITS
from schemas.kafka.messages import PipelineStatus
from schemas.kafka.wire import (
    PartitionId,
    Topic,
)
from schemas.stage_ids import StageId
from schemas.times import MAX_WATERMARK
from stream.distributed.snapshots import SnapshotAssembler
from stream.distributed.task import ClusterContext, Task
from stream.distributed.tasks.analyze import AnalysisTask, StatusStore
from stream.distributed.tasks.parse import ParseTask
from stream.distributed.tasks.sessionize import SessionTask
from stream.pipeline.embedded import Sink
from stream.pipeline.results import PipelineOverview

log = logging.getLogger("clicksift")


class ClusterResults(NamedTuple):
    """Local copies of all analysis tasks, restored from their checkpoints."""

    cluster: ClusterContext
    tasks: list[AnalysisTask]
    parse_tasks: Sequence[ParseTask] = ()
    """They hold the activity of declared robots, which is too large for the pipeline status."""

    def get_overview(self) -> PipelineOverview:
        status = max((task.status for task in self.tasks), key=lambda status: status.epoch)
        sites = [site.get_overview() for task in self.tasks for site in task.sites.values()]
        sites.sort(key=lambda site: site.key)
        robots = [p.robot_activity for task in self.parse_tasks for p in task.sites.values()]
        return PipelineOverview(
            self.cluster.settings, status.line_stats, sites, status.input_status, robots
        )

    def get_alerts(self, site: str) -> list[Alert]:
        (analyzed_site,) = (task.sites[site] for task in self.tasks if site in task.sites)
        return list(analyzed_site.output_state.alerts.values())

    def flush_sessions(self, sink: Sink, open_visits: Mapping[str, Activity]) -> None:
        """End the input of these copies with `open_visits`, and pass `sink` the new sessions."""
        for task in self.tasks:
            for key, site in task.sites.items():
                activity = _select_closing_activity(
                    open_visits.get(key, Activity()), site.watermark
                )
                sink.add(key, site.analysis.process(activity, MAX_WATERMARK))


async def load_latest_results(client: KafkaClient, cluster: ClusterContext) -> ClusterResults:
    return ClusterResults(
        cluster,
        await _restore_tasks(client, cluster, Topic.ACTIVITY, AnalysisTask),
        await _restore_tasks(client, cluster, Topic.LINES, ParseTask),
    )


async def wait_for_results(
    client: KafkaClient, cluster: ClusterContext, wait_s: int
) -> ClusterResults:
    """Return the results once they include all lines shipped so far.

    After `wait_s` seconds, or if no worker is running, warn and return the latest results.
    """
    line_partitions = [
        client.get_topic_partition(PartitionId(Topic.LINES, partition))
        for partition in range(cluster.partition_count)
    ]
    end_offsets = await client.get_end_offsets(line_partitions)
    deadline, tasks, stale_reason = time.monotonic() + wait_s, [], None

    def is_complete(status: PipelineStatus) -> bool:
        offsets = zip(status.line_offsets, line_partitions, strict=False)
        return status.is_caught_up and all(
            offset >= end_offsets[partition] for offset, partition in offsets
        )

    for partition in range(cluster.partition_count):
        task = AnalysisTask(cluster, PartitionId(Topic.ACTIVITY, partition))
        checkpoints = CheckpointStore(client, task)
        while (
            not is_complete(_read_status(assembler := await checkpoints.read_snapshots()))
            and not stale_reason
        ):
            if not await _has_workers(client):
                stale_reason = "No worker is running"
            elif time.monotonic() >= deadline:
                stale_reason = "The workers have not caught up with the shippers"
            else:
                await asyncio.sleep(RETRY_INTERVAL_S)
        task.restore(assembler.offset, assembler.iter_entries())
        tasks.append(task)
    if stale_reason:
        log.warning("%s, so these results are as of the last checkpoint.", stale_reason)
    return ClusterResults(
        cluster, tasks, await _restore_tasks(client, cluster, Topic.LINES, ParseTask)
    )


async def read_sessions(client: KafkaClient, results: ClusterResults, sink: Sink) -> None:
    """Pass `sink` each session that the `sessions` topic retains and `results` includes, once."""
    await SessionTopicReader().read_new_sessions(client, results.tasks, sink)


async def read_open_visits(client: KafkaClient, cluster: ClusterContext) -> dict[str, Activity]:
    """Return the result of `close_visits` for the checkpoints of the session tasks."""
    return close_visits(await _restore_tasks(client, cluster, Topic.HITS, SessionTask))


def close_visits(tasks: Sequence[SessionTask]) -> dict[str, Activity]:
    """Close every open visit of `tasks`, and return their activity by site key."""
    parts: dict[str, list[Activity]] = defaultdict(list)
    for task in tasks:
        for key, shard in task.sites.items():
            parts[key].append(shard.pipeline.process(EMPTY_HITS, (), MAX_WATERMARK))
    return {key: Activity.join(activities) for key, activities in parts.items()}


def _select_closing_activity(activity: Activity, watermark: int) -> Activity:
    """Return the sessions and visit reports of `activity` that an analysis at `watermark` lacks.

    Tasks checkpoint independently, so a visit that is open in one may be closed in the other.
    """
    sessions, reports = activity.sessions, activity.reports
    return Activity(
        sessions[np.flatnonzero(sessions.rows["closed_at"] >= watermark)],
        reports=reports[np.flatnonzero(reports.rows["event_time"] >= watermark)],
    )


async def _restore_tasks[T: Task[Any]](
    client: KafkaClient, cluster: ClusterContext, topic: Topic, task_type: type[T]
) -> list[T]:
    """Return a copy of the task of each partition of `topic`, restored from its checkpoint."""
    tasks = [task_type(cluster, PartitionId(topic, n)) for n in range(cluster.partition_count)]
    for task in tasks:
        await CheckpointStore(client, task).restore_task()
    return tasks


def _read_status(assembler: SnapshotAssembler) -> PipelineStatus:
    """Return the pipeline status in the snapshots of `assembler`, without restoring the sites."""
    status_store = StatusStore()
    rows = [
        entry[2:]
        for entry in assembler.iter_entries()
        if entry[:2] == (None, StageId.PIPELINE_STATUS)
    ]
    status_store.restore((table, key, value) for table, key, value in rows if value)
    return status_store.status.value


async def _has_workers(client: KafkaClient) -> bool:
    """Return whether the workers' consumer group has members, or True if that is unknown."""
    try:
        (response,) = await client.admin.describe_consumer_groups(
            [client.connection.add_prefix(WORKER_GROUP)]
        )
    except errors.KafkaError:
        return True
    return any(code or members for code, _, _, _, _, members, *_ in response.groups)
