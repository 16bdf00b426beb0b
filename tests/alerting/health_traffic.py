"""Builds slides of requests and arrivals for the health detector, without parsing a log."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from schemas.alerts import Anomaly
from schemas.batches import CLICK_DTYPE, Clicks, Sessions, Slides
from schemas.hits import HttpMethod
from schemas.requests import REQUEST_DTYPE, RequestKind, Requests, split_action
from schemas.settings.pipeline import Settings
from schemas.strings import StringTable
from schemas.times import DAY
from stream.alerting.health.detector import HealthDetector
from tests.support.state_store import InMemoryStateStore

START, SLIDE_S = 20_000 * DAY, Settings().slide_s
BROWSERS = ("Chrome 132", "Safari 26", "Firefox 140")


@dataclass
class Visits:
    """`count` new visitors of one slide, each of whom makes one request."""

    count: int
    step: str = "/"
    status: int = 200
    time_ms: int = 150
    source: str = "google.com"
    browsers: tuple[str, ...] = BROWSERS
    network_count: int = 1_000_000
    first_visitor: int | None = None
    """If set, the visitors are the same in every slide."""
    has_referrer: bool = True
    duration_s: int = SLIDE_S


def build_health_slides(visits_by_slide, first_index=0):
    """Return a batch with a slide for each nonempty list of `Visits`."""
    strings, starts, clicks, requests = StringTable([""]), [], [], []
    for index, groups in enumerate(visits_by_slide, first_index):
        if groups := [visits for visits in groups if visits.count]:
            starts.append(START + index * SLIDE_S)
            rows = np.concatenate(
                [_build_rows(v, starts[-1], number, strings) for number, v in enumerate(groups)]
            )
            views = rows[(rows["kind"] == RequestKind.PAGE) & (rows["status"] < 400)]
            arrivals = np.zeros(len(views), CLICK_DTYPE)
            for name in ("event_time", "channel", "source"):
                arrivals[name] = views[name]
            arrivals["page"] = arrivals["entry"] = views["path"]
            arrivals["is_first_view"] = True
            requests.append(rows.tobytes())
            clicks.append(arrivals.tobytes())

    def list_offsets(tables, dtype):
        return list(accumulate((len(table) // dtype.itemsize for table in tables), initial=0))

    return Slides(
        SLIDE_S,
        starts,
        Sessions(),
        [0] * (len(starts) + 1),
        Clicks(b"".join(clicks), strings.strings),
        list_offsets(clicks, CLICK_DTYPE),
        len(starts),
        Requests(b"".join(requests), strings.strings),
        list_offsets(requests, REQUEST_DTYPE),
    )


def _build_rows(visits, start, group_number, strings):
    rows, numbers = np.zeros(visits.count, REQUEST_DTYPE), np.arange(visits.count)
    method, path = split_action(visits.step)
    rows["event_time"] = start + numbers * visits.duration_s // visits.count
    rows["visitor"] = numbers + (visits.first_visitor or (start * 16 + group_number) * 10_000)
    rows["network_hash"] = rows["visitor"] % 999_983 % visits.network_count
    rows["path"] = rows["route"] = strings[path]
    rows["method"], rows["status"] = HttpMethod[method or "GET"], visits.status
    is_script = path.endswith(".js")
    rows["kind"] = RequestKind["ACTION" if method else "SCRIPT" if is_script else "PAGE"]
    rows["linked_from_route"] = strings["/form" if method else ""]
    rows["response_time_ms"], rows["has_referrer"] = visits.time_ms, visits.has_referrer
    rows["browser_version"] = np.resize(strings.encode_strings(visits.browsers), visits.count)
    rows["source"] = strings[visits.source]
    rows["channel"] = strings["direct" if visits.source == "direct" else "search"]
    return rows


def detect_events(visits_by_slide, batch_size=None, settings=None):
    """Return the detector's events. With a `batch_size`, it restarts after each batch."""
    settings, events, store = settings or Settings(), [], InMemoryStateStore()
    detector, stride = HealthDetector(settings), batch_size or len(visits_by_slide)
    for index in range(0, len(visits_by_slide), stride):
        events += detector.process(build_health_slides(visits_by_slide[index:][:stride], index), 0)
        if batch_size:
            detector = store.restart_stage(detector, HealthDetector(settings))
    return events


def detect_alerts(visits_by_slide, **options):
    """Return the first firing and the resolved alert of each conclusive anomaly."""
    alerts = {}
    for event in detect_events(visits_by_slide, **options):
        if isinstance(event, Anomaly) and event.is_conclusive:
            alerts.setdefault((event.alert.id, event.alert.state), event.alert)
    return list(alerts.values())
