"""The task of a partition of `lines`: it parses raw lines and routes the hits by visitor.

Each source's disorder and rhythm are learned here. No record can stop the task: an invalid one is
counted as one unparsed line, and its location is added to the samples of unparsed lines.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
from msgspec import msgpack

from schemas.errors import UserError
from schemas.hits import Hits, LineOutcome, PackedHits
from schemas.input_status import merge_input_statuses
from schemas.kafka.messages import (
    ClockTick,
    HitCounts,
    LineBatch,
    LogStatus,
    ParsedHits,
    ParseReport,
    RelayedBatch,
    SiteHosts,
)
from schemas.kafka.wire import PartitionId, Topic, decode_record
from schemas.settings.pipeline import Settings
from schemas.source_names import derive_source_name
from schemas.stage_ids import StageId
from schemas.stats import MAX_UNPARSED_SAMPLES, LineStats, UnparsedLine, sum_line_stats
from stream.core.stage import Stage
from stream.core.state import Table
from stream.core.watermark import SourceProgress
from stream.distributed import routing
from stream.distributed.line_deduplicator import LineDeduplicator
from stream.distributed.producer_liveness import ProducerLiveness, ProducerState
from stream.distributed.task import ClusterContext, ErrorCounter, Task
from stream.migrations import migrate_message
from stream.parsing.enrichment.urls import get_site_key
from stream.parsing.live.parser import Backlog, LiveParser
from stream.parsing.live.sources import LogBlock
from stream.parsing.site_router import MAX_SITES
from stream.parsing.source import LogSource

type _SiteHits = tuple[str, str, Hits]
"""A site key, the key of the parser, and hits."""


class RejectedInputStats(Stage):
    """Counts the input that was rejected before a parser counted it."""

    def __init__(self) -> None:
        super().__init__()
        self._outcomes: Table[int, int] = self.declare_table("outcomes", int)
        self._reasons: Table[str, int] = self.declare_table("reasons", int)
        self._samples: Table[int, UnparsedLine] = self.declare_table("samples", UnparsedLine)

    def add_lines(
        self, outcome: LineOutcome, line_count: int, sample: UnparsedLine | None = None
    ) -> None:
        if line_count:
            self._outcomes.increment(int(outcome), line_count)
        if line_count and sample:
            self._reasons.increment(sample.reason, line_count)
        if sample and len(self._samples) < MAX_UNPARSED_SAMPLES:
            self._samples.put(len(self._samples), sample)

    def get_stats(self) -> LineStats:
        samples = list(self._samples.values())
        return LineStats(dict(self._outcomes), {}, samples, dict(self._reasons))


class ParseTask(Task[LiveParser]):
    """Parses lines and reports its progress. `sites` has a parser for each ``--site`` value."""

    decoder = msgpack.Decoder(ClockTick | LineBatch | RelayedBatch)

    def __init__(self, cluster: ClusterContext, partition_id: PartitionId) -> None:
        super().__init__(cluster, partition_id)
        self.producers = ProducerLiveness(cluster.settings.kafka.give_up_after_s)
        self.deduplicator = LineDeduplicator()
        self.rejected_input = RejectedInputStats()

    def get_stages(self) -> dict[StageId, Stage]:
        return super().get_stages() | {
            StageId.PRODUCER_LIVENESS: self.producers,
            StageId.LINE_DEDUPLICATOR: self.deduplicator,
            StageId.REJECTED_LINES: self.rejected_input,
        }

    def create_site(self, key: str, settings: Settings) -> LiveParser:
        return LiveParser(settings, self.cluster.secret)

    def get_site_stages(self, site: LiveParser) -> dict[StageId, Stage]:
        return {StageId.PARSER: site}

    def decode_message(self, value: bytes | None) -> object:
        return decode_record(value, self.decoder, migrate_message)

    def reject_record(self, reason: str, location: tuple[str, int] | None = None) -> None:
        """Count a record as an unparsed line, at `location` or else at the current offset."""
        super().reject_record(reason)
        name, offset = location or (str(self.partition_id), self.offset - 1)
        self.rejected_input.add_lines(
            LineOutcome.UNPARSED, 1, UnparsedLine(name, offset, reason, "")
        )

    def handle_message(self, message: ClockTick | LineBatch | RelayedBatch, timestamp: int) -> None:
        self.producers.advance_clock(timestamp)
        if isinstance(message, ClockTick):
            self.count_error(ErrorCounter.EXPIRED_SHIPPERS, self.producers.process_tick())
            self._send_hits_and_report([])
        elif isinstance(message, RelayedBatch):
            self._send_hits_and_report(list(self._parse_relayed_batch(message, timestamp)))
        else:
            self._process_line_batch(message, timestamp)
        for log_key, parser_key in self.deduplicator.evict_logs():
            if log_key in (sources := self.sites[parser_key].sources):
                sources.remove(log_key)

    def _process_line_batch(self, batch: LineBatch, timestamp: int) -> None:
        site_hosts = self._resolve_site_hosts(batch.sites)
        parser_key = " ".join(map(",".join, site_hosts))
        if parser_key not in self.sites and len(self.sites) >= MAX_SITES:
            self.reject_record(f"more than {MAX_SITES} different --site flags")
            return
        parser = self.get_or_create_site(parser_key, site_hosts)
        parser.set_tail_status(batch.shipper_id, batch.tail_status)
        backlog_sources = [s.source or s.log_id for s in batch.log_statuses if s.has_backlog]
        for source in backlog_sources:
            parser.register_source(batch.shipper_id, source)
        producer = ProducerState(parser_key, batch.log_statuses, is_relayed=False)
        self.producers.record_message(
            batch.shipper_id, producer, is_backfill=batch.is_backfill, is_final=batch.is_final
        )
        if chunk := batch.chunk:
            log_key = _make_log_key(batch.shipper_id, chunk.log_id)
            if lines := self.deduplicator.accept_chunk(log_key, chunk, parser_key, self.offset):
                source = chunk.source or chunk.log_id
                block = LogBlock(
                    log_key,
                    chunk.file_name,
                    source,
                    lines,
                    source in backlog_sources,
                    self.producers.clock.elapsed_s - chunk.age_s,
                    chunk.modified_time or timestamp,
                    batch.shipper_id,
                )
                self._send_hits_and_report(list(self._parse_block(parser_key, block, timestamp)))

    def _resolve_site_hosts(self, sites: SiteHosts) -> SiteHosts:
        """Return a shipper's `sites` with the names and aliases in the workers' settings."""
        configured_hosts = {
            get_site_key(host): hosts for hosts in self.cluster.settings.site for host in hosts
        }
        return tuple(configured_hosts.get(get_site_key(hosts[0]), hosts) for hosts in sites)

    def _parse_relayed_batch(self, batch: RelayedBatch, timestamp: int) -> Iterator[_SiteHits]:
        """Deduplicate and parse the lines of `batch`, and yield the hits of each site."""
        records = self.deduplicator.deduplicate_by_offset(batch.input_partition, batch.lines)
        lines = self.deduplicator.deduplicate_by_hash(records)
        self.rejected_input.add_lines(LineOutcome.DUPLICATE, len(records) - len(lines))
        lines_by_file: dict[tuple[str, str], list[bytes]] = defaultdict(list)
        for line in lines:
            if line.text is None:
                self.reject_record(
                    "no line of text in the record", (batch.input_partition, line.offset)
                )
            else:
                lines_by_file[line.host, line.file].append(line.text)
        self.get_or_create_site("")
        for (host, file), file_lines in lines_by_file.items():
            producer_id = f"{batch.input_partition} {host} {file}"
            log_status = LogStatus("", batch.has_backlog)
            producer = ProducerState("", [log_status], is_relayed=True)
            self.producers.record_message(producer_id, producer)
            log_key = _make_log_key(producer_id, log_status.log_id)
            self.deduplicator.touch_log(log_key, "", self.offset)
            source = f"{batch.input_partition} {host} {derive_source_name('', file)}".strip()
            block = LogBlock(
                log_key,
                file or batch.input_partition,
                source,
                b"\n".join([*file_lines, b""]),
                batch.has_backlog,
                self.producers.clock.elapsed_s,
                timestamp,
            )
            yield from self._parse_block("", block, timestamp)

    def _parse_block(self, parser_key: str, block: LogBlock, timestamp: int) -> Iterator[_SiteHits]:
        """Parse `block`, and yield the hits of each site. A `UserError` is counted."""
        parser = self.sites[parser_key]
        source = parser.sources.get(block.log_key) or LogSource()
        previous_error = source.error_message
        counted_before = Counter(parser.outcomes).total()
        try:
            hits, parsed_count = parser.process_block(
                block, self.producers.clock.elapsed_s, timestamp
            )
        except UserError as error:
            self.count_error(ErrorCounter.INVALID_RECORDS)
            counted = Counter(parser.outcomes).total() - counted_before
            sample = UnparsedLine(block.path, source.line_count, str(error), "")
            uncounted = block.lines.count(b"\n") - counted
            self.rejected_input.add_lines(LineOutcome.UNPARSED, uncounted, sample)
            return
        if (error_message := parser.sources[block.log_key].error_message) and not previous_error:
            self.warnings.append(error_message)
        if parsed_count:
            self.producers.record_parsed_line()
        yield from ((site, parser_key, site_hits) for site, site_hits in hits.items())

    def _send_hits_and_report(self, parsed: list[_SiteHits]) -> None:
        """Send `parsed`, and the held hits that are due, to their session tasks. Then report."""
        progress = []
        for parser_key, parser in sorted(self.sites.items()):
            progress += (parser_progress := self._list_progress(parser_key))
            released = parser.release_hits(parser_progress, self.producers.idle_s or 0)
            parsed += ((site, parser_key, hits) for site, hits in released.items())
        hits_by_partition: dict[int, dict[str, PackedHits]] = defaultdict(dict)
        hit_counts: dict[str, HitCounts] = {}
        for site, parser_key in {site: parser_key for site, parser_key, _ in parsed}.items():
            hits = Hits.join([hits for other, _, hits in parsed if other == site])
            site_hosts = self.registry.site_hosts[parser_key]
            partitions = routing.partition_by_visitor(hits, self.cluster.partition_count)
            for partition, shard in routing.split_by_partition(hits, partitions):
                hits_by_partition[partition][site] = shard.pack()
            histogram = np.column_stack(np.unique(hits.rows["event_time"], return_counts=True))
            hit_counts[site] = HitCounts(site_hosts, histogram.astype("<i8").tobytes())
        for partition, hits_by_site in hits_by_partition.items():
            self.send_message(PartitionId(Topic.HITS, partition), ParsedHits(hits_by_site))
        self.send_message(routing.CONTROL_PARTITION, self._build_report(hit_counts, progress))

    def _build_report(
        self, hit_counts: dict[str, HitCounts], progress: list[SourceProgress]
    ) -> ParseReport:
        clock = self.producers.clock
        parsers = [self.sites[key] for key in sorted(self.sites)]
        return ParseReport(
            partition=self.partition_id.partition,
            next_offset=self.offset,
            last_tick_time=clock.last_tick_time,
            last_backfill_time=clock.last_backfill_time,
            last_live_time=clock.last_live_time,
            idle_s=self.producers.idle_s,
            active_producer_count=self.producers.active_count,
            source_progress=[*progress],
            line_stats=sum_line_stats(
                [self.rejected_input.get_stats(), *(parser.get_stats() for parser in parsers)]
            ),
            error_counts=dict(self.registry.error_counts),
            hit_counts=hit_counts,
            input_status=merge_input_statuses(
                [parser.get_input_status(self._is_producer_active) for parser in parsers]
            ),
        )

    def _list_progress(self, parser_key: str) -> list[SourceProgress]:
        backlogs = [
            Backlog(_make_log_key(producer_id, status.log_id), status.start_time)
            for producer_id, status in self.producers.iter_backlogs(parser_key)
        ]
        now = self.producers.clock.elapsed_s
        return self.sites[parser_key].list_progress(backlogs, now, self._is_producer_active)

    def _is_producer_active(self, producer_id: str) -> bool:
        """Input topics have no heartbeats, so their sources have an empty `producer_id`."""
        return not producer_id or self.producers.is_active(producer_id)


def _make_log_key(producer_id: str, log_id: str) -> str:
    return f"{producer_id} {log_id}"
