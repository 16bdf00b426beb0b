from itertools import chain
from random import Random

import pytest

from stream.mining.pruning import iter_maximal_patterns
from stream.mining.tree import discover_patterns
from tests.mining import oracle
from tests.mining.oracle import parse_visits


def mine_and_prune(kind, records, min_count, pruning):
    result = discover_patterns(oracle.encode_records(kind, records), min_count, 10**6)
    return oracle.get_pattern_counts(
        list(chain.from_iterable(iter_maximal_patterns(result, pruning)))
    )


@pytest.mark.parametrize("kind", ["itemset", "sequence"])
@pytest.mark.parametrize("pruning", ["associative", "partial", "full"])
def test_pruning_equals_the_oracle(kind, pruning):
    for seed in range(60):
        records = oracle.generate_records(Random(seed))
        counts = oracle.count_all_patterns(kind, records)
        min_count = oracle.find_min_count_for_budget(counts, 1, 80)
        rule = pruning if kind == "sequence" else "associative"
        expected = oracle.prune_patterns(oracle.filter_by_count(counts, min_count), rule)
        assert mine_and_prune(kind, records, min_count, pruning) == expected, seed


@pytest.mark.parametrize(
    ("pruning", "contained", "not_contained"),
    [
        ("associative", "d a", "e d"),
        ("partial", "a hi b", "ah i b"),
        ("full", "d hfi b", "c hfi b"),
    ],
)
def test_the_containment_examples_of_midas(pruning, contained, not_contained):
    container = parse_visits("a cd hfi b")
    assert oracle.contains_pattern(pruning, container, parse_visits(contained))
    assert not oracle.contains_pattern(pruning, container, parse_visits(not_contained))
    result = mine_and_prune(
        "sequence", [container, parse_visits(contained), parse_visits(not_contained)], 1, pruning
    )
    assert container in result
    assert parse_visits(contained) not in result
    # (c)(h f i)(b) is not in `container`, but is in its frequent subpattern (a)(c)(h f i)(b).
    assert (parse_visits(not_contained) in result) == (pruning != "full")


def test_one_visit_and_two_do_not_partially_contain_each_other():
    assert mine_and_prune(
        "sequence", [parse_visits("xy"), parse_visits("x y")], 1, "partial"
    ).keys() == {
        parse_visits("xy"),
        parse_visits("x y"),
    }


@pytest.mark.parametrize(
    ("texts", "expected"), [(["ba", "ba", "ab"], "ba"), (["bab"], "bab"), (["ba", "ab"], "ab")]
)
def test_equivalent_patterns_are_ranked_by_count_then_length_then_sort_order(texts, expected):
    assert list(mine_and_prune("sequence", list(map(parse_visits, texts)), 1, "associative")) == [
        parse_visits(expected)
    ]
