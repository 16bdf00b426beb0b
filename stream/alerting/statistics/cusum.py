"""Page's CUSUMs for binomial rates. A *run* is the interval since a CUSUM was last zero."""

import numpy as np

from schemas.arrays import BoolArray, Float64Array, Int64Array, RowArray
from schemas.times import DAY
from stream.alerting.statistics.baseline import MAX_RATE, SUCCESSES, TRIALS
from stream.alerting.statistics.scores import (
    EPSILON,
    compute_boundary_error,
    compute_critical_value,
    compute_false_alarm_budget,
    compute_z_score,
    exceeds_min_effect,
)
from stream.jit.decorators import jit_no_alloc

SHIFTS = np.array([-2.2, -0.9, -0.35, 0.35, 0.9, 2.2])
"""The changes in log odds that the CUSUMs of each rate are tuned to detect."""
_FIELDS = (
    "successes",
    "trials",
    "expected",
    "batch_count",
    "onset",
    "overdispersion",
    "likelihood",
    "peak",
)
RUN_DTYPE = np.dtype([(field, "<f8") for field in _FIELDS])
"""A run keeps the overdispersion at its onset, or a change would be learned as overdispersion."""
MIN_LOG_LIKELIHOOD_RATIO = 8.0
"""Runs below this are not scored: no significant change has a lower ratio."""
MAX_EFFECTIVE_TESTS = 10
BUDGET_SAFETY_FACTOR = 4
"""The false-alarm budget is divided by this, because overdispersion is only an estimate."""
_ODDS_INCREASES = np.expm1(SHIFTS)


def allocate_trial_costs(width: int) -> Float64Array:
    """Return an empty cache for `width` slots of the amount that a trial subtracts from each CUSUM.

    The last column holds the baseline rate for which the row was computed.
    """
    return np.zeros((width, len(SHIFTS) + 1))


@jit_no_alloc
def update_cusums(
    runs: RowArray,
    rates: Float64Array,
    overdispersions: Float64Array,
    is_warm: BoolArray,
    trial_costs: Float64Array,
    counts: Float64Array,
    start_time: int,
    is_suppressed: BoolArray,
    peak_indices: Int64Array,
) -> int:
    """Add a micro-batch to `runs`, and return the number of runs listed in `peak_indices`.

    `runs` is indexed by shift and slot. `counts` has the rows of successes and trials,
    `trial_costs` comes from `allocate_trial_costs`, and the other inputs are indexed by slot. A run
    is listed, by its flat index in `runs`, if it reaches a new peak above
    `MIN_LOG_LIKELIHOOD_RATIO` and its slot is not suppressed.
    """
    peak_count = 0
    for slot in range(len(rates)):
        successes, trials, rate = counts[0, slot], counts[1, slot], rates[slot]
        if not is_warm[slot] or not (successes or trials):
            continue
        is_stale, trial_costs[slot, -1] = trial_costs[slot, -1] != rate, rate
        for shift in range(len(SHIFTS)):
            if is_stale:
                trial_costs[slot, shift] = np.log1p(rate * _ODDS_INCREASES[shift])
            run = runs[shift, slot]
            likelihood = (
                run["likelihood"] + SHIFTS[shift] * successes - trial_costs[slot, shift] * trials
            )
            # Whether a run continues is unpredictable, so multiplying is faster than branching.
            continues, starts = np.float64(likelihood > 0), np.float64(run["likelihood"] == 0)
            run["successes"] = (run["successes"] + successes) * continues
            run["trials"] = (run["trials"] + trials) * continues
            run["expected"] = (run["expected"] + trials * rate) * continues
            run["batch_count"] = (run["batch_count"] + 1) * continues
            run["onset"] = (run["onset"] + start_time * starts) * continues
            run["overdispersion"] = (
                run["overdispersion"] + overdispersions[slot] * starts
            ) * continues
            run["likelihood"], run["peak"] = likelihood * continues, run["peak"] * continues
            if likelihood > max(run["peak"], MIN_LOG_LIKELIHOOD_RATIO):
                run["peak"] = likelihood
                peak_indices[peak_count] = shift * len(rates) + slot
                peak_count += not is_suppressed[slot]
    return peak_count


@jit_no_alloc
def score_runs(
    runs: RowArray,
    run_indices: Int64Array,
    level: Float64Array,
    rates: Float64Array,
    overdispersions: Float64Array,
    seasonal_variances: Float64Array,
    end_time: int,
    batch_duration_s: int,
    lag_s: int,
    min_change: float,
    false_alarms_per_month: float,
    budget_share: float,
    equal_share: float,
    scores: Float64Array,
    critical_values: Float64Array,
) -> bool:
    """Score the runs at the flat `run_indices` of `runs`. Return whether any is significant.

    `scores[i]` and `critical_values[i]` are written only if the change exceeds the minimum effect
    and has the sign of its CUSUM's shift. `level` has the baselines' level rows; it and the arrays
    of the prediction are indexed by slot.

    Half of `budget_share` is divided equally among the slots, and half by traffic. Each test of a
    run spends the budget of one micro-batch. Tests of a long run are strongly correlated, so in
    total they spend no more than `MAX_EFFECTIVE_TESTS` tests would.
    """
    is_significant, total_successes = False, 0.0
    for slot in range(len(rates)):
        total_successes += level[SUCCESSES, slot] * (rates[slot] < MAX_RATE)
    for index in range(len(run_indices)):
        shift = run_indices[index] // len(overdispersions)
        slot = run_indices[index] % len(overdispersions)
        run, direction = runs[shift, slot], 1 if SHIFTS[shift] > 0 else -1
        successes, trials, expected = run["successes"], run["trials"], run["expected"]
        if trials < 1 or not exceeds_min_effect(successes, trials, expected, min_change):
            continue
        successes = max(successes, 0.0)
        baseline_trials = level[TRIALS, slot]
        variance = run["overdispersion"]
        duration_s = end_time - run["onset"]
        if duration_s > DAY:
            # A run of several days may only reflect a poor baseline at its onset.
            variance = max(variance, overdispersions[slot])
            if not exceeds_min_effect(
                successes,
                trials,
                trials * level[SUCCESSES, slot] / (baseline_trials + EPSILON),
                min_change,
            ):
                continue
        conservative_trials = max(
            trials + direction * compute_boundary_error(trials, duration_s, lag_s), 1.0
        )
        rate = min(max(expected, 0.0) / trials, MAX_RATE)
        z_score = compute_z_score(
            successes,
            conservative_trials,
            rate,
            baseline_trials,
            variance + seasonal_variances[slot],
        )
        if z_score * direction > 0:
            slot_share = equal_share + level[SUCCESSES, slot] * (rates[slot] < MAX_RATE) / (
                total_successes + 1
            )
            budget = budget_share * compute_false_alarm_budget(
                false_alarms_per_month,
                max(duration_s / MAX_EFFECTIVE_TESTS, float(batch_duration_s)),
            )
            critical_values[index] = compute_critical_value(
                budget / BUDGET_SAFETY_FACTOR * slot_share / 2 / (len(SHIFTS) // 2)
            )
            scores[index] = z_score
            is_significant |= z_score * direction > critical_values[index]
    return is_significant
