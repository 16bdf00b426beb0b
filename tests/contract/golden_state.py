"""Records the state of a `watch` stopped during an incident, for later releases to open.

``python -m tests.contract.golden_state`` writes the current format version's files: that state,
a manifest of its contents, and a shipper's state. Those of a released version must never change.
"""

import asyncio
import json
import lzma
import os
import sqlite3
import sys
from collections import Counter
from contextlib import ExitStack, chdir, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from agents.kafka.shipper import Shipper
from agents.state.database import DATABASE_FILE_NAME
from agents.state.store import open_store
from agents.state.visitor_key import SECRET_VARIABLE
from agents.watch.driver import WatchDriver
from clicksift.simulator import START, LogStyle, LostClicks, Scenario, SimulatedLog, build_site
from schemas.format_version import FORMAT_VERSION
from schemas.kafka.wire import decode_record
from schemas.settings.alerts import AlertSettings, StatedBelief
from schemas.settings.analysis import AnalysisSettings
from schemas.settings.pipeline import Settings
from schemas.times import HOUR
from stream.distributed.tasks.parse import ParseTask
from stream.parsing.enrichment.urls import get_site_key
from tests.support.traffic import HOST, START_TIME, make_line, make_visit

GOLDEN_DIRECTORY = Path(__file__).parent / "states"
SITE = "www.example.com"
SETTINGS = Settings(
    min_sessions=100,
    history_s=2 * HOUR,
    analysis=AnalysisSettings(
        journeys={"buy": "< /cart ; * ; /checkout >"}, page_types={"head": ("/",)}
    ),
    alerts=AlertSettings(beliefs=(StatedBelief(pages=("/cart", "/blog"), hard=True),)),
)
REDUCED_LIMITS = {
    "stream.alerting.link_rates.HISTORY_CLICKS": 400,
    "stream.alerting.link_selection.MAX_LINKS": 60,
    "stream.alerting.pattern_rates.HISTORY_SESSIONS": 300,
    "stream.alerting.pattern_rates.PATTERNS_PER_SELECTION": 20,
}
"""Lower limits keep the file small, and fill the overflow tables."""
STOP_TIME = START + 17 * HOUR + 150
VISIT_PAGES = ["/", "/one", "/two", "/three"]
VISIT_LINES = [
    f"{SITE}:443 {text.replace(HOST, SITE)}"
    for text in make_visit(STOP_TIME - START_TIME - 100, VISIT_PAGES, interval_s=80, assets=True)
]
"""A visit with a log of its own, which held the first half of these lines at `STOP_TIME`."""
NEW_SITE_LINES = make_visit(STOP_TIME - START_TIME - 600, ["/", "/a", "/b"])
"""Lines of a second site, whose hits are still buffered until its profile is learned."""
SHIPPER_LOGS = [make_visit(0, [f"/{page}" for page in range(40)], client=n) for n in range(2)]
SHIPPED_LINE_COUNT = 20
"""The golden shipper had sent this many lines of each of `SHIPPER_LOGS`."""


def write_logs():
    fault = LostClicks("/cart", "/checkout", 0.95, start=START + 14 * HOUR)
    site = build_site("shop", pages=100, seed=1)
    scenario = Scenario(site=site, seed=1, rate=200, duration_s=STOP_TIME - START, changes=(fault,))
    seconds = SimulatedLog(scenario, LogStyle(cookies=True)).generate_seconds()
    lines = [
        f"{SITE}:443 {entry}"
        for event_time, text in seconds
        if event_time < STOP_TIME
        for entry in text.splitlines(True)
    ]
    lines += ["no line of a log\n", f"other.example:443 {make_line(STOP_TIME - START_TIME, '/')}"]
    Path("young.log").write_text("".join(f"young.example:443 {text}" for text in NEW_SITE_LINES))
    Path("shop.log").write_text("".join(lines))
    Path("visit.log").write_text("".join(VISIT_LINES[: len(VISIT_LINES) // 2]))
    for log in Path().glob("*.log"):
        # An old modification time keeps each log from holding back the watermark.
        os.utime(log, (START, START))


def count_entries(driver):
    """Return the entry count of each table, by ``stage.table``."""
    counts = Counter()
    for _, name, stage in driver.get_stages():
        counts.update(
            {f"{name}.{table_name}": len(table) for table_name, table in stage._tables.items()}
        )
    return dict(counts)


def record_state():
    with ExitStack() as stack:
        for name, value in REDUCED_LIMITS.items():
            stack.enter_context(patch(name, value))
        store = stack.enter_context(open_store(Path(), write=True))
        store.set_metadata("secret", b"key")
        driver = WatchDriver(["*.log"], SETTINGS, store, ["webhook"], lambda: STOP_TIME)
        with closing(driver.tailer):
            driver.read_to_end()
        key = get_site_key(SITE)
        return {
            "lines": sum(driver.pipeline.parser.outcomes.values()),
            "closed_sessions": sum(map(len, store.read_sessions(key))),
            "alerts": [[alert.id, alert.state] for alert in store.read_alerts(key)],
            "entries": count_entries(driver),
        }


class RecordingClient(list):
    """A Kafka client, and its connection, that only lists the messages written."""

    connection = property(lambda self: self)
    add_prefix = str

    async def write(self, records):
        self.extend(decode_record(record.value, ParseTask.decoder) for record in records)


def run_shipper(directory, line_count):
    """Ship the first `line_count` lines of each of `SHIPPER_LOGS`, and return the batches sent."""
    for index, lines in enumerate(SHIPPER_LOGS):
        (directory / f"{index}.log").write_text("".join(lines[:line_count]))
    with open_store(directory, write=True) as store:
        shipper = Shipper([str(directory / "*.log")], Settings(), store, is_backfill=True)
        with closing(shipper.tailer):
            asyncio.run(shipper.run(client := RecordingClient(), 1))
    return client


def compress_state_file():
    with closing(sqlite3.connect(DATABASE_FILE_NAME)) as database:
        database.execute("VACUUM")
    return lzma.compress(Path(DATABASE_FILE_NAME).read_bytes())


def main():
    os.environ.pop(SECRET_VARIABLE, None)
    with TemporaryDirectory() as temporary, chdir(temporary):
        write_logs()
        manifest = record_state()
        dump = compress_state_file()
    with TemporaryDirectory() as temporary, chdir(temporary):
        run_shipper(Path(), SHIPPED_LINE_COUNT)
        shipper_dump = compress_state_file()
    if empty_tables := [name for name, count in manifest["entries"].items() if not count]:
        sys.exit(f"change the traffic so that it fills {', '.join(empty_tables)}")
    GOLDEN_DIRECTORY.mkdir(exist_ok=True)
    (GOLDEN_DIRECTORY / f"{FORMAT_VERSION}.sqlite.xz").write_bytes(dump)
    (GOLDEN_DIRECTORY / f"{FORMAT_VERSION}-ship.sqlite.xz").write_bytes(shipper_dump)
    (GOLDEN_DIRECTORY / f"{FORMAT_VERSION}.json").write_text(json.dumps(manifest, indent=1) + "\n")


if __name__ == "__main__":
    main()
