"""Measures `watch` on logs that arrive as many small, shuffled, late gzip files.

Each run is limited to 1,024 file descriptors, and all times are CPU seconds.
"""

import gzip
import json
import re
import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from bench.timing import CLICKSIFT, measure_process, read_cpu_s
from schemas.settings.pipeline import Settings
from schemas.times import DAY, HOUR
from tests.support.commands import run_clicksift
from tests.support.deliveries import Delivery, deliver_as_files
from tests.support.ports import reserve_port
from tests.support.servers import http_get, run_process, wait_until
from tests.support.traffic import make_line, run_pipeline, simulate_log
from tests.support.watch import open_harness

MAX_DESCRIPTORS = 1024
FILES_PER_DAY = 3000
LATE_SHARE = 0.05
SESSIONS_PER_HOUR = 500
QUIET_S = 30
WATCH = "watch", "cdn", "--state", "state"


def _plan_day(seed: int, file_count: int) -> tuple[bytes, list[Delivery]]:
    text = simulate_log(seed, DAY // HOUR, SESSIONS_PER_HOUR, cookies=False)
    lines = text.splitlines(keepends=True)
    return text, deliver_as_files(lines, DAY / file_count, LATE_SHARE, seed)


@click.group()
def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (MAX_DESCRIPTORS, MAX_DESCRIPTORS))


@main.command()
@click.option("--seed", default=1)
def live(seed: int) -> None:
    """Deliver a day file by file on a simulated clock, and compare the results with `analyze`."""
    text, deliveries = _plan_day(seed, FILES_PER_DAY)
    expected = run_pipeline(*(b"".join(delivery.lines) for delivery in deliveries))
    with (
        TemporaryDirectory() as name,
        open_harness(Path(name), Settings(), ["."], deliveries[0].time - 1) as harness,
    ):
        cpu_s, run_step = 0.0, harness.driver.run_step

        def measure_step() -> bool:
            nonlocal cpu_s
            start_time, has_read = time.process_time(), run_step()
            cpu_s += time.process_time() - start_time
            return has_read

        harness.driver.run_step = measure_step
        harness.play_deliveries(deliveries)
        sessions, alerts = harness.finish_and_get_output()
        print(f"{len(deliveries):,} files, {text.count(b'\n'):,} lines, {cpu_s:.1f} s")
        print(*harness.get_notices().values())
    for label, found, raised in (
        ("watch", sessions, alerts),
        ("analyze", expected.sessions, expected.alerts),
    ):
        view_count = sum(len(session.views) for session in found)
        print(f"{label}: {len(found):,} sessions, {view_count:,} views, {len(raised)} alerts")


@main.command()
@click.argument("file_counts", nargs=-1, type=int)
def backlog(file_counts: tuple[int, ...]) -> None:
    """Read one day that is already there, cut into each of FILE_COUNTS files."""
    for file_count in file_counts or (FILES_PER_DAY, 10 * FILES_PER_DAY):
        with TemporaryDirectory() as name:
            directory, (_, deliveries) = Path(name), _plan_day(1, file_count)
            for delivery in deliveries:
                delivery.write_to(directory)
            cpu_s = measure_process(*CLICKSIFT, *WATCH, "--once", cwd=directory).cpu_s
            run_clicksift("export", "--state", "state", "--out", "out", cwd=directory)
            summary = json.loads((directory / "out" / "summary.json").read_text())
            alert_count = len((directory / "out" / "alerts.jsonl").read_text().splitlines())
            print(
                f"{len(deliveries):,} files: {cpu_s:.1f} s, {summary['sessions']:,} sessions, "
                f"{summary['page_views']:,} views, {alert_count} alerts"
            )


@main.command()
@click.argument("file_count", default=100_000)
def quiet(file_count: int) -> None:
    """Measure an idle `watch` on a directory of FILE_COUNT finished files. Linux only."""
    with TemporaryDirectory() as name:
        (logs := Path(name, "cdn")).mkdir()
        for n in range(file_count):
            line = make_line(n * 10, "/", client=n % 60_000)
            (logs / f"{n:08}.gz").write_bytes(gzip.compress(line.encode(), 1))
        address = f"127.0.0.1:{reserve_port()}"
        with run_process(*CLICKSIFT, *WATCH, "--listen", address, cwd=name) as process:

            def is_caught_up() -> bool:
                time.sleep(5)
                metrics = http_get(f"http://{address}/metrics")
                return "\nclicksift_backlog_bytes 0" in metrics and "source_lag_seconds{" in metrics

            wait_until(is_caught_up, timeout_s=HOUR)
            time.sleep(5)
            print(f"{file_count:,} files read in {(start_s := read_cpu_s(process.pid)):.0f} s")
            time.sleep(QUIET_S)
            print(f"Idle: {(read_cpu_s(process.pid) - start_s) / QUIET_S:.2%} of a core")
            print(*re.findall(r"VmRSS.*", Path(f"/proc/{process.pid}/status").read_text()))


if __name__ == "__main__":
    main()
