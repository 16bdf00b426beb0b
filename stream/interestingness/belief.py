"""Dempster-Shafer beliefs that a set of pages is used together (thesis 7.1.4 and 7.2.1)."""

from math import hypot
from typing import NamedTuple

SOFT_LOW, SOFT_HIGH = 0.1, 0.9


class Belief(NamedTuple):
    """A support pair: `necessary` is the evidence for, and 1 - `possible` the evidence against."""

    necessary: float
    possible: float


def soften_belief(belief: Belief) -> Belief:
    """Clamp both supports away from 0 and 1, where no evidence could change them."""
    return Belief(_clamp_support(belief.necessary), _clamp_support(belief.possible))


def _clamp_support(support: float) -> float:
    return SOFT_LOW if support < SOFT_LOW else min(support, SOFT_HIGH)


def compute_agreement(first: Belief, second: Belief) -> float:
    """Return the mass on which two beliefs do not conflict: k of equation 7.20."""
    return 1 - first.necessary * (1 - second.possible) - second.necessary * (1 - first.possible)


def combine_beliefs(existing: Belief, new: Belief) -> Belief:
    """Apply Dempster's rule (equations 7.21 and 7.22). In total conflict, return `existing`."""
    k = compute_agreement(existing, new)
    if k <= 0:
        return existing
    possible = existing.possible * new.possible
    undecided = (existing.possible - existing.necessary) * (new.possible - new.necessary)
    return Belief((possible - undecided) / k, possible / k)


def compute_interestingness(existing: Belief, new: Belief) -> float:
    """Return the distance by which `new` moves `existing`, plus their conflict (equation 7.27)."""
    combined = combine_beliefs(existing, new)
    change = hypot(existing.necessary - combined.necessary, existing.possible - combined.possible)
    return change + 1 - compute_agreement(existing, new)
