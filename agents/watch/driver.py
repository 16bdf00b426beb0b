"""The driver of `watch`: reads new lines, advances the watermark, and checkpoints.

Lines are parsed and counted at once. Their hits are buffered until there are many or a checkpoint
is due, because the stages' cost per batch far exceeds their cost per hit, and no result depends on
batch boundaries.

The driver never sleeps, and its clock is injected, so tests can step it.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

from agents.pacing import POLL_INTERVAL_S, DutyCycleTimer
from agents.state.resume import resolve_visitor_key, restore_pipeline, save_settings
from agents.state.store import StateStore
from agents.steady_clock import SteadyClock
from agents.tail.notices import NoticeLogger
from agents.tail.scheduler import TailBlock, TailScheduler
from agents.tail.tailer import Tailer
from schemas.errors import UserError
from schemas.hits import Hits
from schemas.settings.pipeline import Settings
from schemas.stage_ids import NO_SITE, StageId
from schemas.times import MIN_WATERMARK
from stream.alerting.outbox import Outbox
from stream.core.reorder import MAX_BUFFERED_HITS
from stream.core.stage import Stage
from stream.core.watermark import SourceProgress, compute_watermark
from stream.parsing.enrichment.hasher import KeyedHasher
from stream.parsing.live.parser import Backlog
from stream.parsing.live.sources import LogBlock
from stream.parsing.source import MAX_UNPARSED_LINES
from stream.pipeline.site_analytics import SiteOutput
from stream.pipeline.strides import iter_watermark_strides

BLOCK_BYTES = 2 << 20
MIN_CHECKPOINT_INTERVAL_S = 1.0
MAX_CHECKPOINT_INTERVAL_S = 2.0
"""Applies however slow checkpoints are: a longer interval only makes the next one larger."""
CHECKPOINT_DUTY_CYCLE = 0.01
"""The fraction of the time that checkpoints may take, within the two interval limits."""
MAX_CHECKPOINT_PARTS = 50
MAX_BATCH_LINES = 50_000
MAX_PARSED_LOGS = 1000
"""Beyond twice this many logs, the parser's state of the oldest closed ones is dropped."""
MIN_REJECTED_LINES = 10
"""A first run ends if its logs begin with this many lines and none can be parsed."""
IDLE_TICK_S = 10
"""While the logs are idle, the watermark is applied only once it has advanced by this much."""

log = logging.getLogger("clicksift")


