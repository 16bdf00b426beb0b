"""Records Chromium browsing the applications of `bench/apps` through nginx.

The back/forward cache is on. Playwright loses track of a page that is restored from it, so pages
are driven through the DevTools protocol. Dwell time is simulated: each request carries the total
skipped so far, which is added to the time of its log line, and long timers fire as it passes.
"""

import asyncio
import os
import random
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from playwright.async_api import Browser, BrowserContext, CDPSession, Error, async_playwright

from bench.browser import CHROMIUM_FLAGS, DWELL_S, STEP_LOG_FORMAT, STEP_TIMEOUT_S, USER_AGENT
from tests.support.ports import reserve_port
from tests.support.servers import http_get, require_program, run_nginx, run_process, wait_until

APPS_DIRECTORY = Path(__file__).parent / "apps"
HOST = "shop.localhost"
CONCURRENCY = 3
ACTIONS = {"link": 62, "menu": 12, "back": 20, "reload": 3, "tab": 3}
ENTRIES = ("/", "/", "/", "/c/desks", "/c/lamps", "/p/oak-chairs", "/p/cork-shelves", "/offers")
HOVER_RATE = 0.4
"""The probability that a visitor rests the pointer on another link before an action."""
QUIET_S = 0.3
LOCATIONS = {
    "next": "location / {{ proxy_pass {upstream}; proxy_set_header Host $http_host; }}",
    "vite": "location / {{ add_header Cache-Control no-cache; try_files $uri /index.html; }}",
    "turbo": "location / {{ add_header Cache-Control no-cache; try_files $uri/index.html =404; }}",
}
SERVER_CONFIG = """
    root {root}; set_real_ip_from 127.0.0.1; real_ip_header X-Forwarded-For;
    access_log {directory}/steps.log steps;
    location /api/ {{ add_header Cache-Control no-store; return 200 "{{}}"; }}
    location /images/ {{ expires 1h; empty_gif; }}
    location /assets/ {{ expires 1h; }}
"""
TIMER_SCRIPT = """{
  const timers = new Map(), { setInterval: set, clearInterval: clear } = window;
  window.setInterval = (callback, delay) => {
    const id = set(callback, delay < 5000 ? delay : 1e9);
    if (delay >= 5000) timers.set(id, { callback, delay, remaining: delay });
    return id;
  };
  window.clearInterval = (id) => { timers.delete(id); clear(id); };
  window.getNextTimerS = () => Math.min(1e6, ...timers.values().map((t) => t.remaining / 1000));
  window.advanceTimers = (seconds) => Promise.all(timers.values().map((timer) => {
    if ((timer.remaining -= 1000 * seconds) > 0) return;
    timer.remaining = timer.delay;
    return timer.callback();
  }));
}"""
"""Replaces intervals of 5 s or more by ones that run in simulated time."""
STATE_SCRIPT = """[
  location.pathname,
  document.readyState === "complete"
    && document.querySelector("main")?.dataset.path === location.pathname
    && !document.documentElement.hasAttribute("aria-busy"),
  performance.timeOrigin,
  performance.getEntriesByType("resource").length,
]"""


class TrueView(NamedTuple):
    page: str
    skipped_s: int
    """The total dwell time that was skipped before it."""


