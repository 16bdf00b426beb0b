"""Checks that every table of a golden file survives its migration and a restore.

An entry is (site, stage id, table, encoded key, encoded value).
"""

from collections import Counter

from msgspec import msgpack

from schemas.format_version import FORMAT_VERSION
from stream.migrations import load_migration

GOLDEN_VERSIONS = [1]
"""The format versions that have golden files. Add each version before it is released."""


def get_current_name(version, stage_id, table):
    """Return the current stage id and name of `table`, or None if a migration rewrites its rows."""
    for target_version in range(version + 1, FORMAT_VERSION + 1):
        migration = load_migration(target_version)
        if stage_id in migration.dropped_stage_ids or table in migration.list_rewritten_tables(
            stage_id
        ):
            return None
        stage_id, table = migration.get_new_name(stage_id, table)
    return stage_id, table


def check_row_counts(version, old_counts, migrated_entries):
    """Assert that each table that no migration rewrites has its count in `old_counts`."""
    counts = Counter((stage_id, table) for _, stage_id, table, _, _ in migrated_entries)
    for old_name, old_count in old_counts.items():
        if name := get_current_name(version, *old_name.split(".")):
            assert counts[name] == old_count, old_name


def check_restored(migrated_entries, restored_entries):
    """Assert that the restored stages hold every migrated key and value."""
    restored_values = {tuple(entry[:-1]): entry[-1] for entry in restored_entries}
    for *entry_key, value in migrated_entries:
        restored_value = restored_values[tuple(entry_key)]
        assert is_extension(msgpack.decode(restored_value), msgpack.decode(value)), entry_key


def is_extension(extended, original):
    """Return whether `extended` equals `original`, apart from added struct fields."""
    if isinstance(original, dict):
        return all(
            key in extended and is_extension(extended[key], original[key]) for key in original
        )
    if isinstance(original, list):
        if len(extended) < len(original):
            return False
        # The items of a set are encoded in any order.
        return all(map(is_extension, extended, original)) or sorted(map(repr, extended)) == sorted(
            map(repr, original)
        )
    return extended == original
