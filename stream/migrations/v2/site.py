"""The profiler, the slide assigner and the aggregates."""

from stream.migrations.migration import VALUE_STATE_KEY, Migration


def register_steps(migration: Migration) -> None:
    migration.rename_keys("learner", "progress", {"progress": VALUE_STATE_KEY})
    migration.rename_fields(
        "ProfilerState",
        {
            "facts": "profile",
            "first": "first_event_time",
            "opening": "initial_age_index",
            "seen": "hit_count",
        },
    )
    migration.merge_rows("slider", "marks", "progress", {"next_part": "last_pending_key"})
    migration.rename_table("slider", "parts", "pending")
    migration.merge_rows(
        "reading", "sums", "length_sums", {"views": "view_count", "seconds": "total_s"}
    )
    migration.rename_keys("usage", "totals", {"all": VALUE_STATE_KEY})
    migration.rename_table("usage", "dead_ends", "broken_links")
    migration.drop_table("sampler", "marks")
    migration.drop_table("sampler", "sessions")
