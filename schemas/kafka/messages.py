"""The messages that shippers and tasks exchange, grouped by destination topic.

Messages are encoded as arrays, so the order of their fields is part of the wire format.
"""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from schemas.batches import Activity, Sessions
from schemas.hits import PackedHits
from schemas.input_status import InputStatus, TailStatus
from schemas.site_profile import SiteProfile
from schemas.stats import LineStats, SessionizerStats
from schemas.times import MAX_WATERMARK, MIN_WATERMARK

TICK_INTERVAL_S = 2
"""The interval between a worker's ticks, and between an idle shipper's heartbeats."""

type SiteHosts = tuple[Annotated[tuple[str, ...], Meta(min_length=1)], ...]
"""The hosts of each site, as ``--site`` gives them."""
type NonNegativeInt = Annotated[int, Meta(ge=0, le=MAX_WATERMARK)]


class Message(Struct, array_like=True, forbid_unknown_fields=True):
    """Base class of messages. On the wire, a message is an array that begins with its tag."""


# To the `lines` topic.


class ClockTick(Message, tag="clock_tick"):
    """Advances a parse task's processing time to the broker timestamp of this record."""


class LogStatus(Struct, array_like=True, forbid_unknown_fields=True):
    """The log of one source that a shipper will read next, at the time it sends a message."""

    log_id: str
    has_backlog: bool
    source: str = ""
    start_time: NonNegativeInt = MIN_WATERMARK
    """An estimate of the event time of the log's first unread line."""


class LineChunk(Struct, array_like=True, forbid_unknown_fields=True):
    """Consecutive complete lines of one log."""

    log_id: str
    file_name: str
    first_line_index: NonNegativeInt
    """The number of lines in the log before `lines`."""
    lines: bytes
    source: str = ""
    age_s: NonNegativeInt = 0
    """The seconds since the shipper found the lines."""
    modified_time: NonNegativeInt = 0
    """The Unix time of the last write to the log, or 0 if it is unknown."""

    def get_end_line_index(self) -> int:
        """Return the index in the log of the first line after this chunk.

        It counts with numpy because `bytes.count` takes four times as long.
        """
        newline_mask = np.frombuffer(self.lines, np.uint8) == ord("\n")
        return self.first_line_index + int(np.count_nonzero(newline_mask))


class LineBatch(Message, tag="line_batch"):
    """A message from ``clicksift ship``. One without a `chunk` is a heartbeat."""

    shipper_id: str
    sites: SiteHosts
    is_backfill: bool
    log_statuses: list[LogStatus]
    chunk: LineChunk | None = None
    is_final: bool = False
    tail_status: TailStatus = TailStatus()


class RelayedLine(Struct, array_like=True, gc=False, forbid_unknown_fields=True):
    """The log line in one record of an input topic."""

    offset: NonNegativeInt
    file: str
    host: str
    dedup_hash: Annotated[int, Meta(ge=0, le=2**63 - 1)]
    """A keyed hash of the host, file, byte offset and text, or 0 if there is no byte offset."""
    text: bytes | None
    """None if the record held no line."""


class RelayedBatch(Message, tag="relayed_batch"):
    """Records of one partition of an input topic, in offset order."""

    input_partition: str
    has_backlog: bool
    lines: list[RelayedLine]


# To the `control` topic.


class HitCounts(Struct, array_like=True, forbid_unknown_fields=True):
    """The number of newly parsed hits of one site in each second of event time."""

    site_hosts: SiteHosts
    histogram: bytes
    """Pairs of little-endian int64: an event time, and the number of hits that have it."""


class ParseReport(Message, tag="parse_report"):
    """The progress of one parse task. All hits that it covers have reached the `hits` topic."""

    partition: int
    next_offset: int
    last_tick_time: int
    """The broker timestamp of the last tick. This and the next two are 0 before the first."""
    last_backfill_time: int
    last_live_time: int
    idle_s: int | None
    """The seconds since the last parseable line, or None if there has been none."""
    active_producer_count: int
    """The number of shippers and input topics that have neither ended nor timed out."""
    source_progress: list[tuple[int, bool, bool]]
    line_stats: LineStats
    error_counts: dict[str, int]
    hit_counts: dict[str, HitCounts] = {}
    input_status: InputStatus = InputStatus()


class EpochAck(Message, tag="epoch_ack"):
    """A session task has executed an epoch's commands, and all its output has been acknowledged."""

    samples: dict[str, PackedHits]
    session_stats: dict[str, SessionizerStats]
    error_counts: dict[str, int]


# To the `hits` topic.


class ParsedHits(Message, tag="parsed_hits"):
    """Parsed hits for one session task, by site key."""

    hits: dict[str, PackedHits]


class VisitTransfer(Message, tag="visit_transfer"):
    """Released hits and open visits that change partition once their site has visitor ids."""

    site: str
    hits: PackedHits
    visits: bytes


class AdvanceCommand(Struct, array_like=True, forbid_unknown_fields=True):
    """What the session tasks do for one site in an epoch. A time of `MIN_WATERMARK` is a no-op."""

    profiles: list[SiteProfile]
    watermark: int
    """First, advance the sessionizer to this time, on the hits that earlier epochs released."""
    partition_by_platform: bool
    """False only in a command of format version 1, for a site without visitor ids."""
    release_before: int = MIN_WATERMARK
    """Then release the hits before this event time from the reorder buffer."""
    sample_from: int | None = None
    """Return a copy of the released hits from this event time on, for the site profiler."""


class EpochStart(Message, tag="epoch_start"):
    """The coordinator's commands for one epoch, by site key."""

    commands: dict[str, AdvanceCommand]


# To the `activity` topic.


class ActivityBatch(Message, tag="activity_batch"):
    """The clicks and closed sessions from one session task, by site key."""

    activity: dict[str, Activity]


class PipelineStatus(Struct, array_like=True, forbid_unknown_fields=True):
    """The status of the whole pipeline at the start of an epoch."""

    epoch: int = 0
    broker_time: int = 0
    """The broker timestamp up to which every partition of `lines` has been read."""
    line_offsets: list[int] = []
    max_event_time: int = MIN_WATERMARK
    is_caught_up: bool = False
    """True if no hits were delayed by a backlog, the grace period or a profiler sample."""
    line_stats: LineStats = LineStats()
    error_counts: dict[str, int] = {}
    input_status: InputStatus = InputStatus()


class EpochEnd(Message, tag="epoch_end"):
    """The end of an epoch. `sites` has the watermark and statistics of each site that took part."""

    status: PipelineStatus
    sites: dict[str, tuple[int, SessionizerStats]]


# To the `sessions` topic.


class ClosedSessions(Message, tag="closed_sessions"):
    """Closed sessions of one site, for ``clicksift export``."""

    site: str
    sessions: Sessions
