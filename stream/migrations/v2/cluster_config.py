"""Kafka's setup record."""

from stream.migrations.migration import Migration


def register_steps(migration: Migration) -> None:
    # A record's format version determines the layout of its hits, so workers need not compare it.
    migration.rename_fields("ClusterConfig", {"partitions": "partition_count", "hit_layout": None})
