"""Reads the `sessions` topic, continuing where the previous call stopped."""

from contextlib import aclosing, suppress

from msgspec import msgpack

from agents.kafka.client import KafkaClient, OffsetExpiredError
from schemas.kafka.messages import ClosedSessions
from schemas.kafka.wire import (
    PartitionId,
    Topic,
    UndecodableError,
    decode_record,
    get_record_version,
)
from stream.distributed.channel import FRAME_DECODER, SequencedChannel
from stream.distributed.tasks.analyze import AnalysisTask
from stream.migrations import migrate_message
from stream.pipeline.embedded import Sink
from stream.pipeline.site_analytics import SiteOutput

_SESSIONS_DECODER = msgpack.Decoder(ClosedSessions)


class SessionTopicReader:
    """Passes on each session once, although the topic may repeat messages."""

    def __init__(self) -> None:
        self._read_offsets: dict[PartitionId, range] = {}
        self._channels: dict[PartitionId, SequencedChannel] = {}

    async def is_outdated(self, client: KafkaClient) -> bool:
        """Return whether the topic no longer has some of the records that were read."""
        for partition_id, read_offsets in self._read_offsets.items():
            offsets = await client.get_offset_range(partition_id)
            if offsets.start != read_offsets.start or offsets.stop < read_offsets.stop:
                return True
        return False

    async def read_new_sessions(
        self, client: KafkaClient, tasks: list[AnalysisTask], sink: Sink
    ) -> None:
        """Pass `sink` the unread sessions that the topic retains and `tasks` have emitted."""
        for task in tasks:
            partition_id = PartitionId(Topic.SESSIONS, task.partition_id.partition)
            last_number = task.channel.last_sent.get(str(partition_id), 0)
            while True:
                with suppress(OffsetExpiredError):
                    await self._read_partition(client, partition_id, last_number, sink)
                    break

    async def _read_partition(
        self, client: KafkaClient, partition_id: PartitionId, last_number: int, sink: Sink
    ) -> None:
        """Pass `sink` the sessions in the messages of `partition_id` up to `last_number`."""
        channel = self._channels.setdefault(partition_id, SequencedChannel(partition_id))
        offsets = await client.get_offset_range(partition_id)
        read_offsets = self._read_offsets.get(partition_id, offsets[:0])
        unread_offsets = range(max(read_offsets.stop, offsets.start), offsets.stop)
        async with aclosing(client.read(partition_id, unread_offsets)) as records:
            async for record in records:
                with suppress(UndecodableError):
                    frame = decode_record(record.value, FRAME_DECODER)
                    if frame.sequence_number > last_number:
                        return
                    # Retention may have deleted the messages before this one.
                    channel.last_accepted[frame.sender] = max(
                        channel.last_accepted.get(frame.sender, 0), frame.sequence_number - 1
                    )
                    if payload := channel.accept_frame(frame):
                        closed = _SESSIONS_DECODER.decode(
                            migrate_message(get_record_version(record.value), payload)
                        )
                        sink.add(closed.site, SiteOutput(closed.sessions, []))
                self._read_offsets[partition_id] = range(read_offsets.start, record.offset + 1)
