"""Requests in flight during an outage of a real broker end without a traceback."""

import asyncio
import gc
import os
import signal
from pathlib import Path

import pytest
from aiokafka import AIOKafkaConsumer

from agents.kafka.connection import KafkaConnection
from agents.kafka.library_patches import stop_consumer
from schemas.settings.kafka import KafkaSettings
from tests.agents.kafka.test_pipeline import produce_records
from tests.support.kafka.cluster import (
    FAST_SETTINGS,
    BrokerProcess,
    KafkaTestCluster,
    suspend_process,
)
from tests.support.servers import wait_until
from tests.support.traffic import simulate_log

pytestmark = pytest.mark.xdist_group("kafka")


def test_commit_that_fails_after_its_timeout_is_not_logged(broker, cluster, caplog):
    async def raise_application_error():
        raise ValueError

    async def run_scenario():
        await produce_records(broker, cluster.prefix, [b"line"], create=True)
        options = KafkaConnection(broker.address, KafkaSettings()).client_options
        consumer = AIOKafkaConsumer(
            cluster.prefix, **options, group_id=cluster.prefix, enable_auto_commit=False
        )
        await consumer.start()
        (partition,) = consumer.assignment()
        await consumer.commit({partition: 0})
        with suspend_process(broker.process), pytest.raises(TimeoutError):
            await asyncio.wait_for(consumer.commit({partition: (1, "too long" * 999)}), 0.5)
        await consumer.commit({partition: 1})  # Completes after the rejected commit.
        await stop_consumer(consumer)
        await asyncio.wait([asyncio.create_task(raise_application_error())])

    gc.collect()  # A failed task is logged when collected, so first collect those of other tests.
    caplog.clear()
    asyncio.run(run_scenario())
    gc.collect()
    assert [record.exc_info[0] for record in caplog.records if record.exc_info] == [ValueError]


def test_stopping_while_the_broker_is_down_loses_nothing(kafka_jars, tmp_path):
    lines = simulate_log().splitlines()

    async def close_a_consumer_of_a_dead_broker(broker, topic):
        consumer = AIOKafkaConsumer(topic, bootstrap_servers=broker.address, retry_backoff_ms=9000)
        await consumer.start()
        await consumer.getmany(timeout_ms=1000)
        broker.stop(signal.SIGKILL)
        await asyncio.sleep(0.5)
        await stop_consumer(consumer)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    with (
        BrokerProcess(tmp_path / "broker") as broker,
        KafkaTestCluster(broker.address, tmp_path, **FAST_SETTINGS) as cluster,
    ):
        topic = f"{cluster.prefix}.raw"
        cluster.write_config(**FAST_SETTINGS | {"checkpoint": "1h"}, input_topics=[topic])
        asyncio.run(produce_records(broker, topic, lines, create=True))
        worker = cluster.start_worker()
        wait_until(lambda: worker.get_metric("lines_total") == len(lines), "every line")
        assert worker.http_get("/")[0] == 200
        (builder,) = Path(f"/proc/{worker.pid}/task/{worker.pid}/children").read_text().split()
        os.kill(int(builder), signal.SIGSTOP)  # Simulates a page builder blocked on the broker.
        asyncio.run(close_a_consumer_of_a_dead_broker(broker, topic))
        worker.terminate()
        assert "without a last checkpoint" in worker.wait_for_success().output
        assert not Path(f"/proc/{builder}").exists()

        broker.start()
        worker = cluster.start_worker()
        wait_until(lambda: worker.get_metric("lines_total") == len(lines), "every line again")
        worker.terminate()
        assert "without a last checkpoint" not in worker.wait_for_success().output
        assert sum(cluster.export_results()["outcomes"].values()) == len(lines)
