"""Standard names for the tables and fields of the Kafka tasks."""

from stream.migrations.migration import DecodedTables, Migration

_NEW_TABLE_NAMES = {
    "mail": {"sent": "last_sent", "taken": "last_accepted", "begun": "partial_messages"},
    "roster": {"labels": "site_hosts", "troubles": "error_counts"},
    "feeds": {"feeds": "producers", "times": "clock"},
    "repeats": {"marks": "hash_batches"},
    "horizon": {"marks": "first_hit_time"},
    "rounds": {"answers": "acks"},
    "census": {"pace": "release_state"},
    "kept": {"account": "session_stats"},
}
_NEW_FIELD_NAMES: dict[str, dict[str, str | None]] = {
    "PartitionClock": {
        "stamped": "last_record_time",
        "elapsed": "elapsed_s",
        "readable": "last_parsed_s",
        "ticked": "last_tick_time",
        "backfill_heard": "last_backfill_time",
        "live_heard": "last_live_time",
        "relayed": "has_input_topic",
    },
    "EpochState": {
        "orders": "commands",
        "behind": "is_behind",
        "closing": "is_closing",
        "troubles": "error_counts",
    },
    "ReleaseState": {"ids": None, "released": "released_before", "facts": "profiles"},
}


def register_steps(migration: Migration) -> None:
    for stage_id, new_names in _NEW_TABLE_NAMES.items():
        for table, new_table in new_names.items():
            migration.rename_table(stage_id, table, new_table)
    for record_type, new_fields in _NEW_FIELD_NAMES.items():
        migration.rename_fields(record_type, new_fields)
    migration.transform_record("HitCounts", lambda counts: [counts[0], counts[2]])
    migration.rename_keys("horizon", "marks", {"opened": 0})
    migration.rewrite_tables("share", ["marks"], _split_shard_marks)
    migration.rewrite_tables("kept", ["marks"], _split_output_marks)


def _split_shard_marks(tables: DecodedTables) -> None:
    marks = tables["marks"]
    tables["is_partitioned_by_platform"] = {0: bool(marks.pop("by_platform", 0))}
    tables["released_before"] = {0: marks.pop("released", 0)}


def _split_output_marks(tables: DecodedTables) -> None:
    marks = tables["marks"]
    tables["watermark"] = {0: marks.pop("watermark", 0)}
    tables["has_unpublished_patterns"] = {0: bool(marks.pop("unpublished", 0))}
