"""The ``[kafka]`` table of the settings file."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from schemas.times import DAY, HOUR, MINUTE

type TopicName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*\Z", max_length=230)]


class KafkaSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The Kafka settings, described in docs/kafka.md. The password comes from the environment."""

    topic_prefix: TopicName = "clicksift"
    input_topics: tuple[TopicName, ...] = ()
    partitions: Annotated[int, Meta(ge=1, le=512)] | None = None
    replication: Annotated[int, Meta(ge=1, le=9)] | None = None
    raw_retention_s: Annotated[int, Meta(ge=10 * MINUTE, le=30 * DAY)] = DAY

    grace_s: Annotated[int, Meta(ge=1, le=DAY)] = 10
    give_up_after_s: Annotated[int, Meta(ge=5, le=DAY)] = MINUTE
    checkpoint_s: Annotated[int, Meta(ge=1, le=HOUR)] = 5
    takeover_s: Annotated[int, Meta(ge=6, le=5 * MINUTE)] = 15
    connect_timeout_s: Annotated[int, Meta(ge=1, le=DAY)] = 15

    tls: bool = False
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""
    sasl: Literal["none", "plain", "scram-sha-256", "scram-sha-512"] = "none"
    username: str = ""
