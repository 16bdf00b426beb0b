"""A run: the slides since a CUSUM was last zero, and, once it is significant, its recovery."""

from math import log

from msgspec import Struct, field

from schemas.settings.pipeline import Settings
from schemas.times import MINUTE
from stream.alerting.statistics.scores import HEALTH_BUDGET_SHARE, compute_false_alarm_budget

RECOVERY_LOG_LIKELIHOOD = 9.0
MIN_RECOVERY_S = 15 * MINUTE
MAX_CHART_POINTS, CHART_Z_SCORE = 120, 2.6
ERROR_BUDGET_SHARE, TRAFFIC_BUDGET_SHARE = 0.6 * HEALTH_BUDGET_SHARE, 0.4 * HEALTH_BUDGET_SHARE


class Counts(Struct, frozen=True, array_like=True, gc=False, forbid_unknown_fields=True):
    """An observed total and its exposure (trials, or an expected count), in a time interval."""

    start: int = 0
    end: int = 0
    observed: float = 0.0
    exposure: float = 0.0

    def __add__(self, later: Counts) -> Counts:
        observed, exposure = self.observed + later.observed, self.exposure + later.exposure
        return Counts(self.start or later.start, later.end or self.end, observed, exposure)

    @property
    def ratio(self) -> float:
        return self.observed / self.exposure if self.exposure else 0.0


class Run(Struct, kw_only=True, forbid_unknown_fields=True):
    """The evidence for one change. It is *firing* once that has been significant."""

    cusum: float = 0.0
    counts: Counts = field(default_factory=Counts)
    """Since the onset, excluding `recovery`."""
    fired_at: int = 0
    recovery_cusum: float = 0.0
    recovery: Counts = field(default_factory=Counts)
    """The latest slides, while they favour the baseline."""
    points: list[Counts] = []
    """The chart, which may begin before the onset."""

    def add_evidence(self, counts: Counts, log_likelihood_ratio: float) -> None:
        """Add a slide, with its `log_likelihood_ratio` of a change to the baseline."""
        self.cusum += log_likelihood_ratio
        self.counts += counts

    def add_recovery_evidence(self, counts: Counts, log_likelihood_ratio: float) -> None:
        """Add a slide to a firing run, with the ratio of the baseline to the changed level."""
        self.recovery_cusum += log_likelihood_ratio
        self.recovery += counts
        if self.recovery_cusum <= 0:
            self.cancel_recovery()

    def cancel_recovery(self) -> None:
        """Count the slides of `recovery` as part of the change."""
        self.counts += self.recovery
        self.recovery_cusum, self.recovery = 0.0, Counts()

    @property
    def has_recovered(self) -> bool:
        duration_s = self.recovery.end - self.recovery.start
        return self.recovery_cusum >= RECOVERY_LOG_LIKELIHOOD and duration_s >= MIN_RECOVERY_S

    def add_point(self, counts: Counts) -> None:
        """Append `counts` to the chart. Once that is full, its resolution is halved."""
        points = self.points
        if len(points) > MAX_CHART_POINTS // 2 and (
            points[-1].end - points[-1].start < points[-2].end - points[-2].start
        ):
            counts = points.pop() + counts
        points.append(counts)
        if len(points) == MAX_CHART_POINTS:
            self.points = list(map(Counts.__add__, points[::2], points[1::2]))


def compute_log_threshold(settings: Settings, budget_share: float) -> float:
    """Return the log likelihood ratio that noise exceeds within `budget_share` of the budget."""
    budget = compute_false_alarm_budget(settings.alerts.false_alarms_per_month, settings.slide_s)
    return -log(budget_share * budget)
