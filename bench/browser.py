"""Repeats thesis 8.3.1: Chromium browses a site on nginx, and `analyze` reads the log.

The script knows which pages were displayed, and nginx's log shows which of them were requested.
Dwell time is simulated: each request carries the total skipped so far, which is added to the time
of its log line. Run as ``python -m bench.browser``; it needs nginx, chromium and the ``dev`` extra.
"""

import asyncio
import random
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import urlsplit

from playwright.async_api import Browser, BrowserContext, Page, async_playwright

from bench.accuracy import AccuracyScore, JsonRecord, compute_accuracy, read_json_lines
from schemas.times import to_datetime
from tests.support.commands import run_clicksift
from tests.support.servers import require_program, run_nginx

SECTIONS, ARTICLES = 6, 8
DWELL_S = (4, 40)
CONCURRENCY = 2
STEP_TIMEOUT_S = 120
BEACON_PATH = "/api/count"
ACTIONS = {
    "link": 62,
    "back": 20,
    "tab": 4,
    "switch": 3,
    "reload": 3,
    "form": 4,
    "moved": 3,
    "type": 1,
}
USER_AGENT = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/140.0.0.0 Safari/537.36"
CACHING = {
    "revalidated": "no-cache",
    "cached for an hour": "max-age=3600",
    "never stored": "no-store",
}
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-gpu",
]
SERVER_CONFIG = """
    root {directory}/site; absolute_redirect off;
    set_real_ip_from 127.0.0.1; real_ip_header X-Forwarded-For;
    access_log {directory}/steps.log steps;
    location = /moved {{ return 301 /s0/; }}
    location = /subscribe {{ return 303 /thanks.html; }}
    location /api/ {{ add_header Cache-Control no-store; return 200 "{{}}"; }}
    location ~ (css|png)$ {{ expires 1h; }}
    location / {{ add_header Cache-Control {caching}; }}
"""
STEP_LOG_FORMAT = (
    "log_format steps '$msec $http_x_skipped $http_sec_fetch_dest $status $http_referer';"
)


class ShiftedLine(NamedTuple):
    """A line of the access log, with the simulated dwell time added to its timestamp."""

    event_time: int
    address: str
    skipped_s: int
    is_view: bool
    referrer: str
    text: str


def build_site(root: Path, rng: random.Random) -> list[str]:
    sections = [f"/s{section}/" for section in range(SECTIONS)]
    articles = [f"{section}a{n}.html" for section in sections for n in range(ARTICLES)]
    links = {"/": sections, "/thanks.html": ["/"]}
    links |= {s: [a for a in articles if a.startswith(s)] for s in sections}
    links |= {a: rng.sample([b for b in articles if b != a], 4) for a in articles}
    for page, targets in links.items():
        file = root / (page + "index.html" * page.endswith("/")).lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        anchors = "".join(f'<a class=link href="{target}">on</a> ' for target in targets)
        file.write_text(
            f'<!doctype html><link rel=icon href="data:,"><link rel=stylesheet href=/site.css>'
            f"{anchors}<p><a id=moved href=/moved>moved</a><img src=/logo.png>"
            "<form method=post action=/subscribe><button>Subscribe</button></form>"
            f"<script>called = fetch('{BEACON_PATH}').then(answer => answer.text())</script>"
        )
    (root / "site.css").write_text("p { margin: 2px }")
    (root / "logo.png").write_bytes(b"not a picture")
    return list(links)


class ScriptedVisitor:
    """A visitor who takes random actions in a browser context of their own."""

    def __init__(self, index: int, url: str, seed: int) -> None:
        self.address, self._url = f"198.18.0.{index + 1}", url
        self._rng = random.Random(f"{seed} {index}")
        self._tabs: list[Page] = []
        self._depths: list[int] = []
        self._skipped_s = 0
        self.displayed_pages: dict[int, str] = {}
        """Each displayed page, keyed by the total dwell time skipped before it."""

    async def browse_site(self, browser: Browser, entries: list[str], steps: int) -> None:
        context = await browser.new_context(
            user_agent=USER_AGENT, viewport={"width": 300, "height": 200}
        )
        context.set_default_timeout(1000 * STEP_TIMEOUT_S)
        self._tabs, self._depths = [await context.new_page()], [0]
        for action in ["enter", *self._rng.choices([*ACTIONS], [*ACTIONS.values()], k=steps)]:
            async with asyncio.timeout(STEP_TIMEOUT_S):
                await self._skip_dwell_time(context)
                await self._perform_action(action, entries)
                await self._tabs[-1].wait_for_load_state()
                await self._tabs[-1].evaluate("called")
            self.displayed_pages[self._skipped_s] = urlsplit(self._tabs[-1].url).path
        await context.close()

    async def _skip_dwell_time(self, context: BrowserContext) -> None:
        self._skipped_s += self._rng.randint(*DWELL_S)
        headers = {"X-Forwarded-For": self.address, "X-Skipped": str(self._skipped_s)}
        await context.set_extra_http_headers(headers)

    async def _perform_action(self, action: str, entries: list[str]) -> None:
        tab = self._tabs[-1]
        if action == "enter":
            await tab.goto(self._url + self._rng.choice(entries))
        elif action == "back" and self._depths[-1]:
            self._depths[-1] -= 1
            await tab.go_back()
        elif action in ("back", "switch") and len(self._tabs) > 1:
            self._depths.pop()
            await self._tabs.pop().close()
        elif action == "reload":
            await tab.reload()
        else:
            await self._navigate_forward(tab, action)

    async def _navigate_forward(self, tab: Page, action: str) -> None:
        link = self._rng.choice(await tab.query_selector_all("a.link"))
        if action == "tab":
            await link.evaluate("link => link.target = '_blank'")
            async with tab.context.expect_page() as opened:
                await link.click()
            await link.evaluate("link => link.target = ''")
            self._tabs.append(await opened.value)
            self._depths.append(0)
            return
        before = await tab.evaluate("navigation.currentEntry.index")
        if action == "type":
            await tab.goto(self._url + "/")
        else:
            special = {"form": "button", "moved": "#moved"}.get(action)
            async with tab.expect_navigation():
                await (tab.click(special) if special else link.click())
        self._depths[-1] += await tab.evaluate("navigation.currentEntry.index") - before


