"""Seasonal baselines and overdispersion estimates for the monitored rates.

Event time is divided into blocks of `BLOCK_S` seconds, and a block is learned when it ends. In log
odds, a baseline is a level plus a time-of-day effect plus a time-of-week effect. Each effect is
shrunk towards zero according to its sampling variance. Overdispersion is the variance of the log
odds around that prediction in excess of binomial variance. It is estimated per block and per day,
and the larger estimate is used.

Each parameter has one column (its slot) in every array. A column of zeros means no history.
"""

from typing import NamedTuple

import numpy as np

from schemas.arrays import BoolArray, Float32Array, Float64Array
from schemas.times import DAY, HOUR, WEEK
from stream.alerting.statistics.scores import EPSILON, FloatOrArray, compute_log_odds, logistic
from stream.core.array_state import ArrayState
from stream.jit.decorators import jit_no_alloc, jitable

type SeasonCountArray = Float32Array

BLOCK_S = 2 * HOUR
BLOCKS_PER_DAY, BLOCKS_PER_WEEK = DAY // BLOCK_S, WEEK // BLOCK_S
HALF_LIFE_S = 2 * WEEK
WARMUP_BLOCKS, WARMUP_TRIALS = 3, 30
MAX_RATE = 0.98

SUCCESSES, TRIALS, BLOCKS, DAY_RESIDUAL, DAY_INFORMATION = range(5)
"""The first rows of the array "level". The last two are sums over the current day."""
BLOCK_OVERDISPERSION, DAY_OVERDISPERSION = slice(5, 7), slice(7, 9)
"""Two rows each: a weighted sum of overdispersion estimates, and the sum of their weights."""
ESTIMATES, WEIGHTS = slice(5, 9, 2), slice(6, 9, 2)
_FIRST_ESTIMATE = ESTIMATES.start
LEVEL_ROWS = 9
SEASON_ROWS = 2
"""Successes and trials."""

MIN_OVERDISPERSION, INITIAL_OVERDISPERSION = 0.04**2, 0.1**2
PRIOR_WEIGHTS = np.array([4.0, 1.0])
"""The weight of the site-wide overdispersion in a parameter's estimate, in blocks and in days."""
_INITIAL_PRIOR_WEIGHTS = PRIOR_WEIGHTS[:, None] / 4
REFERENCE_SLOT_COUNT = 21
"""The site-wide overdispersion is the median over this many slots with the least variance."""
MAX_VARIANCE_RATIO = 12
"""The squared residual of a block or day is clipped to this multiple of its variance."""
SHRINKAGE_THRESHOLD = 3
"""A seasonal effect is zero until its square exceeds this multiple of its variance."""


class Season(NamedTuple):
    """A periodic component of the baseline, with one array of counts per block of its period."""

    first_array_index: int
    period_blocks: int
    retention: float
    """The factor by which a block's earlier counts are multiplied once per period."""
    prior_variance: float
    """The variance of an effect that has no observations."""

    def get_array_name(self, block: int) -> str:
        return f"season {self.first_array_index + block % self.period_blocks}"


SEASONS = (
    Season(0, BLOCKS_PER_DAY, 0.9, 0.25**2),
    Season(BLOCKS_PER_DAY, BLOCKS_PER_WEEK, 0.75, 0.2**2),
)
_PERIOD_BLOCKS, _RETENTIONS, _PRIOR_VARIANCES = np.array(
    [season[1:] for season in SEASONS]
).T.copy()


class BaselinePrediction(NamedTuple):
    """The baselines for one block. Every array is indexed by slot."""

    rate: Float64Array
    overdispersion: Float64Array
    seasonal_variance: Float64Array
    """The variance of the estimated seasonal effects, in log odds."""
    is_warm: BoolArray

    @classmethod
    def allocate(cls, width: int) -> BaselinePrediction:
        """Return a prediction for `width` slots, none of which has been computed."""
        return cls(np.empty(width), np.zeros(width), np.empty(width), np.empty(width, bool))


