"""Runs cached logs through the parser and the whole pipeline, with default settings."""

from collections import Counter
from compression import zstd
from typing import NamedTuple

from msgspec import json

from bench.alerts.logs import LogChunk
from bench.alerts.peers import PeerDetector
from bench.alerts.scenarios import ROUTE_PERIOD
from bench.alerts.thresholds import evaluate_rules
from clicksift.simulator import START
from schemas.alerts import build_alert_record
from schemas.settings.pipeline import Settings
from stream.pipeline.embedded import EmbeddedPipeline
from stream.pipeline.site_analytics import SiteOutput

CLICKSIFT, THRESHOLDS = "Clicksift", "Fixed thresholds"
BATCH_BYTES = 16 << 20


class FiringAlert(NamedTuple):
    """One firing record of any detector."""

    id: str
    at: int
    is_delivered: bool
    text: str
    record: str
    """All its fields, as JSON."""


class Replay:
    """Feeds a pipeline, and is the sink of its output."""

    def __init__(self, peers: dict[str, PeerDetector], *, has_thresholds: bool) -> None:
        self._has_thresholds = has_thresholds
        self.view_counts: Counter[tuple[str, str]] = Counter()
        """The logged views in `ROUTE_PERIOD`, by page and route."""
        self.kind_by_page: dict[str, str] = {}
        self._pipeline = EmbeddedPipeline(Settings(), b"benchmark", self, live=False)
        self._alerts: dict[str, list[FiringAlert]] = {name: [] for name in (CLICKSIFT, *peers)}
        self._minute_counts, self._lines, self._end_time = [], bytearray(), START
        if peers:
            self._attach_peers(peers)

    def add_chunk(self, chunk: LogChunk) -> None:
        self._lines += zstd.decompress(chunk.compressed_lines)
        self._minute_counts += chunk.minute_counts
        self.kind_by_page |= chunk.kind_by_page
        self._end_time = chunk.end_time
        if len(self._lines) >= BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        """Process the added chunks, up to the watermark that a live run has at their end."""
        pipeline, lines = self._pipeline, bytes(self._lines)
        self._lines.clear()
        hits = pipeline.parser.process("log", "access.log", lines) if lines else {}
        pipeline.process(hits, self._end_time - pipeline.settings.lateness_s)

    def collect_alerts(self) -> dict[str, list[FiringAlert]]:
        """Flush, and return the firing alerts of each detector so far."""
        self.flush()
        alerts = {name: list(detections) for name, detections in self._alerts.items()}
        if self._has_thresholds:
            alerts[THRESHOLDS] = [
                FiringAlert(f"{rule} {at}", at, True, rule, "")
                for at, rule in evaluate_rules(START, self._minute_counts)
            ]
        return alerts

    def add(self, site: str, output: SiteOutput) -> None:
        for alert in output.alerts:
            if alert.state == "firing":
                record = build_alert_record(site, alert)
                is_delivered, encoded = record.get("severity") != "info", json.encode(record)
                self._alerts[CLICKSIFT].append(
                    FiringAlert(alert.id, alert.at, is_delivered, alert.text, encoded.decode())
                )
        views, strings = output.sessions.views, output.sessions.dictionary
        times = views["event_time"]
        views = views[
            (times >= ROUTE_PERIOD.start) & (times < ROUTE_PERIOD.stop) & ~views["is_inferred"]
        ]
        self.view_counts.update(
            (strings[page], strings[route]) for page, route in views[["page", "route"]].tolist()
        )

    def _attach_peers(self, peers: dict[str, PeerDetector]) -> None:
        """Pass the slides that the drift detector receives to `peers` as well."""
        detector = self._pipeline.get_or_create_site("").analytics.detector
        process_slides = detector.process

        def process_with_peers(slides, *arguments, **options):
            for name, peer in peers.items():
                self._alerts[name] += [
                    FiringAlert(f"{link} {at}", at, True, " ".join(link), " ".join(link))
                    for at, link in peer.process(slides)
                ]
            return process_slides(slides, *arguments, **options)

        detector.process = process_with_peers
