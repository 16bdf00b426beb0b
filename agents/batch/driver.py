"""The driver of `analyze`: parses finished logs, then processes their hits in event-time order.

Hits are spilled to disk between the two passes, so files may come in any order and jump back in
time, and no line is late. A request that two files hold counts once. Large input is parsed in a
forked process while the parent speculatively processes the hits; the second pass then runs only if
they prove to be out of order or duplicated.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from agents import fork
from agents.batch.backlog import HitBacklog, SpilledBlock
from agents.batch.file_merge import FileMerger
from schemas.errors import UserError
from schemas.hits import Hits
from schemas.times import MIN_WATERMARK
from stream.core.stage import StateChange
from stream.parsing.duplicate_logs import ROBOT_SITE_KEY
from stream.parsing.parser import LogParser
from stream.pipeline.embedded import EmbeddedPipeline

BATCH_HITS = 30_000
"""The approximate number of hits per batch, which amortizes the stages' fixed cost per batch."""

type ProgressCallback = Callable[[float], None]
"""Receives the completed fraction of the work, from 0 to 1."""


def process_files(
    pipeline: EmbeddedPipeline,
    file_sizes: dict[str, int],
    report_progress: ProgressCallback,
    file_errors: dict[str, str] | None = None,
    clear_output: Callable[[], None] | None = None,
    optional_files: Collection[str] = (),
) -> None:
    """Run the files of `file_sizes` through `pipeline`, and finish it.

    An unreadable file raises `UnreadableFileError`, unless `file_errors` is given to record its
    message. Parsing is forked only if `clear_output` is given: it must discard all that the
    pipeline has emitted, and is called if speculation fails. Those of `optional_files` that are
    not logs are skipped with a warning.
    """
    parser, lateness_s = pipeline.parser, pipeline.settings.lateness_s
    with ExitStack() as stack:
        backlog = HitBacklog(lateness_s, stack)
        feeder = _BlockFeeder(pipeline, backlog)
        is_speculating = clear_output is not None and fork.should_fork(file_sizes)
        merger = FileMerger(file_sizes, pipeline.settings, file_errors, optional_files)
        parse_files = partial(_parse_files, parser, merger, backlog)
        for step in _parse_in_fork(parse_files, parser) if is_speculating else parse_files():
            pipeline.count_duplicate_lines(step.copied_line_count)
            backlog.add_blocks(step.blocks)
            is_speculating = is_speculating and feeder.add_speculatively(step, lateness_s)
            report_progress(step.progress if is_speculating else step.progress / 2)
        if not file_errors and not any(source.first_time for source in parser.sources.values()):
            if optional_files:
                raise UserError("no file is an access log, so there is nothing to analyze")
            raise UserError(f"{', '.join(file_sizes)}: empty, so there is nothing to analyze")
        final_watermark = parser.confirmed_event_time + 1
        for duplicates in backlog.mark_duplicates():
            is_speculating = False
            pipeline.reclassify_as_duplicates(duplicates)
        if not is_speculating:
            if clear_output and feeder.has_flushed:
                pipeline.reset_sites()
                clear_output()
            feeder, blocks = _BlockFeeder(pipeline, backlog), backlog.list_visitor_blocks()
            for next_index, block in enumerate(blocks, 1):
                next_start_time = blocks[next_index].start_time if next_index < len(blocks) else 0
                feeder.add_block(block, min(next_start_time or final_watermark, final_watermark))
                report_progress((1 + next_index / len(blocks)) / 2)
        feeder.flush(final_watermark)
        pipeline.finish_input()


class _ParseStep(NamedTuple):
    """The result of parsing one block of lines and spilling its hits."""

    blocks: list[SpilledBlock]
    copied_line_count: int
    progress: float
    confirmed_event_time: int


def _parse_files(
    parser: LogParser, merger: FileMerger, backlog: HitBacklog
) -> Iterator[_ParseStep]:
    for file_index, block in merger.parse_blocks(parser):
        blocks = backlog.spill_hits(file_index, block.hits_by_site, block.robot_hits)
        yield _ParseStep(
            blocks, block.copied_line_count, merger.progress, parser.confirmed_event_time
        )


def _parse_in_fork(
    parse_files: Callable[[], Iterator[_ParseStep]], parser: LogParser
) -> Iterator[_ParseStep]:
    """Yield the steps of `parse_files()` from a forked process, then copy its state to `parser`."""

    def produce_steps() -> Iterator[_ParseStep | list[StateChange]]:
        yield from parse_files()
        yield parser.take_changes(full=True)

    with fork.iterate_in_fork(produce_steps) as items:
        for item in items:
            if isinstance(item, _ParseStep):
                yield item
            else:
                parser.restore((table, key, value) for table, key, value in item if value)


class _BlockFeeder:
    """Batches the blocks of the backlog and passes their hits to the pipeline."""

    def __init__(self, pipeline: EmbeddedPipeline, backlog: HitBacklog) -> None:
        self._pipeline, self._backlog = pipeline, backlog
        self._pending_blocks: dict[str, list[SpilledBlock]] = defaultdict(list)
        self._pending_hit_count, self._watermark, self.has_flushed = 0, MIN_WATERMARK, False

    def add_block(self, block: SpilledBlock, watermark: int) -> None:
        """Queue `block`. No later block may hold a hit before `watermark`."""
        self._pending_blocks[block.site].append(block)
        self._pending_hit_count += block.hit_count
        if self._pending_hit_count >= BATCH_HITS:
            self.flush(watermark)

    def add_speculatively(self, step: _ParseStep, lateness_s: int) -> bool:
        """Queue the blocks of `step`, assuming sorted input. Return `False` if it is not sorted."""
        blocks = [block for block in step.blocks if block.site != ROBOT_SITE_KEY]
        start_time = min([step.confirmed_event_time, *(block.start_time for block in blocks)])
        if start_time < self._watermark:
            return False
        for block in blocks:
            self.add_block(block, max(start_time - lateness_s, self._watermark))
        return True

    def flush(self, watermark: int) -> None:
        """Process all queued blocks, and advance the pipeline to `watermark`."""
        read_hits, pending = self._backlog.read_unique_hits, self._pending_blocks.items()
        hits = {site: Hits.join(list(map(read_hits, blocks))) for site, blocks in pending}
        self._pending_blocks.clear()
        self._pending_hit_count, self._watermark, self.has_flushed = 0, watermark, True
        self._pipeline.process(hits, watermark)