class Baselines:
    """Learns and predicts the rate of every slot."""

    def __init__(self, arrays: ArrayState) -> None:
        self._arrays = arrays
        arrays.declare_array("level", LEVEL_ROWS, "<f8")
        for season in SEASONS:
            for block in range(season.period_blocks):
                arrays.declare_array(season.get_array_name(block), SEASON_ROWS, "<f4")
        self._prediction = BaselinePrediction.allocate(0)
        self._site_overdispersion, self._max_reference_variance = np.zeros(len(PRIOR_WEIGHTS)), 0.0
        """The largest level variance among the slots that `_site_overdispersion` is taken from."""
        self._predicted_block: int | None = None
        self._stale_slots: list[int] = []
        """The slots whose history has changed since `_prediction` was computed."""

    @property
    def level(self) -> Float64Array:
        return self._arrays["level"]

    def predict_block(self, block: int) -> BaselinePrediction:
        """Return the baselines of all slots for `block`.

        The arrays are cached, and may be overwritten after the next change to any baseline.
        """
        level, prediction = self.level, self._prediction
        is_invalid = block != self._predicted_block or len(prediction.rate) != self._arrays.width
        if not is_invalid and not self._stale_slots:
            return prediction
        if is_invalid:
            prediction = BaselinePrediction.allocate(self._arrays.width)
        if is_invalid and level.size:
            self._site_overdispersion, self._max_reference_variance = _estimate_site_overdispersion(
                level
            )
        for slot in self._stale_slots:
            prediction.overdispersion[slot] = 0
        seasons = tuple([self._arrays[season.get_array_name(block)] for season in SEASONS])
        _predict_slots(level, self._site_overdispersion, seasons, *prediction)
        self._prediction, self._predicted_block, self._stale_slots = prediction, block, []
        return prediction

    def predict_series(self, slot: int, blocks: list[int], current_block: int) -> Float64Array:
        """Return the baseline rate of `slot` in each of `blocks`, as known in `current_block`."""
        self.predict_block(current_block)
        counts = np.empty((len(SEASONS), SEASON_ROWS, len(blocks)), np.float32)
        for index, block in enumerate(blocks):
            counts[..., index] = [
                self._arrays[season.get_array_name(block)][:, slot] for season in SEASONS
            ]
        level = self.level.take([slot] * len(blocks), 1)
        prediction = BaselinePrediction.allocate(len(blocks))
        _predict_slots(level, self._site_overdispersion, tuple(counts), *prediction)
        return prediction.rate

    def learn_block(
        self, block: int, next_block: int, counts: Float64Array, outside_incident: BoolArray
    ) -> None:
        """Update the baselines from `counts`, the rows of successes and trials of `block`.

        History is then decayed to `next_block`. A slot for which `outside_incident` is false
        updates only seasonal effects that have no observations, because its incident may be no more
        than such an effect.
        """
        prediction, level = self.predict_block(block), self._arrays.get_writable("level")
        self.invalidate_prediction()
        counts = np.maximum(counts, 0)
        season_arrays = [
            self._arrays.get_writable(season.get_array_name(block)) for season in SEASONS
        ]
        has_trials = counts[1] > 0
        has_history = (level[TRIALS] >= WARMUP_TRIALS) & (season_arrays[0][1] > 0)
        for season, season_counts in zip(SEASONS, season_arrays, strict=True):
            update_mask = (outside_incident | (season_counts[1] == 0)) & has_trials
            np.copyto(season_counts, season.retention * season_counts + counts, where=update_mask)
        successes, trials = counts * outside_incident
        binomial_variance = prediction.rate * (1 - prediction.rate)
        residual = has_history * (successes - trials * prediction.rate)
        information = has_history * trials * binomial_variance
        baseline_variance = 1 / (level[TRIALS] * binomial_variance + 1)
        level[BLOCK_OVERDISPERSION] += _estimate_overdispersion(
            residual, information, baseline_variance, prediction.overdispersion
        )
        level[DAY_RESIDUAL] += residual
        level[DAY_INFORMATION] += information
        if block // BLOCKS_PER_DAY != next_block // BLOCKS_PER_DAY:
            day_sums = level[DAY_RESIDUAL], level[DAY_INFORMATION]
            level[DAY_OVERDISPERSION] += _estimate_overdispersion(
                *day_sums, baseline_variance, prediction.overdispersion
            )
            level[DAY_RESIDUAL] = level[DAY_INFORMATION] = 0
        block_counts = level[BLOCKS] + (trials > 0)
        level *= 0.5 ** ((next_block - block) * BLOCK_S / HALF_LIFE_S)
        level[SUCCESSES] += successes
        level[TRIALS] += trials
        level[BLOCKS] = block_counts

    def initialize_level(
        self, slot: int, successes: float, trials: float, block_count: float
    ) -> None:
        """Set the level of `slot` as if its counts had been observed over `block_count` blocks."""
        level = self._arrays.get_writable("level")
        # With fewer successes, the variance is too high for this to be a reference slot.
        if (max(successes, level.item(SUCCESSES, slot)) + 1) * self._max_reference_variance > 1:
            self.invalidate_prediction()
        level[SUCCESSES, slot] = successes
        level[TRIALS, slot] = trials
        level[BLOCKS, slot] = block_count
        self._stale_slots.append(slot)

    def invalidate_prediction(self) -> None:
        """Discard the cached prediction and site-wide overdispersion."""
        self._predicted_block = None

    def shift_level(self, slot: int, successes: float, trials: float) -> None:
        """Set the level of `slot` to `successes` in `trials`, keeping its seasonal effects."""
        level = self._arrays.get_writable("level")
        old_log_odds = compute_log_odds(level[SUCCESSES, slot], level[TRIALS, slot])
        shift = compute_log_odds(successes, trials) - old_log_odds
        level[: TRIALS + 1, slot] = successes, trials
        self.invalidate_prediction()
        for season in SEASONS:
            for name in map(season.get_array_name, range(season.period_blocks)):
                season_successes, season_trials = self._arrays[name][:, slot].tolist()
                if season_trials:
                    # An effect cannot be estimated from so few successes.
                    shifted_log_odds = (
                        compute_log_odds(season_successes, season_trials) + shift
                        if season_successes >= 5
                        else compute_log_odds(successes, trials)
                    )
                    self._arrays.get_writable(name)[0, slot] = season_trials * logistic(
                        shifted_log_odds
                    )


