"""Measures `watch`: small appends, latency, an idle log, many open sessions and a sparse year.

Run as ``python -m bench.watch [MEASURE...]``, on Linux.
"""

import argparse
import json
import sys
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import islice
from pathlib import Path
from subprocess import DEVNULL
from tempfile import TemporaryDirectory

import numpy as np

from agents.watch.driver import MAX_CHECKPOINT_PARTS
from bench.speed import measure_analyze, write_simulated_log
from bench.timing import CLICKSIFT, check_result, measure_process, read_cpu_s
from bench.watch_harness import (
    WatchProcess,
    count_lines_read,
    open_watch_driver,
    read_memory_mb,
    run_watch_process,
    step_until_idle,
)
from schemas.times import DAY, HOUR, MINUTE
from tests.support.traffic import make_line, make_visit

LINE_COUNT = 1_000_000
APPEND_LINES = 200
LINES_PER_SECOND = 50_000
SCRAPE_INTERVAL_S = 0.05
IDLE_S = 80
"""Longer than the lateness bound, after which the watermark advances with the clock."""
VISITOR_COUNT = 1_000_000

ResultRows = Iterator[tuple[str, str, str]]
"""Rows of a description, the measured value and its target."""


@cache
def get_shop_log(directory: Path) -> Path:
    write_simulated_log(directory / "shop.log", LINE_COUNT)
    return directory / "shop.log"


def iter_blocks(log: Path) -> Iterator[bytes]:
    with log.open("rb") as file:
        while block := b"".join(islice(file, APPEND_LINES)):
            yield block


def write_at_fixed_rate(watch: WatchProcess, blocks: list[bytes]) -> list[float]:
    """Append `blocks` at `LINES_PER_SECOND`, and return the time at which each was written."""
    start_time, write_times = time.monotonic(), []
    for index, block in enumerate(blocks):
        time.sleep(max(start_time + index * APPEND_LINES / LINES_PER_SECOND - time.monotonic(), 0))
        watch.append(block)
        write_times.append(time.monotonic())
    return write_times


def export_summary(state: Path) -> dict:
    measure_process(*CLICKSIFT, "export", "--state", state, "--out", state / "out")
    return json.loads((state / "out" / "summary.json").read_text())


def run_in_subprocess(function: Callable[..., dict], *arguments: object) -> tuple[float, dict]:
    """Run `function`, of this module, in a new process. Return its CPU seconds and result."""
    call = f"bench.watch.{function.__name__}(*sys.argv[1:])"
    program = f"import sys, json, bench.watch; print(json.dumps({call}))"
    measurement = measure_process(sys.executable, "-c", program, *arguments)
    return measurement.cpu_s, json.loads(measurement.output)


def process_each_append(log: str, directory: str) -> dict:
    writing_s = 0.0
    with (
        open_watch_driver(Path(directory)) as driver,
        Path(directory, "access.log").open("wb", 0) as file,
    ):
        start_cpu_s = time.process_time()
        for block in iter_blocks(Path(log)):
            file.write(block)
            writing_s += time.process_time() - start_cpu_s
            step_until_idle(driver)
            start_cpu_s = time.process_time()
        driver.read_to_end()
    return {"writing_s": writing_s}


def measure_throughput(directory: Path) -> ResultRows:
    """Measure whole processes, including start-up, checkpoints and output."""
    batch, expected = measure_analyze(get_shop_log(directory), LINE_COUNT, runs=2)
    with run_watch_process(directory / "steady") as watch:
        write_at_fixed_rate(watch, list(iter_blocks(get_shop_log(directory))))
        while watch.get_line_count() < LINE_COUNT:
            time.sleep(0.5)
        steady_s = read_cpu_s(watch.pid)
    unbatched_s, result = run_in_subprocess(
        process_each_append, get_shop_log(directory), directory / "unbatched"
    )
    yield "`analyze`, lines per CPU-second", f"{LINE_COUNT / batch.cpu_s:,.0f}", ""
    for name, description, cpu_s in (
        ("steady", f"at {LINES_PER_SECOND:,} lines per second", steady_s),
        ("unbatched", "each read and parsed separately", unbatched_s - result["writing_s"]),
    ):
        summary = export_summary(directory / name / "state")
        check_result(all(summary[key] == expected[key] for key in ("lines", "sessions")), name)
        figure = f"{LINE_COUNT / cpu_s:,.0f}, {batch.cpu_s / cpu_s:.0%} of that"
        yield f"`watch`, {APPEND_LINES}-line appends {description}", figure, "60%"


def measure_latency(directory: Path) -> ResultRows:
    """Measure the delay from append to /metrics, while sessions close and slides expire."""
    first, *blocks = iter_blocks(get_shop_log(directory))
    with run_watch_process(directory / "latency") as watch, ThreadPoolExecutor(1) as writer:
        watch.append(first)
        while not watch.get_line_count():
            time.sleep(SCRAPE_INTERVAL_S)
        writing, counts, times = writer.submit(write_at_fixed_rate, watch, blocks), [0], [0.0]
        while counts[-1] < LINE_COUNT:
            time.sleep(SCRAPE_INTERVAL_S)
            counts.append(watch.get_line_count())
            times.append(time.monotonic())
        check_result(counts[-1] == LINE_COUNT, "latency")
        write_times = writing.result()
        latencies = [
            times[bisect_left(counts, index * APPEND_LINES)] - write_time
            for index, write_time in enumerate(write_times, 2)
        ]
        rate = (LINE_COUNT - APPEND_LINES) / (write_times[-1] - write_times[0])
        median, p99, maximum = np.percentile(latencies, [50, 99, 100])
        figure = f"{p99:.2f} s (median {median:.2f} s, maximum {maximum:.2f} s)"
        yield f"Into /metrics at {rate:,.0f} lines per second, 99th percentile", figure, "1 s"


