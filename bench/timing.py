"""Measures the time and memory of a subprocess."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

CLICKSIFT = sys.executable, "-m", "clicksift"


class ProcessCost(NamedTuple):
    cpu_s: float
    wall_s: float
    peak_mb: float
    output: bytes

    def __str__(self) -> str:
        return f"{self.cpu_s:.2f} s CPU, {self.wall_s:.2f} s wall, {self.peak_mb:.0f} MB"


def measure_process(*command: object, runs: int = 1, **options) -> ProcessCost:
    """Return the cheapest of `runs` runs of `command`, to exclude compilation and a cold disk.

    CPU time includes child processes. Memory is the peak of the largest process.
    """
    return min(_measure_run(command, options) for _ in range(runs))


def _measure_run(command: tuple[object, ...], options: dict) -> ProcessCost:
    with TemporaryFile() as output:
        start_time = time.monotonic()
        process = subprocess.Popen(list(map(str, command)), stdout=output, **options)
        _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.monotonic() - start_time
        if status:
            sys.exit(f"{' '.join(map(str, command))} failed")
        output.seek(0)
        return ProcessCost(
            usage.ru_utime + usage.ru_stime, wall_s, usage.ru_maxrss / 1024, output.read()
        )


def read_cpu_s(pid: int) -> float:
    """Return the CPU seconds that the running process `pid` has used."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def check_result(condition: bool, description: str) -> None:
    """Exit with `description` unless `condition` is true."""
    if not condition:
        sys.exit(f"incorrect benchmark result: {description}")