class WatchDriver:
    """Follows the logs that match `patterns`, and runs a pipeline that is restored from `store`."""

    def __init__(
        self,
        patterns: Sequence[str],
        settings: Settings,
        store: StateStore,
        receivers: Sequence[str] = (),
        clock: Callable[[], float] | None = None,
    ) -> None:
        clock = clock or SteadyClock()
        self._secret = secret = resolve_visitor_key(store)
        save_settings(store, settings)
        self.store = store
        self.pipeline = restore_pipeline(store, settings, secret, self)
        self.tailer = Tailer(patterns, KeyedHasher(secret), [store.directory])
        self.outbox = Outbox(receivers)
        self._driver_stages = [
            (NO_SITE, StageId.TAILER, self.tailer),
            (NO_SITE, StageId.OUTBOX, self.outbox),
        ]
        for site, stage_id, stage in self._driver_stages:
            store.restore_stage(site, stage_id, stage)
        self.watermark = MIN_WATERMARK
        self._clock = clock
        self._failure: BaseException | None = None

        self._scheduler = TailScheduler(self.tailer, settings, clock)
        self._notice_logger = NoticeLogger()
        self._last_line_time = clock()
        self._may_reject_logs = not self.tailer.has_scanned
        """True in the first poll of a new state, until a line is parsed. No checkpoint is then
        due, so that a run with a corrected `log_format` reads the same lines again.
        """

        self._buffered_hits: dict[str, list[Hits]] = defaultdict(list)
        self._buffered_line_count = 0
        self._needs_flush = False

        self._checkpoint_timer = DutyCycleTimer(
            clock, CHECKPOINT_DUTY_CYCLE, MIN_CHECKPOINT_INTERVAL_S, MAX_CHECKPOINT_INTERVAL_S
        )
        self._checkpoint_part_count = 0
        self._is_dirty = True
        self._is_first_release = self._has_unreleased_alerts = True

    @property
    def last_checkpoint_time(self) -> float:
        return self._checkpoint_timer.last_run_time

    def run_step(self) -> bool:
        """Read one block, or else advance idle time. Return `False` when a poll ends."""
        with self._latch_failure():
            if self._scheduler.is_scan_due():
                self._scan_logs()
            if not self._scheduler.get_backlogs():
                self._queue_logs()
            if block := self._scheduler.read_block(BLOCK_BYTES):
                self._parse_block(block)
            else:
                self._end_poll()
            self._checkpoint_if_due()
            # Releasing alerts checkpoints, so it waits for a multi-part checkpoint to complete.
            if not self._checkpoint_part_count and self.tailer.is_caught_up:
                self._release_alerts()
            return bool(block)

    def _end_poll(self) -> None:
        if self._may_reject_logs:
            self._check_parseable(MIN_REJECTED_LINES)
        self._may_reject_logs = False
        if not self._needs_flush:
            watermark = self._compute_watermark(self._list_progress())
            self._needs_flush = watermark >= self.watermark + IDLE_TICK_S
            self._is_dirty |= self._needs_flush

    def read_to_end(self) -> None:
        """Read every log and standard input to the end, and checkpoint."""
        self.tailer.completion_timeout_s = -math.inf
        self._scan_logs()
        while True:
            while block := self._scheduler.read_block(BLOCK_BYTES):
                self._parse_block(block)
                self._checkpoint_if_due()
            self._scan_logs()
            if self._scheduler.get_backlogs():
                continue
            if not (self.tailer.standard_input and self.tailer.is_awaiting_input):
                break
            self.tailer.standard_input.has_unread_data(POLL_INTERVAL_S)
        self._check_parseable(1)
        self._release_alerts()
        self.write_checkpoint()

    def add(self, site: str, output: SiteOutput) -> None:
        """Store the pipeline's `output` for `site`, and add its alerts to the outbox."""
        self.store.add(site, output)
        if output.alerts:
            name = self.pipeline.get_site_name(site)
            self.outbox.add(name, output.alerts)
            self._has_unreleased_alerts = True

    def _release_alerts(self) -> None:
        """Make the new alerts deliverable, and checkpoint. Call it when the logs are caught up."""
        if not self._has_unreleased_alerts:
            return
        self._flush_hits()
        after_backlog = self._is_first_release
        self._is_first_release = self._has_unreleased_alerts = False
        event_time = self.pipeline.parser.confirmed_event_time
        if self.outbox.release_held(event_time, int(self._clock()), after_backlog=after_backlog):
            self.write_checkpoint()

    def get_stages(self) -> list[tuple[str, str, Stage]]:
        return [*self.pipeline.get_stages(), *self._driver_stages]

    def write_checkpoint(self) -> None:
        """Process the buffered hits, and commit the read positions, stage state and results."""
        with self._latch_failure():
            self._flush_hits()
            self._update_status()
            # Future timestamps from a server's wrong clock must not expire the stored sessions.
            now = min(self.pipeline.parser.confirmed_event_time, self.watermark, int(self._clock()))
            retention_start = now - self.pipeline.settings.retention_s
            with self._checkpoint_timer.measure_run():
                self.store.write_checkpoint(self.get_stages(), retention_start)
        self._is_dirty, self._checkpoint_part_count = False, 0

    def _checkpoint_if_due(self) -> None:
        """Checkpoint if the interval has passed. A large one is written one part per call."""
        if self._may_reject_logs or not (self._is_dirty and self._checkpoint_timer.is_due()):
            return
        self._flush_hits()
        can_split = self._checkpoint_part_count < MAX_CHECKPOINT_PARTS
        if can_split and self.store.write_checkpoint_part(self.get_stages()):
            self._checkpoint_part_count += 1
        else:
            self.write_checkpoint()

    @contextmanager
    def _latch_failure(self) -> Iterator[None]:
        """Re-raise an earlier failure, or record a new one, so that partial work is never saved."""
        if self._failure:
            raise self._failure
        try:
            yield
        except BaseException as error:
            self._failure = error
            raise

    def _scan_logs(self) -> None:
        self.store.check_file_exists()
        evicted_keys = self._scheduler.scan_files()
        if self.tailer.has_unskipped_logs and not self._scheduler.has_queued:
            self._rebuild_results()
        sources = self.pipeline.parser.sources
        for key in sources.keys() & map(str, evicted_keys):
            sources.remove(key)
        self._queue_logs()
        self._is_dirty |= self.pipeline.parser.set_tail_status("", self.tailer.get_status())

    def _rebuild_results(self) -> None:
        """Start again from the oldest log if no line would be lost, so that it trains baselines."""
        if self.tailer.rewind_logs():
            log.info("Older logs were added, so all logs are read again in order.")
            self.store.delete_results(StageId.TAILER)
            self.outbox.restore([])
            self.pipeline = restore_pipeline(self.store, self.pipeline.settings, self._secret, self)
            self._scheduler.scan_files()

    def _queue_logs(self) -> list[Backlog]:
        """Queue the logs that have unread lines, and return the first of each source."""
        parser, logs = self.pipeline.parser, self._scheduler.list_backlogs()
        for unread_log in logs:
            parser.register_source("", unread_log.source)
        return [Backlog(str(unread_log.key), unread_log.start_time) for unread_log in logs]

    def _update_status(self) -> None:
        parser = self.pipeline.parser
        self._notice_logger.log_new_notices(parser.get_input_status().notices)
        if len(parser.sources) > 2 * MAX_PARSED_LOGS:
            closed_keys = (key for key in parser.sources if int(key) not in self.tailer.followers)
            for key in list(islice(closed_keys, len(parser.sources) - MAX_PARSED_LOGS)):
                parser.sources.remove(key)

    def _parse_block(self, block: TailBlock) -> None:
        """Parse `block`, and buffer its hits."""
        self._needs_flush = self._is_dirty = True
        if not block.lines:
            return
        parser, now, source = self.pipeline.parser, self._clock(), block.log.source
        has_backlog = any(other.source == source for other in self._scheduler.get_backlogs())
        log_block = LogBlock(
            str(block.log.key),
            block.path,
            source,
            block.lines,
            has_backlog,
            int(block.log.arrival_time),
            int(block.modified_time),
        )
        hits, parsed_count = parser.process_block(log_block, int(now), int(now))
        if parsed_count:
            self._last_line_time, self._may_reject_logs = now, False
        elif self._may_reject_logs and len(self._scheduler.get_backlogs()) == has_backlog:
            self._check_parseable(MAX_UNPARSED_LINES)
        for site, part in hits.items():
            self._buffered_hits[site].append(part)
        self._buffered_line_count += parsed_count
        if self._buffered_line_count >= MAX_BATCH_LINES:
            self._flush_hits()

    def _check_parseable(self, min_line_count: int) -> None:
        """Raise `UserError` if the files have `min_line_count` unparsed lines and no parsed one."""
        sources = self.pipeline.parser.sources.values()
        if (
            not any(source.first_time for source in sources)
            and sum(source.unparsed_count for source in sources) >= min_line_count
            and not self.tailer.is_awaiting_input
        ):
            raise UserError(next(s.error_message for s in sources if s.error_message))

    def _list_progress(self) -> list[SourceProgress]:
        progress = self.pipeline.parser.list_progress(self._queue_logs(), int(self._clock()))
        if self.pipeline.count_buffered_hits() < MAX_BUFFERED_HITS // 4:
            return progress
        return [source._replace(is_active=False) for source in progress]

    def _compute_watermark(self, progress: list[SourceProgress]) -> int:
        now, settings = self._clock(), self.pipeline.settings
        return compute_watermark(progress, now - self._last_line_time, settings, int(now))

    def _flush_hits(self) -> None:
        """Process the buffered hits and advance the watermark, checkpointing between strides."""
        if not self._needs_flush:
            return
        if self._scheduler.is_scan_due():
            self._scan_logs()  # The watermark must wait for any file that has appeared.
        progress, idle_s = self._list_progress(), self._clock() - self._last_line_time
        target = self._compute_watermark(progress)
        for site, part in self.pipeline.parser.release_hits(progress, idle_s).items():
            self._buffered_hits[site].append(part)
        hits = {site: Hits.join(parts) for site, parts in self._buffered_hits.items()}
        self._buffered_hits, self._buffered_line_count = defaultdict(list), 0
        self._needs_flush = False
        for watermark in iter_watermark_strides(self.pipeline, self.watermark, target):
            self.watermark, self._is_dirty = watermark, True
            self.pipeline.process(hits, watermark)
            hits = {}
            if watermark != target:
                self._checkpoint_if_due()
