"""Steps the driver of `watch` manually on a fake clock."""

import os
from contextlib import closing, contextmanager
from itertools import groupby
from operator import attrgetter

from agents.state.store import open_store
from agents.watch.driver import WatchDriver
from schemas.settings.pipeline import Settings
from schemas.times import DAY, MINUTE
from tests.support.traffic import HOST, START_TIME

SETTINGS = Settings(site=((HOST,),))


class WatchHarness:
    def __init__(self, directory, store, settings, patterns, now):
        self.directory, self.now = directory, now
        self.driver = WatchDriver(
            [str(directory / pattern) for pattern in patterns],
            settings,
            store,
            clock=lambda: self.now,
        )

    def append_lines(self, lines, name="access.log"):
        with (self.directory / name).open("a") as file:
            file.writelines(lines)
        os.utime(self.directory / name, (self.now, self.now))

    def write_and_poll(self, lines, name="access.log", delay_s=1):
        self.append_lines(lines, name)
        self.advance_clock(delay_s)

    def advance_clock(self, duration_s):
        self.now += duration_s
        while self.driver.run_step():
            pass

    def play_deliveries(self, deliveries, step_s=5 * MINUTE):
        """Write each of the sorted `deliveries` at its time, and poll at least every `step_s`."""
        for time, simultaneous in groupby(deliveries, key=attrgetter("time")):
            while self.now + step_s < time:
                self.advance_clock(step_s)
            for delivery in simultaneous:
                os.utime(delivery.write_to(self.directory), (time, time))
            self.advance_clock(time - self.now)

    def finish_and_get_output(self):
        """End the input, and return all sessions and alerts."""
        self.driver.write_checkpoint()
        self.driver.pipeline.finish_input()
        (site,) = self.driver.pipeline.sites
        store = self.driver.store
        return [s for batch in store.read_sessions(site) for s in batch], store.read_alerts(site)

    def get_notices(self):
        """Return the text of the current notices, by kind."""
        notices = self.driver.pipeline.get_overview().input_status.notices
        return {str(notice.kind): notice.text for notice in notices}

    def get_paths(self):
        (site,) = self.driver.pipeline.sites
        batches = self.driver.store.read_sessions(site)
        return [" ".join(view.page for view in s.views) for batch in batches for s in batch]

    def count_lines(self, outcome):
        return self.driver.pipeline.get_overview().get_line_stats().outcomes[outcome]


@contextmanager
def open_harness(directory, settings=SETTINGS, patterns=("*.log",), now=START_TIME + 100 * DAY):
    with open_store(directory / "state", write=True) as store:
        harness = WatchHarness(directory, store, settings, patterns, now)
        with closing(harness.driver.tailer):
            yield harness
