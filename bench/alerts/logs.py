"""Generates the benchmark's logs, and caches them on disk in compressed chunks.

An incident's log branches from the fault-free log shortly before its onset, in a forked copy of the
simulator, so all earlier lines are shared.
"""

import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from compression import zstd
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from agents.fork import iterate_in_fork
from bench.alerts.scenarios import POST_CHANGE_S, ROUTE_PERIOD, BenchmarkSite, Incident
from bench.alerts.thresholds import MinuteCounts, count_responses
from clicksift import simulator
from clicksift.simulator import START, SimulatedLog, TrueSession
from schemas.times import DAY, HOUR, MINUTE

CHUNK_S = 30 * MINUTE
BRANCH_LEAD_S = 20 * MINUTE
"""The minimum time from a branch to the onset. Visits begun before a branch are unaffected."""


class LogChunk(NamedTuple):
    """The lines written in the `CHUNK_S` seconds before `end_time`."""

    end_time: int
    compressed_lines: bytes
    minute_counts: list[MinuteCounts]
    kind_by_page: dict[str, str]
    """The ground truth of the pages viewed in `ROUTE_PERIOD`."""


def call_in_fork[T](function: Callable[[], T]) -> T:
    """Return `function()`, computed in a child process so that this one's state is unchanged."""
    with iterate_in_fork(lambda: [function()]) as results:
        return next(results)


def get_branch_time(incident: Incident, seed: int) -> int:
    return (incident.draw_onset(seed) - BRANCH_LEAD_S) // CHUNK_S * CHUNK_S


class CachedLogs:
    """The logs of `site` for one `seed`. Any edit to the simulator invalidates them."""

    def __init__(self, cache_directory: Path, site: BenchmarkSite, seed: int) -> None:
        self._site, self._seed = site, seed
        key = _hash_text(f"{_hash_sources()} {site} {site.get_variant(seed)}")
        self._directory = cache_directory / f"{site.get_variant(seed)[0]}-{seed}-{key}"

    def generate_missing(self, day_count: int, incidents: Sequence[Incident]) -> None:
        """Cache the first `day_count` fault-free days, and the branch of each of `incidents`."""
        missing = [item for item in incidents if not self._get_branch_path(item).exists()]
        if not missing and self._get_day_path(day_count - 1).exists():
            return
        self._directory.mkdir(parents=True, exist_ok=True)
        log = self._site.create_log(self._seed)
        for day_index in range(day_count):
            if not missing and self._get_day_path(day_count - 1).exists():
                return
            chunks = []
            for start in range(START + day_index * DAY, START + (day_index + 1) * DAY, CHUNK_S):
                for incident in [i for i in missing if get_branch_time(i, self._seed) == start]:
                    call_in_fork(partial(self._generate_branch, log, incident))
                    missing.remove(incident)
                chunks.append(_generate_chunk(log, start))
            _write_chunks(self._get_day_path(day_index), chunks)

    def read_days(self, day_count: int) -> Iterator[LogChunk]:
        for day_index in range(day_count):
            yield from pickle.loads(self._get_day_path(day_index).read_bytes())

    def read_branch(self, incident: Incident) -> list[LogChunk]:
        return pickle.loads(self._get_branch_path(incident).read_bytes())

    def _get_day_path(self, day_index: int) -> Path:
        return self._directory / f"day-{day_index}.pickle"

    def _get_branch_path(self, incident: Incident) -> Path:
        key = _hash_text(f"{incident.build_changes(self._seed)} {self._get_branch_end(incident)}")
        return self._directory / f"{incident.name}-{key}.pickle"

    def _get_branch_end(self, incident: Incident) -> int:
        change = incident.build_changes(self._seed)[0]
        return (change.end or change.start) + POST_CHANGE_S

    def _generate_branch(self, log: SimulatedLog, incident: Incident) -> None:
        for change in incident.build_changes(self._seed):
            log.add_change(change)
        starts = range(
            get_branch_time(incident, self._seed), self._get_branch_end(incident), CHUNK_S
        )
        _write_chunks(self._get_branch_path(incident), [_generate_chunk(log, s) for s in starts])


def _generate_chunk(log: SimulatedLog, start: int) -> LogChunk:
    kind_by_page = {}

    def record_kinds(session: TrueSession) -> None:
        kind_by_page.update((view.page, view.kind) for view in session.views)

    on_session = record_kinds if ROUTE_PERIOD.start - HOUR <= start < ROUTE_PERIOD.stop else None
    ends = range(start + MINUTE, start + CHUNK_S + 1, MINUTE)
    minutes = [log.generate_until(end, on_session).encode() for end in ends]
    compressed_lines = zstd.compress(b"".join(minutes), level=1)
    return LogChunk(ends[-1], compressed_lines, list(map(count_responses, minutes)), kind_by_page)


def _write_chunks(path: Path, chunks: list[LogChunk]) -> None:
    """Replace `path` atomically, because concurrent runs share the cache."""
    temporary_path = path.with_suffix(f".{os.getpid()}")
    temporary_path.write_bytes(pickle.dumps(chunks))
    temporary_path.replace(path)


@cache
def _hash_sources() -> str:
    paths = [*sorted(Path(simulator.__file__).parent.glob("*.py")), Path(__file__)]
    return _hash_text("".join(path.read_text() for path in paths))


def _hash_text(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:10]
