"""The stage that discovers funnels in a live stream, and counts the sessions at their steps.

It collects a sample of consecutive sessions, at most once a day, and searches it each time that
its size doubles. A funnel keeps its counts for as long as each search finds it.
"""

import numpy as np
from msgspec import Struct

from schemas.arrays import Int64Array, RowArray
from schemas.batches import Sessions, Slides
from schemas.patterns import DiscoveredFunnel
from schemas.routes import RouteRules
from schemas.times import DAY
from stream.core.stage import Stage
from stream.core.state import ValueState
from stream.insights.funnels import discover_funnels, find_reaching_sessions
from stream.insights.session_table import SessionTable
from stream.routes.router import Router

SAMPLE_SIZES = (250, 500, 1000, 2000, 4000)


class _SampleProgress(Struct, forbid_unknown_fields=True):
    session_count: int = 0
    next_start_time: int = 0
    """Sessions that close before this time are not sampled."""


class _AssignedRouteTable(SessionTable):
    """Uses the routes that the sessions were assigned, which do not depend on batching."""

    def __init__(self, sessions: Sessions) -> None:
        super().__init__(sessions, Router(RouteRules()))

    def get_routes(self, rows: RowArray, path_column: str) -> Int64Array:
        return rows["route"].astype(np.int64)


class FunnelCounter(Stage):
    """Counts each discovered funnel from the session after its discovery."""

    def __init__(self) -> None:
        super().__init__()
        self._sample = self.declare_log("sample", Sessions)
        self._progress = self.declare_value("progress", _SampleProgress())
        self._funnels: ValueState[list[DiscoveredFunnel]] = self.declare_value(
            "funnels", [], list[DiscoveredFunnel]
        )

    def get_funnels(self) -> list[DiscoveredFunnel]:
        return self._funnels.value

    def process(self, slides: Slides, watermark: int) -> None:
        sessions, start, counted_end = slides.sessions, 0, 0
        while (start := self._find_sample_start(sessions, start)) < len(sessions):
            progress, chunk_size = self._progress.edit(), SAMPLE_SIZES[0]
            end = min(start + chunk_size - progress.session_count % chunk_size, len(sessions))
            self._sample.append(sessions[start:end].compact())
            progress.session_count += end - start
            if progress.session_count in SAMPLE_SIZES:
                self._count_sessions(sessions[counted_end:end])
                self._search_sample()
                counted_end = end
            start = end
        self._count_sessions(sessions[counted_end:])

    def _find_sample_start(self, sessions: Sessions, start: int) -> int:
        """Return the index of the first of `sessions` from `start` on that the sample takes."""
        if self._progress.value.session_count:
            return start
        is_due = sessions.rows["closed_at"][start:] >= self._progress.value.next_start_time
        return start + int(is_due.argmax()) if is_due.any() else len(sessions)

    def _count_sessions(self, sessions: Sessions) -> None:
        if sessions and self._funnels.value:
            table = _AssignedRouteTable(sessions)
            self._funnels.set([_add_sessions(funnel, table) for funnel in self._funnels.value])

    def _search_sample(self) -> None:
        """Replace the funnels. A partial sample does not replace those of a complete one."""
        progress = self._progress.value
        is_complete = progress.session_count == SAMPLE_SIZES[-1]
        if progress.next_start_time and not is_complete:
            return
        sample = Sessions.join(list(self._sample.values()))
        previous = {funnel.steps: funnel for funnel in self._funnels.value}
        found = [funnel.steps for funnel in discover_funnels(_AssignedRouteTable(sample))]
        if found:
            self._funnels.set(
                [previous.get(steps, DiscoveredFunnel(steps, (0,) * len(steps))) for steps in found]
            )
        if is_complete:
            self._progress.set(_SampleProgress(0, int(sample.rows["closed_at"][0]) + DAY))
            while self._sample:
                self._sample.pop_oldest()


def _add_sessions(funnel: DiscoveredFunnel, table: SessionTable) -> DiscoveredFunnel:
    reached = find_reaching_sessions(table, funnel.steps)
    counts = (count + len(new) for count, new in zip(funnel.sessions, reached, strict=True))
    return DiscoveredFunnel(funnel.steps, tuple(counts))
