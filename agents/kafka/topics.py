"""Creates a pipeline's topics, and rejects existing ones that would lose or expose data."""

import asyncio
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from agents.kafka.client import KafkaClient
from schemas.errors import UserError
from schemas.kafka.wire import MAX_RECORD_BYTES, Topic
from schemas.settings.pipeline import Settings
from schemas.times import HOUR, WEEK, format_duration
from stream.distributed.routing import list_task_partitions

DEFAULT_PARTITIONS = 6
DEFAULT_REPLICATION = 3
UNLIMITED_RETENTION = "-1"
"""Kafka's value for no retention limit."""
STATE_SEGMENT_BYTES = 64 << 20
METADATA_POLL_INTERVAL_S, MAX_METADATA_POLLS = 0.1, 300


class TopicSpec(NamedTuple):
    """The required partition count and configuration of a topic."""

    partition_count: int
    config: dict[str, str]


def _build_topic_specs(settings: Settings, partition_count: int) -> dict[Topic, TopicSpec]:
    def build_config(retention_s: int | None, **overrides: object) -> dict[str, str]:
        config = {"cleanup.policy": "delete", "retention.bytes": UNLIMITED_RETENTION}
        config["retention.ms"] = (
            UNLIMITED_RETENTION if retention_s is None else str(retention_s * 1000)
        )
        return config | {name.replace("_", "."): str(value) for name, value in overrides.items()}

    raw_retention_s = settings.kafka.raw_retention_s
    # Kafka deletes only whole segments, so the topic that holds addresses has short ones.
    lines_config = build_config(
        raw_retention_s,
        segment_ms=min(raw_retention_s, HOUR) * 1000,
        message_timestamp_type="LogAppendTime",
    )
    return {
        Topic.LINES: TopicSpec(partition_count, lines_config),
        Topic.HITS: TopicSpec(partition_count, build_config(WEEK)),
        Topic.CONTROL: TopicSpec(1, build_config(WEEK)),
        Topic.ACTIVITY: TopicSpec(partition_count, build_config(WEEK)),
        Topic.SESSIONS: TopicSpec(partition_count, build_config(settings.retention_s)),
        Topic.PATTERNS: TopicSpec(partition_count, {"cleanup.policy": "compact"}),
        Topic.ALERTS: TopicSpec(partition_count, build_config(settings.retention_s)),
        Topic.STATE: TopicSpec(
            len(list_task_partitions(partition_count)),
            build_config(None, segment_bytes=STATE_SEGMENT_BYTES),
        ),
        Topic.SETUP: TopicSpec(1, build_config(None)),
    }


async def list_topics(client: KafkaClient) -> dict[str, list[Any]]:
    """Return the partitions of every topic. Listing all topics never triggers auto-creation."""
    return {topic["topic"]: topic["partitions"] for topic in await client.admin.describe_topics()}


async def prepare_lines_topic(client: KafkaClient, settings: Settings) -> int:
    """Create or validate `lines`, the only topic of a shipper. Return its partition count."""
    specs = _build_topic_specs(settings, settings.kafka.partitions or DEFAULT_PARTITIONS)
    existing_topics = await _create_missing_topics(client, {Topic.LINES: specs[Topic.LINES]})
    partition_count = settings.kafka.partitions or len(
        existing_topics[client.connection.add_prefix(Topic.LINES)]
    )
    lines_spec = _build_topic_specs(settings, partition_count)[Topic.LINES]
    await _validate_topics(client, {Topic.LINES: lines_spec}, existing_topics, None)
    return partition_count


async def prepare_topics(client: KafkaClient, settings: Settings) -> int:
    """Create or validate all topics of the pipeline, and return the partition count of `lines`."""
    partition_count = await prepare_lines_topic(client, settings)
    specs = _build_topic_specs(settings, partition_count)
    existing_topics = await _create_missing_topics(client, specs)
    await _validate_topics(client, specs, existing_topics, settings.kafka.raw_retention_s)
    for name in settings.kafka.input_topics:
        if name not in existing_topics:
            raise UserError(f"the input topic {name} does not exist; create it first")
        if name in map(client.connection.add_prefix, Topic):
            raise UserError(f"{name} is one of Clicksift's own topics, so it cannot be an input")
    return partition_count


