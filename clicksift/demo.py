"""Writes a simulated shop's log in accelerated time, and runs the `watch` pipeline on it.

The log and state are in a temporary directory, and alerts are sent to no receiver.
"""

import asyncio
import logging
import signal
import time
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from agents.http.address import ListenAddress
from agents.state.store import open_store
from agents.watch.driver import WatchDriver
from agents.watch.service import WatchService
from clicksift.report.live import LiveReport, StateDirectorySource
from clicksift.simulator import START, LostClicks, Scenario, SimulatedLog
from clicksift.simulator.live import LiveLogWriter
from schemas.settings.analysis import AnalysisSettings
from schemas.settings.pipeline import Settings
from schemas.times import DAY, HOUR, MINUTE
from stream.pipeline.site_analytics import SiteOutput

BACKFILL_END_TIME = START + DAY + 11 * HOUR
"""The simulated time up to which the log is written at full speed."""
SPEED_FACTOR = 400
WRITE_INTERVAL_S = 0.25
ROTATION_BYTES = 40 << 20
MAX_LAG_S = 3 * HOUR
"""How far the pipeline may lag. That is far less than one file, so rotation loses no line."""
FIRST_FAULT_TIME = BACKFILL_END_TIME + 2 * HOUR
FAULT_DURATION_S = 4 * HOUR
FAULT_INTERVAL_S = 2 * DAY + HOUR
FAULT_COUNT = 100
SETTINGS = Settings(
    window_s=12 * HOUR,
    retention_s=7 * DAY,
    history_s=7 * DAY,
    analysis=AnalysisSettings(journeys={"Purchase": "* ; /cart ; * ; /checkout ; * ; /thanks ; *"}),
)

log = logging.getLogger("clicksift")


def build_scenario() -> Scenario:
    starts = (FIRST_FAULT_TIME + index * FAULT_INTERVAL_S for index in range(FAULT_COUNT))
    faults = (
        LostClicks("/cart", "/checkout", 0.7, start=start, end=start + FAULT_DURATION_S)
        for start in starts
    )
    return Scenario(duration_s=None, changes=tuple(faults))


class _AlertLoggingDriver(WatchDriver):
    """A driver that also logs each alert."""

    def add(self, site: str, output: SiteOutput) -> None:
        super().add(site, output)
        for alert in output.alerts:
            log.info("%s: %s", alert.state.capitalize(), alert.text)


def run_demo(address: ListenAddress | None) -> None:
    """Serve the demo on `address` until a signal stops it."""
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    log.info(
        "A simulated shop, at %.0f minutes a second. Its checkout is about to break. Ctrl-C stops.",
        SPEED_FACTOR / MINUTE,
    )
    with suppress(KeyboardInterrupt), TemporaryDirectory(prefix="clicksift-demo-") as directory:
        path, state_directory = Path(directory, "access.log"), Path(directory, "state")
        log_writer = LiveLogWriter(SimulatedLog(build_scenario()), path, ROTATION_BYTES)
        with open_store(state_directory, write=True) as store:
            driver = _AlertLoggingDriver([str(path)], SETTINGS, store)
            report = LiveReport(StateDirectorySource(bytes(state_directory)))
            with closing(driver.tailer):
                asyncio.run(_simulate_and_serve(log_writer, driver, address, report))


async def _simulate_and_serve(
    log_writer: LiveLogWriter,
    driver: WatchDriver,
    address: ListenAddress | None,
    report: LiveReport,
) -> None:
    service = WatchService(driver, [])
    serve_task = asyncio.create_task(service.serve_until_stopped(address, report))
    simulated_time, last_step_time = float(START), time.monotonic()
    try:
        while not serve_task.done():
            # Simulated time pauses while the pipeline lags, and never jumps after a suspend.
            is_lagging = simulated_time - max(driver.watermark, START) > MAX_LAG_S
            elapsed_s, last_step_time = time.monotonic() - last_step_time, time.monotonic()
            if not is_lagging:
                is_backfilling = simulated_time < BACKFILL_END_TIME
                simulated_time += HOUR if is_backfilling else min(SPEED_FACTOR * elapsed_s, HOUR)
                await asyncio.to_thread(log_writer.write_until, simulated_time)
            if simulated_time >= BACKFILL_END_TIME:
                await asyncio.sleep(WRITE_INTERVAL_S)
            elif is_lagging:
                await asyncio.sleep(WRITE_INTERVAL_S / 10)
    finally:
        service.stop()
        await serve_task
