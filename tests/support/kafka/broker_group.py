"""Runs several Apache Kafka nodes as one cluster on loopback."""

import asyncio
import signal
from contextlib import ExitStack

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from tests.support.kafka.cluster import BrokerProcess
from tests.support.ports import LOOPBACK, reserve_port
from tests.support.servers import wait_until


class BrokerGroup:
    """`node_count` nodes, each a broker and a controller. Node ids start at 1."""

    def __init__(self, directory, node_count):
        directory.mkdir(exist_ok=True)
        controllers = {node: f"{LOOPBACK}:{reserve_port()}" for node in range(1, node_count + 1)}
        voters = ",".join(f"{node}@{address}" for node, address in controllers.items())
        self.brokers = {}
        for node, controller in controllers.items():
            port = reserve_port()
            settings = {
                "node.id": node,
                "controller.quorum.voters": voters,
                "listeners": f"PLAINTEXT://{LOOPBACK}:{port},CONTROLLER://{controller}",
                "offsets.topic.replication.factor": node_count,
                "broker.heartbeat.interval.ms": 1000,
                "broker.session.timeout.ms": 6000,
            }
            options = (f"--set={name}={value}" for name, value in settings.items())
            self.brokers[node] = BrokerProcess(directory / str(node), *options, port=port)
        self.address = ",".join(broker.address for broker in self.brokers.values())

    def __enter__(self):
        with ExitStack() as stack:
            for broker in self.brokers.values():
                broker.spawn()  # A node listens only once a majority of the controllers is up.
                stack.callback(broker.stop, signal.SIGKILL)
            for broker in self.brokers.values():
                broker.wait_until_listening()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def list_partitions(self, topic_prefix):
        """Return the metadata of each partition of the topics that start with `topic_prefix`."""

        async def describe_topics():
            addresses = [b.address for b in self.brokers.values() if b.process.poll() is None]
            admin = AIOKafkaAdminClient(bootstrap_servers=addresses)
            try:
                await admin.start()
                return await admin.describe_topics()
            finally:
                await admin.close()

        try:
            topics = asyncio.run(describe_topics())
        except KafkaError as error:
            raise ConnectionError(error) from error  # `wait_until` retries it.
        return [
            partition
            for topic in topics
            if topic["topic"].startswith(topic_prefix)
            for partition in topic["partitions"]
        ]

    def wait_until_replicated(self, topic_prefix):
        """Wait until every node is an in-sync replica of every partition."""

        def is_replicated():
            partitions = self.list_partitions(topic_prefix)
            return {len(partition["isr"]) for partition in partitions} == {len(self.brokers)}

        wait_until(is_replicated, "all replicas to be in sync")
