"""A rate change: parameters that changed together, and the time series of the primary one.

Recovery is detected like the onset. A CUSUM tests the baseline against the rate during the
change, and the change ends once it has favoured the baseline strongly and for long enough.
"""

from collections.abc import Callable
from math import copysign, log, sqrt

from msgspec import Struct, field

from schemas.alerts import Alert, ChartPoint
from schemas.times import MINUTE
from stream.alerting.correlator import CORRELATION_WINDOW_S
from stream.alerting.parameter import Parameter, Signal
from stream.alerting.statistics.scores import compute_z_score, exceeds_min_effect, logistic, logit
from stream.routes.router import Router

RECOVERY_LOG_LIKELIHOOD = 9.0
"""The log likelihood ratio for the baseline that ends an incident: odds of 8,000 to 1."""
MIN_RECOVERY_S = 30 * MINUTE
MIN_POINT_TRIALS = 40
MAX_CHART_POINTS = 200
CONFIDENCE_Z_SCORE = 2.6


class IntervalCounts(Struct, array_like=True, forbid_unknown_fields=True):
    """Observed and expected successes in an interval that ends at event time `end`."""

    end: int = 0
    successes: float = 0.0
    trials: float = 0.0
    expected: float = 0.0

    def __add__(self, later: IntervalCounts) -> IntervalCounts:
        successes, trials = self.successes + later.successes, self.trials + later.trials
        return IntervalCounts(
            max(self.end, later.end), successes, trials, self.expected + later.expected
        )

    @property
    def observed(self) -> float:
        return min(max(self.successes, 0) / max(self.trials, 1), 1.0)

    @property
    def baseline(self) -> float:
        return min(max(self.expected, 0) / max(self.trials, 1), 1.0)


