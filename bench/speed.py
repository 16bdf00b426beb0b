"""Compares a default `analyze` with GoAccess and mtail, and measures small and first runs.

Run as ``python -m bench.speed [--long] [LOG...]``. Real logs are only decompressed.
``--long`` adds runs of ten million lines.
"""

import argparse
import json
import os
import re
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from zlib import crc32

from xopen import xopen

from bench import peers
from bench.timing import CLICKSIFT, ProcessCost, check_result, measure_process

LINE_COUNT = 1_000_000
SIMULATED_SITES = {"simulated shop": (), "simulated catalog": ("--shape", "catalog", "--no-assets")}


def copy_real_log(real_log: Path, log: Path) -> int:
    """Write `real_log` uncompressed to `log`, and return its line count."""
    # A child's peak memory starts at this process's, so the log is never held whole.
    with xopen(real_log, "rb") as source, log.open("wb") as target:
        return sum(bool(target.write(line)) for line in source)


def write_simulated_log(log: Path, line_count: int, *options: object) -> None:
    measure_process(
        *CLICKSIFT, "simulate", "--lines", line_count, "--seed", 100, "--out", log, *options
    )


def measure_analyze(log: Path, line_count: int, **options) -> tuple[ProcessCost, dict]:
    output_directory = log.with_name("out")
    clicksift_cost = measure_process(
        *CLICKSIFT, "analyze", log, "--out", output_directory, **options
    )
    summary = json.loads((output_directory / "summary.json").read_text())
    check_result(summary["lines"] == line_count and summary["sessions"] > 0, "analyze")
    return clicksift_cost, summary


def measure_goaccess(log: Path, line_count: int) -> ProcessCost:
    report = log.with_name("goaccess.json")
    flags = "--log-format=COMBINED", "--no-global-config", "--no-progress"
    peer_cost = measure_process(
        peers.install_program("goaccess"), log, *flags, "-o", report, stderr=subprocess.DEVNULL
    )
    read = json.loads(report.read_bytes().decode(errors="replace"))["general"]["total_requests"]
    check_result(read >= 0.999 * line_count, f"GoAccess read {read} lines")
    return peer_cost


def measure_mtail(log: Path, line_count: int) -> ProcessCost:
    flags = "--one_shot", "--one_shot_format=prometheus", "--address=127.0.0.1", "--port=0"
    files = "--logs", log, "--progs", Path(__file__).with_name("requests.mtail")
    peer_cost = measure_process(
        peers.install_program("mtail"), *flags, *files, "--log_dir", log.parent
    )
    read = re.search(rb"^lines_read\S* (\S+)", peer_cost.output, re.MULTILINE)
    check_result(read and float(read[1]) == line_count, "mtail")
    return peer_cost


def pin_to_one_core() -> None:
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])


def checksum_results(log: Path) -> list[int]:
    return [crc32(path.read_bytes()) for path in sorted(log.with_name("out").iterdir())]


def compare_with_peers(name: str, log: Path, line_count: int) -> None:
    options = {
        "runs": 3 if line_count <= LINE_COUNT else 1,
        "env": os.environ | {"CLICKSIFT_SECRET": "key"},
    }
    single_core_cost, _ = measure_analyze(log, line_count, preexec_fn=pin_to_one_core, **options)
    expected = checksum_results(log)
    clicksift_cost, summary = measure_analyze(log, line_count, **options)
    check_result(checksum_results(log) == expected, "the same results on one core")
    one_core = f"{single_core_cost} | {single_core_cost.wall_s / clicksift_cost.wall_s:.2f}"
    peer_costs = measure_goaccess(log, line_count), measure_mtail(log, line_count)
    ratios = (f"{peer} | {peer.cpu_s / clicksift_cost.cpu_s:.1f}" for peer in peer_costs)
    pages = f"{summary['outcomes']['page'] / line_count:.0%}"
    cells = name, f"{line_count:,}", pages, clicksift_cost, *ratios, one_core
    print("|", " | ".join(map(str, cells)), "|")


def measure_small_runs(log: Path) -> None:
    write_simulated_log(log, 10_000)
    print("| Small job | Cost |\n|---|---|")
    print(f"| `--help` | {measure_process(*CLICKSIFT, '--help', runs=5)} |")
    print(f"| 10,000 lines | {measure_analyze(log, 10_000, runs=3)[0]} |")
    for name, preexec_fn in ("first run", None), ("first run on one core", pin_to_one_core):
        uncompiled = os.environ | {"NUMBA_CACHE_DIR": str(log.with_name(name))}
        cost, _ = measure_analyze(log, 10_000, env=uncompiled, preexec_fn=preexec_fn)
        print(f"| The same, {name} | {cost} |")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("real", nargs="*", type=Path, metavar="LOG")
    parser.add_argument("--long", action="store_true")
    options = parser.parse_args()
    with TemporaryDirectory() as temporary_directory:
        log = Path(temporary_directory, "access.log")
        measure_small_runs(log)
        print(
            "| Log | Lines | Pages among them | `analyze` | GoAccess | Ratio | mtail | Ratio |",
            end="",
        )
        print(" On one core | Two-core speedup |")
        print("|---" * 10 + "|")
        for real_log in options.real:
            compare_with_peers(real_log.name.split(".")[0], log, copy_real_log(real_log, log))
        for line_count in [LINE_COUNT] + [10 * LINE_COUNT] * options.long:
            for name, site_options in SIMULATED_SITES.items():
                write_simulated_log(log, line_count, *site_options)
                compare_with_peers(name, log, line_count)


if __name__ == "__main__":
    main()
