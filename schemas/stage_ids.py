"""The registry of the ids under which stages store their state.

The values are part of the SQLite and Kafka formats, so changing one needs a migration. The names
of the members, and of the classes and attributes that hold the stages, are not stored.
"""

from enum import StrEnum


class StageId(StrEnum):
    """The id of a stage, unique among the stages of one site, driver or Kafka task."""

    # The pipeline, in the order of the data flow.
    PARSER = "parser"
    REORDER_BUFFER = "reorder_buffer"
    SITE_PROFILER = "site_profiler"
    PROFILE_WAIT_BUFFER = "profile_wait_buffer"
    SESSIONIZER = "sessionizer"
    SLIDE_ASSIGNER = "slide_assigner"
    AUDIENCE_FILTER = "audience_filter"
    TOKEN_FILTER = "token_filter"
    ROUTES = "routes"
    DWELL_TIME = "dwell_time"
    FUNNELS = "funnels"
    USAGE = "usage"
    TIMELINE = "timeline"
    RESPONSE_TIMES = "response_times"
    WINDOW_MINER = "window_miner"
    FUNNEL_COUNTER = "funnel_counter"
    TRAFFIC_COUNTER = "traffic_counter"
    HEALTH_DETECTOR = "health_detector"
    DRIFT_DETECTOR = "drift_detector"

    # The `watch` driver. Kafka's analysis task has an outbox too.
    TAILER = "tailer"
    OUTBOX = "outbox"

    # The `ship` driver.
    SHIPPER_TAILER = "shipper_tailer"
    SHIPPER_LINE_COUNTS = "shipper_line_counts"

    # Every Kafka task.
    CHANNEL = "channel"
    SITE_REGISTRY = "site_registry"

    # Kafka's parse task.
    PRODUCER_LIVENESS = "producer_liveness"
    LINE_DEDUPLICATOR = "line_deduplicator"
    REJECTED_LINES = "rejected_lines"

    # Kafka's coordinator.
    WATERMARK_AGGREGATOR = "watermark_aggregator"
    EPOCHS = "epochs"
    PENDING_HIT_HISTOGRAM = "pending_hit_histogram"

    # Kafka's sessionize task.
    SESSION_SHARD = "session_shard"

    # Kafka's analysis task.
    SITE_OUTPUT = "site_output"
    PIPELINE_STATUS = "pipeline_status"


NO_SITE = ""
"""The site key under which the SQLite state holds the parser and the drivers' own stages."""

DRIVER_STAGE_IDS = frozenset({
    StageId.TAILER,
    StageId.OUTBOX,
    StageId.SHIPPER_TAILER,
    StageId.SHIPPER_LINE_COUNTS,
})  # fmt: skip
"""The stages of `watch` and `ship` themselves. Readers of a state directory may skip them."""
