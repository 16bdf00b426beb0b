"""The tailer of `watch` and `ship`."""

from stream.migrations.migration import VALUE_STATE_KEY, DecodedTables, Migration


def register_steps(migration: Migration) -> None:
    migration.rewrite_tables("tailer", ["marks"], _convert_progress)
    migration.drop_stage("peeker")
    migration.transform_record("LogStatus", lambda status: status[:2])


def _convert_progress(tables: DecodedTables) -> None:
    rows = tables.pop("marks")
    progress = {"has_scanned": "scanned" in rows, "last_key": rows.get("last_key", 0)}
    tables["progress"] = {VALUE_STATE_KEY: progress}
