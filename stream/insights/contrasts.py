"""Finds the groups whose rate of some outcome differs from that of all the other groups."""

from math import log, sqrt
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from schemas.arrays import BoolArray, Int64Array, IntegerArray
from stream.insights.session_table import SessionTable

MIN_VISITORS = 5
MIN_TRIALS = 20
FALSE_DISCOVERY_PROBABILITY = 0.002
"""The probability that one search, over all its candidates, reports a difference that is chance."""
MIN_RISK_RATIO = 1.5


def is_significant(z_score: float, candidate_count: int) -> bool:
    """Return whether `z_score` is significant among `candidate_count` tests (Bonferroni)."""
    tail_probability = FALSE_DISCOVERY_PROBABILITY / (2 * max(candidate_count, 1))
    return abs(z_score) >= -NormalDist().inv_cdf(tail_probability)


def compute_poisson_z_score(count: float, expected: float) -> float:
    """Return the square root of the likelihood-ratio statistic of `count` against `expected`."""
    expected = max(expected, 0.5)
    return sqrt(
        max(2 * (count * log(count / expected) - count + expected) if count else 2 * expected, 0)
    )


class Contrast(NamedTuple):
    """The trials and successes of one group, and those of all the other groups."""

    code: int
    trials: int
    successes: int
    other_trials: int
    other_successes: int

    @property
    def rate(self) -> float:
        return self.successes / self.trials

    @property
    def other_rate(self) -> float:
        return self.other_successes / self.other_trials

    @property
    def excess(self) -> float:
        """The successes beyond those that `other_rate` would give."""
        return self.successes - self.trials * self.other_rate

    @property
    def z_score(self) -> float:
        """The square root of the G statistic of the 2 by 2 table."""
        pooled = (self.successes + self.other_successes) / (self.trials + self.other_trials)
        cells = [
            cell
            for trials, successes in (self[1:3], self[3:5])
            for cell in ((successes, trials * pooled), (trials - successes, trials * (1 - pooled)))
        ]
        return sqrt(
            max(2 * sum(count * log(count / expected) for count, expected in cells if count), 0)
        )

    def has_effect(self, min_difference: float) -> bool:
        """Return whether the rates differ by `min_difference`, and one outcome by a large ratio."""
        low, high = sorted((self.rate, self.other_rate))
        is_large = high >= MIN_RISK_RATIO * low or 1 - low >= MIN_RISK_RATIO * (1 - high)
        return is_large and high - low >= min_difference


def find_contrasts(
    table: SessionTable,
    sessions: Int64Array,
    codes: IntegerArray,
    is_success: BoolArray,
    min_difference: float,
    search_count: int = 1,
) -> list[Contrast]:
    """Return the groups of trials with a significant and large difference, by descending excess.

    Trial `i` is in session `sessions[i]` of `table` and in group `codes[i]`. Code 0 is no group.
    `search_count` is the number of such searches for one kind of finding.
    """
    trials = np.bincount(codes)
    successes = np.bincount(codes[is_success], minlength=len(trials))
    success_count = int(successes.sum())
    candidates = np.flatnonzero((trials >= MIN_TRIALS) & (trials <= len(codes) - MIN_TRIALS))
    contrasts = []
    for code in candidates[candidates > 0].tolist():
        own = trials.item(code), successes.item(code)
        contrast = Contrast(code, *own, len(codes) - own[0], success_count - own[1])
        test_count = len(candidates) * search_count
        if contrast.has_effect(min_difference) and is_significant(contrast.z_score, test_count):
            # The trials of one visitor are not independent.
            visitor_count = table.count_visitors(sessions[codes == code])
            z_score = contrast.z_score * sqrt(visitor_count / contrast.trials)
            if visitor_count >= MIN_VISITORS and is_significant(z_score, test_count):
                contrasts.append(contrast)
    return sorted(contrasts, key=lambda contrast: (-contrast.excess, table.get_name(contrast.code)))
