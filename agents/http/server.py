"""Serves the report, its JSON, ``/metrics`` and ``/healthz`` for a running pipeline."""

import asyncio
import logging
import math
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Protocol

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from agents.http.address import (
    ALLOWED_HOSTS_VARIABLE,
    LOOPBACK,
    ListenAddress,
    is_allowed_host,
    load_allowed_hosts,
)
from agents.pacing import DutyCycleTimer
from schemas.errors import UserError

DEFAULT_PORT = 9477
SCRAPE_DUTY_CYCLE = 0.05
"""The maximum fraction of the pipeline's time spent on scrapes, within `MAX_SCRAPE_AGE_S`."""
MAX_SCRAPE_AGE_S = 0.2
_REPORT_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'self'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_FOREIGN_HOST_MESSAGE = (
    "The report is served only as localhost or by an IP address. To use another host name, list it "
    f"in {ALLOWED_HOSTS_VARIABLE}.\n"
)

log = logging.getLogger("clicksift")


class ReportProvider(Protocol):
    """Builds the report. Both getters raise `UserError` while it is unavailable."""

    async def get_html(self) -> bytes: ...
    async def get_json(self) -> bytes: ...
    async def close(self) -> None: ...


class ThrottledCache:
    """Shares one result of `compute()` among all callers until a cooldown has passed.

    The cooldown limits `compute` to the fraction `duty_cycle` of the time, clamped to between
    `min_cooldown_s` and `max_cooldown_s`.
    """

    def __init__(
        self,
        compute: Callable[[], Awaitable[bytes]],
        duty_cycle: float,
        min_cooldown_s: float = 0,
        max_cooldown_s: float = math.inf,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._compute = compute
        self._timer = DutyCycleTimer(clock, duty_cycle, min_cooldown_s, max_cooldown_s)
        self._task: asyncio.Task[bytes] | None = None

    async def __call__(self) -> bytes:
        if self._task is None or (self._task.done() and self._timer.is_due()):
            self._task = asyncio.create_task(self._compute_result())
            # Retrieve the exception, so that asyncio logs no traceback if every caller has left.
            self._task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._task)

    async def _compute_result(self) -> bytes:
        with self._timer.measure_run():
            return await self._compute()


class HttpEndpoints:
    """The request handlers. The report is served only to local names and `allowed_hosts`."""

    def __init__(
        self,
        report: ReportProvider,
        render_metrics: Callable[[], Awaitable[bytes]],
        check_health: Callable[[], str | None],
    ) -> None:
        """`check_health` returns why the pipeline is unhealthy, or `None` if it is healthy."""
        self.report, self._check_health = report, check_health
        self._metrics_cache = ThrottledCache(
            render_metrics, SCRAPE_DUTY_CYCLE, max_cooldown_s=MAX_SCRAPE_AGE_S
        )
        self.allowed_hosts: set[str] = set()

    async def handle_index(self, request: web.Request) -> web.Response:
        return await self._respond_with_report(request, self.report.get_html, "text/html")

    async def handle_report(self, request: web.Request) -> web.Response:
        return await self._respond_with_report(request, self.report.get_json, "application/json")

    async def handle_metrics(self, _: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        return web.Response(body=await self._metrics_cache(), headers=headers)

    async def handle_healthz(self, _: web.Request) -> web.Response:
        problem = self._check_health()
        return web.Response(status=503 if problem else 200, text=f"{problem or 'ok'}\n")

    async def _respond_with_report(
        self, request: web.Request, get_body: Callable[[], Awaitable[bytes]], content_type: str
    ) -> web.Response:
        if not is_allowed_host(request.headers.get("Host", ""), self.allowed_hosts):
            return web.Response(status=403, text=_FOREIGN_HOST_MESSAGE)
        try:
            body = await get_body()
        except UserError as error:
            return web.Response(
                status=503, text=f"No report yet: {error}\n", headers={"Refresh": "2"}
            )
        return web.Response(
            body=body, content_type=content_type, charset="utf-8", headers=_REPORT_HEADERS
        )


@asynccontextmanager
async def serve_http(
    address: ListenAddress | None, endpoints: HttpEndpoints
) -> AsyncIterator[None]:
    """Serve `endpoints` on `address` for the duration of the context.

    If `address` is `None`, listen on loopback: on `DEFAULT_PORT`, or on any port if that is in use.
    """
    endpoints.allowed_hosts = load_allowed_hosts(address.host if address else LOOPBACK)
    app = web.Application()
    routes = {
        "/": endpoints.handle_index,
        "/api/v1/report": endpoints.handle_report,
        "/metrics": endpoints.handle_metrics,
        "/healthz": endpoints.handle_healthz,
    }
    app.add_routes([web.get(path, handler) for path, handler in routes.items()])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            bound_address = await _start_listening(
                runner, address or ListenAddress(LOOPBACK, DEFAULT_PORT)
            )
        except UserError:
            if address:
                raise
            bound_address = await _start_listening(runner, ListenAddress(LOOPBACK, 0))
        log.info("Serving the report at http://%s/ and metrics at /metrics", bound_address)
        yield
    finally:
        await runner.cleanup()
        await endpoints.report.close()


async def _start_listening(runner: web.AppRunner, address: ListenAddress) -> ListenAddress:
    try:
        await web.TCPSite(runner, *address).start()
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise UserError(f"cannot listen on {address}: {reason}; choose another --listen") from error
    return address._replace(port=runner.addresses[0][1])
