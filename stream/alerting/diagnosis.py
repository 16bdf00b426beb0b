"""Attributes a change in a rate to the audience mix or to behaviour, and to a segment.

Events since the onset are compared with earlier events, stratified by one segment dimension at a
time (the Mantel-Haenszel test). If stratifying by some dimension removes most of the change, the
mix has changed. Otherwise behaviour has changed, for all visitors or for the segment that fits
best, which may be a pair of values such as one browser on one device.
"""

from typing import Literal, NamedTuple

import numpy as np

from schemas.arrays import Float64Array
from schemas.segments import DIMENSIONS
from stream.alerting.history import ParameterEvents
from stream.alerting.parameter import Signal, parse_segment
from stream.alerting.statistics.scores import EPSILON, compute_log_odds, compute_z_score

MIN_SEGMENT_MARGIN, MIN_OVERALL_MARGIN = 4.0, 10.0
"""By how much the best fit (a segment, or all visitors) must exceed the second best."""
CONCLUSIVE_G = 60.0
"""With a G statistic this large, the best fit is accepted whatever its margin."""
MAX_SEGMENT_SHARE = 0.85
MIN_EQUIVALENT_OVERLAP = 0.9
"""Two segments are the same visitors if their counts agree to this ratio."""
REFINED_SEGMENT_COUNT = 3
"""Pairs of values are searched within this many of the best segments."""
_OPTIONAL_DIMENSIONS = ("browser_version", "channel", "campaign")
"""Events that were stored in format 1 lack these, and have an empty ``channel``."""
MIN_SEGMENT_TRIALS = 10
"""Segments with fewer trials are pooled."""
SIGNIFICANT_Z_SCORE = 3.0
MIN_STRATIFIED_SCORE_RATIO = 0.8
"""The fraction of its critical value that a change must retain after stratification."""
MAX_STABLE_SHARE_SHIFT = np.log(2)
"""The change of a segment's share of the trials, in log odds, from which it is unstable."""
MIN_AUDIENCE_LOG_ODDS, MIN_AUDIENCE_DIFFERENCE = np.log(2.5), 0.1
"""The smallest change of a segment's share of all visits that raises an alert."""

SUCCESSES, TRIALS, SUCCESSES_BEFORE, TRIALS_BEFORE = range(4)

type Strata = tuple[list[str], Float64Array]
"""The values of one dimension, and a column of counts for each. The last, "", is the pool."""


class SegmentShift(NamedTuple):
    """A segment's rate, or its share of the audience, before and since the onset."""

    segment: str
    before: float
    after: float


class _SegmentFit(NamedTuple):
    gain: float
    """The G statistic of the change within `segment`, minus the penalties of its dimensions."""
    segment: str
    counts: Float64Array


class Diagnosis(NamedTuple):
    cause: Literal["behaviour", "mix", "unclear", "unknown"]
    """`unclear` needs more evidence. `unknown` has too few earlier events to compare with."""
    mix_dimensions: tuple[str, ...] = ()
    """The dimensions whose mix explains the change."""
    affected_segment: SegmentShift | None = None
    is_exclusive: bool = False
    """Whether the rate is unchanged outside `affected_segment`."""
    is_ambiguous: bool = False
    """Whether another segment, or all visitors, fit nearly as well."""


def diagnose_change(signal: Signal, events: ParameterEvents) -> Diagnosis:
    """Return the cause of `signal`, given the `events` of its parameter for all visitors."""
    segment_events = events.restrict_to_segment(signal.parameter.segment)
    if segment_events.trials[segment_events.event_time < signal.onset].sum() < MIN_SEGMENT_TRIALS:
        return Diagnosis("unknown")
    tables = _stratify_events(events, signal.onset)
    segment_tables = (
        _stratify_events(segment_events, signal.onset) if signal.parameter.segment else tables
    )
    change = signal.observed - signal.baseline
    stratified = {
        dimension: _compute_stratified_change(counts, change)
        for dimension, (_, counts) in segment_tables.items()
    }
    if dimensions := tuple(
        dimension for dimension, (share, _) in stratified.items() if share < 0.5
    ):
        return Diagnosis("mix", dimensions)
    if any(
        z_score < MIN_STRATIFIED_SCORE_RATIO * signal.critical_value
        for _, z_score in stratified.values()
    ):
        return Diagnosis("unclear")
    return _find_affected_segment(events, signal.onset, tables, change)


