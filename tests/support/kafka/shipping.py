"""Runs a shipper against a fake client."""

import asyncio
from contextlib import closing

from agents.kafka import shipper
from agents.state.store import open_store
from schemas.kafka.wire import decode_record
from schemas.settings.pipeline import Settings
from stream.distributed.tasks.parse import ParseTask


class FakeKafkaClient(list):
    """A list of the messages written, which also acts as its own connection."""

    @property
    def connection(self):
        return self

    def add_prefix(self, name):
        return name

    async def write(self, records):
        self.extend(decode_record(record.value, ParseTask.decoder) for record in records)


def run_shipper(client, directory, *logs, backfill=True):
    with open_store(directory / "state", write=True) as store:
        log_shipper = shipper.Shipper(list(map(str, logs)), Settings(), store, is_backfill=backfill)
        with closing(log_shipper.tailer):
            asyncio.run(log_shipper.run(client, 1))


def ship_chunks(directory, *logs):
    run_shipper(client := FakeKafkaClient(), directory, *logs)
    return [batch.chunk for batch in client if batch.chunk]