def measure_idle_cpu(directory: Path) -> ResultRows:
    with run_watch_process(directory / "idle") as watch:
        watch.append(get_shop_log(directory).read_bytes())
        while watch.get_line_count() < LINE_COUNT:
            time.sleep(1)
        time.sleep(5)
        before = read_cpu_s(watch.pid)
        time.sleep(IDLE_S)
        core_fraction = (read_cpu_s(watch.pid) - before) / IDLE_S
        check_result(watch.get_line_count() == LINE_COUNT, "idle")
    yield "CPU use of an idle `watch`, in cores", f"{core_fraction:.2%}", "1%"


def process_and_idle(directory: str, idle_s: str) -> dict:
    """Process the unread lines, skip `idle_s` seconds, and return counts, memory and pauses."""
    pauses, skipped_s = [], 0

    def time_call(save, *arguments):
        wall_s, cpu_s = time.monotonic(), time.process_time()
        result = save(*arguments)
        pauses.append((time.monotonic() - wall_s, time.process_time() - cpu_s))
        return result

    with open_watch_driver(Path(directory), lambda: time.time() + skipped_s) as driver:
        driver.store.write_checkpoint = partial(time_call, driver.store.write_checkpoint)
        driver.store.write_checkpoint_part = partial(time_call, driver.store.write_checkpoint_part)
        step_until_idle(driver)
        skipped_s = int(idle_s)
        for _ in range(MAX_CHECKPOINT_PARTS + 1):
            step_until_idle(driver)
        (site,) = driver.pipeline.get_overview().sites
        result = {"lines": count_lines_read(driver), "open": site.stats.open_visit_count}
    return {**result, "peak_mb": read_memory_mb(peak=True), "pause_s": np.max(pauses, 0).tolist()}


def measure_open_sessions(directory: Path) -> ResultRows:
    """Measure a million visitors who arrive within 20 minutes and view two pages each."""
    (directory := directory / "open-sessions").mkdir()
    visitors_per_second = VISITOR_COUNT // (20 * MINUTE) + 1
    with (directory / "access.log").open("w") as log:
        for index in range(VISITOR_COUNT):
            address = f"2001:db8:{index >> 16:x}:{index & 0xFFFF:x}::1"
            event_time, page = index // visitors_per_second, f"/page/{index * 7919 % 1000}"
            log.write(
                make_line(event_time, "/", address=address)
                + make_line(event_time, page, "/", address=address)
            )
    for phase, idle_s, expected_open in (
        ("opened", 2 * MINUTE, VISITOR_COUNT),
        ("restored and closed", HOUR, 0),
    ):
        _, result = run_in_subprocess(process_and_idle, directory, idle_s)
        check_result(
            (result["lines"], result["open"]) == (2 * VISITOR_COUNT, expected_open),
            f"{phase}: {result}",
        )
        yield f"A million sessions {phase}, peak memory", f"{result['peak_mb']:.0f} MB", "1 GB"
        yield (
            "The longest checkpoint pause",
            "{:.2f} s, {:.2f} s CPU".format(*result["pause_s"]),
            "1 s",
        )


def measure_sparse_year(directory: Path) -> ResultRows:
    """Compare the same 365 visits a day apart and an hour apart: 105,120 slides against 4,380."""
    costs = {}
    for gap_s in (DAY, HOUR):
        log = directory / f"every-{gap_s}.log"
        visits = (
            make_visit(n * gap_s, ["/", "/a", "/b"], client=n, assets=True) for n in range(365)
        )
        log.write_text("".join(log_line for visit in visits for log_line in visit))
        states = [directory / f"every-{gap_s}-{run}" for run in range(3)]
        once = *CLICKSIFT, "watch", log, "--once", "--state"
        watch = min(measure_process(*once, state, stderr=DEVNULL) for state in states)
        batch, summary = measure_analyze(log, 365 * 6, runs=3)
        check_result(
            summary["sessions"] == export_summary(states[0])["sessions"] == 365, "a sparse year"
        )
        costs[gap_s] = watch.cpu_s, batch.cpu_s
    for name, year_s, dense_s in zip(("watch --once", "analyze"), *costs.values(), strict=True):
        figure = f"{year_s:.2f} s CPU, and {dense_s:.2f} s over 15 days"
        yield f"`{name}`, 365 visits over a year", figure, "the same"


def main() -> None:
    measures = {
        function.__name__.removeprefix("measure_"): function
        for function in (
            measure_throughput,
            measure_latency,
            measure_idle_cpu,
            measure_open_sessions,
            measure_sparse_year,
        )
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", nargs="*", help=", ".join(measures))
    names = parser.parse_args().measure or measures
    if unknown := set(names) - set(measures):
        parser.error(f"no such measure: {', '.join(unknown)}")
    print("| Measure | Figure | Target |\n|---|---|---|")
    with TemporaryDirectory() as temporary_directory:
        for name in names:
            for row in measures[name](Path(temporary_directory)):
                print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
