"""The stages that need all of a site's sessions, from slide assignment to alerts."""

from typing import NamedTuple

from schemas.alerts import Alert
from schemas.batches import Activity, Sessions
from schemas.settings.pipeline import Settings
from schemas.stage_ids import StageId
from stream.aggregates.dwell_time import DwellTimeAggregator
from stream.aggregates.response_times import ResponseTimeAggregator
from stream.aggregates.traffic_counts import TrafficCounter
from stream.alerting.detector import DriftDetector
from stream.alerting.health.detector import HealthDetector
from stream.audience.filter import AudienceFilter, restore_over_limit
from stream.core.cache import MemoCache
from stream.core.cipher import KEYLESS_CIPHER, Cipher
from stream.core.slides import SlideAssigner
from stream.core.stage import Stage, StageGroup
from stream.mining.journeys import JourneyCounter
from stream.parsing.enrichment.pages import PageRules
from stream.pipeline.buffered_aggregators import BufferedAggregators
from stream.pipeline.site_snapshot import SiteSnapshot
from stream.routes.assigner import RouteAssigner
from stream.routes.token_filter import TokenFilter
from stream.sessions.exclusion import remove_pages_from_slides
from stream.site.metadata import SiteMetadata, validate_analysis_settings


class SiteOutput(NamedTuple):
    """The closed sessions and the alerts that one batch produced for a site."""

    sessions: Sessions
    alerts: list[Alert]


class SiteAnalytics(StageGroup):
    """Assigns a site's activity to slides, aggregates and mines them, and detects drift."""

    def __init__(
        self, settings: Settings, cipher: Cipher = KEYLESS_CIPHER, *, mine_windows: bool
    ) -> None:
        """If `mine_windows` is false, the caller mines the sessions that `process` returns."""
        validate_analysis_settings(settings)
        analysis = settings.analysis
        self.metadata = SiteMetadata(settings)
        self._needs_dwell_times = bool(
            settings.site_map or analysis.page_types or analysis.needs_sessions
        )
        self._exclude = settings.exclude
        self._is_excluded = MemoCache(PageRules((), settings.exclude).is_excluded).__getitem__
        self._slide_assigner = SlideAssigner(settings)
        self._audience_filter = AudienceFilter(settings)
        self._token_filter = TokenFilter(cipher)
        self.route_assigner = RouteAssigner(settings)
        self.response_times = ResponseTimeAggregator()
        self._dwell_times = DwellTimeAggregator()
        self.journeys = JourneyCounter(settings)
        self._aggregators = BufferedAggregators(
            settings, self.route_assigner.get_router, mine_windows=mine_windows
        )
        self.miner = self._aggregators.miner
        """The window miner, which is current only after `flush` or `take_snapshot`."""
        self._traffic, self._is_live = TrafficCounter(), mine_windows
        self._health = HealthDetector(settings)
        self.detector = DriftDetector(settings, self.route_assigner.get_router)
        self._is_monitoring = True

    def disable_monitoring(self) -> None:
        """Skip funnels and alerts from now on, for a caller that reads only the aggregates."""
        self._is_monitoring = False

    def flush(self) -> None:
        """Bring `miner` and the aggregates up to date with all processed activity."""
        self._apply_exclusions()
        self._aggregators.flush()

    def _apply_exclusions(self) -> None:
        """Remove the pages that `exclude` has newly excluded from the restored aggregates."""
        usage = self._aggregators.usage
        if usage.record_exclusions(self._exclude):
            for stage in (usage, self._dwell_times, self.response_times, self.miner, self.detector):
                stage.remove_pages(self._is_excluded)

    def take_snapshot(self) -> SiteSnapshot:
        """Flush, and return the current aggregates."""
        self.flush()
        aggregators = self._aggregators
        return SiteSnapshot(
            totals=aggregators.usage.totals,
            usage=aggregators.usage.copy_tables(),
            router=self.route_assigner.router,
            dwell_times=self._dwell_times.copy_page_stats(),
            timeline=aggregators.timeline.copy_counts(),
            funnels=self.journeys.get_funnels(),
            alert_status=self.detector.get_status(),
            audience=self._audience_filter.get_stats(),
            traffic=self._traffic.copy_counts(),
            discovered_funnels=aggregators.funnel_counter.get_funnels(),
        )

    def get_stages(self) -> dict[StageId, Stage]:
        return {
            StageId.SLIDE_ASSIGNER: self._slide_assigner,
            StageId.AUDIENCE_FILTER: self._audience_filter,
            StageId.TOKEN_FILTER: self._token_filter,
            StageId.ROUTES: self.route_assigner,
            StageId.RESPONSE_TIMES: self.response_times,
            StageId.DWELL_TIME: self._dwell_times,
            StageId.FUNNELS: self.journeys,
            **self._aggregators.get_stages(),
            StageId.TRAFFIC_COUNTER: self._traffic,
            StageId.HEALTH_DETECTOR: self._health,
            StageId.DRIFT_DETECTOR: self.detector,
        }

    def process(self, activity: Activity, watermark: int) -> SiteOutput:
        """Process `activity`, and return the sessions and alerts of the completed slides."""
        slides = self._audience_filter.process(self._slide_assigner.process(activity, watermark))
        slides = self._token_filter.process(slides, watermark)
        self._apply_exclusions()
        if self._exclude and slides.sessions:
            slides = remove_pages_from_slides(slides, self._is_excluded)
        previous_router = self.route_assigner.router
        slides = self.route_assigner.process(slides, watermark)
        all_sessions, slides = slides.sessions, slides.drop_over_limit()
        self.response_times.process(slides, watermark)
        if self._needs_dwell_times and slides:
            slides = self._dwell_times.process(slides, watermark)
        self._aggregators.process(slides, watermark)
        if self.route_assigner.router is not previous_router:
            self.flush()  # Buffered slides may need a router that the next batch drops.
        sessions = restore_over_limit(slides.sessions, all_sessions)
        if not self._is_monitoring:
            return SiteOutput(sessions, [])
        if self._is_live and slides:
            self._traffic.process(slides, watermark)
        steps = self.journeys.process(slides, watermark)
        health_events = self._health.process(slides, watermark)
        alerts = self.detector.process(slides, watermark, steps, health_events)
        return SiteOutput(sessions, alerts)
