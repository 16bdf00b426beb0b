"""Measures alerts on real logs: as they are, and with faults planted by editing their lines.

Run as ``python -m bench.alerts.planted LOG...`` on time-ordered logs in a combined-like format,
of ten days or more. Each fault continues from a forked copy of the pipeline. Its target (a page, a
link, a source or a script) is the busiest of the day before.
"""

import argparse
import os
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from functools import cache, partial
from math import inf
from random import Random
from statistics import median
from typing import NamedTuple
from zlib import crc32

from agents.files import open_input
from bench.alerts.logs import call_in_fork
from schemas.alerts import Alert
from schemas.settings.pipeline import Settings
from schemas.times import DAY, HOUR, MINUTE, format_time
from stream.parsing.enrichment.traffic_sources import DIRECT
from stream.pipeline.embedded import EmbeddedPipeline
from stream.pipeline.site_analytics import SiteOutput
from stream.routes.router import PLACEHOLDER_PATTERN

HISTORY_S, FAULT_S, BATCH_LINES = 7 * DAY, 6 * HOUR, 20_000
_LINE = re.compile(
    rb'(?P<client>[^\[]*)\[[^\]]*\] "\w+ (?P<path>[^ ?"]*)[^"]*" (?P<status>\d{3}) \S+ '
    rb'"(?:https?://(?P<host>[^/"]*))?(?P<referrer>[^?"]*)'
)
_MINUTE = re.compile(rb"\[(\d+/\w+/\d+:\d+:\d+):\d+ ([+-]\d+)\]")
_STATIC_FILE = re.compile(rb"\.(?!s?html?$|php$)\w{2,5}$")

type Line = re.Match[bytes]
type Edit = Callable[[Line], bytes]
"""Returns a line with the fault, or nothing to remove it."""


class Targets(NamedTuple):
    page: bytes
    link: tuple[bytes, bytes]
    """Its source and target routes."""
    source: bytes
    script: bytes


def set_status(line: Line, status: int) -> bytes:
    return b"%b%d%b" % (
        line.string[: line.start("status")],
        status,
        line.string[line.end("status") :],
    )


def is_in_share(line: Line, share: float) -> bool:
    return crc32(line["client"]) < share * 2**32


def fail_requests(share: float, line: Line) -> bytes:
    """Answer 502 to `share` of the clients, who therefore load no assets."""
    if not is_in_share(line, share):
        return line.string
    return b"" if _STATIC_FILE.search(line["path"]) else set_status(line, 502)


def fail_path(path: bytes, line: Line) -> bytes:
    return set_status(line, 404) if line["path"] == path else line.string


def remove_source(source: bytes, removed_clients: set[bytes], line: Line) -> bytes:
    if source in (line["host"] or b"") and is_in_share(line, 0.8):
        removed_clients.add(line["client"])
    return b"" if line["client"] in removed_clients else line.string


def compile_route(route: bytes) -> re.Pattern[bytes]:
    literals = PLACEHOLDER_PATTERN.split(route.decode())
    return re.compile("[^/]+".join(map(re.escape, literals)).encode())


def remove_clicks(
    source: re.Pattern[bytes], target: re.Pattern[bytes], removed_clients: set[bytes], line: Line
) -> bytes:
    """Remove the clicks of 70% of the clients on a link, and their requests from its target."""
    if (
        source.fullmatch(line["referrer"])
        and target.fullmatch(line["path"])
        and is_in_share(line, 0.7)
    ):
        removed_clients.add(line["client"])
        return b""
    is_removed = line["client"] in removed_clients and target.fullmatch(line["referrer"])
    return b"" if is_removed else line.string


def build_faults(targets: Targets) -> dict[str, Edit]:
    """Return the edit of each fault whose target exists, by description."""
    faults = {
        "Every request answers 502": partial(fail_requests, 1),
        "A quarter of the visitors get 502": partial(fail_requests, 0.25),
        "The busiest page answers 404": partial(fail_path, targets.page),
        "The main script answers 404": targets.script and partial(fail_path, targets.script),
        "60% of the visitors are removed": lambda line: line.string * (not is_in_share(line, 0.6)),
        "80% of the main source is removed": targets.source
        and partial(remove_source, targets.source, set()),
        "70% of the busiest link's clicks are removed": targets.link[0]
        and partial(remove_clicks, *map(compile_route, targets.link), set()),
    }
    return {name: edit for name, edit in faults.items() if edit}


@cache
def _parse_minute(minute: bytes, zone: bytes) -> int:
    return int(datetime.strptime((minute + zone).decode(), "%d/%b/%Y:%H:%M%z").timestamp())


def parse_time(line: bytes) -> int:
    return _parse_minute(*match.groups()) if (match := _MINUTE.search(line)) else 0


