"""Compiles the numba kernels ahead of their first use, by running the stages on synthetic input.

`compile_kernels` compiles them all in this process, for a Kafka worker. `compile_in_background`
forks to compile the later stages' kernels while this process compiles the parser's, which halves
the start-up of a first run.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from agents import fork
from schemas.batches import Activity, Sessions
from schemas.segments import Segment
from schemas.sessions import Click, Session, View
from schemas.settings.pipeline import Settings
from schemas.site_profile import SiteProfile
from schemas.strings import StringTable
from schemas.times import DAY, MAX_WATERMARK, MINUTE
from stream.jit.hash_table import create_hash_table, grow_hash_table
from stream.jit.numba_patches import needs_compilation
from stream.mining.batch import mine_batch
from stream.pipeline.embedded import EmbeddedPipeline, NullSink
from stream.pipeline.site_analytics import SiteAnalytics
from stream.sessions.dtypes import VISIT_DTYPE, VISIT_EVENT_DTYPE
from stream.sessions.kernel_config import build_kernel_config
from stream.sessions.path_completion import build_page_views
from stream.sessions.session_builder import SessionBuilder

PAGES = ("/", "/a", "/b")
_LINE_TEMPLATE = (
    '192.0.2.{client} - - [01/Jan/2024:{hour:02}:{client:02}:{second:02} +0000] "GET {path} '
    'HTTP/1.1" 200 1000 "https://example.com{referrer}" '
    '"Mozilla/5.0 (X11; Linux) Firefox/1{client:02}.0"\n'
)
_OTHER_FORMAT_LINES = rb"""{"time":1704153599,"request":"GET \/ HTTP/1.1","status":200}
time=1704153599 path=/ status=200
192.0.2.1:1 [01/Jan/2024:23:59:59.000] a b/c 0/0/0/0/0 200 1 - - ---- 0/0/0/0/0 0/0 {a} "GET /"
"""
"""JSON, logfmt and HAProxy, which have kernels of their own."""
_REQUESTS = (("/", "/a"), ("/a", "/a.css"), ("/a", "/b?c=d"), ("/b", "/"))
"""The referrer and path of each request of a synthetic visit. Each client has its own user agent,
or it would be taken for the previous one at a new address.
"""


def compile_kernels() -> None:
    """Run a live pipeline on a day of synthetic log, which compiles or loads all its kernels.

    A worker that compiled them at first use would stall its partitions, and so the whole pipeline,
    for many seconds, and answer neither /healthz nor a scrape.
    """
    pipeline = EmbeddedPipeline(Settings(), b"warm-up", NullSink(), live=True)
    for hours in (range(12), range(12, 24)):
        lines = "".join(
            _LINE_TEMPLATE.format(
                client=client, hour=hour, second=10 * index, referrer=referrer, path=path
            )
            for hour in hours
            for client in range(20)
            for index, (referrer, path) in enumerate(_REQUESTS)
        )
        hits = pipeline.parser.process("", "", lines.encode())
        pipeline.process(hits, pipeline.parser.confirmed_event_time)
    pipeline.parser.process("other formats", "", _OTHER_FORMAT_LINES)
    pipeline.finish_input()
    for site in pipeline.sites.values():
        site.analytics.flush()
        site.analytics.miner.mine_patterns()
    grow_hash_table(create_hash_table(1), 2)  # The synthetic log is too small to grow one.


def compile_in_background() -> AbstractContextManager[object]:
    """Return a context in which a forked process fills numba's cache, if that is empty.

    Enter it before any thread starts.
    """
    if fork.can_fork() and needs_compilation(build_page_views):
        return fork.iterate_in_fork(_compile_last_kernels)
    return nullcontext()


def _compile_last_kernels() -> Iterator[object]:
    """Compile the kernels of mining, session building and analytics, without parsing a line."""
    settings, segment = Settings(), Segment("", "", "", PAGES[0])
    times = range(DAY, 2 * DAY, MINUTE)
    sessions = [
        Session(
            event_time, event_time, event_time, segment, [View(page, event_time) for page in PAGES]
        )
        for event_time in times
    ]
    clicks = [
        Click(event_time, page, True, PAGES[0], segment) for event_time in times for page in PAGES
    ]
    mine_batch(lambda: [Sessions.from_records(sessions)], settings)
    visits, events = np.zeros(1, VISIT_DTYPE), np.zeros(1, VISIT_EVENT_DTYPE)
    visits["event_count"] = visits["request_count"] = 1
    SessionBuilder(
        settings, SiteProfile(), build_kernel_config(settings, SiteProfile()), StringTable([""])
    ).build_sessions(visits, events)
    analytics = SiteAnalytics(settings, mine_windows=False)
    analytics.process(Activity.from_records(sessions, clicks), 2 * DAY)
    analytics.process(Activity(), MAX_WATERMARK)
    analytics.flush()
    yield None
