"""Converts stored data from an earlier format version to the current one, without I/O.

The SQLite state and Kafka share these functions. The subpackage `vN` converts version N - 1 to N.
A migration works on generically decoded MessagePack and imports no stage or record class, so it
stays valid when those change.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module

from schemas.format_version import FORMAT_VERSION
from stream.migrations.migration import Migration, StateEntry


class MigrationError(ValueError):
    """Stored data does not have the structure of the format version that it claims."""


def migrate_entries(version: int, entries: Iterable[StateEntry]) -> Iterator[StateEntry]:
    """Yield the current form of `entries`, which belong to one site, driver or Kafka task."""
    with _translate_errors(version):
        for migration in _list_migrations(version):
            entries = migration.migrate_entries(entries)
        yield from entries


def migrate_document(document_type: str, version: int, data: bytes) -> bytes:
    """Return the current form of `data`, a value that is stored outside any stage.

    `document_type` is "settings", "sessions", "alert" or "cluster_config".
    """
    with _translate_errors(version):
        for migration in _list_migrations(version):
            data = migration.migrate_document(document_type, data)
    return data


def migrate_message(version: int, data: bytes) -> bytes:
    """Return the current form of `data`, the MessagePack of a tagged Kafka message."""
    if version == FORMAT_VERSION:
        return data
    with _translate_errors(version):
        for migration in _list_migrations(version):
            data = migration.migrate_message(data)
    return data


@cache
def load_migration(target_version: int) -> Migration:
    """Return the migration from `target_version - 1` to `target_version`."""
    migration: Migration = import_module(f"{__name__}.v{target_version}").build_migration()
    return migration


def _list_migrations(version: int) -> list[Migration]:
    return [load_migration(target) for target in range(version + 1, FORMAT_VERSION + 1)]


@contextmanager
def _translate_errors(version: int) -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise MigrationError(f"cannot migrate from format {version}: {error!r}") from error