@jit_no_alloc
def _predict_slots(
    level: Float64Array,
    site_overdispersion: Float64Array,
    seasons: tuple[SeasonCountArray, ...],
    rates: Float64Array,
    overdispersions: Float64Array,
    seasonal_variances: Float64Array,
    is_warm: BoolArray,
) -> None:
    """Compute the baseline of each slot whose overdispersion differs from `overdispersions[slot]`.

    `level` has `LEVEL_ROWS` rows, and each array in `seasons` has the successes and trials of the
    predicted block; columns are slots. `site_overdispersion` has the per-block and per-day priors.
    The last four arrays are the fields of a `BaselinePrediction`, updated in place.
    """
    for slot in range(len(rates)):
        overdispersion = MIN_OVERDISPERSION
        for scale in range(len(PRIOR_WEIGHTS)):
            row, prior = _FIRST_ESTIMATE + 2 * scale, PRIOR_WEIGHTS[scale]
            pooled = (level[row, slot] + prior * site_overdispersion[scale]) / (
                level[row + 1, slot] + prior
            )
            overdispersion = max(overdispersion, pooled)
        if overdispersion == overdispersions[slot]:
            continue
        overdispersions[slot] = overdispersion
        is_warm[slot] = (level[BLOCKS, slot] >= WARMUP_BLOCKS) & (
            level[TRIALS, slot] >= WARMUP_TRIALS
        )
        predicted_log_odds = compute_log_odds(level[SUCCESSES, slot], level[TRIALS, slot])
        seasonal_variance = 0.0
        for season in range(len(seasons)):
            counts = seasons[season]
            successes = np.float64(counts[SUCCESSES, slot])
            trials = np.float64(counts[TRIALS, slot])
            if not trials:
                seasonal_variance += _PRIOR_VARIANCES[season]
                continue
            cycle_count = max(level[BLOCKS, slot] / _PERIOD_BLOCKS[season], 1.0)
            cycle_count = min(cycle_count, 1 / (1 - _RETENTIONS[season]))
            expected = trials * logistic(predicted_log_odds)
            effect = compute_log_odds(successes, trials) - compute_log_odds(expected, trials)
            variance = (
                max(
                    _compute_log_odds_variance(successes, trials),
                    _compute_log_odds_variance(expected, trials),
                )
                + overdispersion / cycle_count
            )
            shrinkage = max(1 - SHRINKAGE_THRESHOLD * variance / (effect**2 + EPSILON), 0.0)
            predicted_log_odds += shrinkage * effect
            # An effect that was observed in only one or two cycles may be an outlier.
            seasonal_variance += shrinkage * variance + (shrinkage * effect / 2 / cycle_count) ** 2
        rates[slot] = min(logistic(predicted_log_odds), MAX_RATE)
        seasonal_variances[slot] = seasonal_variance


@jitable
def _compute_log_odds_variance(successes: FloatOrArray, trials: FloatOrArray) -> FloatOrArray:
    """Return the sampling variance of the log odds of `successes` out of `trials`."""
    return 1 / (successes + 0.5) + 1 / (np.maximum(trials - successes, 0) + 0.5)


def _estimate_overdispersion(
    residual: Float64Array,
    information: Float64Array,
    baseline_variance: Float64Array,
    overdispersion: Float64Array,
) -> tuple[Float64Array, Float64Array]:
    """Return a weighted method-of-moments estimate of overdispersion, and its weight."""
    null_variance = information * (1 + information * baseline_variance) + EPSILON
    total_variance = null_variance + information**2 * overdispersion
    scale = (information * overdispersion / total_variance) ** 2
    squared_residual = np.minimum(residual**2, MAX_VARIANCE_RATIO * total_variance)
    return scale * (squared_residual - null_variance), scale * information**2


def _estimate_site_overdispersion(level: Float64Array) -> tuple[Float64Array, float]:
    """Return the median per-block and per-day overdispersion of the reference slots.

    Those are the `REFERENCE_SLOT_COUNT` slots whose levels have the least variance. Also return the
    largest of those variances.
    """
    variances = _compute_log_odds_variance(level[SUCCESSES], level[TRIALS])
    max_variance = np.partition(variances, REFERENCE_SLOT_COUNT - 1).item(REFERENCE_SLOT_COUNT - 1)
    slots = (variances <= max_variance).nonzero()[0]
    if len(slots) > REFERENCE_SLOT_COUNT:
        slots = slots[variances[slots].argsort(kind="stable")[:REFERENCE_SLOT_COUNT]]
    reference_levels = level.take(slots, 1)
    estimates = (reference_levels[ESTIMATES] + _INITIAL_PRIOR_WEIGHTS * INITIAL_OVERDISPERSION) / (
        reference_levels[WEIGHTS] + _INITIAL_PRIOR_WEIGHTS
    )
    estimates.sort()
    return np.maximum(estimates[:, REFERENCE_SLOT_COUNT // 2], 0.0), max_variance
