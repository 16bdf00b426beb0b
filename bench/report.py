"""Measures the report's size and filters at 100,000 sessions, and a live refresh at a million.

Run ``python -m bench.report``. It prints CPU time, in the browser that of the main thread.
"""

import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from msgspec import json
from playwright.sync_api import sync_playwright

from agents.state.store import open_store
from clicksift.report.builder import build_document
from clicksift.report.html import VIEWS, render_html
from clicksift.report.live import StateDirectorySource
from stream.pipeline.site_analytics import SiteOutput

SIMULATION = "--shape", "catalog", "--rate", "660", "--duration", "7d", "--no-assets", "--no-robots"
STORED_SESSIONS = 1_000_000
FILTERS = (
    "device=iPhone",
    "since=6d",
    "channel=search&compare=others",
    "since=3d&compare=previous",
)
_APPLY_FRAGMENT = """hash => new Promise(resolve => {
    onhashchange = () => requestAnimationFrame(() => setTimeout(resolve));
    location.hash = hash;
})"""


def run_clicksift(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "clicksift", *map(str, arguments)], check=True)


def measure_filters(path: Path) -> None:
    """Print the time from a change of the filters to the next frame, in each view of `path`."""
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        session = tab.context.new_cdp_session(tab)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})

        def get_task_ms() -> float:
            metrics = session.send("Performance.getMetrics")["metrics"]
            return 1000 * float(next(m["value"] for m in metrics if m["name"] == "TaskDuration"))

        tab.goto(path.as_uri())
        tab.wait_for_selector("nav", timeout=120_000)
        print(f"open: {get_task_ms():.0f} ms")
        for view in VIEWS:
            tab.evaluate(_APPLY_FRAGMENT, f"view={view}")
            durations = []
            for fragment in FILTERS:
                start_ms = get_task_ms()
                tab.evaluate(_APPLY_FRAGMENT, f"view={view}&{fragment}")
                durations.append(get_task_ms() - start_ms)
            print(f"{view}: median {median(durations):.0f} ms, slowest {max(durations):.0f} ms")


def measure_refreshes(state_directory: Path) -> None:
    """Repeat the stored sessions up to `STORED_SESSIONS`, and print the time of some refreshes."""
    with open_store(state_directory, write=True) as store:
        (site,) = store.list_sites()
        batches = list(store.read_sessions(site))
        for batch in batches * (STORED_SESSIONS // sum(map(len, batches))):
            store.add(site, SiteOutput(batch, []))
        store.write_checkpoint([], 0)
    request = json.encode(StateDirectorySource(bytes(state_directory))) + b"\n"
    for name in ("first build", "refresh", "refresh"):
        start_s = time.process_time()
        build_document(request)
        print(f"{name} at a million stored sessions: {time.process_time() - start_s:.2f} s")


def main() -> None:
    with TemporaryDirectory() as temporary:
        log, state, path = (Path(temporary) / name for name in ("log", "state", "report.html"))
        run_clicksift("simulate", *SIMULATION, "--response-times", "--out", log)
        run_clicksift("watch", log, "--once", "--state", state)
        document = build_document(json.encode(StateDirectorySource(bytes(state))))
        (site,) = json.decode(document)["sites"]
        size = path.write_bytes(render_html(document, live=False))
        print(f"{site['sessions']:,} sessions, weight {site['dataset']['weight']}: {size:,} bytes")
        measure_filters(path)
        measure_refreshes(state)


if __name__ == "__main__":
    main()
