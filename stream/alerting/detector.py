"""The alerting stage: the information filter of thesis section 7.2, applied to each slide.

Slides and sessions that a gap in the log has truncated are neither tested nor learned, so an outage
is not reported as drift.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby

from msgspec import Struct, structs

from schemas.alerts import Alert, AlertStatus, Anomaly, ChartPoint, Deploy, ExampleSession
from schemas.batches import Slides
from schemas.patterns import Pattern
from schemas.routes import RouteRules
from schemas.sessions import StepCount
from schemas.settings.pipeline import Settings
from schemas.times import HOUR, MAX_WATERMARK, MIN_WATERMARK
from stream.alerting import messages
from stream.alerting.beliefs import LearnedBeliefs, StatedBeliefs, normalize_pages
from stream.alerting.change_tracker import ChangeTracker
from stream.alerting.correlator import IncidentCorrelator
from stream.alerting.link_rates import LinkRateMonitor
from stream.alerting.outage import OutageDetector
from stream.alerting.parameter import Parameter
from stream.alerting.pattern_rates import PatternRateMonitor
from stream.alerting.rate_change import MAX_CHART_POINTS
from stream.alerting.reclassified_actions import ReclassifiedActions
from stream.alerting.settings_change import SettingsChange, SettingsRecord
from stream.alerting.statistics.baseline import BLOCK_S, WARMUP_BLOCKS, WARMUP_TRIALS
from stream.alerting.string_table import PersistentStringTable
from stream.core.stage import Stage
from stream.core.state import Table
from stream.routes.router import Router

WARMUP_MESSAGE = (
    f"Alerts on drift need {WARMUP_BLOCKS * BLOCK_S // HOUR} hours of traffic, with at least "
    f"{WARMUP_TRIALS} visits to a page. Old logs count."
)


class _RoutingState(Struct, forbid_unknown_fields=True):
    rules_time: int = MIN_WATERMARK
    """The effective time of the route rules that the histories and baselines reflect."""
    settings_change_time: int = MIN_WATERMARK
    """The start of the first slide after the last change of settings."""


class DriftDetector(Stage):
    """Turns the slides of one site into firing and resolved alerts."""

    def __init__(
        self, settings: Settings, get_router: Callable[[int], Router] | None = None
    ) -> None:
        """`get_router` returns the router at an event time. The default has only pinned routes."""
        super().__init__()
        self._settings = settings
        router = Router(RouteRules(), settings.routes)
        self._get_router = get_router or (lambda _: router)
        self._routing = self.declare_value("routing", _RoutingState())
        self._settings_record = SettingsRecord(self, settings)
        self._outage_detector = OutageDetector(self, settings)
        self._strings = strings = PersistentStringTable(self.declare_table("strings", str))
        self._links = LinkRateMonitor(self, settings, strings, router)
        self._patterns = patterns = PatternRateMonitor(self, settings, strings, router)
        self._learned_beliefs = LearnedBeliefs(self, settings, patterns)
        self._stated_beliefs = StatedBeliefs(self, settings, patterns)
        self._changes = ChangeTracker(self, settings, self._links, patterns, self._learned_beliefs)
        self._conflicts: Table[str, Anomaly] = self.declare_table("conflicts", Anomaly)
        """The firing anomalies of the configured beliefs, keyed by their pages."""
        self._reclassified_actions = ReclassifiedActions(self, settings)
        self._correlator = IncidentCorrelator(self, settings)

    def before_save(self) -> None:
        self._links.rates.save()
        self._patterns.rates.save()

    def after_restore(self) -> None:
        self._strings.load()
        self._links.load()
        self._patterns.load()

    def process(
        self,
        slides: Slides,
        watermark: int,
        steps: Sequence[list[StepCount]] = (),
        health_events: Sequence[Anomaly | Deploy] = (),
    ) -> list[Alert]:
        """Return the alerts raised up to `watermark`, given the journey `steps` of each slide.

        `health_events` are the results of other detectors for the same `slides` and `watermark`.
        """
        events = list(health_events)
        outages, uptimes_s = self._outage_detector.process_slides(slides)
        events += outages
        if slides.complete_count:
            changes = self._process_complete_slides(slides, steps, uptimes_s)
            events += self._reclassified_actions.remove_anomalies(slides, changes)
        if watermark != MAX_WATERMARK:
            events += self._outage_detector.advance_time(watermark)
        alerts = self._correlator.process_events(events)
        if slides.sessions:
            self._correlator.collect_examples(slides)
        return sorted(alerts, key=lambda alert: alert.at)

    def get_status(self) -> AlertStatus:
        """Return the warm-up state, the number of tested rates and the firing alerts."""
        firing = self._correlator.get_firing_alerts()
        tested_count = self._links.rates.count_tested() + self._patterns.rates.count_tested()
        return AlertStatus(
            warming_up=not tested_count,
            waiting_for="" if tested_count else WARMUP_MESSAGE,
            watched=tested_count,
            firing=tuple(sorted(firing, key=lambda alert: (alert.at, alert.id))),
        )

    def build_charts(self) -> dict[str, list[ChartPoint]]:
        """Return the time series of each stored incident's primary parameter, keyed by alert id."""
        charts = self._changes.build_charts()
        return {
            alert_id: chart or charts.get(alert_id, [])
            for alert_id, chart in self._correlator.get_charts().items()
        }

    def get_examples(self) -> dict[str, list[ExampleSession]]:
        """Return a few affected sessions of each stored incident, keyed by alert id."""
        return self._correlator.get_examples()

    def remove_pages(self, is_excluded: Callable[[str], bool]) -> None:
        """Remove excluded pages from the examples. Rates are converted at the next slide."""
        self._correlator.remove_examples(is_excluded)

    def get_deploys(self) -> list[Deploy]:
        return self._correlator.get_deploys()

    def get_baseline_support(self, pattern: Pattern) -> float | None:
        """Return the expected share of sessions with `pattern`, or None if it has no baseline."""
        rates = self._patterns.rates
        slot = rates.slots.get(Parameter(pattern.kind, pattern.pages))
        if slot is None or len(pattern.visits or ()) > 1 or not rates.prediction.is_warm[slot]:
            return None
        return rates.prediction.rate.item(slot)

    def _process_complete_slides(
        self, slides: Slides, steps: Sequence[list[StepCount]], uptimes_s: list[int]
    ) -> list[Anomaly]:
        anomalies, starts = [], slides.start_times
        settings_change = self._settings_record.take_change()
        if settings_change:
            self._routing.edit().settings_change_time = starts[0]
        for _, group in groupby(
            range(slides.complete_count),
            lambda index: self._get_router(starts[index]).rules.effective_time,
        ):
            indices = list(group)
            self._apply_routing(self._get_router(starts[indices[0]]), settings_change)
            anomalies += self._changes.end_unmonitored_changes(
                self._get_alert_time(slides, indices[0])
            )
            anomalies += self._process_slide_range(
                slides, steps, uptimes_s, range(indices[0], indices[-1] + 1)
            )
            settings_change = None
        if self._strings.needs_collection:
            referenced_codes = (
                self._links.get_referenced_codes() + self._patterns.history.get_referenced_codes()
            )
            self._strings.collect_garbage(referenced_codes)
        return anomalies

    def _get_alert_time(self, slides: Slides, index: int) -> int:
        return slides.start_times[index] + slides.slide_s + self._settings.lateness_s

    def _apply_routing(self, router: Router, change: SettingsChange | None) -> None:
        """Convert the histories and baselines to `router` and to the current settings."""
        is_new_router = router.rules.effective_time != self._routing.value.rules_time
        for monitor in (self._links, self._patterns):
            monitor.router = router
            if change and not change.is_convertible:
                monitor.clear()
            elif change or is_new_router:
                monitor.reroute_history(
                    change and partial(self._strings.map_codes, change.rename_page)
                )
        if is_new_router:
            self._routing.edit().rules_time = router.rules.effective_time

    def _process_slide_range(
        self, slides: Slides, steps: Sequence[list[StepCount]], uptimes_s: list[int], indices: range
    ) -> list[Anomaly]:
        """Process the slides at `indices`, except those that an outage or old settings affect."""
        settings, change_time = self._settings, self._routing.value.settings_change_time
        min_click_age_s = slides.slide_s + settings.lateness_s
        has_clicks, has_sessions = [False] * len(slides), [False] * len(slides)
        for index in indices:
            settings_age_s = slides.start_times[index] - change_time
            has_clicks[index] = uptimes_s[index] > 0 and settings_age_s > min_click_age_s
            has_sessions[index] = min(uptimes_s[index], settings_age_s) > 2 * settings.timeout_s
        click_batches = self._links.assemble_batches(slides, has_clicks)
        session_batches = self._patterns.assemble_batches(slides, has_sessions, steps)
        anomalies = []
        for index in sorted({*click_batches, *session_batches}):
            event_time = self._get_alert_time(slides, index)
            if index in click_batches:
                self._links.process_batch(click_batches[index])
                anomalies += self._changes.process_batch(self._links, event_time)
            if index in session_batches:
                self._patterns.process_batch(session_batches[index])
                anomalies += self._changes.process_batch(self._patterns, event_time)
                anomalies += self._update_belief_conflicts(event_time)
                self._learned_beliefs.update_beliefs()
        return anomalies

    def _update_belief_conflicts(self, event_time: int) -> list[Anomaly]:
        """Return the anomalies of the configured beliefs that conflict with usage, or cease to."""
        firing, timezone = self._conflicts, self._settings.timezone
        configured_keys = {
            " ".join(normalize_pages(belief)) for belief in self._settings.alerts.beliefs
        }
        anomalies = []
        for key in sorted(firing.keys() - configured_keys):
            removed = firing.remove(key)
            alert = messages.resolve_conflict_alert(removed.alert, None, event_time)
            anomalies.append(structs.replace(removed, alert=alert))
        for signal, is_conflict, point in self._stated_beliefs.evaluate_windows():
            key = " ".join(signal.parameter.pages)
            alert = messages.build_conflict_alert(signal, event_time, timezone)
            if earlier := firing.get(key):
                alert = (
                    messages.update_conflict_alert(earlier.alert, alert)
                    if is_conflict
                    else messages.resolve_conflict_alert(earlier.alert, signal, event_time)
                )
            elif not (is_conflict and self._changes.is_reportable(signal)):
                continue
            chart = (*(earlier.chart if earlier else ()), point)[-MAX_CHART_POINTS:]
            anomalies.append(firing.put(key, Anomaly(alert=alert, chart=chart)))
            if not is_conflict:
                firing.remove(key)
        return anomalies