class ApplicationVisitor:
    """A visitor who points at and clicks links, goes back, reloads and opens tabs."""

    def __init__(self, index: int, url: str, seed: int) -> None:
        self.address, self._url = f"198.18.{index}.1", url
        self.views: list[TrueView] = []
        self._rng = random.Random(f"{seed} {index}")
        self._tabs: list[CDPSession] = []
        self._depth = self._skipped_s = 0

    async def browse_site(self, browser: Browser, step_count: int) -> None:
        context = await browser.new_context(
            user_agent=USER_AGENT, viewport={"width": 500, "height": 300}
        )
        await context.add_init_script(TIMER_SCRIPT)
        await self._open_tab(context, self._rng.choice(ENTRIES))
        for action in self._rng.choices([*ACTIONS], [*ACTIONS.values()], k=step_count):
            async with asyncio.timeout(STEP_TIMEOUT_S):
                if self._rng.random() < HOVER_RATE:
                    await self._skip_dwell_time(context, self._rng.randint(3, 10))
                    await self._point_at_link("a")
                await self._skip_dwell_time(context, self._rng.randint(*DWELL_S))
                await self._perform_action(context, action)
        await context.close()

    async def _evaluate(self, expression: str, tab: CDPSession | None = None) -> Any:
        parameters = {"expression": expression, "returnByValue": True, "awaitPromise": True}
        response = await (tab or self._tabs[-1]).send("Runtime.evaluate", parameters)
        return response["result"].get("value")

    async def _skip_dwell_time(self, context: BrowserContext, duration_s: int) -> None:
        """Advance the simulated time by `duration_s`, and fire the timers of every tab."""
        while duration_s:
            due_s = [await self._evaluate("getNextTimerS()", tab) for tab in self._tabs]
            step_s = min(duration_s, *due_s)
            self._skipped_s, duration_s = self._skipped_s + step_s, duration_s - step_s
            await self._set_headers(context)
            for tab in self._tabs:
                await self._evaluate(f"advanceTimers({step_s})", tab)

    async def _set_headers(self, context: BrowserContext) -> None:
        headers = {"X-Forwarded-For": self.address, "X-Skipped": str(self._skipped_s)}
        await context.set_extra_http_headers(headers)

    async def _perform_action(self, context: BrowserContext, action: str) -> None:
        if action == "tab":
            path, _ = await self._point_at_link("main a")
            await self._open_tab(context, path, self._url + self.views[-1].page)
            return
        before = await self._evaluate(STATE_SCRIPT)
        if action == "reload":
            await self._evaluate("location.reload()")
        elif action == "back" and self._depth:
            self._depth -= 1
            await self._evaluate("history.back()")
        else:
            self._depth += 1
            _, position = await self._point_at_link("nav a" if action == "menu" else "main a")
            for event_type in ("mousePressed", "mouseReleased"):
                await self._send_mouse_event(
                    type=event_type, button="left", clickCount=1, **position
                )
        await self._record_view(before)

    async def _open_tab(self, context: BrowserContext, path: str, referrer: str = "") -> None:
        await self._set_headers(context)
        page = await context.new_page()
        await page.goto(self._url + path, referer=referrer or None, timeout=1000 * STEP_TIMEOUT_S)
        self._tabs.append(await context.new_cdp_session(page))
        self._depth = 0
        await self._record_view([None] * 4)

    async def _send_mouse_event(self, **parameters: object) -> None:
        await self._tabs[-1].send("Input.dispatchMouseEvent", parameters)

    async def _point_at_link(self, selector: str) -> tuple[str, dict[str, float]]:
        """Rest the pointer on a random link to another page, and return its path and position."""
        path, x, y = self._rng.choice(
            await self._evaluate(f"""[...document.querySelectorAll("{selector}")]
                .filter((link) => link.pathname !== location.pathname)
                .map((link) => [link.pathname, link.getClientRects()[0]])
                .map(([path, box]) => [path, box.x + 2, box.y + box.height / 2])""")
        )
        await self._send_mouse_event(type="mouseMoved", x=x, y=y)
        await asyncio.sleep(QUIET_S)
        return path, {"x": x, "y": y}

    async def _record_view(self, before: list[Any]) -> None:
        """Wait until a page or document other than `before` is displayed and has loaded."""
        await self._send_mouse_event(type="mouseMoved", x=490, y=290)
        previous, state = None, before
        while state != previous or not state[1] or state[::2] == before[::2]:
            await asyncio.sleep(QUIET_S)
            with suppress(Error):  # The document may be replaced during the evaluation.
                previous, state = state, await self._evaluate(STATE_SCRIPT) or before
        self.views.append(TrueView(state[0], self._skipped_s))


async def _run_visitors(visitors: list[ApplicationVisitor], step_count: int) -> None:
    semaphore = asyncio.Semaphore(CONCURRENCY)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=require_program("chromium"),
            args=[flag.replace("MAP *", f"MAP {HOST} 127.0.0.1, MAP *") for flag in CHROMIUM_FLAGS],
            ignore_default_args=["--disable-back-forward-cache"],
        )

        async def run_visitor(visitor: ApplicationVisitor) -> None:
            async with semaphore:
                await visitor.browse_site(browser, step_count)

        await asyncio.gather(*map(run_visitor, visitors))
        await browser.close()


@contextmanager
def _serve_application(name: str, directory: Path) -> Iterator[str]:
    """Build the application `name`, serve it with its logs in `directory`, and yield its URL."""
    options: dict[str, Any] = {
        "cwd": APPS_DIRECTORY,
        "env": os.environ | {"NEXT_TELEMETRY_DISABLED": "1"},
        "stdout": subprocess.DEVNULL,
    }
    npm = require_program("npm")
    if not (APPS_DIRECTORY / "node_modules").exists():
        subprocess.run([npm, "install", "--no-audit", "--no-fund"], check=True, **options)
    subprocess.run([npm, "run", f"build:{name}"], check=True, **options)
    with ExitStack() as stack:
        port = reserve_port()
        upstream = f"http://127.0.0.1:{port}"
        if name == "next":
            command = "node_modules/.bin/next", "start", name, "-H", "127.0.0.1", "-p", port
            stack.enter_context(run_process(*command, **options))
            wait_until(lambda: http_get(upstream), "Next.js to start")
        config = (SERVER_CONFIG + LOCATIONS[name]).format(
            root=APPS_DIRECTORY / name / "dist", directory=directory, upstream=upstream
        )
        _, url = stack.enter_context(run_nginx(directory, config, STEP_LOG_FORMAT))
        yield url.replace("127.0.0.1", HOST)


def record_application(
    name: str, directory: Path, visitor_count: int, step_count: int, seed: int
) -> dict[str, list[TrueView]]:
    """Browse the application `name`, with logs in `directory`. Return the views by address."""
    with _serve_application(name, directory) as url:
        visitors = [ApplicationVisitor(index, url, seed) for index in range(visitor_count)]
        asyncio.run(_run_visitors(visitors, step_count))
    return {visitor.address: visitor.views for visitor in visitors}
