"""Runs `watch` for the benchmarks: as a subprocess, or stepped manually in this process."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from subprocess import DEVNULL
from typing import NamedTuple

from agents.state.store import open_store
from agents.watch.driver import WatchDriver
from bench.timing import CLICKSIFT
from clicksift.cli import tune_process
from schemas.settings.pipeline import Settings
from tests.support.ports import reserve_port
from tests.support.servers import http_get, run_process, wait_until

_LINES_TOTAL_REGEX = re.compile(r"^clicksift_lines_total\S* (\S+)$", re.MULTILINE)


class WatchProcess(NamedTuple):
    pid: int
    url: str
    append: Callable[[bytes], object]

    def get_line_count(self) -> int:
        return round(sum(map(float, _LINES_TOTAL_REGEX.findall(http_get(f"{self.url}/metrics")))))


@contextmanager
def run_watch_process(directory: Path) -> Iterator[WatchProcess]:
    """Run the `watch` command on an empty log in the new `directory`."""
    directory.mkdir()
    address = f"127.0.0.1:{reserve_port()}"
    command = *CLICKSIFT, "watch", "access.log", "--state", "state", "--listen", address
    with (
        (directory / "access.log").open("wb", buffering=0) as log,
        run_process(*command, cwd=directory, stderr=DEVNULL) as process,
    ):
        wait_until(lambda: http_get(f"http://{address}/healthz"))
        yield WatchProcess(process.pid, f"http://{address}", log.write)


@contextmanager
def open_watch_driver(
    directory: Path, clock: Callable[[], float] = time.time
) -> Iterator[WatchDriver]:
    """Provide a driver with default settings on ``access.log`` in `directory`."""
    tune_process()
    directory.mkdir(exist_ok=True)
    with open_store(directory / "state", write=True) as store:
        driver = WatchDriver([str(directory / "access.log")], Settings(), store, ["webhook"], clock)
        with closing(driver.tailer):
            yield driver


def step_until_idle(driver: WatchDriver) -> None:
    while driver.run_step():
        pass


def count_lines_read(driver: WatchDriver) -> int:
    return sum(driver.pipeline.parser.outcomes.values())


def read_memory_mb(*, peak: bool = False) -> float:
    """Return the resident memory of this process. `getrusage` would include its parent's peak."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:" if peak else "VmRSS:")[2].split()[0]) / 1024


def read_disk_mb(directory: Path) -> float:
    return sum(path.stat().st_size for path in directory.iterdir()) / 2**20
