"""Gives the messages between tasks sequence numbers, so that each is processed exactly once.

A task's messages depend only on its input. A replay after a crash, or a zombie worker, therefore
writes the same messages with the same numbers, and the receiver accepts only the next number from
each sender. A message of any size is accepted atomically.
"""

from zlib import crc32

from msgspec import msgpack

from schemas.kafka.messages import Message
from schemas.kafka.wire import (
    MessageFrame,
    OutputRecord,
    PartitionId,
    encode_record,
    split_into_parts,
)
from stream.core.stage import Stage
from stream.core.state import Table

FRAME_DECODER = msgpack.Decoder(MessageFrame)


class SequencedChannel(Stage):
    """The last sequence number sent to each partition and accepted from each sender."""

    def __init__(self, partition_id: PartitionId) -> None:
        super().__init__()
        self._sender = str(partition_id)
        self.last_sent: Table[str, int] = self.declare_table("last_sent", int)
        self.last_accepted: Table[str, int] = self.declare_table("last_accepted", int)
        self.gaps: Table[str, bool] = self.declare_table("gaps", bool)
        """The senders whose next message is missing although a later one has arrived."""
        self._partial_messages: Table[str, dict[int, list[bytes]]] = self.declare_table(
            "partial_messages", dict[int, list[bytes]]
        )

    def encode_message(self, destination: PartitionId, message: Message) -> list[OutputRecord]:
        """Return the records that carry `message` to `destination`, as its next message."""
        sequence_number = self.last_sent.increment(str(destination))
        payload = msgpack.encode(message)
        parts, checksum = split_into_parts(payload), crc32(payload)
        frames = (
            MessageFrame(self._sender, sequence_number, checksum, part_index, len(parts), data)
            for part_index, data in enumerate(parts)
        )
        return [OutputRecord(destination, encode_record(frame)) for frame in frames]

    def accept_frame(self, frame: MessageFrame) -> bytes | None:
        """Return the sender's next message if `frame` completes it, else None."""
        sender, expected_number = frame.sender, self.last_accepted.get(frame.sender, 0) + 1
        if frame.sequence_number != expected_number:
            if frame.sequence_number > expected_number:
                self.gaps.put(sender, True)
            return None
        parts_by_checksum = self._partial_messages.put(
            sender, self._partial_messages.get(sender, {})
        )
        parts = parts_by_checksum.setdefault(frame.checksum, [])
        if frame.part_index == len(parts):
            parts.append(frame.data)
        if len(parts) < frame.part_count:
            return None
        self._partial_messages.remove(sender)
        self.last_accepted.put(sender, expected_number)
        if sender in self.gaps:
            self.gaps.remove(sender)
        return b"".join(parts)
