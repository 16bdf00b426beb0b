"""Runs a `WatchDriver` with its HTTP server and alert senders until a signal stops it.

All access to the pipeline runs on one worker thread, so it needs no locks.
"""

import asyncio
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from prometheus_client.core import Metric

from agents.http.address import ListenAddress
from agents.http.server import HttpEndpoints, ReportProvider, serve_http
from agents.metrics import MetricsExporter, create_scalar_gauge, driver_health
from agents.metrics.input_metrics import collect_input_metrics
from agents.notify.receivers import Receiver
from agents.notify.sender import AlertSender
from agents.pacing import DELIVERY_INTERVAL_S, POLL_INTERVAL_S
from agents.watch.driver import WatchDriver


class WatchService:
    """The event loop around `driver`: polling, alert delivery to `receivers`, and HTTP."""

    def __init__(self, driver: WatchDriver, receivers: list[Receiver]) -> None:
        self._driver = driver
        self._executor = ThreadPoolExecutor(1)
        self._exporter = MetricsExporter()
        self._senders = [
            AlertSender(receiver, driver.outbox, self._run_on_worker) for receiver in receivers
        ]
        self._last_step_time = time.monotonic()
        self._stop_event = asyncio.Event()

    async def deliver_once(self) -> None:
        """Make one attempt to send the pending alerts to each receiver, then checkpoint."""
        with self._executor:
            await asyncio.gather(*(sender.send_pending() for sender in self._senders))
        self._driver.write_checkpoint()

    async def serve_until_stopped(
        self, address: ListenAddress | None, report: ReportProvider
    ) -> None:
        """Read logs, send alerts and serve HTTP until `stop` is called or a signal arrives."""
        self._driver.write_checkpoint()  # The report is built from checkpoints.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signal_number, self.stop)
        endpoints = HttpEndpoints(
            report, partial(self._run_on_worker, self._render_metrics), self._check_health
        )
        with self._executor:
            async with serve_http(address, endpoints):
                await asyncio.gather(self._read_logs(), *map(self._deliver_alerts, self._senders))
        self._driver.write_checkpoint()

    def stop(self) -> None:
        self._stop_event.set()

    async def _run_on_worker[T](self, function: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._executor, function)

    async def _sleep_unless_stopped(self, duration_s: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stop_event.wait(), duration_s)

    async def _read_logs(self) -> None:
        while not self._stop_event.is_set():
            if not await self._run_on_worker(self._driver.run_step):
                if self._driver.tailer.has_input_ended:
                    await self._run_on_worker(self._driver.write_checkpoint)
                    self.stop()
                await self._sleep_unless_stopped(POLL_INTERVAL_S)
            self._last_step_time = time.monotonic()

    async def _deliver_alerts(self, sender: AlertSender) -> None:
        while not self._stop_event.is_set():
            if await sender.send_pending():
                await self._run_on_worker(self._driver.write_checkpoint)
            await self._sleep_unless_stopped(DELIVERY_INTERVAL_S)

    def _check_health(self) -> str | None:
        """Return why the service is unhealthy, or `None` if it is healthy."""
        is_stalled = time.monotonic() - self._last_step_time > driver_health.STALL_TIMEOUT_S
        return "reading is stuck" if is_stalled else None

    def _render_metrics(self) -> bytes:
        return self._exporter.render_metrics(
            self._driver.pipeline.get_overview(), self._collect_driver_metrics()
        )

    def _collect_driver_metrics(self) -> Iterator[Metric]:
        driver, tailer = self._driver, self._driver.tailer
        yield driver_health.create_watermark_gauge(driver.watermark)
        yield driver_health.create_checkpoint_gauge(driver.last_checkpoint_time)
        yield driver_health.create_buffered_hits_gauge(driver.pipeline.count_buffered_hits())
        yield create_scalar_gauge(
            "open_files", "Logs that are open for reading.", len(tailer.followers)
        )
        yield create_scalar_gauge(
            "unreadable_files", "Logs that cannot be read now.", len(tailer.file_errors)
        )
        yield from collect_input_metrics(driver.pipeline.parser.get_input_status())
        yield from driver_health.collect_delivery_metrics(self._senders)