async def _create_missing_topics(
    client: KafkaClient, specs: dict[Topic, TopicSpec]
) -> dict[str, list[Any]]:
    """Create the topics in `specs` that do not exist, and return `list_topics` once all appear."""
    specs_by_name = {client.connection.add_prefix(topic): spec for topic, spec in specs.items()}
    existing_topics = await list_topics(client)
    missing = {name: spec for name, spec in specs_by_name.items() if name not in existing_topics}
    if missing:
        broker_count = len((await client.admin.describe_cluster())["brokers"])
        replication_factor = client.connection.settings.replication or min(
            broker_count, DEFAULT_REPLICATION
        )
        in_sync = {"min.insync.replicas": str(max(replication_factor - 1, 1))}
        response = await client.admin.create_topics(
            [
                NewTopic(
                    name,
                    spec.partition_count,
                    replication_factor,
                    topic_configs=spec.config | in_sync,
                )
                for name, spec in missing.items()
            ]
        )
        for name, code, reason in response.topic_errors:
            if code and errors.for_code(code) is not errors.TopicAlreadyExistsError:
                raise UserError(f"cannot create the topic {name}: {reason}")
    for _ in range(MAX_METADATA_POLLS):
        if all(existing_topics.get(name) for name in specs_by_name):
            return existing_topics
        await asyncio.sleep(METADATA_POLL_INTERVAL_S)
        existing_topics = await list_topics(client)
    raise UserError(f"the topics {', '.join(missing)} were created, but are not in the metadata")


async def _validate_topics(
    client: KafkaClient,
    specs: dict[Topic, TopicSpec],
    existing_topics: dict[str, list[Any]],
    raw_retention_s: int | None,
) -> None:
    """Raise `UserError` if a topic does not meet its spec.

    `raw_retention_s` limits the retention of `lines`. Shippers do not know it, and pass None.
    """
    topics = {client.connection.add_prefix(topic): topic for topic in specs}
    resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in topics]
    (response,) = await client.admin.describe_configs(resources)
    for code, reason, _, name, entries in response.resources:
        if code:
            raise UserError(f"cannot read the settings of the topic {name}: {reason}")
        config, spec = {entry[0]: entry[1] for entry in entries}, specs[topics[name]]
        replication_factor = client.connection.settings.replication or 1
        partitions = existing_topics[name]
        problem = _find_layout_problem(partitions, spec.partition_count, replication_factor)
        problem = problem or _find_config_problem(config, spec)
        if not problem and raw_retention_s and topics[name] is Topic.LINES:
            problem = _find_retention_problem(int(config["retention.ms"]), raw_retention_s)
        if problem:
            raise UserError(f"the topic {name} {problem}; change that, or use a new --topic-prefix")


def _find_layout_problem(
    partitions: list[Any], expected_count: int, replication_factor: int
) -> str | None:
    if len(partitions) != expected_count:
        return f"has {len(partitions)} partitions, not {expected_count}"
    min_replicas = min(len(partition["replicas"]) for partition in partitions)
    if min_replicas < replication_factor:
        return f"has a replication factor of {min_replicas}, not {replication_factor}"
    return None


def _find_config_problem(config: dict[str, str], spec: TopicSpec) -> str | None:
    checked_names = ["cleanup.policy", "message.timestamp.type"]
    if spec.config.get("retention.ms") == UNLIMITED_RETENTION:
        checked_names += ["retention.ms", "retention.bytes"]
    for name in checked_names:
        if name in spec.config and config[name] != spec.config[name]:
            return f"has {name}={config[name]}, not {spec.config[name]}"
    if int(config["max.message.bytes"]) < MAX_RECORD_BYTES + 1024:
        return f"has max.message.bytes={config['max.message.bytes']}, but needs 1 MB"
    return None


def _find_retention_problem(retention_ms: int, raw_retention_s: int) -> str | None:
    if 0 <= retention_ms <= raw_retention_s * 1000:
        return None
    limit = format_duration(raw_retention_s)
    return f"retains addresses for longer than kafka.raw_retention ({limit})"
