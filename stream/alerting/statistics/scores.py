"""Test statistics, critical values and effect-size thresholds for changes in a rate.

The z-score extends equation 7.25 of the thesis. Under the null hypothesis it is approximately
standard normal, even with small counts, an estimated baseline and an overdispersed rate.
"""

from typing import Any

import numpy as np

from schemas.times import DAY
from stream.jit.decorators import jitable

type FloatOrArray = Any
"""A float, or an array of them."""

MONTH = 30 * DAY
EPSILON = 1e-9

# How the false-alarm budget is divided. The shares add up to 1.
LINK_BUDGET_SHARE = 0.5
PATTERN_BUDGET_SHARE = 0.1
HEALTH_BUDGET_SHARE = 0.25
OUTAGE_BUDGET_SHARE = 0.1
BELIEF_BUDGET_SHARE = 0.05

MIN_DIFFERENCE, MIN_TWOFOLD_DIFFERENCE = 0.05, 0.005
"""A rate must change by the first, or by the second if it also doubles or halves."""
MIN_AFFECTED_SESSIONS = 6


@jitable
def compute_false_alarm_budget(
    false_alarms_per_month: float, duration_s: FloatOrArray
) -> FloatOrArray:
    """Return the accepted number of false alarms in `duration_s` seconds, at most 0.1."""
    return np.minimum(false_alarms_per_month * duration_s / MONTH, 0.1)


@jitable
def compute_critical_value(probability: FloatOrArray) -> FloatOrArray:
    """Approximate the two-sided standard normal critical value for a small `probability`."""
    chi_square = -2 * np.log(probability)
    return np.sqrt(chi_square - np.log(chi_square * np.pi / 2) * (1 - 1 / chi_square))


@jitable
def compute_deviance(
    successes: FloatOrArray, trials: FloatOrArray, rate: FloatOrArray
) -> FloatOrArray:
    """Return twice the log likelihood ratio of the observed rate to `rate`."""
    failures = np.maximum(trials - successes, 0)
    successes = trials - failures
    return 2 * (
        successes * np.log((successes + EPSILON) / (trials * rate + EPSILON))
        + failures * np.log((failures + EPSILON) / (trials * (1 - rate) + EPSILON))
    )


@jitable
def compute_z_score(
    successes: FloatOrArray,
    trials: FloatOrArray,
    rate: FloatOrArray,
    baseline_trials: FloatOrArray,
    overdispersion: FloatOrArray = 0.0,
) -> FloatOrArray:
    """Return the signed score of `successes` in `trials` against `rate`.

    `rate` was estimated from `baseline_trials` trials, and `overdispersion` is the variance of its
    log odds under the null hypothesis. With no overdispersion the result is the square root of the
    two-sample G statistic. With infinite trials it is the log odds ratio divided by the square root
    of `overdispersion`.
    """
    successes, baseline_successes = np.minimum(successes, trials), rate * baseline_trials
    pooled = (successes + baseline_successes) / (trials + baseline_trials + EPSILON)
    g_statistic = compute_deviance(successes, trials, pooled) + compute_deviance(
        baseline_successes, baseline_trials, pooled
    )
    shift = compute_log_odds(successes, trials) - compute_log_odds(
        baseline_successes, baseline_trials
    )
    return np.sign(successes - rate * trials) / np.sqrt(
        1 / np.maximum(g_statistic, EPSILON) + overdispersion / (shift**2 + EPSILON)
    )


@jitable
def compute_log_odds(successes: FloatOrArray, trials: FloatOrArray) -> FloatOrArray:
    """Return the empirical log odds, with 0.5 added to both successes and failures."""
    return np.log((successes + 0.5) / (np.maximum(trials - successes, 0) + 0.5))


def logit(rate: FloatOrArray) -> FloatOrArray:
    return np.log(rate / (1 - rate))


@jitable
def logistic(log_odds: FloatOrArray) -> FloatOrArray:
    return 1 / (1 + np.exp(-log_odds))


@jitable
def compute_boundary_error(
    trials: FloatOrArray, duration_s: FloatOrArray, lag_s: int
) -> FloatOrArray:
    """Return the uncertainty of `trials` in an interval of `duration_s` seconds.

    A success follows its trial by about `lag_s` seconds, so some belong to trials before the
    interval.
    """
    return (lag_s > 0) + 2 * np.sqrt(trials * lag_s / np.maximum(duration_s, 2 * lag_s + 1))


@jitable
def exceeds_min_effect(
    successes: FloatOrArray, trials: FloatOrArray, expected: FloatOrArray, min_change: float
) -> FloatOrArray:
    """Return whether `successes` differs from `expected` by enough to report, if significant."""
    successes = np.minimum(successes, trials)
    difference = np.abs(successes - expected)
    is_large = difference >= MIN_DIFFERENCE * trials
    is_twofold = (difference >= MIN_TWOFOLD_DIFFERENCE * trials) & (
        difference >= np.minimum(successes, expected)
    )
    return (
        (difference >= MIN_AFFECTED_SESSIONS)
        & (difference >= min_change * expected)
        & (is_large | is_twofold)
    )