class RateChange(Struct, kw_only=True, forbid_unknown_fields=True):
    """The stored state of one open or recently ended change."""

    alert: Alert
    """As of the latest micro-batch, except for `at`, which is when the change was detected."""
    primary_parameter: Parameter
    members: list[Parameter] = []
    incident_counts: IntervalCounts
    """The primary parameter's counts since the onset, excluding `recovery_counts`."""
    segment_offset: float = 0.0
    """The affected segment's baseline minus that of all visitors, in log odds."""
    variance: float = 0.0
    """The overdispersion plus the seasonal variance of the baseline, in log odds."""
    is_muted: bool = False
    """A muted change raises no alert. It only suppresses the signals that it explains."""
    is_recurring: bool = False
    is_exclusive: bool = False
    """Whether the rate is unchanged outside the affected segment."""
    recovery_counts: IntervalCounts = field(default_factory=IntervalCounts)
    recovery_start_time: int = 0
    recovery_cusum: float = 0.0
    end_time: int = 0
    """0 while the change lasts."""
    is_new_baseline: bool = False
    chart_points: list[IntervalCounts] = []

    @property
    def total_counts(self) -> IntervalCounts:
        """The primary parameter's counts since the onset."""
        return self.incident_counts + self.recovery_counts

    def explains_signal(self, signal: Signal, generalize: Callable[[Parameter], Parameter]) -> bool:
        """Return whether `signal` is attributable to this change.

        `generalize` replaces the pages of a parameter by their routes.
        """
        parameter, alert = generalize(signal.parameter), self.alert
        lag_s = (parameter.kind != "link") * CORRELATION_WINDOW_S
        if alert.severity == "info" or 0 < self.end_time <= signal.onset - lag_s:
            return False
        if parameter.kind != "link":
            # Session-level patterns are affected by a change anywhere on the site.
            is_local = self.is_muted or self.primary_parameter.kind != "link"
            return not is_local or any(
                set(parameter.pages) & set(generalize(member).pages) for member in self.members
            )
        if signal.parameter.without_segment() in self.members:
            return True
        (page, target), primary_pages = parameter.pages, generalize(self.primary_parameter).pages
        is_adjacent = page in primary_pages or target == primary_pages[-1]
        is_smaller = abs(signal.observed - signal.baseline) <= abs(alert.observed - alert.baseline)
        # A fault in one page does not explain a later one in its whole route.
        is_covered = is_smaller and primary_pages == self.primary_parameter.pages
        is_same_direction = (signal.residual > 0) == (alert.observed > alert.baseline)
        is_covered |= (
            is_same_direction
            and signal.parameter.pages[-1] == alert.pages[-1]
            and not Router.is_template(target)
        )
        return is_adjacent and (is_covered or signal.onset < alert.onset + CORRELATION_WINDOW_S)

    def is_mix_change_at(self, event_time: int) -> bool:
        """Return whether this is a change of audience mix that had not ended by `event_time`."""
        return self.alert.cause == "mix" and not 0 < self.end_time <= event_time

    def update_recovery(
        self, start_time: int, batch_counts: IntervalCounts, min_change: float
    ) -> bool:
        """Add the primary parameter's `batch_counts`, and return whether it has recovered."""
        self.add_chart_point(batch_counts)
        baseline = _clamp_rate(
            batch_counts.baseline if batch_counts.trials > 0 else self.incident_counts.baseline
        )
        changed_rate = _clamp_rate(
            self._estimate_conservative_rate(min_change), self.incident_counts.trials
        )
        self.recovery_cusum += batch_counts.successes * log(baseline / changed_rate)
        failures = batch_counts.trials - batch_counts.successes
        self.recovery_cusum += failures * log((1 - baseline) / (1 - changed_rate))
        self.recovery_counts += batch_counts
        self.recovery_start_time = self.recovery_start_time or start_time
        if (
            self.recovery_cusum >= RECOVERY_LOG_LIKELIHOOD
            and batch_counts.end - self.recovery_start_time >= MIN_RECOVERY_S
        ):
            if not self._is_still_changed(min_change):
                return True
            self.recovery_cusum = 0  # The change has only become smaller.
        if self.recovery_cusum <= 0:
            self.incident_counts += self.recovery_counts
            self.recovery_counts = IntervalCounts()
            self.recovery_start_time = 0
            self.recovery_cusum = 0
        return False

    def _estimate_conservative_rate(self, min_change: float) -> float:
        """Return the changed rate, shrunk towards the baseline to offset selection bias."""
        counts, direction = self.incident_counts, self.alert.observed - self.alert.baseline
        difference = abs(counts.observed - counts.baseline)
        middle = (counts.baseline + counts.observed) / 2
        sampling_margin = CONFIDENCE_Z_SCORE * sqrt(middle * (1 - middle) / max(counts.trials, 1))
        difference = max(difference - sampling_margin, difference / 2, min_change * counts.baseline)
        return counts.baseline + copysign(difference, direction)

    def _is_still_changed(self, min_change: float) -> bool:
        """Return whether `recovery_counts` still deviate in the direction of the alert."""
        counts = self.recovery_counts
        args = max(counts.successes, 0), max(counts.trials, 1), counts.baseline
        same_direction = (counts.observed > counts.baseline) == (
            self.alert.observed > self.alert.baseline
        )
        z_score = compute_z_score(*args, 100 * args[1], self.variance)
        return bool(
            same_direction
            and exceeds_min_effect(*args[:2], counts.expected, min_change)
            and abs(z_score) >= 2
        )

    def add_chart_point(self, counts: IntervalCounts) -> None:
        """Append `counts` to the chart, merging points that are too small or too many."""
        points = self.chart_points
        if points and points[-1].trials < MIN_POINT_TRIALS:
            counts = points.pop() + counts
        points.append(counts)
        if len(points) > MAX_CHART_POINTS:
            pairs = zip(points[:-1:2], points[1::2], strict=True)
            self.chart_points = [*(first + second for first, second in pairs), points[-1]]

    def build_chart(self) -> list[ChartPoint]:
        points = [point for point in self.chart_points if point.trials >= MIN_POINT_TRIALS / 4]
        return [
            ChartPoint(
                point.end, point.observed, point.baseline, *self._compute_prediction_interval(point)
            )
            for point in points
        ]

    def _compute_prediction_interval(self, point: IntervalCounts) -> tuple[float, float]:
        binomial_variance = point.baseline * (1 - point.baseline)
        half_width = (
            CONFIDENCE_Z_SCORE
            * sqrt(binomial_variance / point.trials + binomial_variance**2 * self.variance)
            + 0.5 / point.trials
        )
        return max(point.baseline - half_width, 0), min(point.baseline + half_width, 1)

    def adjust_for_segment(self, baseline: float) -> float:
        """Convert the `baseline` of all visitors to that of the affected segment."""
        return float(logistic(logit(_clamp_rate(baseline)) + self.segment_offset))


def _clamp_rate(rate: float, trials: float = 1e6) -> float:
    """Clamp `rate` to the open interval (0, 1), by a margin that shrinks with `trials`."""
    margin = 0.5 / (max(trials, 1) + 1)
    return min(max(rate, margin), 1 - margin)
