"""Stage ids and Kafka message tags."""

from stream.migrations.migration import Migration

_NEW_STAGE_IDS = {
    "reorder": "reorder_buffer",
    "learner": "site_profiler",
    "awaiting_facts": "profile_wait_buffer",
    "slider": "slide_assigner",
    "reading": "dwell_time",
    "journeys": "funnels",
    "miner": "window_miner",
    "monitor": "drift_detector",
    "shipped": "shipper_tailer",
    "counts": "shipper_line_counts",
    "mail": "channel",
    "roster": "site_registry",
    "feeds": "producer_liveness",
    "repeats": "line_deduplicator",
    "unread": "rejected_lines",
    "horizon": "watermark_aggregator",
    "rounds": "epochs",
    "census": "pending_hit_histogram",
    "share": "session_shard",
    "kept": "site_output",
    "latest": "pipeline_status",
}
_NEW_TAGS = {
    "Tick": "clock_tick",
    "Shipment": "line_batch",
    "Relayed": "relayed_batch",
    "Report": "parse_report",
    "Done": "epoch_ack",
    "Parsed": "parsed_hits",
    "Moved": "visit_transfer",
    "Round": "epoch_start",
    "Visited": "activity_batch",
    "Progress": "epoch_end",
    "Closed": "closed_sessions",
}


def register_steps(migration: Migration) -> None:
    for stage_id, new_stage_id in _NEW_STAGE_IDS.items():
        migration.rename_stage(stage_id, new_stage_id)
    for tag, new_tag in _NEW_TAGS.items():
        migration.rename_message(tag, new_tag)
