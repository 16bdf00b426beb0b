"""The stage that detects errors, slow responses, changes of traffic and deploys."""

from schemas.alerts import Anomaly, Deploy
from schemas.batches import Slides
from schemas.settings.pipeline import Settings
from stream.alerting.health.deploys import DeployDetector
from stream.alerting.health.failures import FailureMonitor
from stream.alerting.health.request_groups import RequestGroups
from stream.alerting.health.traffic import TrafficMonitor
from stream.alerting.settings_change import SettingsRecord
from stream.core.stage import Stage


class HealthDetector(Stage):
    """Turns the requests and arrivals of one site into events for the incident correlator."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings_record = SettingsRecord(self, settings)
        self._failures = FailureMonitor(self, settings)
        self._traffic = TrafficMonitor(self, settings)
        self._deploys = DeployDetector(self, settings)

    def process(self, slides: Slides, watermark: int) -> list[Anomaly | Deploy]:
        """Return the events of the complete `slides`. Those of equal time are in order of rank."""
        if not slides.complete_count:
            return []
        if change := self._settings_record.take_change():
            self._traffic.reset_levels()
            if not change.is_convertible:
                self._failures.reset_baselines()
        events: list[Anomaly | Deploy] = []
        if slides.requests:
            events += self._deploys.process_slides(slides)
            groups = RequestGroups(slides)
            for index, start in enumerate(slides.start_times[: slides.complete_count]):
                if groups.visitor_counts[index]:
                    events += self._failures.process_slide(groups, index, start)
        events += self._traffic.process_slides(slides)
        return events
