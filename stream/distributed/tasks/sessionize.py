"""The task of a partition of `hits`: it sessionizes one shard of the visitors.

Hits arrive partitioned by client, which spreads them evenly over the reorder buffers. A visit can
span clients with one user agent, so released hits move to the partition of their platform. A
release is one epoch ahead of the sessionizer, so everything arrives before it is needed. Format
version 1 kept a site without visitor ids by client: its open visits move with the first command.
"""

from collections import defaultdict
from functools import partial

import numpy as np
from msgspec import msgpack

from schemas.batches import Activity
from schemas.hits import EMPTY_HITS, Hits, PackedHits
from schemas.kafka.messages import (
    ActivityBatch,
    AdvanceCommand,
    EpochAck,
    EpochStart,
    ParsedHits,
    VisitTransfer,
)
from schemas.kafka.wire import PartitionId, Topic
from schemas.settings.pipeline import Settings
from schemas.stage_ids import StageId
from schemas.times import MAX_WATERMARK, MIN_WATERMARK
from stream.core.cipher import Cipher
from stream.core.reorder import ReorderBuffer
from stream.core.stage import Stage, StageGroup
from stream.distributed import routing
from stream.distributed.task import ClusterContext, ErrorCounter, Task
from stream.pipeline.session_pipeline import SessionPipeline
from stream.sessions.visit_store import SerializedVisit

BACKLOG_HIT_COUNT = 20_000

type Visits = list[SerializedVisit]
_VISITS_DECODER = msgpack.Decoder(Visits)


class ShardProgress(Stage):
    """Whether a shard is partitioned by platform, and how far its hits are released."""

    def __init__(self) -> None:
        super().__init__()
        self.is_partitioned_by_platform = self.declare_value("is_partitioned_by_platform", False)
        self.released_before = self.declare_value("released_before", MIN_WATERMARK)


class SessionShard(StageGroup):
    """One site's visitors in one partition."""

    def __init__(self, settings: Settings, cipher: Cipher) -> None:
        self.pipeline = SessionPipeline(settings, cipher)
        self.reorder = ReorderBuffer(cipher)
        self.progress = ShardProgress()

    def get_stages(self) -> dict[StageId, Stage]:
        return self.pipeline.get_stages() | {
            StageId.REORDER_BUFFER: self.reorder,
            StageId.SESSION_SHARD: self.progress,
        }


class SessionTask(Task[SessionShard]):
    """Buffers parsed hits, and sessionizes them as the coordinator commands."""

    decoder = msgpack.Decoder(ParsedHits | VisitTransfer | EpochStart)

    def __init__(self, cluster: ClusterContext, partition_id: PartitionId) -> None:
        super().__init__(cluster, partition_id)
        self._activity: dict[int, dict[str, list[Activity]]] = defaultdict(dict)
        """The output of the current message, by destination partition and site key."""

    def create_site(self, key: str, settings: Settings) -> SessionShard:
        return SessionShard(settings, Cipher(self.cluster.secret))

    @property
    def has_backlog(self) -> bool:
        return (
            sum(shard.reorder.buffered_count for shard in self.sites.values()) > BACKLOG_HIT_COUNT
        )

    def handle_message(
        self, message: ParsedHits | VisitTransfer | EpochStart, timestamp: int
    ) -> None:
        self._activity.clear()
        ack = None
        if isinstance(message, ParsedHits):
            for site, packed in message.hits.items():
                self._buffer_hits(site, Hits.unpack(packed))
        elif isinstance(message, VisitTransfer):
            if visits := _VISITS_DECODER.decode(message.visits):
                self.get_or_create_site(message.site).pipeline.sessionizer.import_visits(visits)
            self._enqueue_hits(message.site, Hits.unpack(message.hits))
        else:
            samples = {
                site: self._execute_command(site, command)
                for site, command in message.commands.items()
            }
            session_stats = {
                site: self.sites[site].pipeline.sessionizer.get_stats() for site in samples
            }
            ack = EpochAck(samples, session_stats, dict(self.registry.error_counts))
        for partition, by_site in self._activity.items():
            activity = {site: Activity.join(parts) for site, parts in by_site.items()}
            self.send_message(PartitionId(Topic.ACTIVITY, partition), ActivityBatch(activity))
        if ack:
            self.send_message(routing.CONTROL_PARTITION, ack)

    def _buffer_hits(self, site: str, hits: Hits) -> None:
        """Add `hits` to the reorder buffer of `site`, and count those behind the released time."""
        shard = self.get_or_create_site(site)
        self._route_hits(site, shard.reorder.process(hits, MIN_WATERMARK))
        late_mask = hits.rows["event_time"] < shard.progress.released_before.value
        self.count_error(ErrorCounter.LATE_HITS, int(np.count_nonzero(late_mask)))

    def _execute_command(self, site: str, command: AdvanceCommand) -> PackedHits:
        """Execute `command` for `site`, and return the sample of hits that it requests."""
        shard = self.get_or_create_site(site)
        progress = shard.progress
        self._collect_activity(
            site, shard.pipeline.process(EMPTY_HITS, command.profiles, command.watermark)
        )
        if command.partition_by_platform and not progress.is_partitioned_by_platform.value:
            progress.is_partitioned_by_platform.set(True)
            get_partition = partial(
                routing.get_partition, partition_count=self.cluster.partition_count
            )
            visits_by_partition = shard.pipeline.sessionizer.export_visits(
                get_partition, self.partition_id.partition
            )
            for partition, visits in sorted(visits_by_partition.items()):
                self._send_transfer(site, partition, EMPTY_HITS, visits)
            self._route_hits(site, shard.pipeline.profile_buffer.process(EMPTY_HITS, MAX_WATERMARK))
        released = shard.reorder.process(EMPTY_HITS, command.release_before)
        if MIN_WATERMARK < command.release_before < MAX_WATERMARK:
            released_before = max(command.release_before, progress.released_before.value)
            progress.released_before.set(released_before)
        self._route_hits(site, released)
        if command.sample_from is None:
            return EMPTY_HITS.pack()
        return released[released.count_before(command.sample_from) :].compact().pack()

    def _route_hits(self, site: str, hits: Hits) -> None:
        """Enqueue the released `hits` here, or transfer those that belong to another partition."""
        if not len(hits) or not self.sites[site].progress.is_partitioned_by_platform.value:
            self._enqueue_hits(site, hits)
            return
        partitions = routing.partition_by_platform(hits, self.cluster.partition_count)
        for partition, shard in routing.split_by_partition(hits, partitions):
            if partition == self.partition_id.partition:
                self._enqueue_hits(site, shard)
            else:
                self._send_transfer(site, partition, shard, [])

    def _send_transfer(self, site: str, partition: int, hits: Hits, visits: Visits) -> None:
        self.send_message(
            PartitionId(Topic.HITS, partition),
            VisitTransfer(site, hits.pack(), msgpack.encode(visits)),
        )

    def _enqueue_hits(self, site: str, hits: Hits) -> None:
        """Pass `hits` to the pipeline, which buffers them until a watermark or overflow."""
        if len(hits):
            self._collect_activity(
                site, self.get_or_create_site(site).pipeline.process(hits, (), MIN_WATERMARK)
            )

    def _collect_activity(self, site: str, activity: Activity) -> None:
        if activity:
            partition = routing.get_partition(site, self.cluster.partition_count)
            self._activity[partition].setdefault(site, []).append(activity)
