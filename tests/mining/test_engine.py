from math import isfinite
from random import Random

import pytest

from stream.mining import engine
from stream.mining.measures import summarize_result
from stream.mining.records import encode_itemsets, encode_sequences
from stream.mining.session_records import convert_support_to_count
from stream.mining.tree import FixedPatternCounter, OverBudgetError, discover_patterns
from tests.mining import oracle
from tests.mining.oracle import encode_records, generate_records, get_pattern_counts, parse_visits

both_kinds = pytest.mark.parametrize("kind", ["itemset", "sequence"])


@pytest.fixture(params=[0.0, 0.4, 1e9], ids=["projections", "both", "bitmaps"])
def search_strategy(request, monkeypatch):
    monkeypatch.setattr(engine, "WORDS_PER_POSITION", request.param)
    monkeypatch.setattr(engine, "INITIAL_NODE_CAPACITY", 4)


@both_kinds
def test_multi_word_bitmaps_give_the_same_tree_as_projections(kind, monkeypatch):
    names = [str(number) for number in range(90)]
    for seed in range(4):
        rng = Random(seed)

        def generate_visit(rng=rng):
            size = rng.choice([0, 1, 2, 3, 5, 8, 150])
            return rng.choices(names, [1 / n**2 for n in range(1, 91)], k=size)

        raw = [[generate_visit() for _ in range(rng.randint(1, 4))] for _ in range(200)]
        records, trees = encode_records(kind, raw), []
        for words_per_position in (0.0, 0.05, 1.0, 1e9):
            monkeypatch.setattr(engine, "WORDS_PER_POSITION", words_per_position)
            result = discover_patterns(records, 2, 3000, 5)
            trees.append((result.tree.steps.tolist(), result.counts.tolist()))
        assert trees.count(trees[0]) == 4, seed
        assert result.tree.count_records(records).tolist() == result.counts.tolist()


@both_kinds
def test_patterns_and_measures_equal_the_oracle(kind, search_strategy):
    for seed in range(150):
        rng = Random(seed)
        records = generate_records(rng)
        min_count, max_length = rng.randint(1, 4), rng.choice([1, 2, 3, 99])
        counts = oracle.count_all_patterns(kind, records, max_length)
        mined = summarize_result(
            discover_patterns(encode_records(kind, records), min_count, 10**6, max_length)
        )
        assert get_pattern_counts(mined.patterns) == oracle.filter_by_count(counts, min_count), seed
        assert (mined.records, mined.budget_reached) == (len(records), False)
        oracle.assert_measures(mined, counts)
        order = [(len(pattern.pages), -pattern.count) for pattern in mined.patterns]
        assert order == sorted(order)


@both_kinds
def test_the_threshold_rises_to_the_lowest_count_within_budget_in_any_record_order(kind):
    for seed in range(150):
        rng = Random(seed)
        records, budget = generate_records(rng), rng.randint(1, 40)
        counts = oracle.count_all_patterns(kind, records)
        expected_min_count = oracle.find_min_count_for_budget(counts, 1, budget)
        mined = summarize_result(discover_patterns(encode_records(kind, records), 1, budget))
        assert (mined.min_count, mined.budget_reached) == (
            expected_min_count,
            expected_min_count > 1,
        ), seed
        assert get_pattern_counts(mined.patterns) == oracle.filter_by_count(
            counts, expected_min_count
        )
        rng.shuffle(records)
        assert (
            summarize_result(discover_patterns(encode_records(kind, records), 1, budget)) == mined
        )


def test_over_budget_error_is_raised_one_pattern_past_the_budget():
    records = encode_itemsets(["abc"])
    assert (
        len(summarize_result(discover_patterns(records, 1, 7, fail_over_budget=True)).patterns) == 7
    )
    with pytest.raises(OverBudgetError):
        discover_patterns(records, 1, 6, fail_over_budget=True)


