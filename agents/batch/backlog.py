"""Spills the hits of finished logs to disk, and replays them deduplicated in event-time order."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from operator import attrgetter

from agents.batch.spill import FileExtent, SpillFile
from schemas.hits import Hits, PackedHits
from stream.parsing.duplicate_logs import ROBOT_SITE_KEY, DuplicateMarker, HitBlock, RunSplitter


@dataclass
class SpilledBlock(HitBlock):
    """A block whose hits are on disk."""

    extent: FileExtent


class HitBacklog:
    """All parsed hits, in a temporary file that is deleted when `stack` closes."""

    def __init__(self, lateness_s: int, stack: ExitStack) -> None:
        self._spill: SpillFile[PackedHits] = SpillFile(PackedHits, stack)
        self._splitter = RunSplitter(lateness_s)
        self._blocks: list[SpilledBlock] = []

    def spill_hits(
        self, file_index: int, hits_by_site: dict[str, Hits], robot_hits: list[Hits]
    ) -> list[SpilledBlock]:
        """Write the hits of the next block of file `file_index` to disk, split by site and run.

        Return the blocks, to be passed to `add_blocks`. A forked process may call this on behalf of
        its parent.
        """
        if robot_hits:
            hits_by_site = hits_by_site | {ROBOT_SITE_KEY: Hits.join(robot_hits)}
        blocks = []
        for site, run, hits in self._splitter.split_block(file_index, hits_by_site):
            times, extent = hits.rows["event_time"].copy(), self._spill.write(hits.pack())
            start_time, end_time = int(times.min()), int(times.max())
            blocks.append(SpilledBlock(site, run, start_time, end_time, len(hits), extent))
        return blocks

    def add_blocks(self, blocks: list[SpilledBlock]) -> None:
        """Register `blocks`, returned by `spill_hits`, for deduplication and replay."""
        self._blocks += blocks

    def mark_duplicates(self) -> Iterator[Hits]:
        """Mark the hits that another log also holds, and yield them, robots' hits included.

        Call this once, after all blocks have been added.
        """
        DuplicateMarker(self._blocks, self._read_hits).mark_duplicates()
        for block in self._blocks:
            if block.duplicate_masks:
                yield block.select_hits(self._read_hits(block), duplicates=True)

    def list_visitor_blocks(self) -> list[SpilledBlock]:
        """Return the non-robot blocks in order of start time."""
        blocks = (block for block in self._blocks if block.site != ROBOT_SITE_KEY)
        return sorted(blocks, key=attrgetter("start_time"))

    def read_unique_hits(self, block: SpilledBlock) -> Hits:
        """Return the hits of `block` that are not marked as duplicates."""
        return block.select_hits(self._read_hits(block), duplicates=False)

    def _read_hits(self, block: SpilledBlock) -> Hits:
        return Hits.unpack(self._spill.read(block.extent))
