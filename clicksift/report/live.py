"""The report of a running pipeline. A subprocess builds it, so ingestion never waits.

The subprocess starts at the first request, and is killed after `IDLE_TIMEOUT_S` without one.
"""

import asyncio
import os
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress

from msgspec import Struct, json

from agents.http.server import ThrottledCache
from clicksift.report.html import render_html
from schemas.errors import UserError
from schemas.settings.kafka import KafkaSettings

MIN_CACHE_S = 1
BUILD_DUTY_CYCLE = 0.5
"""The maximum fraction of the time that the subprocess works, whatever the request rate."""
IDLE_TIMEOUT_S = 120
BUILD_TIMEOUT_S = 300


class StateDirectorySource(Struct, tag=True):
    path: bytes


class KafkaReportSource(Struct, tag=True):
    addresses: str
    settings: KafkaSettings


type ReportSource = StateDirectorySource | KafkaReportSource


class LiveReport:
    """A `ReportProvider` that has the builder subprocess read `source`."""

    def __init__(self, source: ReportSource) -> None:
        self._request = json.encode(source) + b"\n"
        self._process: Process | None = None
        self._idle_timer: asyncio.TimerHandle | None = None
        self._document_cache = ThrottledCache(self._build_document, BUILD_DUTY_CYCLE, MIN_CACHE_S)

    async def get_json(self) -> bytes:
        return await self._document_cache()

    async def get_html(self) -> bytes:
        return render_html(await self.get_json(), live=True)

    async def close(self) -> None:
        if process := self._process:
            self._kill_builder()
            await process.wait()

    def _kill_builder(self) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                self._process.kill()
        self._process = None

    async def _build_document(self) -> bytes:
        if self._idle_timer:
            self._idle_timer.cancel()
        try:
            async with asyncio.timeout(BUILD_TIMEOUT_S):
                return await self._request_document()
        except (OSError, EOFError) as error:
            self._kill_builder()
            raise UserError("the report builder process did not respond") from error
        finally:
            self._idle_timer = asyncio.get_running_loop().call_later(
                IDLE_TIMEOUT_S, self._kill_builder
            )

    async def _request_document(self) -> bytes:
        if self._process is None or self._process.returncode is not None:
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "clicksift.report.builder"),
                stdin=PIPE,
                stdout=PIPE,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
                process_group=0,  # Only the parent receives Ctrl-C.
            )
        requests, responses = self._process.stdin, self._process.stdout
        assert requests and responses
        requests.write(self._request)
        header = await responses.readuntil()
        body = await responses.readexactly(int(header[1:]))
        if header.startswith(b"-"):
            raise UserError(body.decode())
        return body