async def _run_visitors(visitors: list[ScriptedVisitor], entries: list[str], steps: int) -> None:
    semaphore = asyncio.Semaphore(CONCURRENCY)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=require_program("chromium"), args=CHROMIUM_FLAGS
        )

        async def run_visitor(visitor: ScriptedVisitor) -> None:
            async with semaphore:
                await visitor.browse_site(browser, entries, steps)

        await asyncio.gather(*map(run_visitor, visitors))
        await browser.close()


def record_visits(
    directory: Path, caching: str, sessions: int, steps: int, seed: int
) -> list[ScriptedVisitor]:
    """Serve a generated site from `directory`, browse it, and return the visitors."""
    pages = build_site(directory / "site", random.Random(seed))
    with run_nginx(
        directory, SERVER_CONFIG.format(directory=directory, caching=caching), STEP_LOG_FORMAT
    ) as (_, url):
        visitors = [ScriptedVisitor(index, url, seed) for index in range(sessions)]
        asyncio.run(_run_visitors(visitors, ["/"] * len(pages) + pages, steps))
    return visitors


def read_shifted_lines(directory: Path) -> list[ShiftedLine]:
    lines = []
    logs = [(directory / name).read_text().splitlines() for name in ("access.log", "steps.log")]
    for text, step in zip(*logs, strict=True):
        real, skipped_s, destination, status, referrer = step.split()
        if skipped_s == "-":  # A request that was sent while its browser context closed.
            continue
        event_time = int(float(real)) + int(skipped_s)
        start, end = text.split("[", 1)[0], text.split("]", 1)[1]
        shifted = f"{start}[{to_datetime(event_time):%d/%b/%Y:%H:%M:%S} +0000]{end}\n"
        is_view = destination == "document" and status in ("200", "304")
        lines.append(
            ShiftedLine(event_time, start.split()[0], int(skipped_s), is_view, referrer, shifted)
        )
    return sorted(lines, key=lambda line: line.event_time)


def _build_true_views(visitor: ScriptedVisitor, lines: list[ShiftedLine]) -> list[JsonRecord]:
    """Return the views of `visitor`, and whether a request or referrer reveals each cached one."""
    views: list[JsonRecord] = []
    cached: list[JsonRecord] = []
    last_logged = ""
    for skipped_s, page in visitor.displayed_pages.items():
        view_lines = [
            line for line in lines if (line.address, line.skipped_s) == (visitor.address, skipped_s)
        ]
        if logged := next((line for line in view_lines if line.is_view), None):
            for view in cached:
                view["traced"] |= urlsplit(logged.referrer).path not in ("-", last_logged)
            event_time = f"{to_datetime(logged.event_time):%Y-%m-%dT%H:%M:%SZ}"
            views.append({"page": page, "cached": False, "at": event_time})
            cached, last_logged = [], page
        else:
            cached.append({"page": page, "cached": True, "traced": bool(view_lines)})
            views.append(cached[-1])
    return views


def measure_accuracy(
    directory: Path, visitors: list[ScriptedVisitor], *, include_beacons: bool
) -> AccuracyScore:
    """Score `analyze` on the recorded log, without its beacons unless `include_beacons`."""
    lines = [
        line
        for line in read_shifted_lines(directory)
        if include_beacons or BEACON_PATH not in line.text
    ]
    (directory / "read.log").write_text("".join(line.text for line in lines))
    run_clicksift("analyze", "read.log", "--out", "out", cwd=directory)
    truth = [{"views": _build_true_views(visitor, lines)} for visitor in visitors]
    return compute_accuracy(truth, read_json_lines(directory / "out" / "sessions.jsonl"))


def main() -> None:
    print("| Pages are | Beacons | Detectable cached views | Sessions right | Recall | Precision |")
    print("|---|---|---|---|---|---|")
    for seed, (name, caching) in enumerate(CACHING.items(), 100):
        with TemporaryDirectory() as temporary:
            visitors = record_visits(Path(temporary), caching, sessions=60, steps=10, seed=seed)
            for include_beacons in (True, False):
                result = measure_accuracy(
                    Path(temporary), visitors, include_beacons=include_beacons
                )
                cells = (f"{value:.1%} |" for value in result[:3])
                logged = "logged" if include_beacons else "removed"
                print(f"| {name} | {logged} | {result.detectable_count} |", *cells, flush=True)


if __name__ == "__main__":
    main()
