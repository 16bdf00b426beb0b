"""Describes where a format version stores each type of record.

With that, a migration converts a record type once, wherever its instances are: in tables, in other
records, in stored results and in Kafka messages.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from msgspec import msgpack


class Wildcard(Enum):
    """A step of a `RecordPath` that is neither a field name nor an index."""

    EACH = auto()
    """Every item of a list, or every value of a dict."""
    PACKED = auto()
    """The value that a byte string encodes as MessagePack."""


EACH, PACKED = Wildcard.EACH, Wildcard.PACKED

type RecordPath = tuple[str | int | Wildcard, ...]
"""The steps from a decoded value to the records inside it. The empty path is the value itself."""
type RecordLocations = Mapping[RecordPath, str]
"""The record type at each path."""
type Transform = Callable[[Any], Any]
"""Returns the new form of a decoded value. It may modify its argument."""


@dataclass(frozen=True)
class StoredSchema:
    """The tables, messages and records of one released format version."""

    tables: Mapping[str, Mapping[str, RecordLocations]]
    """The records in the values of each table, by stage id and table name."""
    stage_aliases: Mapping[str, str]
    """Maps a stage id to the id in `tables` of another instance of the same class."""
    records: Mapping[str, RecordLocations]
    """The records directly inside each record type."""
    messages: Mapping[str, str]
    """The record type of each Kafka message tag."""
    documents: Mapping[str, str]
    """The record type of each value that is stored outside any stage."""


def transform_at_path(value: Any, path: RecordPath, transform: Transform) -> Any:
    """Return `value` with `transform` applied at `path`. None and absent fields are skipped."""
    if value is None:
        return None
    if not path:
        return transform(value)
    step, remainder = path[0], path[1:]
    if step is PACKED:
        return msgpack.encode(transform_at_path(msgpack.decode(value), remainder, transform))
    keys = value.keys() if isinstance(value, dict) else range(len(value))
    for key in keys if step is EACH else [step] * (step in keys):
        value[key] = transform_at_path(value[key], remainder, transform)
    return value