class RealLogReplay:
    """Feeds the lines of one log to a pipeline, and is the sink of its output."""

    def __init__(self, lines: list[bytes]) -> None:
        self._lines, self._line_index = lines, 0
        self._pipeline = EmbeddedPipeline(Settings(), b"benchmark", self, live=False)
        self._recent_sessions = []
        self.alerts: list[Alert] = []

    def add(self, site: str, output: SiteOutput) -> None:
        self.alerts += [alert for alert in output.alerts if alert.state == "firing"]
        self._recent_sessions.append(output.sessions)

    def advance_to(self, end_time: int, edit: Edit | None = None) -> list[Alert]:
        """Process the lines before `end_time`, after `edit`. Return the new delivered alerts."""
        pipeline, alert_count = self._pipeline, len(self.alerts)
        end_index = bisect_left(self._lines, end_time, key=parse_time)
        for start in range(self._line_index, end_index, BATCH_LINES):
            lines = self._lines[start : min(start + BATCH_LINES, end_index)]
            watermark = parse_time(lines[-1]) - pipeline.settings.lateness_s
            if edit:
                lines = [edit(match) if (match := _LINE.match(line)) else line for line in lines]
            pipeline.process(pipeline.parser.process("log", "log", b"".join(lines)), watermark)
        self._line_index = end_index
        return [alert for alert in self.alerts[alert_count:] if alert.severity != "info"]

    def find_targets(self, event_time: int) -> Targets:
        """Return the busiest targets of the day before `event_time`, which has been reached."""
        batches, self._recent_sessions = self._recent_sessions, []
        sessions = [
            session
            for batch in batches
            for session in batch[(batch.start_times > event_time - DAY).nonzero()[0]]
        ]
        views = [view for session in sessions for view in session.views if not view.is_inferred]
        page = find_mode(view.page for view in views if "?" not in view.page)
        routes = {view.page: view.route for view in views}
        link = find_mode(
            f"{routes[view.linked_from]} {view.route}"
            for view in views
            if view.linked_from in routes
        )
        source = find_mode(s.segment.source for s in sessions if s.segment.source != DIRECT)
        matches = map(_LINE.match, self._lines[self._line_index - BATCH_LINES : self._line_index])
        paths = (match["path"] for match in matches if match and match["status"] < b"400")
        script = find_mode(path.decode("latin-1") for path in paths if path.endswith(b".js"))
        return Targets(page, link.partition(b" ")[::2], source, script)


def find_mode(values) -> bytes:
    return next((value.encode() for value, _ in Counter(values).most_common(1)), b"")


def measure_log(
    path: str, onset_count: int, fault_text: str, *, verbose: bool
) -> dict[str, list[float]]:
    """Print the alerts of the log at `path`, and return the delays in minutes of each fault."""
    with open_input(path) as reader:
        lines = b"".join(iter(partial(reader.read, 1 << 24), b"")).splitlines(keepends=True)
    replay, rng, delays = RealLogReplay(lines), Random(1), {}
    first_onset, end_time = parse_time(lines[0]) + HISTORY_S, parse_time(lines[-1])
    stride_s = (end_time - FAULT_S - first_onset) // onset_count
    for index in range(onset_count):
        onset = (first_onset + index * stride_s + rng.randrange(stride_s)) // MINUTE * MINUTE
        replay.advance_to(onset)
        unedited = call_in_fork(partial(replay.advance_to, onset + FAULT_S))
        known_ids = {alert.id for alert in (*replay.alerts, *unedited)}
        for name, edit in build_faults(replay.find_targets(onset)).items():
            if fault_text not in name:
                continue
            alerts = call_in_fork(partial(replay.advance_to, onset + FAULT_S, edit))
            alerts = [alert for alert in alerts if alert.id not in known_ids]
            delays.setdefault(name, []).append((alerts[0].at - onset) / MINUTE if alerts else inf)
            if verbose:
                print(f"{format_time(onset)} {name}")
                for alert in alerts:
                    print(f"  +{(alert.at - onset) // MINUTE} {alert.text}")
    replay.advance_to(end_time + MINUTE)
    print(f"Alerts of {path}:")
    for alert in replay.alerts:
        print(f"  {format_time(alert.at)} {alert.severity}: {alert.text}")
    return delays


def format_delays(delays: list[float]) -> str:
    found = [delay for delay in delays if delay < inf]
    return f"{len(found)}/{len(delays)}" + (f" ({median(found):.0f})" if found else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+")
    parser.add_argument("--onsets", type=int, default=5, help="the number of onsets in each log")
    parser.add_argument(
        "--fault", default="", help="plant only the faults whose name has this text"
    )
    parser.add_argument("--verbose", action="store_true", help="print the alerts of each fault")
    options = parser.parse_args()
    results = [
        measure_log(path, options.onsets, options.fault, verbose=options.verbose)
        for path in options.logs
    ]
    print("\n| Fault | " + " | ".join(map(os.path.basename, options.logs)) + " |")
    print("|---" * (len(results) + 1) + "|")
    for name in dict.fromkeys(name for delays in results for name in delays):
        cells = (format_delays(delays[name]) if name in delays else "n/a" for delays in results)
        print(f"| {name} | {' | '.join(cells)} |")
    print(f"\n{sum(os.times()[:4]):.0f} CPU seconds")


if __name__ == "__main__":
    main()