@both_kinds
def test_given_patterns_are_counted_like_the_oracle(kind):
    for seed in range(150):
        rng = Random(seed)
        candidates = sorted(oracle.count_all_patterns(kind, generate_records(rng), 5))
        patterns = rng.choices(candidates, k=30) if candidates else []
        counter = FixedPatternCounter(kind, patterns)
        for records in (generate_records(rng), []):
            counts = oracle.count_all_patterns(kind, records, 5)
            result = counter.count_patterns(encode_records(kind, records)).tolist()
            assert result == [counts[pattern_visits] for pattern_visits in patterns], seed


def test_a_given_itemset_is_a_set():
    counter = FixedPatternCounter("itemset", [["ab"], ["ba"], ["bab"]])
    assert counter.count_patterns(encode_itemsets(["ba", "a", "abc"])).tolist() == [2, 2, 2]


def test_long_sessions_are_sorted_into_sets():
    names = [f"/{number}" for number in range(300)]
    sessions = [Random(seed).choices(names, k=600) for seed in range(4)]
    pairs = list(zip(names, reversed(names), strict=True))
    counts = FixedPatternCounter("itemset", [[pair] for pair in pairs]).count_patterns(
        encode_itemsets(sessions)
    )
    assert counts.tolist() == [sum({*pair} <= {*session} for session in sessions) for pair in pairs]


@pytest.mark.parametrize("record", [["a" * 1500], ["a"] * 1500], ids=["one visit", "many visits"])
def test_a_repeated_page_gives_one_pattern_of_each_length(record, search_strategy):
    records = encode_sequences([record, record, ["b"], ["c"]])
    result = discover_patterns(records, 2, 10**6)
    patterns = summarize_result(result).patterns
    assert [len(pattern.pages) for pattern in patterns] == list(range(1, 1501))
    assert isfinite(patterns[-1].interest)
    assert result.tree.count_records(records).tolist() == [4] + [2] * 1500


@both_kinds
def test_long_identical_records_stay_within_the_budget(kind):
    long = [[f"/{number}" for number in range(20_000)]]
    mined = summarize_result(
        discover_patterns(encode_records(kind, [long] * 3 + [[["/7"]]]), 2, 50_000)
    )
    assert (mined.min_count, get_pattern_counts(mined.patterns)) == (4, {(("/7",),): 4})


def test_support_is_read_as_a_decimal():
    assert [
        convert_support_to_count(0.07, 100),
        convert_support_to_count(0.07, 101),
        convert_support_to_count(1e-9, 5),
    ] == [7, 8, 1]


def test_the_confidences_of_midas_section_4_3():
    """k and o are the referrers, h is the home page, and c and e are the two products."""
    visitor_counts = {"kc": 42, "ke": 169, "kh c": 7, "kh e": 18, "kh": 19, "x": 302}
    visitor_counts |= {"oe": 12, "oh e": 17, "oh c": 32, "oh": 109, "o": 23}
    records = [parse_visits(text) for text, number in visitor_counts.items() for _ in range(number)]
    result = {
        p.visits: p
        for p in summarize_result(discover_patterns(encode_sequences(records), 7, 100)).patterns
    }
    published = {
        "kc": (5.60, 16.47),
        "ke": (22.53, 66.27),
        "kh c": (0.93, 15.91),
        "kh e": (2.40, 40.91),
        "oe": (1.60, 6.22),
        "oh e": (2.27, 10.76),
        "oh c": (4.27, 20.25),
    }
    for text, percentages in published.items():
        pattern = result[parse_visits(text)]
        assert (round(100 * pattern.support, 2), round(100 * pattern.confidence, 2)) == percentages


def test_dense_records_equal_the_oracle(search_strategy):
    rng = Random(1)
    records = [(tuple(rng.choices("ab", k=9)), ("c",) * (n % 2)) for n in range(150)]
    mined = summarize_result(discover_patterns(encode_sequences(records), 4, 10**6))
    assert get_pattern_counts(mined.patterns) == oracle.filter_by_count(
        oracle.count_all_patterns("sequence", records), 4
    )


def test_many_long_repeats_of_one_page():
    result = discover_patterns(encode_sequences([["a" * (1000 + n)] for n in range(20)]), 1, 10**6)
    assert result.counts.tolist() == [20] * 1001 + list(range(19, 0, -1))
