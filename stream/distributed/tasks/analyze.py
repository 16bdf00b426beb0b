"""The task of a partition of `activity`: it mines each of its sites and raises their alerts."""

from collections.abc import Sequence

from msgspec import json, msgpack, structs

from schemas.alerts import Alert, build_alert_record
from schemas.batches import Activity
from schemas.kafka.messages import ActivityBatch, ClosedSessions, EpochEnd, PipelineStatus
from schemas.kafka.wire import MAX_RECORD_BYTES, OutputRecord, PartitionId, Topic
from schemas.settings.pipeline import Settings
from schemas.stage_ids import StageId
from schemas.stats import SessionizerStats
from schemas.times import MAX_WATERMARK, MIN_WATERMARK, format_rfc3339
from stream.alerting.outbox import Outbox
from stream.core.cipher import Cipher
from stream.core.stage import Stage, StageGroup
from stream.core.state import AppendLog
from stream.distributed.task import ClusterContext, Task
from stream.mining.levels import select_new_route_patterns
from stream.pipeline.results import SiteOverview, get_site_name
from stream.pipeline.site_analytics import SiteAnalytics

MAX_ALERTS = 10_000
MAX_PUBLISHED_PATTERNS = 500


class SiteOutputState(Stage):
    """A site's recent alerts, sessionizer statistics, watermark and publication state."""

    def __init__(self) -> None:
        super().__init__()
        self.alerts: AppendLog[Alert] = self.declare_log("alerts", Alert, max_length=MAX_ALERTS)
        self.session_stats = self.declare_value("session_stats", SessionizerStats())
        self.watermark = self.declare_value("watermark", MIN_WATERMARK)
        self.has_unpublished_patterns = self.declare_value("has_unpublished_patterns", False)


class AnalyzedSite(StageGroup):
    """The state of one site in an analysis task."""

    def __init__(self, settings: Settings, key: str, cipher: Cipher) -> None:
        self.key = key
        self.analysis = SiteAnalytics(settings, cipher, mine_windows=True)
        self.output_state = SiteOutputState()

    @property
    def watermark(self) -> int:
        return self.output_state.watermark.value

    @property
    def name(self) -> str:
        return get_site_name(self.key, self.output_state.session_stats.value)

    def get_stages(self) -> dict[StageId, Stage]:
        return self.analysis.get_stages() | {StageId.SITE_OUTPUT: self.output_state}

    def get_overview(self) -> SiteOverview:
        return SiteOverview.from_analytics(
            self.key, self.output_state.session_stats.value, self.analysis
        )


class StatusStore(Stage):
    """Stores the latest `PipelineStatus`."""

    def __init__(self) -> None:
        super().__init__()
        self.status = self.declare_value("status", PipelineStatus())


class AnalysisTask(Task[AnalyzedSite]):
    """Runs the site analytics on activity, and writes sessions, patterns and alerts.

    Alerts also go to `outbox`, for `receiver_names`. The worker delivers them from there.
    """

    decoder = msgpack.Decoder(ActivityBatch | EpochEnd)

    def __init__(
        self, cluster: ClusterContext, partition_id: PartitionId, receiver_names: Sequence[str] = ()
    ) -> None:
        super().__init__(cluster, partition_id)
        self.status_store = StatusStore()
        self.outbox = Outbox(receiver_names)

    def get_stages(self) -> dict[StageId, Stage]:
        return super().get_stages() | {
            StageId.PIPELINE_STATUS: self.status_store,
            StageId.OUTBOX: self.outbox,
        }

    def create_site(self, key: str, settings: Settings) -> AnalyzedSite:
        return AnalyzedSite(settings, key, Cipher(self.cluster.secret))

    @property
    def status(self) -> PipelineStatus:
        return self.status_store.status.value

    def handle_message(self, message: ActivityBatch | EpochEnd, timestamp: int) -> None:
        was_caught_up = self.status.is_caught_up
        if isinstance(message, ActivityBatch):
            self._process_activity(message)
        else:
            self._end_epoch(message)
        if (status := self.status).is_caught_up:
            self.outbox.release_held(
                status.max_event_time, status.broker_time, after_backlog=not was_caught_up
            )

    def _process_activity(self, batch: ActivityBatch) -> None:
        for key, activity in batch.activity.items():
            site = self.get_or_create_site(key)
            # After the end of the input, new activity waits for the next finite watermark.
            watermark = MIN_WATERMARK if site.watermark == MAX_WATERMARK else site.watermark
            self._analyze_activity(site, activity, watermark)

    def _end_epoch(self, message: EpochEnd) -> None:
        """Advance the sites' watermarks and, unless there is a backlog, publish new patterns."""
        self.status_store.status.set(message.status)
        for key, (watermark, session_stats) in message.sites.items():
            site = self.get_or_create_site(key)
            site.output_state.session_stats.set(session_stats)
            if watermark:
                slide_s = self.cluster.settings.slide_s
                if watermark // slide_s != site.watermark // slide_s:
                    site.output_state.has_unpublished_patterns.set(True)
                site.output_state.watermark.set(watermark)
                self._analyze_activity(site, Activity(), watermark)
        if message.status.is_caught_up:
            for _, site in sorted(self.sites.items()):
                if site.output_state.has_unpublished_patterns.value:
                    self._publish_patterns(site)

    def _publish_json(self, topic: Topic, site_name: str, value: bytes) -> None:
        destination = PartitionId(topic, self.partition_id.partition)
        self.publish_record(OutputRecord(destination, value, site_name.encode()))

    def _analyze_activity(self, site: AnalyzedSite, activity: Activity, watermark: int) -> None:
        """Run the analytics of `site` on `activity`, and output its sessions and alerts."""
        output = site.analysis.process(activity, watermark)
        if output.sessions:
            closed = ClosedSessions(site.key, output.sessions.compact())
            self.send_message(PartitionId(Topic.SESSIONS, self.partition_id.partition), closed)
        for alert in output.alerts:
            site.output_state.alerts.append(alert)
            record = build_alert_record(site.name, alert)
            self._publish_json(Topic.ALERTS, site.name, json.encode(record))
        self.outbox.add(site.name, output.alerts)

    def _publish_patterns(self, site: AnalyzedSite) -> None:
        """Write the most frequent patterns in the window of `site` to the `patterns` topic."""
        site.output_state.has_unpublished_patterns.set(False)
        site.analysis.flush()
        name, window_patterns = site.name, site.analysis.miner.mine_patterns()
        patterns, router = window_patterns.list_patterns(), site.analysis.route_assigner.router
        if router.has_templates:
            route_patterns = site.analysis.miner.mine_patterns(router).list_patterns()
            patterns += select_new_route_patterns(patterns, route_patterns, router)
        patterns.sort(key=lambda pattern: -pattern.count)
        top_patterns = [
            structs.replace(pattern, site=name) for pattern in patterns[:MAX_PUBLISHED_PATTERNS]
        ]
        window = {
            "site": name,
            "start": format_rfc3339(window_patterns.start),
            "end": format_rfc3339(window_patterns.end),
        }
        while len(value := json.encode({**window, "patterns": top_patterns})) > MAX_RECORD_BYTES:
            top_patterns = top_patterns[: len(top_patterns) // 2]
        self._publish_json(Topic.PATTERNS, name, value)
