"""A fatal error stops a command with one message that names the cause."""

import asyncio

import pytest
from aiokafka.admin import NewTopic, RecordsToDelete

from agents.kafka.checkpoints import CheckpointStore
from agents.kafka.client import InputRecord, open_client
from agents.kafka.cluster_config import load_cluster_config, register_cluster_config
from agents.kafka.connection import PASSWORD_VARIABLE, KafkaConnection
from agents.kafka.partition import PartitionRunner
from agents.kafka.topics import prepare_topics
from schemas.errors import UserError
from schemas.kafka.messages import ClockTick
from schemas.kafka.wire import OutputRecord, PartitionId, Topic, encode_record
from schemas.settings.kafka import KafkaSettings
from schemas.settings.pipeline import Settings
from stream.distributed.tasks.parse import ParseTask
from tests.support.kafka.cluster import KafkaTestCluster
from tests.support.ports import reserve_port

pytestmark = pytest.mark.xdist_group("kafka")
LINES_PARTITION = PartitionId(Topic.LINES, 0)


def run_with_client(cluster, scenario, **kafka):
    settings = KafkaSettings(topic_prefix=cluster.prefix, **{"partitions": 1, **kafka})

    async def connect_and_run():
        async with open_client(KafkaConnection(cluster.address, settings)) as client:
            await client.start_producer()
            return await scenario(client, Settings(kafka=settings))

    return asyncio.run(connect_and_run())


async def register_worker(client, settings, **overrides):
    settings = Settings(kafka=settings.kafka, **overrides)
    return await register_cluster_config(client, settings, await prepare_topics(client, settings))


def test_invalid_or_unreachable_broker_is_rejected(tmp_path):
    (log := tmp_path / "access.log").touch()
    with KafkaTestCluster(f"127.0.0.1:{reserve_port()}", tmp_path, connect_timeout="1s") as cluster:
        commands = [cluster.start_worker(), cluster.start_shipper(log, "--once")]
        for command in commands:
            assert f"cannot reach a Kafka broker at {cluster.address}" in command.wait_for_error()
        assert "either --state" in cluster.start_command("export").wait_for_error()
        assert "--topic-prefix" in cluster.start_worker("--topic-prefix", "a b").wait_for_error()
    for address in ("localhost", "kafka://localhost:9092", "localhost:x", "localhost:1,"):
        with pytest.raises(UserError, match="is not HOST:PORT"):
            KafkaConnection(address, KafkaSettings())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"username": "nobody"}, "refused the user name or password"),
        ({"sasl": "scram-sha-512", "username": "nobody"}, "refused the user name or password"),
        ({"sasl": "scram-sha-256"}, "does not support the SASL mechanism scram-sha-256"),
        ({"ca_file": "", "tls": True}, "is not trusted"),
        ({"ca_file": "missing.pem"}, "cannot use kafka.ca_file"),
        ({"ca_file": ""}, "check the port, kafka.tls and kafka.sasl"),
        ({"sasl": "none"}, "kafka.sasl"),
        ({"username": ""}, "needs kafka.username"),
    ],
)
def test_invalid_security_settings_are_rejected(broker, cluster, monkeypatch, overrides, message):
    monkeypatch.setenv(PASSWORD_VARIABLE, broker.password)
    cluster.address = broker.secure_address
    valid_settings = {"ca_file": broker.certificate, "sasl": "plain", "username": broker.user}
    with pytest.raises(UserError, match=message):
        run_with_client(cluster, prepare_topics, connect_timeout_s=1, **valid_settings | overrides)


def test_wrong_password_stops_a_shipper_that_retries_forever(broker, cluster):
    (log := cluster.directory / "access.log").touch()
    cluster.address, cluster.environment[PASSWORD_VARIABLE] = broker.secure_address, "wrong guess"
    cluster.write_config(ca_file=broker.certificate, sasl="scram-sha-512", username=broker.user)
    shipper = cluster.start_shipper(log)
    assert "refused the user name or password" in shipper.wait_for_error()
    assert "wrong guess" not in shipper.output


