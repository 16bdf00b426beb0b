"""Runs the CLI with a worker that kills itself halfway through writing a snapshot."""

import os
import signal
from itertools import count

from agents.kafka.client import KafkaClient
from clicksift.cli import main
from schemas.kafka import wire

COMPLETE_SNAPSHOT_COUNT = 2
original_write, snapshot_counter = KafkaClient.write, count()


async def write_or_crash(self, records):
    records = list(records)
    is_snapshot = len(records) > 1 and records[0].destination.topic is wire.Topic.STATE
    if is_snapshot and next(snapshot_counter) >= COMPLETE_SNAPSHOT_COUNT:
        await original_write(self, records[: len(records) // 2])
        os.kill(os.getpid(), signal.SIGKILL)
    return await original_write(self, records)


def split_into_quarters(data):
    size = len(data) // 4 + 1
    return [data[start : start + size] for start in range(0, len(data), size)]


if __name__ == "__main__":
    from stream.distributed import snapshots

    snapshots.split_into_parts = split_into_quarters
    KafkaClient.write = write_or_crash
    main()
