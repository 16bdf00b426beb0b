"""The configuration that all workers of a pipeline share: the visitor key and most settings.

Each worker appends its configuration to the `setup` topic unless it equals the latest record. The
first record is authoritative, so workers that start concurrently also agree.
"""

from functools import partial

from msgspec import Struct, msgpack, structs

from agents.kafka.client import KafkaClient
from agents.kafka.topics import list_topics
from agents.state.visitor_key import SECRET_VARIABLE, generate_secret, read_secret_from_environment
from schemas.errors import UserError
from schemas.kafka.wire import (
    OutputRecord,
    PartitionId,
    Topic,
    UndecodableError,
    decode_record,
    encode_record,
)
from schemas.settings.comparison import list_differing_settings
from schemas.settings.kafka import KafkaSettings
from schemas.settings.pipeline import Settings
from stream.distributed.task import ClusterContext
from stream.migrations import migrate_document
from stream.parsing.enrichment.hasher import KeyedHasher

MUTABLE_SETTINGS = frozenset({
    "retention", "window", "history", "min_support", "min_sessions", "pattern_budget",
    "analysis", "alerts",
})  # fmt: skip
"""These affect only the analysis task. Changing any other would make a replay nondeterministic."""
SETUP_PARTITION = PartitionId(Topic.SETUP, 0)


class ClusterConfig(Struct, forbid_unknown_fields=True):
    """A record of the `setup` topic."""

    settings: Settings
    partition_count: int
    secret: bytes | None
    """The generated visitor key, or None if the key comes from the environment."""
    secret_check: int


_CONFIG_DECODER = msgpack.Decoder(ClusterConfig)


def decode_cluster_config(record: bytes | None) -> ClusterConfig:
    """Return the configuration in a `record` of the `setup` topic, of any format version."""
    return decode_record(record, _CONFIG_DECODER, partial(migrate_document, "cluster_config"))


async def register_cluster_config(
    client: KafkaClient, settings: Settings, partition_count: int
) -> ClusterContext:
    """Record `settings` in the `setup` topic, and return the context for this worker's tasks.

    Raise `UserError` if the visitor key or a fixed setting differs from the first record's.
    """
    configured_secret, kafka = read_secret_from_environment(), settings.kafka
    shared_kafka = KafkaSettings(grace_s=kafka.grace_s, give_up_after_s=kafka.give_up_after_s)
    stored_settings = structs.replace(settings, kafka=shared_kafka)
    if not (configs := await _read_configs(client)):
        secret = configured_secret or generate_secret()
        own_config = ClusterConfig(
            stored_settings,
            partition_count,
            None if configured_secret else secret,
            _compute_secret_check(secret),
        )
        await client.write([OutputRecord(SETUP_PARTITION, encode_record(own_config))])
        configs = await _read_configs(client)
    first_config = configs[0]
    secret = configured_secret or first_config.secret or b""
    if _compute_secret_check(secret) != first_config.secret_check:
        remedy = "unset it" if first_config.secret else "set it to their value"
        raise UserError(f"the workers of these topics use a different {SECRET_VARIABLE}; {remedy}")
    _check_compatibility(first_config, stored_settings, partition_count)
    if configs[-1].settings != stored_settings:
        own_config = structs.replace(first_config, settings=stored_settings)
        await client.write([OutputRecord(SETUP_PARTITION, encode_record(own_config))])
    return ClusterContext(settings, partition_count, secret)


async def load_cluster_config(client: KafkaClient) -> ClusterContext:
    """Return the latest recorded context, without the visitor key, for a reader of results."""
    has_topic = client.connection.add_prefix(Topic.SETUP) in await list_topics(client)
    if not has_topic or not (configs := await _read_configs(client)):
        prefix = client.connection.settings.topic_prefix
        raise UserError(f"no worker has run at {client.connection} with --topic-prefix {prefix}")
    return ClusterContext(configs[-1].settings, configs[0].partition_count, b"")


async def _read_configs(client: KafkaClient) -> list[ClusterConfig]:
    offsets = await client.get_offset_range(SETUP_PARTITION)
    records = [record async for record in client.read(SETUP_PARTITION, offsets)]
    try:
        return [decode_cluster_config(record.value) for record in records]
    except UndecodableError as error:
        name = client.connection.add_prefix(Topic.SETUP)
        raise UserError(f"cannot decode the topic {name}; use a new --topic-prefix") from error


def _compute_secret_check(secret: bytes) -> int:
    return KeyedHasher(secret)(b"check")


def _check_compatibility(
    first_config: ClusterConfig, settings: Settings, partition_count: int
) -> None:
    """Raise `UserError` if `partition_count` or a fixed setting differs from `first_config`."""
    differing = ["kafka.partitions"] * (first_config.partition_count != partition_count)
    differing += [
        f"kafka.{name}"
        for name in list_differing_settings(first_config.settings.kafka, settings.kafka)
    ]
    differing += [
        name
        for name in list_differing_settings(first_config.settings, settings)
        if name not in MUTABLE_SETTINGS | {"kafka"}
    ]
    if differing:
        raise UserError(
            f"these topics were created with a different {' and '.join(differing)}; "
            "give every worker the same settings, or use a new --topic-prefix"
        )
