"""A worker runs the tasks of its assigned partitions until a signal or a failure.

All access to tasks is on one event loop. At each rebalance all state is dropped and restored from
the snapshots. Any unexpected error ends the worker, for a supervisor to restart it.
"""

import asyncio
import logging
import signal
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any

from agents.jit_warmup import compile_kernels
from agents.kafka.client import InputRecord, KafkaClient
from agents.kafka.faust_app import FaustConsumer
from agents.kafka.partition import PartitionRunner
from agents.kafka.relay import InputTopicRelay
from agents.notify.receivers import Receiver
from agents.notify.sender import AlertSender
from agents.pacing import DELIVERY_INTERVAL_S
from schemas.kafka.messages import TICK_INTERVAL_S, ClockTick
from schemas.kafka.wire import OutputRecord, PartitionId, Topic, encode_record
from stream.distributed.task import ClusterContext, Task
from stream.distributed.tasks.analyze import AnalysisTask
from stream.distributed.topology import TASK_CLASSES

CHECKPOINT_POLL_INTERVAL_S = 0.25
DIRECT_READ_DELAY_S = 5
"""If Faust delivers none of a partition's unread records for this long, they are read directly."""
LAG_THRESHOLD_RECORDS = 4
SHUTDOWN_TIMEOUT_S = 10

log = logging.getLogger("clicksift")


