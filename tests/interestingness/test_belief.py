"""The values of chapters 7 and 9 of Cooley's thesis."""

from itertools import combinations, permutations
from random import Random

import pytest

from stream.interestingness.belief import (
    Belief,
    combine_beliefs,
    compute_agreement,
    compute_interestingness,
    soften_belief,
)
from stream.interestingness.structure_evidence import compute_structure_evidence


def test_dempsters_rule_gives_the_example_of_figure_7_5():
    first, second = Belief(0.6, 0.8), Belief(0.7, 0.9)
    assert combine_beliefs(first, second) == pytest.approx((0.85, 0.9))
    assert compute_agreement(first, second) == pytest.approx(0.8)


@pytest.mark.parametrize(
    ("existing", "values"),
    [
        ((0.1, 0.1), {0.1: 0.304, 0.5: 0.500, 0.9: 1.386}),
        ((0.5, 0.9), {0.1: 1.266, 0.5: 0.594, 0.9: 0.584}),
        ((0.9, 0.9), {0.1: 1.386, 0.5: 0.500, 0.9: 0.304}),
        ((0.1, 0.9), {0.1: 0.900, 0.9: 0.900}),
        ((0.5, 0.5), {0.9: 1.066}),
        ((0.25, 0.5), {0.9: 1.179}),
    ],
)
def test_interestingness_gives_figures_7_9_and_7_10_and_table_7_2(existing, values):
    actual = {new: compute_interestingness(Belief(*existing), Belief(new, new)) for new in values}
    assert actual == pytest.approx(values, abs=0.0006)


@pytest.mark.parametrize(
    ("structure", "confidence", "value"),
    [
        ((0.5, 0.9), 0.102, 1.26),
        ((0.5, 0.9), 0.115, 1.23),
        ((0.5, 0.9), 0.13, 1.19),
        ((0.1, 0.1), 0.13, 0.32),
    ],
)
def test_interestingness_gives_tables_9_8_and_9_9(structure, confidence, value):
    actual = compute_interestingness(Belief(*structure), Belief(confidence, confidence))
    assert actual == pytest.approx(value, abs=0.006)


def test_hard_belief_is_unchanged_by_any_evidence():
    assert combine_beliefs(Belief(1, 1), Belief(0.1, 0.1)) == pytest.approx((1, 1))
    assert combine_beliefs(Belief(1, 1), Belief(0, 0)) == (1, 1)


@pytest.mark.parametrize(
    ("pages", "links", "belief"),
    [
        ("ab", "", (0.1, 0.1)),
        ("ab", "ab", (0.5, 0.9)),
        ("ab", "ab ba", (0.9, 0.9)),
        ("abc", "ab", (0.1, 0.5)),
        ("abc", "ab bc", (0.25, 0.9)),
        ("abc", "ab bc ca", (0.5, 0.9)),
    ],
)
def test_connectivity_ignores_direction_and_counts_a_two_way_link_twice(pages, links, belief):
    assert compute_structure_evidence(
        pages, [tuple(link) for link in links.split()]
    ) == pytest.approx(belief)


def test_connectivity_equals_brute_force_over_all_cuts():
    rng = Random(1)
    for _ in range(500):
        pages = "abcdefgh"[: rng.randint(2, 8)]
        density = rng.random() ** 2
        links = [link for link in permutations(pages, 2) if rng.random() < density]
        sides = [set(side) for size in range(1, len(pages)) for side in combinations(pages, size)]
        cuts = [sum((a in side) != (b in side) for a, b in links) for side in sides]
        # With c components, 2**c - 2 proper non-empty subsets of the pages cut no link.
        missing = (cuts.count(0) + 2).bit_length() - 2
        cut, max_count = min(cuts), len(pages) - 1
        expected = soften_belief(Belief(cut / (2 * max_count), 1 - missing / max_count))
        assert compute_structure_evidence(pages, links) == expected
