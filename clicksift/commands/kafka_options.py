"""The flags of the commands that talk to Kafka."""

from collections.abc import Mapping
from typing import Any

from click import option
lazy from msgspec import ValidationError, convert, structs

from clicksift.commands import options
from schemas.errors import UserError
lazy from schemas.settings.pipeline import Settings

BROKER_HELP = "A Kafka broker, or a comma-separated list of brokers."
broker = option("--broker", required=True, metavar="HOST:PORT", help=BROKER_HELP)
topic_prefix = option(
    "--topic-prefix", metavar="NAME", help="The prefix of topic names. [default: clicksift]"
)
input_topic = option(
    "--input-topic",
    multiple=True,
    metavar="TOPIC",
    help="Also read this topic, which has one log line or JSON envelope per record.",
)


def load_settings(flags: Mapping[str, Any]) -> Settings:
    """Return the settings for a command's `flags`, including any Kafka flags that it has."""
    settings = options.load_settings_from_flags(flags)
    kafka = settings.kafka
    for flag, field in (("topic_prefix", "topic_prefix"), ("input_topic", "input_topics")):
        if flags.get(flag) not in (None, ()):
            try:
                kafka = convert(structs.asdict(kafka) | {field: flags[flag]}, type(kafka))
            except ValidationError:
                raise UserError(
                    f"--{flag.replace('_', '-')}: a topic name must start with a letter or digit, "
                    "and may also contain '.', '_' and '-'"
                ) from None
    return structs.replace(settings, kafka=kafka)
