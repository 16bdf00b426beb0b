"""Tests one series of arrivals for a sudden fall, or for a surge.

A fall is measured against the seasonal rate, scaled by how the last hours compared with theirs. A
quiet day is therefore no fall. That scale is capped, so the end of a surge is none either.
"""

from math import exp, log, sqrt

from msgspec import Struct, field

from schemas.alerts import ChartPoint
from schemas.times import DAY, HOUR, MINUTE
from stream.alerting.health.run import CHART_Z_SCORE, Counts, Run
from stream.alerting.health.traffic_history import SeasonalRate

FALL_RATIO, MAX_FALL_RATIO = 0.4, 0.5
"""The CUSUM is tuned to the first ratio of observed to expected, and the second is reported."""
SURGE_RATIO, MIN_SURGE_RATIO = 4.0, 3.0
MIN_FALL_S, MIN_SURGE_S, MAX_RUN_S = 15 * MINUTE, 30 * MINUTE, 12 * HOUR
"""The slides that favour the change must add up to the first two durations."""
MIN_FALL_SESSIONS, MIN_SURGE_SESSIONS = 20, 100
LEVEL_DRIFT_S = HOUR
"""The level drifts, so the variance of a run grows with its duration beyond this."""
LEVEL_DECAY_S, MIN_LEVEL_ARRIVALS, MAX_LEVEL = 45 * MINUTE, 150, 1.3
BLOCK_S, MIN_BLOCK_ARRIVALS = 30 * MINUTE, 25
"""Overdispersion is estimated from blocks with at least this duration and expected count."""
PRIOR_VARIANCE, PRIOR_BLOCKS, MIN_VARIANCE, BLOCK_DECAY_S = 0.1, 4, 0.01, 7 * DAY


class TrafficRun(Run, kw_only=True):
    """`counts` has observed and expected arrivals."""

    is_surge: bool
    variance: float
    """Of the logarithm of their ratio, in excess of Poisson, at the onset."""
    level: float
    """The series' level at the onset."""
    supporting_s: int = 0
    first_slide: Counts = field(default_factory=Counts)
    is_critical: bool = False
    sources: dict[str, int] = field(default_factory=dict)

    @property
    def g_statistic(self) -> float:
        return _compute_g_statistic(self.counts)

    @property
    def changed_counts(self) -> Counts:
        """`counts` without the first slide, during which the change began."""
        counts, first = self.counts, self.first_slide
        if counts.end == first.end:
            return counts
        observed, expected = counts.observed - first.observed, counts.exposure - first.exposure
        return Counts(first.end, counts.end, observed, expected)

    @property
    def loss_rate(self) -> float:
        """The missing arrivals per second."""
        counts = self.changed_counts
        return (counts.exposure - counts.observed) / (counts.end - counts.start)

    @property
    def session_count(self) -> int:
        """The arrivals that are missing, or additional."""
        return round(abs(self.counts.observed - self.counts.exposure))

    def measure_evidence(self) -> float:
        """Return half the squared z-score of the change, or 0 if it is too small or too short."""
        counts = self.counts
        if self.is_surge:
            is_large = self.changed_counts.ratio >= MIN_SURGE_RATIO
            min_s, min_sessions = MIN_SURGE_S, MIN_SURGE_SESSIONS
        else:
            is_large = self.changed_counts.ratio <= MAX_FALL_RATIO
            min_s, min_sessions = MIN_FALL_S, MIN_FALL_SESSIONS
        if not is_large or self.supporting_s < min_s or self.session_count < min_sessions:
            return 0
        shift = log((counts.observed + 0.5) / (counts.exposure + 0.5))
        variance = self.variance * sqrt(max((counts.end - counts.start) / LEVEL_DRIFT_S, 1))
        return 0.5 / (1 / self.g_statistic + variance / shift**2)

    def add_slide(self, counts: Counts) -> None:
        self.add_point(counts)
        if not self.counts.end:
            self.first_slide = counts
        if self.fired_at:
            # Recovery is a return to nearer the baseline than to the smallest reported change.
            ratio = MIN_SURGE_RATIO if self.is_surge else max(self.counts.ratio, FALL_RATIO)
            self.add_recovery_evidence(counts, -compute_poisson_evidence(counts, ratio))
        else:
            ratio = SURGE_RATIO if self.is_surge else FALL_RATIO
            self.add_evidence(counts, evidence := compute_poisson_evidence(counts, ratio))
            self.supporting_s += (counts.end - counts.start) * (evidence > 0)