def find_audience_shift(
    arrivals: ParameterEvents, onset: int, dimensions: tuple[str, ...]
) -> SegmentShift | None:
    """Return the segment of `dimensions` whose share of `arrivals` changed most at `onset`.

    Return None if no change reaches both `MIN_AUDIENCE_LOG_ODDS` and `MIN_AUDIENCE_DIFFERENCE`.
    """
    shifts = []
    for dimension, (values, counts) in _stratify_events(arrivals, onset).items():
        trials = counts[[TRIALS, TRIALS_BEFORE]]
        after, before = (trials / (trials.sum(axis=1, keepdims=True) + EPSILON)).tolist()
        for group in np.flatnonzero(np.abs(_compute_share_shifts(counts)) >= MIN_AUDIENCE_LOG_ODDS):
            difference = after[group] - before[group]
            if (
                dimension in dimensions
                and values[group]
                and abs(difference) >= MIN_AUDIENCE_DIFFERENCE
            ):
                shift = SegmentShift(f"{dimension}={values[group]}", before[group], after[group])
                shifts.append((round(abs(difference), 6), difference, shift))
    return max(shifts)[2] if shifts else None


def _stratify_events(events: ParameterEvents, onset: int) -> dict[str, Strata]:
    """Return each dimension's successes and trials by value, since and before `onset`."""
    is_earlier, is_known = events.event_time < onset, events.segments["channel"] != 0
    has_all_dimensions = 2 * np.count_nonzero(is_known & is_earlier) > np.count_nonzero(is_earlier)
    tables = {}
    for dimension in DIMENSIONS:
        if dimension in _OPTIONAL_DIMENSIONS and not has_all_dimensions:
            continue
        weights = events[1:3]
        if dimension in _OPTIONAL_DIMENSIONS and not is_known.all():
            weights = events.apply_mask(is_known)[1:3]
        codes, dictionary = events.segments[dimension].astype(np.intp), events.strings.dictionary
        bins, size = 2 * codes + is_earlier, 2 * codes.max(initial=-1) + 2
        sums = np.maximum([np.bincount(bins, column, size) for column in weights], 0)
        counts = np.vstack([sums[:, ::2], sums[:, 1::2]])
        is_large = np.maximum(counts[TRIALS], counts[TRIALS_BEFORE]) >= MIN_SEGMENT_TRIALS
        large_codes = sorted(is_large.nonzero()[0].tolist(), key=dictionary.__getitem__)
        table = np.column_stack([counts[:, large_codes], counts @ ~is_large])
        tables[dimension] = [*(dictionary[code] for code in large_codes), ""], table
    return tables


def _compute_share_shifts(counts: Float64Array) -> Float64Array:
    """Return each column's change in share of the trials, in log odds; 0 if not significant."""
    after, before = counts[[TRIALS, TRIALS_BEFORE]]
    z_scores = compute_z_score(after, after.sum(), before / (before.sum() + EPSILON), before.sum())
    shift = compute_log_odds(after, after.sum()) - compute_log_odds(before, before.sum())
    return np.where(np.abs(z_scores) >= SIGNIFICANT_Z_SCORE, shift, 0)


def _compute_stratified_change(counts: Float64Array, change: float) -> tuple[float, float]:
    """Return the fraction of `change` that remains within the strata of `counts`, and its z-score.

    A stratum whose share has grown sharply is a different population, and is excluded. If `change`
    is positive, so is one that has shrunk sharply: a burst of inactive visitors may have ended.
    """
    share_shifts = _compute_share_shifts(counts)
    is_stable = (np.abs(share_shifts) if change > 0 else share_shifts) < MAX_STABLE_SHARE_SHIFT
    successes, trials, successes_before, trials_before = counts[:, is_stable]
    total_trials = trials + trials_before + EPSILON
    weights = trials * trials_before / total_trials
    pooled = np.minimum((successes + successes_before) / total_trials, 1)
    excess = ((successes * trials_before - successes_before * trials) / total_trials).sum()
    deviation = np.sqrt((weights * pooled * (1 - pooled)).sum() + EPSILON)
    return excess / (weights.sum() + EPSILON) / change, excess * np.sign(change) / deviation


