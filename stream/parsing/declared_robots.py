"""Count the lines of self-declared robots by name. Those lines become no hits."""

import numpy as np

from schemas.arrays import BoolArray, Int64Array, RowArray
from schemas.hits import HIT_DTYPE, ROBOT_NAME_COLUMN, Hits, LineOutcome
from schemas.strings import StringTable
from schemas.times import MAX_WATERMARK
from stream.core.state import Table
from stream.parsing.enrichment.field_cache import FieldCache
from stream.parsing.enrichment.user_agents import NO_AGENT
from stream.parsing.formats.reader import FormatRun
from stream.parsing.source import LogSource
from stream.parsing.tokenizer.block import EncodedColumn
from stream.parsing.tokenizer.log_field import LogField

MAX_ROBOT_NAMES = 1000
OTHER = "other"


def find_first_browser_line(
    runs: list[FormatRun], agents: list[RowArray], source: LogSource
) -> int:
    """Return the line index from which `source` is known to log browsers' user agents.

    That is 0 if an earlier block had one. Also update `source.has_browsers`.
    """
    if source.has_browsers:
        return 0
    first = MAX_WATERMARK
    for run, run_agents in zip(runs, agents, strict=True):
        browser_lines = run.line_indices[run_agents["robot"] == 0]
        first = min(first, int(browser_lines.min(initial=MAX_WATERMARK)))
    source.has_browsers = first < MAX_WATERMARK
    return first


def find_declared_robots(
    run: FormatRun, agents: RowArray, strings: StringTable[str], first_browser_line: int
) -> BoolArray:
    """Return a mask of the robots' lines in `run`.

    A line with an empty user agent is a robot's only from `first_browser_line` on.
    """
    is_robot: BoolArray = agents["robot"] != 0
    if np.count_nonzero(has_no_agent := agents["robot"] == strings[NO_AGENT]):
        is_robot &= ~has_no_agent | (
            run.block.has_field(LogField.AGENT, run.rows) & (run.line_indices >= first_browser_line)
        )
    return is_robot


def count_by_name(counts: Table[str, int], robots: EncodedColumn[str]) -> EncodedColumn[str]:
    """Add the lines in `robots` to `counts`, and return the name under which each was counted."""
    names = []
    for robot, line_count in zip(robots.values, np.bincount(robots.codes).tolist(), strict=True):
        names.append(name := robot if robot in counts or len(counts) < MAX_ROBOT_NAMES else OTHER)
        counts.increment(name, line_count)
    return EncodedColumn(robots.codes, names)


def build_robot_fingerprints(
    run: FormatRun, indices: Int64Array, names: EncodedColumn[str], checksums: FieldCache
) -> Hits:
    """Return minimal hits for the lines of `run` at `indices`, to match them in another log.

    `ROBOT_NAME_COLUMN` holds the robot's name, and the client column a checksum of the path.
    """
    rows, lines = np.zeros(len(indices), HIT_DTYPE), run.rows[indices]
    rows["event_time"], rows["status"] = run.block.event_times[lines], run.block.statuses[lines]
    rows["client_hash"] = checksums(run.block, lines)["checksum"]
    rows["kind"], rows[ROBOT_NAME_COLUMN] = LineOutcome.ROBOT, names.codes + 1
    return Hits(rows, ["", *names.values])