class TrafficSeries(Struct, forbid_unknown_fields=True):
    """What the recent slides of one series add to its seasonal rate."""

    arrivals: float = 0.0
    seasonal_arrivals: float = 0.0
    duration_s: float = 0.0
    """Three decayed sums over the recent slides."""
    block: Counts = Counts()
    excess_variance_sum: float = 0.0
    block_weight: float = 0.0
    """Two decayed sums over the blocks that had fewer arrivals than expected."""
    run: TrafficRun | None = None

    @property
    def level(self) -> float:
        return min((self.arrivals + 1) / (self.seasonal_arrivals + 1), MAX_LEVEL)

    @property
    def variance(self) -> float:
        """The variance of the logarithm of observed to expected, in excess of Poisson."""
        total = self.excess_variance_sum + PRIOR_VARIANCE * PRIOR_BLOCKS
        return max(total / (self.block_weight + PRIOR_BLOCKS), MIN_VARIANCE) + 1 / (
            self.arrivals + 1
        )

    def predict_rate(self, seasonal: SeasonalRate) -> float:
        """Return the expected arrivals per second. An unseen weekday may lack the usual rise."""
        rate = seasonal.low * self.level
        if seasonal.has_weekday or (self.run and self.run.fired_at):
            return rate
        return min(rate, self.arrivals / max(self.duration_s, 1))

    def learn_arrivals(self, counts: Counts, seasonal_count: float) -> None:
        """Learn the observed and expected `counts`, whose seasonal count is `seasonal_count`."""
        duration_s = counts.end - counts.start
        factor = exp(-min(duration_s / LEVEL_DECAY_S, seasonal_count / MIN_LEVEL_ARRIVALS))
        self.arrivals = self.arrivals * factor + counts.observed
        self.seasonal_arrivals = self.seasonal_arrivals * factor + seasonal_count
        self.duration_s = self.duration_s * factor + duration_s
        self.block = block = self.block + counts
        if block.exposure >= MIN_BLOCK_ARRIVALS and block.end - block.start >= BLOCK_S:
            if block.ratio < 1:
                factor = exp(-2 * (block.end - block.start) / BLOCK_DECAY_S)
                shift = log((block.observed + 0.5) / (block.exposure + 0.5))
                excess = shift**2 * (1 - 1 / max(_compute_g_statistic(block), 1e-9))
                self.excess_variance_sum = self.excess_variance_sum * factor + excess
                self.block_weight = self.block_weight * factor + 1
            self.block = Counts()


def compute_poisson_evidence(counts: Counts, ratio: float) -> float:
    """Return the log likelihood ratio of `ratio` times the expected count to that count."""
    return counts.observed * log(ratio) + counts.exposure * (1 - ratio)


def build_hourly_point(counts: Counts, variance: float) -> ChartPoint:
    """Return the observed and expected arrivals of `counts` as rates per hour."""
    expected = counts.exposure
    margin = CHART_Z_SCORE * sqrt(expected + variance * expected**2)
    values = counts.observed, expected, max(expected - margin, 0), expected + margin
    return ChartPoint(counts.end, *(value * HOUR / (counts.end - counts.start) for value in values))


def _compute_g_statistic(counts: Counts) -> float:
    return 2 * compute_poisson_evidence(counts, max(counts.ratio, 1e-9))
