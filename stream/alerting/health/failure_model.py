"""The statistical model of failures: server errors, client errors and slow responses.

In each slide, a route's failure rate is a draw from a beta distribution. Its mean and dispersion
are learned, so on a route whose failures come in bursts, one more burst is little evidence. The
alternative hypothesis is a uniformly distributed rate.
"""

from enum import IntEnum
from math import exp, lgamma, log, sqrt

from msgspec import Struct, field

from schemas.times import DAY, MINUTE
from stream.alerting.health.run import Counts

PRIOR_FAILURES = 0.5
MIN_CONCENTRATION, MAX_CONCENTRATION = 1.0, 200.0
"""The bounds of the beta distribution's effective sample size."""
DAILY_DECAY = 0.9
MIN_TIMED_TRIALS = 20
SLOW_FACTOR, SLOW_MARGIN_MS, SLOW_Z_SCORE = 3, 1000, 2
"""A slow response exceeds the usual time by the factor, the margin and the standard deviations."""
RECENT_POINT_S, RECENT_POINT_COUNT = 30 * MINUTE, 4


class Symptom(IntEnum):
    SERVER_ERROR = 0
    CLIENT_ERROR = 1
    SLOW_RESPONSE = 2


MIN_INCREASE = {Symptom.SERVER_ERROR: 0.03, Symptom.CLIENT_ERROR: 0.1, Symptom.SLOW_RESPONSE: 0.25}
"""The share of visitors who fail must rise by this, and its odds by `MIN_ODDS_RATIO`."""
MIN_ODDS_RATIO = 3


class RecentTrials(Struct, array_like=True, gc=False, forbid_unknown_fields=True):
    """A route's trials in a short interval, for the start of a chart."""

    start: int
    end: int
    trials: int = 0
    failures: list[int] = field(default_factory=lambda: [0] * len(Symptom))
    timed_count: int = 0
    log_time_sum: float = 0.0

    def get_chart_counts(self, symptom: Symptom) -> Counts:
        if symptom == Symptom.SLOW_RESPONSE:
            return Counts(self.start, self.end, self.log_time_sum, self.timed_count)
        return Counts(self.start, self.end, self.failures[symptom], self.trials)


class RouteBaseline(Struct, array_like=True, gc=False, forbid_unknown_fields=True):
    """Decayed sums over the slides of one route. A *pair* is two trials of one slide."""

    day: int
    trials: float = 0.0
    trial_pairs: float = 0.0
    failures: list[float] = field(default_factory=lambda: [0.0] * len(Symptom))
    failure_pairs: list[float] = field(default_factory=lambda: [0.0] * len(Symptom))
    timed_count: float = 0.0
    log_time_sum: float = 0.0
    log_time_square_sum: float = 0.0
    recent: list[RecentTrials] = []

    def decay_to(self, event_time: int) -> None:
        if (day := event_time // DAY) > self.day:
            factor, self.day = DAILY_DECAY ** (day - self.day), day
            self.trials *= factor
            self.trial_pairs *= factor
            self.failures = [count * factor for count in self.failures]
            self.failure_pairs = [count * factor for count in self.failure_pairs]
            self.timed_count *= factor
            self.log_time_sum *= factor
            self.log_time_square_sum *= factor

    def add_trials(self, start: int, end: int, count: int) -> RecentTrials:
        """Learn `count` trials of the slide from `start` to `end`. Return their recent point."""
        self.trials += count
        self.trial_pairs += count * (count - 1)
        if not self.recent or start >= self.recent[-1].start + RECENT_POINT_S:
            self.recent = [*self.recent[1 - RECENT_POINT_COUNT :], RecentTrials(start, end)]
        point = self.recent[-1]
        point.end = end
        point.trials += count
        return point

    def adopt_rate(self, symptom: Symptom, rate: float) -> None:
        """Make `rate` the usual failure rate. Response times are learned again instead."""
        if symptom == Symptom.SLOW_RESPONSE:
            self.timed_count = self.log_time_sum = self.log_time_square_sum = rate = 0
        self.failures[symptom] = rate * self.trials
        self.failure_pairs[symptom] = rate**2 * self.trial_pairs

    def estimate_distribution(self, symptom: Symptom) -> tuple[float, float]:
        """Return the mean and the concentration of the failure rate's beta distribution."""
        trials = self.timed_count if symptom == Symptom.SLOW_RESPONSE else self.trials
        failures = min(self.failures[symptom], trials)
        mean = (failures + PRIOR_FAILURES) / (trials + 2 * PRIOR_FAILURES)
        second_moment = self.failure_pairs[symptom] / max(self.trial_pairs, 1)
        correlation = max(second_moment - mean**2, 0) / (mean * (1 - mean)) + 1 / (trials + 2)
        return mean, min(max(1 / correlation - 1, MIN_CONCENTRATION), MAX_CONCENTRATION)

    def estimate_log_time(self) -> tuple[float, float]:
        """Return the mean and the standard deviation of the logarithm of the time in ms."""
        mean = self.log_time_sum / max(self.timed_count, 1)
        return mean, sqrt(max(self.log_time_square_sum / max(self.timed_count, 1) - mean**2, 0))

    def compute_slow_threshold_ms(self) -> float | None:
        """Return the time above which a response is slow, or None with too few samples."""
        if self.timed_count < MIN_TIMED_TRIALS:
            return None
        mean, deviation = self.estimate_log_time()
        usual_ms = exp(mean)
        factor = max(SLOW_FACTOR, exp(SLOW_Z_SCORE * deviation))
        return max(usual_ms * factor, usual_ms + SLOW_MARGIN_MS)


def is_large_increase(symptom: Symptom, mean: float, rate: float) -> bool:
    """Return whether the failure `rate` exceeds the baseline's `mean` by enough to report."""
    has_odds_ratio = rate * (1 - mean) >= MIN_ODDS_RATIO * mean * (1 - rate)
    return has_odds_ratio and rate >= mean + MIN_INCREASE[symptom]


def compute_change_evidence(failures: int, trials: int, mean: float, concentration: float) -> float:
    """Return the log likelihood ratio of a raised failure rate to the baseline, for one slide."""
    alpha, beta, successes = mean * concentration, (1 - mean) * concentration, trials - failures
    null = _log_beta(alpha + failures, beta + successes) - _log_beta(alpha, beta)
    ratio = _log_beta(1 + failures, 1 + successes) - null
    return ratio if failures > mean * trials else -abs(ratio)


def compute_recovery_evidence(counts: Counts, mean: float, changed_rate: float) -> float:
    """Return the log likelihood ratio of the rate `mean` to `changed_rate`, for `counts`.

    Both are moved towards each other, so that a stray failure or success decides nothing.
    """
    margin = max(changed_rate - mean, 0) / 10
    low, high = mean + margin, mean + 7 * margin
    successes = counts.exposure - counts.observed
    return counts.observed * log(low / high) + successes * log((1 - low) / (1 - high))


def _log_beta(first: float, second: float) -> float:
    return lgamma(first) + lgamma(second) - lgamma(first + second)
