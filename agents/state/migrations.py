"""Copies a state file of an earlier format version into the current format."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, partial

from agents.state.database import CorruptStateError, add_checksum, verify_checksum
from agents.state.shards import StageShards
from schemas.format_version import FORMAT_VERSION
from stream.core.stage import StateChange
from stream.migrations import MigrationError, migrate_document, migrate_entries
from stream.migrations.migration import StateEntry

MAX_BUFFERED_BYTES = 4 << 20
"""Migrated entries are written once their keys and values reach this size."""

_DOCUMENT_TYPES = {"sessions": "sessions", "alerts": "alert"}
"""The type of the documents in each table of results."""


def migrate_database(source: sqlite3.Connection, target: sqlite3.Connection, version: int) -> None:
    """Replace the contents of `target` with those of `source`, which has the format `version`.

    This runs in the caller's open transaction on `target`, and does not commit it. `source` may be
    another connection to the same file, since it does not see that transaction.
    """
    for table in ("meta", "state", *_DOCUMENT_TYPES):
        target.execute(f"DELETE FROM {table}")
    try:
        _migrate_metadata(source, target, version)
        for (site,) in source.execute("SELECT DISTINCT site FROM state"):
            _write_entries(target, site, migrate_entries(version, _read_entries(source, site)))
        for table in _DOCUMENT_TYPES:
            _migrate_results(source, target, version, table)
    except MigrationError as error:
        raise CorruptStateError(str(error)) from error
    target.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _migrate_metadata(source: sqlite3.Connection, target: sqlite3.Connection, version: int) -> None:
    for name, value, crc in source.execute("SELECT name, value, crc FROM meta"):
        data = verify_checksum(value, crc, name)
        if name == "settings":
            data = migrate_document("settings", version, data)
        target.execute("INSERT INTO meta VALUES (?, ?, ?)", (name, *add_checksum(data, name)))


def _migrate_results(
    source: sqlite3.Connection, target: sqlite3.Connection, version: int, table: str
) -> None:
    for serial, site, *other_columns, value, crc in source.execute(f"SELECT * FROM {table}"):
        data = migrate_document(_DOCUMENT_TYPES[table], version, verify_checksum(value, crc, site))
        row = serial, site, *other_columns, *add_checksum(data, site)
        target.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)


def _read_entries(source: sqlite3.Connection, site: str) -> Iterable[StateEntry]:
    """Yield the entries of every stage of `site`, holding one shard in memory at a time."""
    for (stage_id,) in source.execute("SELECT DISTINCT stage FROM state WHERE site = ?", (site,)):
        for entry in StageShards(source, site, stage_id).load_entries():
            yield stage_id, *entry


def _write_entries(target: sqlite3.Connection, site: str, entries: Iterable[StateEntry]) -> None:
    get_shards = cache(partial(StageShards, target, site))
    buffered: dict[str, list[StateChange]] = defaultdict(list)
    buffered_bytes = 0

    def flush_buffer() -> None:
        while buffered:
            stage_id, changes = buffered.popitem()
            get_shards(stage_id).save_changes(changes)

    for stage_id, table, key, value in entries:
        buffered[stage_id].append((table, key, value))
        buffered_bytes += len(key) + len(value)
        if buffered_bytes >= MAX_BUFFERED_BYTES:
            flush_buffer()
            buffered_bytes = 0
    flush_buffer()
