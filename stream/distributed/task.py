"""The base class of tasks. A task is the stages that read one partition, and their state.

A task's output records are a function of its input records. It reads time only from records, so a
task restored from any snapshot reproduces its earlier output.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import Any, ClassVar, NamedTuple

from msgspec import msgpack, structs

from schemas.errors import UserError
from schemas.kafka.messages import Message, SiteHosts
from schemas.kafka.wire import (
    OutputRecord,
    PartitionId,
    UndecodableError,
    decode_record,
    get_record_version,
)
from schemas.settings.pipeline import Settings
from schemas.stage_ids import StageId
from stream.core.stage import Stage, StageGroup
from stream.core.state import Table
from stream.distributed.channel import FRAME_DECODER, SequencedChannel
from stream.migrations import migrate_message

type SnapshotEntry = tuple[str | None, str, str, bytes, bytes | None]
"""A site key (None for the task's own stages), a stage id, and one change of that stage."""


class ErrorCounter(StrEnum):
    """The counters of abnormal events. The values are stored, and are part of metric names."""

    INVALID_RECORDS = "set_aside_records"
    EXPIRED_SHIPPERS = "given_up_shippers"
    LATE_HITS = "overtaken_hits"


class ClusterContext(NamedTuple):
    """The settings, partition count and visitor key with which a worker runs its tasks."""

    settings: Settings
    partition_count: int
    secret: bytes


class SiteRegistry(Stage):
    """The keys and hosts of a task's sites, and the task's error counts."""

    def __init__(self) -> None:
        super().__init__()
        self.site_hosts: Table[str, SiteHosts] = self.declare_table("site_hosts", SiteHosts)
        self.error_counts: Table[str, int] = self.declare_table("error_counts", int)


class Task[SiteState](StageGroup):
    """Processes one partition. `sites` holds the state of each site key in the input.

    Subclasses set `decoder`, and implement `handle_message` and `create_site`.
    """

    decoder: ClassVar[msgpack.Decoder[Any]]

    def __init__(self, cluster: ClusterContext, partition_id: PartitionId) -> None:
        self.cluster, self.partition_id = cluster, partition_id
        self.offset = 0
        """The offset of the next input record to read."""
        self.channel = SequencedChannel(partition_id)
        self.registry = SiteRegistry()
        self.sites: dict[str, SiteState] = {}
        self.warnings: list[str] = []
        """The warnings for the user that the last record caused."""
        self._output: list[OutputRecord] = []

    @property
    def has_backlog(self) -> bool:
        """True while much of the state is transient, so that frequent snapshots would be wasted."""
        return False

    def get_stages(self) -> dict[StageId, Stage]:
        return {StageId.CHANNEL: self.channel, StageId.SITE_REGISTRY: self.registry}

    def process_record(
        self, offset: int, timestamp: int, value: bytes | None
    ) -> list[OutputRecord]:
        """Process the record `value`, with its broker `timestamp`, and return the records to write.

        A record whose `offset` has already been processed is ignored.
        """
        if offset < self.offset:
            return []
        self.offset, self._output, self.warnings = offset + 1, [], []
        try:
            message = self.decode_message(value)
        except UndecodableError:
            self.reject_record("not a record that Clicksift writes to this topic")
        else:
            if message is not None:
                self.handle_message(message, timestamp)
        return self._output

    def decode_message(self, value: bytes | None) -> Any:
        """Return the message that the record `value` completes, or None if it completes none."""
        payload = self.channel.accept_frame(decode_record(value, FRAME_DECODER))
        if payload is None:
            return None
        return self.decoder.decode(migrate_message(get_record_version(value), payload))

    def handle_message(self, message: Any, timestamp: int) -> None:
        """Process `message`, whose record has the broker `timestamp`."""
        raise NotImplementedError

    def create_site(self, key: str, settings: Settings) -> SiteState:
        """Return the initial state of the site `key`."""
        raise NotImplementedError

    def get_site_stages(self, site: SiteState) -> dict[StageId, Stage]:
        """Return the stages of `site`. Override this unless `site` is a `StageGroup`."""
        assert isinstance(site, StageGroup)
        return site.get_stages()

    def reject_record(self, reason: str) -> None:
        """Count the current record as invalid."""
        self.count_error(ErrorCounter.INVALID_RECORDS)

    def count_error(self, counter: ErrorCounter, increment: int = 1) -> None:
        if increment:
            self.registry.error_counts.increment(counter.value, increment)

    def send_message(self, destination: PartitionId, message: Message) -> None:
        """Output `message` to `destination`, with the next sequence number."""
        self._output += self.channel.encode_message(destination, message)

    def publish_record(self, record: OutputRecord) -> None:
        """Output `record` without a sequence number, for external consumers."""
        self._output.append(record)

    def get_or_create_site(self, key: str, site_hosts: SiteHosts = ()) -> SiteState:
        """Return the state of site `key`. For a new one, `site_hosts` replaces `settings.site`."""
        if key not in self.sites:
            settings = self.cluster.settings
            self.registry.site_hosts.put(key, site_hosts)
            site_settings = structs.replace(settings, site=site_hosts or settings.site)
            self.sites[key] = self.create_site(key, site_settings)
        return self.sites[key]

    def take_changes(self, *, full: bool) -> list[SnapshotEntry]:
        """Return the changes since the last call or, if `full`, the whole state."""
        return [
            (key, stage_id, *change)
            for key, stage_id, stage in self._iter_stages()
            for change in stage.take_changes(full=full)
        ]

    def restore(self, offset: int, entries: Iterable[SnapshotEntry]) -> None:
        """Load `entries` into this new task, which resumes at the input `offset`."""
        self.offset = offset
        saved: dict[tuple[str | None, str], list[tuple[str, bytes, bytes]]] = defaultdict(list)
        for key, stage_id, table, entry, value in entries:
            assert value is not None
            saved[key, stage_id].append((table, entry, value))
        self._restore_stage(
            StageId.SITE_REGISTRY, self.registry, saved.pop((None, StageId.SITE_REGISTRY), [])
        )
        for key, site_hosts in list(self.registry.site_hosts.items()):
            self.get_or_create_site(key, site_hosts)
        for key, stage_id, stage in self._iter_stages():
            if (key, stage_id) in saved:
                self._restore_stage(stage_id, stage, saved.pop((key, stage_id)))
        if unclaimed := {stage_id for _, stage_id in saved}:
            raise self._build_restore_error(f"unknown stage {min(unclaimed)!r}")

    def _restore_stage(
        self, stage_id: str, stage: Stage, entries: list[tuple[str, bytes, bytes]]
    ) -> None:
        try:
            stage.restore(entries)
        except (LookupError, ValueError) as error:
            raise self._build_restore_error(f"stage {stage_id}: {error}") from error

    def _build_restore_error(self, reason: str) -> UserError:
        return UserError(
            f"the snapshot of {self.partition_id} cannot be restored ({reason}); "
            "run the Clicksift version that wrote it, or use a new --topic-prefix"
        )

    def _iter_stages(self) -> Iterator[tuple[str | None, str, Stage]]:
        for stage_id, stage in self.get_stages().items():
            yield None, stage_id, stage
        for key, site in self.sites.items():
            for stage_id, stage in self.get_site_stages(site).items():
                yield key, stage_id, stage
