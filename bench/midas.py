"""Mines the 16 synthetic data sets of MiDAS section 5, and times the three pruning methods.

Usage: ``python -m bench.midas [sets | pruning]``

Each data set is mined by `clicksift mine` in its own process, at the paper's lowest support.
"""

import os
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import json

from clicksift.mine_input import read_records
from clicksift.simulator import SyntheticRecords
from stream.mining.pruning import iter_maximal_patterns
from stream.mining.tree import discover_patterns

VISITOR_COUNTS = (10_000, 25_000, 50_000, 100_000)
PRUNING_PATTERN_COUNT = 150_000
RUN_COUNT = 3


def write_data_set(file, visitors, visits, pages):
    file.write_text("".join(SyntheticRecords(visitors, visits, pages).generate_lines()))
    return file


def run_mine_command(file, support):
    """Return the pattern count, CPU seconds and peak resident kilobytes of one run."""
    command = [sys.executable, "-m", "clicksift", "mine", "sequences", file]
    child = subprocess.Popen([*command, "--min-support", str(support)], stdout=subprocess.PIPE)
    patterns = sum(1 for _ in child.stdout)
    _, status, usage = os.wait4(child.pid, 0)
    return "failed" if status else f"{patterns:,}", usage.ru_utime + usage.ru_stime, usage.ru_maxrss


def benchmark_data_sets(directory):
    run_mine_command(write_data_set(directory / "records", 100, 5, 2), 0.5)  # Compiles the kernels.
    print("| Visitors | Visits | Pages | Support | Patterns | CPU seconds | MB |")
    for visits, pages, visitors in product((5, 10), (2, 4), VISITOR_COUNTS):
        support = 0.01 if (visits, pages) == (10, 4) else 0.002
        file = write_data_set(directory / "records", visitors, visits, pages)
        patterns, seconds, kilobytes = run_mine_command(file, support)
        row = f"{visitors:,}", visits, pages, f"{support:.1%}", patterns, f"{seconds:.1f}"
        print("|", " | ".join(map(str, (*row, kilobytes // 1024))), "|", flush=True)


def measure_min_cpu_time(job):
    times = []
    for _ in range(RUN_COUNT):
        start = time.process_time()
        job()
        times.append(time.process_time() - start)
    return min(times)


def benchmark_pruning(directory):
    records = read_records(str(write_data_set(directory / "records", 10_000, 5, 4)), "sequence")
    count = discover_patterns(records, 2, PRUNING_PATTERN_COUNT).min_count - 1
    result = discover_patterns(records, count, 10 * PRUNING_PATTERN_COUNT)

    def write_patterns(tree, kind):
        with (directory / "patterns").open("wb") as file:
            file.writelines(map(json.Encoder().encode_lines, iter_maximal_patterns(tree, kind)))

    base = measure_min_cpu_time(
        lambda: write_patterns(
            discover_patterns(records, count, 10 * PRUNING_PATTERN_COUNT), "none"
        )
    )
    print(f"Mining and writing {len(result.counts) - 1:,} patterns: {base:.2f} s")
    for kind in ("associative", "partial", "full"):
        seconds = measure_min_cpu_time(lambda kind=kind: write_patterns(result, kind))
        retained_count = sum(map(len, iter_maximal_patterns(result, kind)))
        print(
            f"{kind}: keeps {retained_count:,} in {seconds:.2f} s, "
            f"{seconds / base:.2f} times as long"
        )


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        for part, run in (("sets", benchmark_data_sets), ("pruning", benchmark_pruning)):
            if part in sys.argv[1:] or not sys.argv[1:]:
                run(Path(name))
