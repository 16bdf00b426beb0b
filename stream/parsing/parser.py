"""The first stage: parse blocks of lines into hits by site, and count every line's outcome."""

from typing import NamedTuple

import numpy as np

from schemas.arrays import Int64Array, RowArray
from schemas.hits import Hits, LineOutcome
from schemas.settings.pipeline import Settings
from schemas.stats import MAX_UNPARSED_SAMPLES, LineStats, UnparsedLine
from schemas.times import MIN_WATERMARK
from stream.core.cipher import Cipher
from stream.core.stage import Stage
from stream.core.state import Table
from stream.parsing import clock
from stream.parsing.daylight_saving import DaylightSavingResolver
from stream.parsing.declared_robots import (
    build_robot_fingerprints,
    count_by_name,
    find_declared_robots,
    find_first_browser_line,
)
from stream.parsing.diagnostics import (
    EXCLUDED,
    OTHER_HOST,
    REASONS,
    explain_parse_failure,
    mask_line,
)
from stream.parsing.enrichment.hasher import KeyedHasher
from stream.parsing.enrichment.hit_builder import HitBuilder, UnroutedHits
from stream.parsing.enrichment.visitor_ids import get_cookie_names
from stream.parsing.formats.reader import FormatReader, FormatRun, TokenizedLines
from stream.parsing.fragments import split_and_join_lines
from stream.parsing.repeated_requests import drop_repeated_requests
from stream.parsing.robot_activity import RobotActivityCounter
from stream.parsing.site_router import SiteCandidate, SiteRouter
from stream.parsing.source import OPTIONAL_FIELDS, LogSource
from stream.parsing.tokenizer.block import LineBuffer
from stream.parsing.tokenizer.fields import TOO_LONG, ParseStatus
from stream.parsing.tokenizer.log_field import LogField

LINE_INDEX_BITS = 30
"""The low bits of a sequence number, which count the lines of its source."""


class WallClock(NamedTuple):
    """What a live driver knows about the time of a block, besides its timestamps."""

    time: int = clock.NO_TIME
    modified_time: int = clock.NO_TIME


_NO_WALL_CLOCK = WallClock()


