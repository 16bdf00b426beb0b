"""Runs the `watch` driver with default settings on 90 days of unique pages and visitors.

Run as ``python -m bench.endurance [--rate SESSIONS_PER_HOUR]``, on Linux. The clock is simulated.
The log grows every half hour and is rotated daily, /metrics is scraped twice a day, a link breaks
for four hours each week, and no alert can be delivered.
"""

import argparse
import os
import time
from collections.abc import Iterator
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import NamedTuple

from agents.metrics import MetricsExporter
from bench.timing import check_result
from bench.watch_harness import (
    count_lines_read,
    open_watch_driver,
    read_disk_mb,
    read_memory_mb,
    step_until_idle,
)
from schemas.times import DAY, HOUR, MINUTE, WEEK
from tests.support.traffic import FIREFOX, START_TIME, make_line

DAYS, PERIOD_DAYS = 90, 10
APPEND_INTERVAL_S = 30 * MINUTE
SCRAPE_INTERVAL_S = 12 * HOUR
MAX_GROWTH_RATIO = 1.05
"""The limit on the peak of the last 30 days divided by the peak of the 30 days before."""


class PeriodResult(NamedTuple):
    line_count: int
    session_count: int
    alert_count: int
    memory_mb: float
    disk_mb: float
    cpu_s: float


def generate_visits(start: int, count: int, rng: Random) -> Iterator[tuple[int, str]]:
    """Yield the event time and text of each line of `count` visits that begin after `start`.

    Each visit has a new address, two new pages and a new image. Some have a new referrer or 404.
    """
    is_link_broken = start % WEEK >= WEEK - 4 * HOUR
    for _ in range(count):
        event_time = start + rng.randrange(APPEND_INTERVAL_S - 30)
        name = f"{rng.getrandbits(48):012x}"
        client = {
            "address": f"2001:db8:{name[:4]}:{name[4:8]}::{name[8:]}",
            "agent": f"{FIREFOX} Build/{start // HOUR}",
        }
        pages = ["/", f"/topic/{rng.randrange(20)}", f"/story/s{name}", f"/tag/t{name}"]
        if rng.random() < (0.05 if is_link_broken else 0.5):
            pages.insert(1, "/offers")
        referrer = f"https://blog{name}.example/" if rng.random() < 0.2 else "-"
        for step, page in enumerate(pages):
            yield event_time + 5 * step, make_line(event_time + 5 * step, page, referrer, **client)
            referrer = page
        yield event_time + 25, make_line(event_time + 25, f"/img/{name}.png", referrer, **client)
        if rng.random() < 0.3:
            yield (
                event_time + 26,
                make_line(event_time + 26, f"/gone/g{name}", referrer, status=404, **client),
            )


def run_periods(directory: Path, rate: int) -> Iterator[PeriodResult]:
    """Run the simulation at `rate` sessions per hour, and yield a result every `PERIOD_DAYS`."""
    log, rng, exporter = directory / "access.log", Random(1), MetricsExporter()
    now = written_count = 0
    with open_watch_driver(directory, lambda: START_TIME + now) as driver:
        while now < DAYS * DAY:
            memory = disk = cpu_s = 0.0
            for start in range(now, now + PERIOD_DAYS * DAY, APPEND_INTERVAL_S):
                lines = sorted(generate_visits(start, rate * APPEND_INTERVAL_S // HOUR, rng))
                with log.open("a") as file:
                    file.writelines(log_line for _, log_line in lines)
                now, written_count = start + APPEND_INTERVAL_S, written_count + len(lines)
                os.utime(log, (START_TIME + now, START_TIME + now))
                cpu_s -= time.process_time()
                step_until_idle(driver)
                if not now % SCRAPE_INTERVAL_S:
                    exporter.render_metrics(driver.pipeline.get_overview(), [])
                cpu_s += time.process_time()
                memory = max(memory, read_memory_mb())
                disk = max(disk, read_disk_mb(directory / "state"))
                if not now % DAY:
                    log.replace(directory / "access.log.1")
            (site,) = driver.pipeline.sites
            session_count = sum(map(len, driver.store.read_sessions(site)))
            alerts = driver.store.read_alerts(site)
            retained_s = min(now, driver.pipeline.settings.retention_s)
            check_result(
                count_lines_read(driver) == written_count,
                f"{count_lines_read(driver)} of {written_count} lines were read",
            )
            check_result(
                abs(session_count / (rate * retained_s / HOUR) - 1) < 0.01,
                f"{session_count} sessions were retained",
            )
            yield PeriodResult(written_count, session_count, len(alerts), memory, disk, cpu_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=180)
    rate, periods = parser.parse_args().rate, []
    print("| Days | Total lines | Sessions retained | Alerts | Peak memory | Peak disk | CPU |")
    print("|---|---|---|---|---|---|---|")
    with TemporaryDirectory() as temporary_directory:
        for period in run_periods(Path(temporary_directory), rate):
            periods.append(period)
            print(
                f"| to {len(periods) * PERIOD_DAYS} | {period.line_count:,} "
                f"| {period.session_count:,} | {period.alert_count} "
                f"| {period.memory_mb:.0f} MB | {period.disk_mb:.0f} MB | {period.cpu_s:.1f} s |",
                flush=True,
            )
    check_result(periods[-1].alert_count > 0, "the broken link raised no alert")
    third = len(periods) // 3
    for name in ("memory_mb", "disk_mb"):
        peaks = [getattr(period, name) for period in periods]
        growth = max(peaks[-third:]) / max(peaks[-2 * third : -third])
        check_result(
            growth <= MAX_GROWTH_RATIO, f"{name} grew by {growth - 1:.0%} in the last 30 days"
        )


if __name__ == "__main__":
    main()