class Worker:
    """Runs a `PartitionRunner` for each assigned partition, the relay, ticks and alert delivery."""

    def __init__(
        self,
        client: KafkaClient,
        cluster: ClusterContext,
        receivers: Sequence[Receiver],
        *,
        skip_expired: bool,
    ) -> None:
        self.client, self.cluster = client, cluster
        self.runners: dict[PartitionId, PartitionRunner] = {}
        self.senders: dict[PartitionId, list[AlertSender]] = {}
        """For each assigned analysis task, the sender from its outbox to each receiver."""
        self.end_offsets: dict[PartitionId, int] = {}
        self.relay = InputTopicRelay(client, cluster)
        self.rebalance_count = 0
        self.is_in_group = False
        self.last_broker_response_time = self.last_rebalance_time = time.monotonic()
        self._receivers, self._skip_expired = receivers, skip_expired
        self._consumer = FaustConsumer(client.connection, self)
        self._loop = asyncio.get_running_loop()
        self._exit_future: asyncio.Future[None] = self._loop.create_future()
        self._jobs: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        """Run until SIGINT or SIGTERM, then checkpoint and leave the group. Raise job errors."""
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            self._loop.add_signal_handler(signal_number, self._request_exit, None)
        self._start_job(self._join_group())
        for step, interval_s in (
            (self._write_ticks, TICK_INTERVAL_S),
            (self._poll_end_offsets, TICK_INTERVAL_S),
            (self._save_due_checkpoints, CHECKPOINT_POLL_INTERVAL_S),
            (self._deliver_alerts, DELIVERY_INTERVAL_S),
        ):
            self._start_job(_run_periodically(step, interval_s))
        try:
            await self._exit_future
            try:
                await asyncio.wait_for(
                    self._save_checkpoints(list(self.runners.values())), SHUTDOWN_TIMEOUT_S
                )
            except TimeoutError:
                log.warning(
                    "Stopping without a last checkpoint, which took over %d s. "
                    "Nothing is lost: the next worker reads those records again.",
                    SHUTDOWN_TIMEOUT_S,
                )
        finally:
            self.on_partitions_revoked()
            for job in self._jobs:
                job.cancel()
            self._start_job(self._consumer.leave_group())
            # The relay leaves its own consumer group when its job is cancelled.
            await asyncio.wait(self._jobs, timeout=SHUTDOWN_TIMEOUT_S)

    async def process_record(self, partition_id: PartitionId, record: InputRecord) -> None:
        if runner := self.runners.get(partition_id):
            await runner.process_record(record)

    def on_partitions_assigned(self, partition_ids: set[PartitionId]) -> None:
        self.on_partitions_revoked()
        tasks = [self._create_task(partition_id) for partition_id in sorted(partition_ids)]
        self.runners = {
            task.partition_id: PartitionRunner(self.client, task, skip_expired=self._skip_expired)
            for task in tasks
        }
        self.senders = {
            task.partition_id: [AlertSender(receiver, task.outbox) for receiver in self._receivers]
            for task in tasks
            if isinstance(task, AnalysisTask)
        }
        self.rebalance_count += 1
        self.is_in_group = True
        log.info("Assigned %d partitions.", len(partition_ids))

    def on_partitions_revoked(self) -> None:
        for runner in self.runners.values():
            runner.is_revoked = True
        self.runners, self.senders, self.end_offsets = {}, {}, {}
        self.is_in_group, self.last_rebalance_time = False, time.monotonic()

    def on_error(self, error: BaseException) -> None:
        """End the worker with `error`. This may be called from any thread."""
        self._loop.call_soon_threadsafe(self._request_exit, error)

    def get_analysis_tasks(self) -> list[AnalysisTask]:
        """Return the assigned analysis tasks that have been restored."""
        tasks = (runner.task for runner in self.runners.values() if runner.is_restored)
        return [task for task in tasks if isinstance(task, AnalysisTask)]

    async def _join_group(self) -> None:
        await asyncio.to_thread(compile_kernels)
        self._start_job(self.relay.run())
        await self._consumer.start()

    def _request_exit(self, error: BaseException | None) -> None:
        if self._exit_future.done():
            return
        if error is None:
            self._exit_future.set_result(None)
        else:
            self._exit_future.set_exception(error)

    def _create_task(self, partition_id: PartitionId) -> Task[Any]:
        if partition_id.topic is Topic.ACTIVITY:
            receiver_names = [receiver.name for receiver in self._receivers]
            return AnalysisTask(self.cluster, partition_id, receiver_names)
        return TASK_CLASSES[partition_id.topic](self.cluster, partition_id)

    def _start_job(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Run `coroutine` in the background. An error in it ends the worker."""

        def on_job_done(job: asyncio.Task[None]) -> None:
            self._jobs.discard(job)
            if not job.cancelled() and (error := job.exception()):
                self._request_exit(error)

        self._jobs.add(job := asyncio.create_task(coroutine))
        job.add_done_callback(on_job_done)

    async def _write_ticks(self) -> None:
        assigned = [
            partition_id for partition_id in self.runners if partition_id.topic is Topic.LINES
        ]
        await self.client.write(
            OutputRecord(partition_id, encode_record(ClockTick())) for partition_id in assigned
        )

    async def _poll_end_offsets(self) -> None:
        """Fetch the end offsets, which also checks the broker, and read stalled partitions."""
        assigned = dict(self.runners)
        partition_ids = {
            self.client.get_topic_partition(partition_id): partition_id
            for partition_id in (*assigned, PartitionId(Topic.SETUP, 0))
        }
        end_offsets = await self.client.get_end_offsets(list(partition_ids))
        self.last_broker_response_time = now = time.monotonic()
        self.end_offsets = {partition_ids[partition]: end for partition, end in end_offsets.items()}
        for partition_id, runner in assigned.items():
            end_offset = self.end_offsets[partition_id]
            is_stalled = now - runner.last_progress_time > DIRECT_READ_DELAY_S
            if runner.task.offset < end_offset and is_stalled and not runner.is_busy:
                self._start_job(runner.catch_up(end_offset))

    async def _save_due_checkpoints(self) -> None:
        is_lagging = any(
            self.end_offsets.get(partition_id, 0) - runner.task.offset > LAG_THRESHOLD_RECORDS
            for partition_id, runner in self.runners.items()
        )
        runners = self.runners.values()
        await self._save_checkpoints(
            [runner for runner in runners if runner.is_checkpoint_due(is_lagging=is_lagging)]
        )

    async def _save_checkpoints(self, runners: list[PartitionRunner]) -> None:
        saved_offsets = await asyncio.gather(*(runner.save_checkpoint() for runner in runners))
        offsets = {
            self.client.get_topic_partition(runner.task.partition_id): offset
            for runner, offset in zip(runners, saved_offsets, strict=True)
            if offset is not None and not runner.is_revoked
        }
        if offsets:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._consumer.commit_offsets(offsets), SHUTDOWN_TIMEOUT_S)

    async def _deliver_alerts(self) -> None:
        async def send_and_checkpoint(partition_id: PartitionId, sender: AlertSender) -> None:
            if await sender.send_pending() and (runner := self.runners.get(partition_id)):
                runner.request_checkpoint()

        deliveries = [
            send_and_checkpoint(task.partition_id, sender)
            for task in self.get_analysis_tasks()
            for sender in self.senders[task.partition_id]
        ]
        await asyncio.gather(*deliveries)


async def _run_periodically(step: Callable[[], Awaitable[None]], interval_s: float) -> None:
    while True:
        await step()
        await asyncio.sleep(interval_s)