class LogParser(Stage):
    """Parses the lines of any number of sources."""

    def __init__(self, settings: Settings, secret: bytes) -> None:
        super().__init__()
        self.sources: Table[str, LogSource] = self.declare_table("sources", LogSource)
        self.outcomes: Table[int, int] = self.declare_table("outcomes", int)
        self.outcomes.update(dict.fromkeys(map(int, LineOutcome), 0))
        self.reasons: Table[str, int] = self.declare_table("reasons", int)
        self.robots: Table[str, int] = self.declare_table("robots", int)
        self.robot_activity = RobotActivityCounter(self)
        self.unparsed: Table[int, UnparsedLine] = self.declare_table("unparsed", UnparsedLine)
        self._confirmed_time = self.declare_value("confirmed_time", MIN_WATERMARK)
        hasher = KeyedHasher(secret)
        self._settings, self._cipher = settings, Cipher(secret)
        self._daylight_saving = DaylightSavingResolver(
            settings.timezone, self.declare_table("zone_steps", int)
        )
        self._reader = FormatReader(settings, get_cookie_names(settings), hasher(b"seed") >> 8)
        self._hit_builder = HitBuilder(settings, hasher, self._cipher)
        self._site_router = SiteRouter(
            settings,
            self.declare_table("sites", bool),
            self.declare_table("candidates", SiteCandidate),
            self.declare_table("site_networks", frozenset[int]),
            self._cipher,
        )

    def process(
        self,
        key: str,
        name: str,
        lines: bytes,
        robot_fingerprints: list[Hits] | None = None,
        wall_clock: WallClock = _NO_WALL_CLOCK,
    ) -> dict[str, Hits]:
        """Parse complete `lines` of the source `key`, currently the file `name`, into hits by site.

        A driver that deduplicates logs passes `robot_fingerprints` to collect declared robots'
        lines.
        """
        source = self.sources.put(key, self.sources.get(key) or LogSource())
        name = name.encode(errors="replace").decode()
        line_buffer, source.fragments = split_and_join_lines(lines, source.fragments, self._cipher)
        tokenized = self._reader.tokenize_block(line_buffer, source.formats)
        source.recent_request_ids = drop_repeated_requests(tokenized, source.recent_request_ids)
        source.formats, parse_statuses = tokenized.formats, tokenized.lines.parse_statuses
        if np.count_nonzero(parse_statuses):
            self._count_rejected_lines(tokenized.lines, source, name)
        hits = {}
        if tokenized.runs:
            self._advance_clock(tokenized, source, wall_clock)
            hits = self._build_hits(tokenized, source, robot_fingerprints)
        source.line_count += len(parse_statuses)
        if source.first_time:
            source.error_message = ""
        elif source.unparsed_count and not source.error_message:
            worst_status = ParseStatus(int(parse_statuses.max()))
            has_log_format = bool(self._settings.log_format)
            source.error_message = explain_parse_failure(name, lines, worst_status, has_log_format)
        return hits

    @property
    def confirmed_event_time(self) -> int:
        """The event time at which the input ends if no more lines follow, ignoring outliers."""
        return self._confirmed_time.value

    def get_stats(self) -> LineStats:
        unparsed = list(self.unparsed.values())
        return LineStats(dict(self.outcomes), dict(self.robots), unparsed, dict(self.reasons))

    def _count_lines(self, outcome: int, line_count: int, reason: str = "") -> None:
        if line_count:
            self.outcomes.increment(int(outcome), line_count)
            if reason:
                self.reasons.increment(reason, line_count)

    def _count_rejected_lines(self, lines: LineBuffer, source: LogSource, name: str) -> None:
        """Count ignored and unparsed `lines` by reason, and store masked samples of the latter."""
        counts = np.bincount(lines.parse_statuses, minlength=len(ParseStatus))
        for parse_status, reason in REASONS.items():
            outcome = LineOutcome.UNPARSED if parse_status >= TOO_LONG else LineOutcome.IGNORED
            self._count_lines(outcome, int(counts[parse_status]), reason)
        unparsed = np.flatnonzero(lines.parse_statuses >= TOO_LONG)
        source.unparsed_count += len(unparsed)
        sampled = unparsed[: MAX_UNPARSED_SAMPLES - len(self.unparsed)]
        for line, text in zip(sampled.tolist(), lines.get_bytes(sampled), strict=True):
            reason = REASONS[ParseStatus(lines.parse_statuses[line])]
            sample = UnparsedLine(name, source.line_count + line + 1, reason, mask_line(text))
            self.unparsed.put(len(self.unparsed), sample)

    def _build_hits(
        self, tokenized: TokenizedLines, source: LogSource, robot_fingerprints: list[Hits] | None
    ) -> dict[str, Hits]:
        """Return by site the hits of the lines that are not a declared robot's."""
        runs, builder = tokenized.runs, self._hit_builder
        builder.evict_if_full()
        agents_by_run = [builder.agents(run.block, run.rows) for run in runs]
        first_browser_line = find_first_browser_line(runs, agents_by_run, source)
        unrouted, fields = [], set(source.observed_fields)
        for run, agents in zip(runs, agents_by_run, strict=True):
            fields |= _find_new_fields(run, fields)
            # The file that starts earlier sorts first, regardless of file names.
            sequence_numbers = (
                (source.first_time << LINE_INDEX_BITS) + source.line_count + run.line_indices
            )
            is_robot = find_declared_robots(run, agents, builder.strings, first_browser_line)
            if self._settings.keep_robots:
                is_robot[:] = False
            if len(robot_indices := is_robot.nonzero()[0]):
                self._count_robots(run, agents, sequence_numbers, robot_indices, robot_fingerprints)
            if len(indices := (~is_robot).nonzero()[0]):
                hits = builder.build_hits(
                    run.block, run.rows[indices], sequence_numbers[indices], agents.take(indices)
                )
                unrouted.append(hits)
                fields |= hits.observed_fields
        source.observed_fields = [name for name in OPTIONAL_FIELDS if name in fields]
        last_run = max(runs, key=lambda run: run.line_indices[-1])
        source.format_names = [spec.name for spec in reversed(last_run.stack)]
        return self._route_hits(UnroutedHits.join(unrouted)) if unrouted else {}

    def _count_robots(
        self,
        run: FormatRun,
        agents: RowArray,
        sequence_numbers: Int64Array,
        robot_indices: Int64Array,
        robot_fingerprints: list[Hits] | None,
    ) -> None:
        """Count the lines of `run` at `robot_indices` by name, and collect their fingerprints."""
        self._count_lines(LineOutcome.ROBOT, len(robot_indices))
        builder = self._hit_builder
        declared_names = builder.strings.get_column(agents["robot"][robot_indices])
        names = count_by_name(self.robots, declared_names)
        if robot_fingerprints is not None:
            fingerprints = build_robot_fingerprints(run, robot_indices, names, builder.checksums)
            fingerprints.rows["sequence_number"] = sequence_numbers[robot_indices]
            robot_fingerprints.append(fingerprints)
        block, lines = run.block, run.rows[robot_indices]
        targets = builder.resolve_targets(block, lines)
        self.robot_activity.count_lines(
            names, block.event_times[lines], block.statuses[lines], targets, builder.strings
        )

    def _advance_clock(
        self, tokenized: TokenizedLines, source: LogSource, wall_clock: WallClock
    ) -> None:
        """Advance the clock of `source`, and correct the event times in `tokenized`."""
        times = np.full(len(tokenized.lines.parse_statuses), clock.NO_TIME)
        is_local = np.zeros(len(times), np.bool_)
        for run in tokenized.runs:
            times[run.line_indices] = run.block.event_times[run.rows]
            if not run.block.spec.is_utc:
                is_local[run.line_indices] = ~run.block.has_zone[run.rows]
        if has_local_times := is_local.any():
            times[is_local] = self._daylight_saving.resolve_times(times[is_local], source.last_time)
        previous_end_time, state = (
            clock.get_end_time(source.clock),
            np.array(source.clock, np.int64),
        )
        first, earliest, latest, corrected_count = clock.advance_clock(
            state, times, self._settings.lateness_s, *wall_clock
        )
        for run in tokenized.runs if has_local_times or corrected_count else ():
            run.block.event_times[run.rows] = times[run.line_indices]
        source.first_time, source.clock = source.first_time or first, state.tolist()
        source.earliest_time = min(source.earliest_time, earliest)
        source.latest_time = max(source.latest_time, latest)
        source.corrected_count += corrected_count
        source.block_start_time = earliest
        end_time = clock.get_end_time(source.clock)
        if end_time > self.confirmed_event_time:
            self._confirmed_time.set(end_time)
        elif end_time < previous_end_time == self.confirmed_event_time:
            end_times = (clock.get_end_time(other.clock) for other in self.sources.values())
            self._confirmed_time.set(max(end_times))

    def _route_hits(self, unrouted: UnroutedHits) -> dict[str, Hits]:
        """Group the hits that are not excluded by site, and count the outcomes of all of them."""
        included_rows, kinds = (~unrouted.is_excluded).nonzero()[0], unrouted.hits.rows["kind"]
        by_site, rejected_rows = self._site_router.route_hits(
            unrouted.hits, unrouted.hosts, included_rows
        )
        self._count_lines(LineOutcome.IGNORED, len(kinds) - len(included_rows), EXCLUDED)
        self._count_lines(LineOutcome.IGNORED, len(rejected_rows), OTHER_HOST)
        counts = np.bincount(kinds[included_rows])
        if len(rejected_rows):
            counts -= np.bincount(kinds[rejected_rows], minlength=len(counts))
        for kind, line_count in enumerate(counts.tolist()):
            self._count_lines(kind, line_count)
        return by_site


def _find_new_fields(run: FormatRun, observed_fields: set[str]) -> set[str]:
    """Return the fields that occur in any line of `run`, but are not yet in `observed_fields`."""
    new_fields = set()
    if "zone" not in observed_fields and run.block.has_zone[run.rows].any():
        new_fields.add("zone")
    if "response time" not in observed_fields and run.block.response_times_ms[run.rows].max() >= 0:
        new_fields.add("response time")
    for name, field in (("referrer", LogField.REFERRER), ("agent", LogField.AGENT)):
        if name not in observed_fields:
            values = run.block.get_column(field, run.rows).values
            # An absent value is empty or "-".
            if any(len(value) > 1 for value in values):
                new_fields.add(name)
    return new_fields