@pytest.mark.parametrize(
    ("topic", "partition_count", "config", "message"),
    [
        ("lines", 2, {}, "has 2 partitions, not 1"),
        ("lines", 1, {"cleanup.policy": "compact"}, "cleanup.policy=compact"),
        ("lines", 1, {"message.timestamp.type": "LogAppendTime"}, "retains addresses for longer"),
        ("patterns", 1, {}, "cleanup.policy=delete, not compact"),
        ("state", 4, {}, "retention.ms"),
    ],
)
def test_misconfigured_topics_are_rejected(cluster, topic, partition_count, config, message):
    async def run_scenario(client, settings):
        new_topic = NewTopic(f"{cluster.prefix}-{topic}", partition_count, 1, topic_configs=config)
        await client.admin.create_topics([new_topic])
        await prepare_topics(client, settings)

    with pytest.raises(UserError, match=message):
        run_with_client(cluster, run_scenario)


def test_workers_must_share_the_cluster_config(cluster, monkeypatch):
    async def run_scenario(client, settings):
        with pytest.raises(UserError, match="no worker has run"):
            await load_cluster_config(client)
        first, other = await asyncio.gather(
            register_worker(client, settings), register_worker(client, settings)
        )
        assert first.secret == other.secret != b""
        await register_worker(client, settings, min_support=0.5)
        assert (await load_cluster_config(client)).settings.min_support == 0.5
        with pytest.raises(UserError, match="a different timeout;"):
            await register_worker(client, settings, timeout_s=60)
        monkeypatch.setenv("CLICKSIFT_SECRET", "mine")
        with pytest.raises(UserError, match="a different CLICKSIFT_SECRET"):
            await register_worker(client, settings)

    monkeypatch.delenv("CLICKSIFT_SECRET", raising=False)
    run_with_client(cluster, run_scenario)
    with pytest.raises(UserError, match="replication factor of 1, not 2"):
        run_with_client(cluster, prepare_topics, replication=2)
    with pytest.raises(UserError, match="input topic absent does not exist"):
        run_with_client(cluster, prepare_topics, input_topics=("absent",))


def test_missed_records_are_fetched_and_expired_ones_are_an_error(cluster):
    async def run_scenario(client, settings):
        def create_runner(**options):
            return PartitionRunner(client, ParseTask(context, LINES_PARTITION), **options)

        context = await register_worker(client, settings)
        await client.write([OutputRecord(LINES_PARTITION, encode_record(ClockTick()))] * 10)
        first = create_runner()
        await first.process_record(InputRecord(3, 1, encode_record(ClockTick())))
        assert first.is_checkpoint_due(is_lagging=False)
        assert (await first.save_checkpoint(), first.task.channel.last_sent["control/0"]) == (4, 4)
        await client.admin.delete_records(
            {client.get_topic_partition(LINES_PARTITION): RecordsToDelete(6)}
        )
        with pytest.raises(UserError, match=r"no longer holds record 4.*--skip-expired"):
            await create_runner().catch_up(10)
        skipping_runner = create_runner(skip_expired=True)
        await skipping_runner.catch_up(10)
        task = skipping_runner.task
        assert (task.offset, task.channel.last_sent["control/0"]) == (10, 8)

        # `first` is now a zombie, which must not delete its successor's snapshot.
        await skipping_runner.save_checkpoint()
        first.request_checkpoint()
        await first.save_checkpoint()
        first.request_checkpoint()
        await first.save_checkpoint()
        skipping_runner.request_checkpoint()
        await skipping_runner.save_checkpoint()
        store = CheckpointStore(client, ParseTask(context, LINES_PARTITION))
        assert (await store.read_snapshots()).offset == 10

    run_with_client(cluster, run_scenario)
