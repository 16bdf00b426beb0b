from random import Random

import pytest
from msgspec.structs import replace

from schemas.batches import Sessions
from schemas.settings.pipeline import Settings
from stream.mining import batch
from stream.mining.batch import mine_batch
from tests.mining import oracle
from tests.mining.oracle import get_pattern_counts, make_session, parse_visits


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("schemas.batches.LARGE_BATCH_BYTES", 300)


def mine_sessions(sessions, settings):
    """Return the patterns of `sessions`, and the number of passes over them."""
    passes = []

    def read_batches():
        passes.append(1)
        return map(
            Sessions.from_records,
            [[], *(sessions[index : index + 7] for index in range(0, len(sessions), 7))],
        )

    return mine_batch(read_batches, settings), len(passes)


@pytest.mark.parametrize(("named_page_count", "bucket_count"), [(100, 8), (2, 2), (0, 64)])
def test_batch_mining_equals_the_oracle(
    small_history_limits, monkeypatch, named_page_count, bucket_count
):
    monkeypatch.setattr(batch, "MAX_NAMED_PAGES", named_page_count)
    monkeypatch.setattr(batch, "HASH_BUCKET_COUNT", bucket_count)
    for seed in range(40):
        rng = Random(seed)
        settings = Settings(
            history_s=rng.choice([20, 300]),
            min_support=rng.choice([0.01, 0.25]),
            pattern_budget=rng.choice([5, 2000]),
        )
        times = sorted(rng.choices(range(100, 400), k=rng.randint(0, 80)))
        sessions = [
            oracle.generate_session(rng, event_time, rng.choice([5, 60])) for event_time in times
        ]
        patterns, pass_count = mine_sessions(sessions, settings)
        oracle.assert_patterns(
            patterns, oracle.compute_expected_counts(sessions, sessions, settings), settings
        )
        assert pass_count <= (1 if named_page_count == 100 else 2)
        renamed = [replace(original, visitor=2**63 - 1 - original.visitor) for original in sessions]
        assert mine_sessions(renamed, settings)[0] == patterns


def test_unique_pages_need_no_names_and_no_second_pass(monkeypatch):
    monkeypatch.setattr(batch, "MAX_NAMED_PAGES", 10)
    monkeypatch.setattr(batch, "HASH_BUCKET_COUNT", 2**16)
    sessions = [
        make_session(-event_time, event_time, ["/", f"/{event_time}"])
        for event_time in range(1, 1001)
    ]
    patterns, pass_count = mine_sessions(sessions, Settings())
    assert (pass_count, patterns.start, patterns.end) == (1, 0, 999)
    assert get_pattern_counts(patterns.itemsets.patterns) == {(("/",),): 1000}


def test_sequences_exclude_inferred_views_and_reloads():
    patterns, _ = mine_sessions(
        [make_session(visitor, 10, "aaCab") for visitor in (1, 2)], Settings()
    )
    assert get_pattern_counts(patterns.itemsets.patterns)[parse_visits("abc")] == 2
    assert get_pattern_counts(patterns.sequences.patterns).keys() == set(
        map(parse_visits, ["a", "b", "ab"])
    )
