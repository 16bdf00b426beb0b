"""Merges the requests of people and robots into an access log.

Every visit that begins is logged to its end, so the ground truth has no partial sessions. A line is
at most `MAX_RESPONSE_DELAY_S` out of order. Only the lines of visits in progress are held in
memory.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from heapq import heappop, heappush
from itertools import chain, count, repeat
from random import Random

from clicksift.simulator.arrivals import generate_visits
from clicksift.simulator.changes import ScenarioChange
from clicksift.simulator.injected_robots import RobotTraffic, generate_robot_traffic
from clicksift.simulator.requests import LogStyle, RequestRenderer, SimulatedRequest
from clicksift.simulator.response_times import ResponseTimes
from clicksift.simulator.robots import DECLARED, RobotCrawl, generate_crawls, make_monitor_request
from clicksift.simulator.scenario import Scenario
from clicksift.simulator.truth import (
    SimulationSummary,
    TrueRobotVisit,
    TrueSession,
    build_true_session,
    serialize_change,
)
from clicksift.simulator.visit import CACHED, SimulatedVisit, find_lost_steps
from schemas.errors import UserError
from schemas.times import MAX_WATERMARK, MINUTE, to_datetime

OUTCOMES = ("page", "asset", "api", "redirect", "error", "robot")
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
SECONDS = tuple(f":{second:02} +0000" for second in range(MINUTE))
SLOW_RESPONSE_RATE = 0.01
MAX_RESPONSE_DELAY_S = 5
"""A slow response is logged when it ends, with the timestamp at which it began."""
BLOCK_LINES = 8192
FILLER_LINES = 10

type Client = SimulatedVisit | RobotCrawl
type SessionCallback = Callable[[TrueSession], object] | None
type RobotCallback = Callable[[TrueRobotVisit], object] | None


class SimulatedLog:
    """The log of `scenario`, which can be iterated once. If `lines` is given, it has exactly that
    many.
    """

    def __init__(
        self, scenario: Scenario, style: LogStyle | None = None, lines: int | None = None
    ) -> None:
        if lines is not None and lines < 1:
            raise UserError(f"the number of lines must be 1 or more, not {lines}")
        self._scenario, self._style, self._line_limit = scenario, style or LogStyle(), lines
        self._gaps = scenario.gaps
        self._response_times = ResponseTimes(scenario.seed) if self._style.response_times else None
        self._rng = Random(f"log {scenario.seed}")
        self._pending_lines: dict[int, list[str]] = defaultdict(list)
        self._outcomes = dict.fromkeys(OUTCOMES, 0)
        self._line_count = self._session_count = self._disguised_line_count = 0
        self._robot_visit_counts: Counter[str] = Counter()
        self._renderer = RequestRenderer(scenario, self._style, self._rng)
        self._next_clients: list[tuple[int, int, Client, Iterator[Client]]] = []
        """A heap of each stream's next client, by start time and then by stream index."""
        self._stream_indices = count()
        self._queue_next_client(generate_visits(scenario), next(self._stream_indices))
        if self._style.robots:
            crawls = generate_crawls(scenario, self._style)
            self._queue_next_client(crawls, next(self._stream_indices))
        for change in scenario.changes:
            self._add_robot_stream(change)

    def add_change(self, change: ScenarioChange) -> None:
        """Add `change` to the scenario. It must start after the lines generated so far, and does
        not affect the visits that have already begun.
        """
        self._scenario.add_change(change)
        self._gaps = self._scenario.gaps
        self._add_robot_stream(change)

    def generate_blocks(
        self, on_session: SessionCallback = None, on_robot: RobotCallback = None
    ) -> Iterator[str]:
        """Yield the log in blocks of complete lines, and pass the ground truth to the callbacks."""
        for seconds in self._run_simulation(on_session, on_robot):
            yield self._pop_lines(seconds)

    def generate_seconds(self) -> Iterator[tuple[int, str]]:
        """Yield the same text as `generate_blocks`, as pairs of a write time and that second's
        lines.
        """
        for event_time in chain.from_iterable(self._run_simulation(None, None)):
            yield event_time, "".join(self._pending_lines.pop(event_time))

    def generate_until(self, end_time: int, on_session: SessionCallback = None) -> str:
        """Return the lines written before `end_time` that no earlier call has returned."""
        while self._next_clients and self._next_clients[0][0] < end_time:
            self._log_next_client(on_session, None)
        return self._pop_lines(self._list_pending_seconds(end_time))

    def _add_robot_stream(self, change: ScenarioChange) -> None:
        if isinstance(change, RobotTraffic):
            robots = generate_robot_traffic(self._scenario, self._style, change)
            self._queue_next_client(robots, next(self._stream_indices))

    def _queue_next_client(self, stream: Iterator[Client], stream_index: int) -> None:
        if (client := next(stream, None)) is not None:
            heappush(self._next_clients, (client.start, stream_index, client, stream))

    def _list_pending_seconds(self, end_time: int) -> list[int]:
        return sorted(event_time for event_time in self._pending_lines if event_time < end_time)

    def _pop_lines(self, seconds: list[int]) -> str:
        return "".join(chain.from_iterable(map(self._pending_lines.pop, seconds)))

    def _run_simulation(
        self, on_session: SessionCallback, on_robot: RobotCallback
    ) -> Iterator[list[int]]:
        """Run the scenario, and periodically yield the pending seconds that will get no
        more lines.
        """
        flush_threshold = BLOCK_LINES
        while self._next_clients:
            start = self._log_next_client(on_session, on_robot)
            if self._line_count >= flush_threshold:
                flush_threshold = self._line_count + BLOCK_LINES
                yield self._list_pending_seconds(start)
        yield self._list_pending_seconds(MAX_WATERMARK)

    def _log_next_client(self, on_session: SessionCallback, on_robot: RobotCallback) -> int:
        """Buffer the lines of the next visit if they fit the line limit, and return its start."""
        start, stream_index, client, stream = heappop(self._next_clients)
        requests = (
            client.requests
            if isinstance(client, RobotCrawl)
            else self._renderer.render_visit(client)
        )
        self._queue_next_client(stream, stream_index)
        if self._gaps:
            requests = self._drop_requests_in_gaps(requests)
        if self._line_limit is not None and self._line_count + len(requests) > self._line_limit:
            if self._pad_to_limit(self._line_limit, start):
                self._next_clients.clear()
        elif requests:
            self._buffer_requests(requests)
            if isinstance(client, RobotCrawl):
                self._record_robot_visit(client, requests, on_robot)
            else:
                self._record_session(client, on_session)
        return start

    def get_summary(self) -> SimulationSummary:
        changes = [serialize_change(change) for change in self._scenario.changes]
        associations = [
            {
                "pages": [association.first.path, association.second.path],
                "confidence": association.confidence,
            }
            for association in self._scenario.site.associations
        ]
        outcomes = dict(self._outcomes)
        return SimulationSummary(
            self._line_count,
            outcomes,
            self._disguised_line_count,
            self._session_count,
            changes,
            associations,
            dict(self._robot_visit_counts),
        )

    def _drop_requests_in_gaps(self, requests: list[SimulatedRequest]) -> list[SimulatedRequest]:
        for gap in self._gaps:
            requests = [request for request in requests if not gap.is_active(request[0])]
        return requests

    def _pad_to_limit(self, limit: int, event_time: int) -> bool:
        """Add uptime monitor requests if at most `FILLER_LINES` are missing, and return whether the
        log has `limit` lines.
        """
        if (remaining_count := limit - self._line_count) <= FILLER_LINES:
            times = range(event_time, event_time + remaining_count)
            padding = [make_monitor_request(time, self._style) for time in times]
            self._buffer_requests(self._drop_requests_in_gaps(padding))
        return self._line_count == limit

    def _buffer_requests(self, requests: list[SimulatedRequest]) -> None:
        pending, outcomes, random = self._pending_lines, self._outcomes, self._rng.random
        times = self._response_times
        endings = times.draw_endings(requests) if times and requests else repeat("\n")
        stamped_time, stamp = None, ""
        for (event_time, outcome, address, line_suffix, _), ending in zip(
            requests, endings, strict=False
        ):
            outcomes[outcome] += 1
            if event_time != stamped_time:
                stamped_time = event_time
                stamp = _format_minute(event_time // MINUTE) + SECONDS[event_time % MINUTE]
            if random() < SLOW_RESPONSE_RATE:
                event_time += 1 + int(random() * MAX_RESPONSE_DELAY_S)
            pending[event_time].append(f"{address} - - [{stamp}] {line_suffix}{ending}")
        self._line_count += len(requests)

    def _record_robot_visit(
        self, crawl: RobotCrawl, requests: list[SimulatedRequest], on_robot: RobotCallback
    ) -> None:
        self._robot_visit_counts[crawl.robot_type] += 1
        if crawl.robot_type != DECLARED:
            self._disguised_line_count += len(requests)
        if on_robot:
            start, address = to_datetime(crawl.start), requests[0][2]
            on_robot(TrueRobotVisit(crawl.robot_type, start, address, crawl.agent, len(requests)))

    def _record_session(self, visit: SimulatedVisit, on_session: SessionCallback) -> None:
        """Count `visit` and pass it to `on_session`, unless all its page requests are
        in log gaps.
        """
        lost = find_lost_steps(visit.steps, self._gaps)
        if not visit.steps or (
            lost and len(lost) == sum(step.navigation not in CACHED for step in visit.steps)
        ):
            return
        self._session_count += 1
        if on_session:
            on_session(build_true_session(visit, self._gaps, not self._style.common))


@lru_cache(maxsize=256)
def _format_minute(epoch_minute: int) -> str:
    """Format a timestamp without its seconds, with English month names in every locale."""
    time = to_datetime(epoch_minute * MINUTE)
    return f"{time.day:02}/{MONTHS[time.month - 1]}/{time.year}:{time.hour:02}:{time.minute:02}"
