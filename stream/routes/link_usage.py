"""Tests whether sibling paths are used alike.

Pages that one template renders offer the same kinds of links. Their click rates differ, so the
test looks only for a kind of link that one sibling has and the others lack, or the reverse. It
compares shares of clicks, which do not depend on how many visitors leave.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from math import inf, log

MIN_OUTLIER_RATIO, MAX_INLIER_RATIO = 5, 3
"""A link counts as absent where its share is this many times lower. The gap is a hysteresis."""
MIN_OWN_SHARE, MIN_COMMON_SHARE = 0.5, 0.15
"""The least share of a link that only one sibling has, and of one that only it lacks."""
MIN_LOG_LIKELIHOOD_RATIO = 8
"""Chance reaches it in about one of 15,000 comparisons."""
MIN_INLIER_CLICKS = 10
MAX_WEIGHT = 20
"""A sibling weighs as much as its clicks up to this count, so that none can dominate."""


def find_outliers(
    target_counts_by_value: Mapping[str, Counter[str]], candidates: set[str]
) -> tuple[set[str], set[str]]:
    """Return the `candidates` that are used differently from their siblings, and those used alike.

    A candidate with too few clicks to tell is in neither set.
    """
    # Among few siblings, one outlier's own link would look like a link that all the others lack.
    distinct, _ = _compare_candidates(target_counts_by_value, candidates, inf)
    remaining = {v: counts for v, counts in target_counts_by_value.items() if v not in distinct}
    outliers, inliers = _compare_candidates(remaining, candidates - distinct, MIN_COMMON_SHARE)
    return distinct | outliers, inliers


def _compare_candidates(
    target_counts_by_value: Mapping[str, Counter[str]],
    candidates: set[str],
    min_common_share: float,
) -> tuple[set[str], set[str]]:
    """Return outliers and inliers. A missing link counts if others give it `min_common_share`."""
    weighted_shares: dict[str, float] = defaultdict(float)
    total_weight = 0
    for target_counts in target_counts_by_value.values():
        click_count = target_counts.total()
        total_weight += (weight := min(click_count, MAX_WEIGHT))
        for target, count in target_counts.items():
            weighted_shares[target] += weight * count / click_count
    min_weight = MIN_COMMON_SHARE * total_weight / 2
    common_targets = {target for target, weight in weighted_shares.items() if weight >= min_weight}
    outliers, inliers = set(), set()
    for value in candidates:
        click_count = (target_counts := target_counts_by_value[value]).total()
        weight = min(click_count, MAX_WEIGHT)
        if not (weight and (other_weight := total_weight - weight)):
            continue
        is_alike = min(click_count, other_weight) >= MIN_INLIER_CLICKS
        for target in common_targets.union(target_counts):
            share = target_counts[target] / click_count
            other_share = max(weighted_shares[target] - weight * share, 0) / other_weight
            shares = share, other_share, min_common_share
            is_alike &= not _is_link_exclusive(*shares, MAX_INLIER_RATIO)
            if _is_link_exclusive(*shares, MIN_OUTLIER_RATIO) and _is_significant(
                (share, click_count), (other_share, other_weight)
            ):
                outliers.add(value)
        if is_alike and not common_targets.isdisjoint(target_counts):
            inliers.add(value)
    return outliers, inliers


def _is_link_exclusive(
    share: float, other_share: float, min_common_share: float, ratio: float
) -> bool:
    """Return whether a link's shares on the two sides suggest that only one side has it."""
    is_own = share >= max(MIN_OWN_SHARE, ratio * other_share)
    return is_own or other_share >= max(min_common_share, ratio * share)


def _is_significant(*sides: tuple[float, int]) -> bool:
    """Return whether the shares of `sides`, each with its click count, differ beyond chance."""
    pooled_share = sum(share * count for share, count in sides) / sum(count for _, count in sides)
    poisson_terms = (share * count * log(share / pooled_share) for share, count in sides if share)
    return sum(poisson_terms) >= MIN_LOG_LIKELIHOOD_RATIO
