"""The single task of the `control` topic: it advances event time and profiles the sites.

Event time advances in epochs. An epoch is one `EpochStart` to each partition of `hits`, one
`EpochAck` from each, and one `EpochEnd` to each partition of `activity`. The number of records that
carry watermarks is therefore linear in the partition count, not quadratic. Only one epoch is in
progress at a time, which also keeps the session tasks from running far ahead of the others.
"""

from collections import defaultdict

from msgspec import Struct, msgpack

from schemas.hits import Hits
from schemas.kafka.messages import (
    AdvanceCommand,
    EpochAck,
    EpochEnd,
    EpochStart,
    ParseReport,
    PipelineStatus,
)
from schemas.kafka.wire import PartitionId, Topic
from schemas.settings.pipeline import Settings
from schemas.stage_ids import StageId
from schemas.stats import SessionizerStats, sum_sessionizer_stats
from schemas.times import MAX_WATERMARK, MIN_WATERMARK
from stream.core.cipher import Cipher
from stream.core.stage import Stage
from stream.core.state import Table
from stream.distributed.routing import get_partition
from stream.distributed.site_coordinator import SiteCoordinator
from stream.distributed.task import ClusterContext, Task
from stream.distributed.watermark_aggregator import WatermarkAggregator, WatermarkTarget


class EpochState(Struct, forbid_unknown_fields=True):
    """The coordinator's state between messages."""

    status: PipelineStatus
    commands: dict[str, AdvanceCommand] = {}
    """The commands of the epoch in progress, or none between epochs."""
    is_behind: bool = False
    """True if the last epoch stopped before its target watermark."""
    is_closing: bool = False
    """True once the input has ended and the last finite watermark has passed every stage."""
    error_counts: list[dict[str, int]] = []


class EpochTracker(Stage):
    """Stores the `EpochState`, and the acknowledgements received for the current epoch."""

    def __init__(self) -> None:
        super().__init__()
        self.acks: Table[int, EpochAck] = self.declare_table("acks", EpochAck)
        self.state = self.declare_value("state", EpochState(PipelineStatus()))


class Coordinator(Task[SiteCoordinator]):
    """Turns the parse tasks' reports into epochs, and announces the end of each."""

    decoder = msgpack.Decoder(ParseReport | EpochAck)

    def __init__(self, cluster: ClusterContext, partition_id: PartitionId) -> None:
        super().__init__(cluster, partition_id)
        self.watermark_aggregator = WatermarkAggregator(cluster.settings, cluster.partition_count)
        self.epochs = EpochTracker()

    def get_stages(self) -> dict[StageId, Stage]:
        return super().get_stages() | {
            StageId.WATERMARK_AGGREGATOR: self.watermark_aggregator,
            StageId.EPOCHS: self.epochs,
        }

    def create_site(self, key: str, settings: Settings) -> SiteCoordinator:
        return SiteCoordinator(settings, key, Cipher(self.cluster.secret))

    @property
    def status(self) -> PipelineStatus:
        return self.epochs.state.value.status

    @property
    def pending_hit_count(self) -> int:
        """The number of hits in the reorder buffers of all session tasks."""
        return sum(site.histogram.hit_count for site in self.sites.values())

    def handle_message(self, message: ParseReport | EpochAck, timestamp: int) -> None:
        if isinstance(message, ParseReport):
            self.watermark_aggregator.add_report(message)
            for site, counts in message.hit_counts.items():
                self.get_or_create_site(site, counts.site_hosts).add_hit_counts(counts)
        else:
            self.epochs.acks.put(len(self.epochs.acks), message)
            if len(self.epochs.acks) == self.cluster.partition_count:
                self._finish_epoch()
        if not self.epochs.state.value.commands:
            self._start_epoch()

    def _start_epoch(self) -> None:
        """Start an epoch if a site needs a command, else announce any advance of broker time."""
        state = self.epochs.state.edit()
        target = self.watermark_aggregator.compute_target(self.pending_hit_count)
        state.is_closing &= target.has_input_ended
        commands = self._plan_commands(target)
        if target.has_input_ended and not state.is_closing and not commands:
            state.is_closing = True
            self.watermark_aggregator.reset_grace_period()
            commands = self._plan_commands(target)
        if not commands and self.watermark_aggregator.broker_time == state.status.broker_time:
            return
        was_behind = state.is_behind
        state.is_behind = any(
            command.release_before not in (MIN_WATERMARK, target.watermark)
            for command in commands.values()
        )
        is_finishing = target.has_input_ended and bool(commands)
        is_caught_up = not (target.has_backlog or was_behind or state.is_behind or is_finishing)
        error_counts = [dict(self.registry.error_counts), *state.error_counts]
        state.status = self.watermark_aggregator.build_status(
            state.status.epoch + 1, is_caught_up, error_counts
        )
        state.commands = commands
        if commands:
            for partition in range(self.cluster.partition_count):
                self.send_message(PartitionId(Topic.HITS, partition), EpochStart(commands))
        else:
            self._send_epoch_end({})

    def _plan_commands(self, target: WatermarkTarget) -> dict[str, AdvanceCommand]:
        """Return the next command towards `target` for each site that needs one, by site key."""
        watermark = MAX_WATERMARK if self.epochs.state.value.is_closing else target.watermark
        commands = {}
        for key, site in sorted(self.sites.items()):
            overflow_watermark = site.get_overflow_watermark(self.cluster.partition_count)
            if command := site.plan_command(max(watermark or 0, overflow_watermark or 0)):
                commands[key] = command
        return commands

    def _finish_epoch(self) -> None:
        """Pass the samples in the acknowledgements to the profilers, and send `EpochEnd`."""
        state, ack_table = self.epochs.state.edit(), self.epochs.acks
        acks = [ack_table.remove(key) for key in sorted(ack_table)]
        sites = {}
        for key, command in state.commands.items():
            if command.sample_from is not None:
                samples = [Hits.unpack(ack.samples[key]) for ack in acks]
                self.sites[key].process_samples([hits for hits in samples if len(hits)], command)
            session_stats = sum_sessionizer_stats([ack.session_stats[key] for ack in acks])
            sites[key] = command.watermark, session_stats
        state.commands, state.error_counts = {}, [ack.error_counts for ack in acks]
        self._send_epoch_end(sites)

    def _send_epoch_end(self, sites: dict[str, tuple[int, SessionizerStats]]) -> None:
        """Send each analysis task the pipeline status, and the entries of `sites` that it owns."""
        sites_by_partition: dict[int, dict[str, tuple[int, SessionizerStats]]] = defaultdict(dict)
        for key, site_progress in sites.items():
            partition = get_partition(key, self.cluster.partition_count)
            sites_by_partition[partition][key] = site_progress
        for partition in range(self.cluster.partition_count):
            epoch_end = EpochEnd(self.status, sites_by_partition[partition])
            self.send_message(PartitionId(Topic.ACTIVITY, partition), epoch_end)