def _score_columns(counts: Float64Array, change: float) -> Float64Array:
    """Return the z-score of each column's change in the direction of `change`, or 0 if opposite."""
    successes, trials, successes_before, trials_before = counts
    rate = np.minimum(successes_before / (trials_before + EPSILON), 1)
    z_scores: Float64Array = np.maximum(
        compute_z_score(successes, trials, rate, trials_before) * np.sign(change), 0
    )
    return z_scores


def _fit_segments(
    tables: dict[str, Strata], change: float, parent: str = "", penalty: float = 0
) -> list[_SegmentFit]:
    """Return the fit of each value in `tables`, which have the counts of the segment `parent`."""
    fits = []
    for dimension, (values, counts) in tables.items():
        gains = _score_columns(counts, change) ** 2 - DIMENSIONS[dimension].diagnosis_penalty
        max_trials = MAX_SEGMENT_SHARE * counts[TRIALS].sum()
        fits += [
            _SegmentFit(gain - penalty, _narrow_segment(parent, dimension, value), column)
            for gain, value, column in zip(gains.tolist(), values, counts.T, strict=True)
            if value and column[TRIALS] < max_trials
        ]
    return sorted(fits, key=_get_fit_key)


def _narrow_segment(parent: str, dimension: str, value: str) -> str:
    values = dict(parse_segment(parent) if parent else ()) | {dimension: value}
    if "browser_version" in values:
        values.pop("browser", None)
    return ",".join(f"{name}={values[name]}" for name in DIMENSIONS if name in values)


def _get_fit_key(fit: _SegmentFit) -> tuple[float, str]:
    return -round(fit.gain, 6), fit.segment


def _is_equivalent(first: _SegmentFit, second: _SegmentFit) -> bool:
    """Return whether two segments have the same counts, as a browser and its only version do."""
    counts = np.array([first.counts, second.counts])[:, [TRIALS, SUCCESSES_BEFORE, TRIALS_BEFORE]]
    return bool(
        first.segment
        and second.segment
        and all(counts.min(0) >= MIN_EQUIVALENT_OVERLAP * counts.max(0))
    )


def _find_affected_segment(
    events: ParameterEvents, onset: int, tables: dict[str, Strata], change: float
) -> Diagnosis:
    """Return a "behaviour" diagnosis for the segment, or all visitors, that best fits `change`."""
    # Each dimension partitions the same events, so any of them gives the totals.
    total_counts = next(iter(tables.values()))[1].sum(axis=1)
    fits = _fit_segments(tables, change)
    overall_fit = _SegmentFit(float(_score_columns(total_counts, change)) ** 2, "", total_counts)
    best, *others = sorted([overall_fit, *fits], key=_get_fit_key)
    runner_up_gain = next((fit.gain for fit in others if not _is_equivalent(fit, best)), 0)
    min_margin = MIN_SEGMENT_MARGIN if best.segment else MIN_OVERALL_MARGIN
    is_ambiguous = best.gain < CONCLUSIVE_G and best.gain - runner_up_gain < min_margin
    pairs = []
    for fit in fits[:REFINED_SEGMENT_COUNT]:
        penalty = DIMENSIONS[parse_segment(fit.segment)[0][0]].diagnosis_penalty
        within = _stratify_events(events.restrict_to_segment(fit.segment), onset)
        pairs += _fit_segments(within, change, fit.segment, penalty)[:1]
    if pairs and (pair := min(pairs, key=_get_fit_key)).gain >= best.gain + MIN_SEGMENT_MARGIN:
        best, is_ambiguous = pair, False
    _, segment, segment_counts = best
    if not segment:
        return Diagnosis("behaviour", is_ambiguous=is_ambiguous)
    before, after = np.minimum(
        segment_counts[[SUCCESSES_BEFORE, SUCCESSES]] / segment_counts[[TRIALS_BEFORE, TRIALS]], 1
    ).tolist()
    is_exclusive = bool(_score_columns(total_counts - segment_counts, change) < SIGNIFICANT_Z_SCORE)
    return Diagnosis(
        "behaviour", (), SegmentShift(segment, before, after), is_exclusive, is_ambiguous
    )
