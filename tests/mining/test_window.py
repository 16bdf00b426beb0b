from random import Random

import pytest
from msgspec.structs import replace

from schemas.settings.pipeline import Settings
from schemas.times import MAX_WATERMARK
from stream.mining import window
from stream.mining.incremental import PatternTracker
from stream.mining.window import WindowMiner
from tests.mining import oracle
from tests.mining.oracle import get_pattern_counts, make_session, parse_visits
from tests.support.slides import SlideRecord, build_slides
from tests.support.state_store import InMemoryStateStore

SLIDE_S = 10


def make_slide(start, *sessions):
    return SlideRecord(start, start + SLIDE_S, list(sessions), [])


def generate_scenario(rng):
    settings = Settings(
        slide_s=SLIDE_S,
        window_s=rng.choice([5, 30, 45, 80]),
        history_s=rng.choice([15, 105, 1000]),
        min_sessions=rng.choice([1, 12, 40]),
        min_support=rng.choice([0.01, 0.25]),
        pattern_budget=rng.choice([6, 2000]),
    )
    slides, start = [], 1000
    for _ in range(30):
        start += SLIDE_S * rng.choice([1, 1, 1, 1, 1, 2, 3, 12])
        times = sorted(rng.choices(range(start, start + SLIDE_S), k=rng.randint(0, 6)))
        slides.append(
            make_slide(start, *(oracle.generate_session(rng, event_time) for event_time in times))
        )
    return settings, slides


def select_window_sessions(slides, end, settings):
    span = -(-settings.window_s // SLIDE_S) * SLIDE_S
    sessions = []
    for current_slide in reversed(slides):
        needs_more_sessions = (
            len(sessions) < settings.min_sessions
            and end - current_slide.start <= settings.history_s
        )
        if end - current_slide.start <= span or needs_more_sessions:
            sessions += current_slide.sessions
    return sessions


@pytest.mark.parametrize("seed", range(30))
def test_the_window_equals_the_oracle_after_any_slides_and_restores(small_history_limits, seed):
    rng = Random(seed)
    settings, slides = generate_scenario(rng)
    miner, tracker, saved = WindowMiner(settings), PatternTracker(settings), InMemoryStateStore()
    for index, current_slide in enumerate(slides[:-1], 1):
        watermark = rng.randint(current_slide.end, slides[index].end - 1)
        miner.process(build_slides([current_slide]), watermark)
        if rng.random() < 0.15:
            miner = saved.restart_stage(miner, WindowMiner(settings))
        if rng.random() < 0.3:
            continue
        end = watermark - watermark % SLIDE_S
        all_sessions = [original for past in slides[:index] for original in past.sessions]
        expected = oracle.compute_expected_counts(
            select_window_sessions(slides[:index], end, settings), all_sessions, settings
        )
        patterns, tracked = miner.mine_patterns(), tracker.update_window(miner.take_snapshot())
        oracle.assert_patterns(patterns, expected, settings)
        assert (tracked.start, tracked.end) == (patterns.start, end)
        for mined, (size, counts) in zip(
            (tracked.itemsets, tracked.sequences), expected, strict=True
        ):
            tracked_counts = get_pattern_counts(mined.patterns)
            assert (mined.records, tracked_counts) == (
                size,
                {pattern_visits: counts[pattern_visits] for pattern_visits in tracked_counts},
            )


@pytest.mark.parametrize("max_sessions", [4, 7, 1000])
def test_batches_reads_restores_and_visitor_hashes_change_nothing(monkeypatch, max_sessions):
    monkeypatch.setattr(window, "MAX_SESSIONS", max_sessions)
    for seed in range(10):
        settings, slides = generate_scenario(Random(seed))
        single_batch = WindowMiner(settings)
        stepped = WindowMiner(settings)
        renamed = WindowMiner(settings)
        saved = InMemoryStateStore()
        single_batch.process(build_slides(slides), slides[-1].end)
        for current_slide in slides:
            stepped.process(build_slides([]), current_slide.start + 3)
            stepped.process(build_slides([]), current_slide.start - 500)
            stepped.take_snapshot()
            stepped.process(build_slides([current_slide]), current_slide.end)
            assert stepped.mine_patterns().itemsets.records <= max_sessions
            stepped = saved.restart_stage(stepped, WindowMiner(settings))
            others = [
                replace(original, visitor=original.visitor * 5 % 8)
                for original in current_slide.sessions
            ]
            renamed.process(
                build_slides([make_slide(current_slide.start, *others)]), current_slide.end
            )
        stepped.process(build_slides([]), MAX_WATERMARK)
        assert single_batch.mine_patterns() == stepped.mine_patterns() == renamed.mine_patterns()
        assert sorted(single_batch.take_changes(full=True)) == sorted(
            stepped.take_changes(full=True)
        )


def test_tracked_patterns_are_updated_and_then_rediscovered():
    """A window of three slides: ab ab ab | cd cd cd."""
    settings = Settings(slide_s=SLIDE_S, window_s=30, min_sessions=1)
    miner, tracker = WindowMiner(settings), PatternTracker(settings)

    def get_tracked_counts():
        return get_pattern_counts(tracker.update_window(miner.take_snapshot()).itemsets.patterns)

    def process_session(start, names):
        miner.process(
            build_slides([make_slide(start, make_session(start, start, names))]), start + SLIDE_S
        )

    for start in (100, 110, 120):
        process_session(start, "ab")
    observed = [get_tracked_counts()]
    for start in (130, 140, 150):
        process_session(start, "cd")
        observed.append(get_tracked_counts())
    assert [counts.get(parse_visits("ab")) for counts in observed] == [3, 2, 1, None]
    assert [counts.get(parse_visits("cd")) for counts in observed] == [None, None, None, 3]


def test_a_snapshot_is_reused_until_the_window_moves_and_is_unaffected_by_later_slides():
    settings = Settings(slide_s=SLIDE_S, window_s=10, min_sessions=1)
    miner = WindowMiner(settings)
    first = make_slide(100, make_session(1, 100, "ab"), make_session(2, 100, "ab"))
    miner.process(build_slides([first]), 110)
    snapshot, expected = miner.take_snapshot(), miner.mine_patterns()
    miner.process(build_slides([]), 119)
    assert miner.take_snapshot(snapshot) is snapshot
    miner.process(build_slides([make_slide(110, make_session(1, 110, "c"))]), 120)
    assert miner.take_snapshot(snapshot).serials == range(2, 3)
    assert PatternTracker(settings).update_window(snapshot) == expected


def test_a_sequence_includes_a_visit_before_the_window():
    miner = WindowMiner(Settings(slide_s=SLIDE_S, window_s=10, min_sessions=1))
    first = make_slide(100, *(make_session(visitor, 100, "a") for visitor in (1, 2, 3)))
    miner.process(
        build_slides(
            [first, make_slide(9000, make_session(1, 9000, "b"), make_session(2, 9000, "b"))]
        ),
        9010,
    )
    patterns = miner.mine_patterns()
    assert (patterns.start, patterns.end) == (9000, 9010)
    assert get_pattern_counts(patterns.itemsets.patterns) == {parse_visits("b"): 2}
    assert get_pattern_counts(patterns.sequences.patterns) == {
        parse_visits(t): 2 for t in ("a", "b", "a b")
    }


def test_state_is_bounded_and_a_checkpoint_writes_only_changes(monkeypatch):
    monkeypatch.setattr(window, "MAX_SESSIONS", 50)
    miner, saved, sizes = WindowMiner(Settings(slide_s=SLIDE_S)), InMemoryStateStore(), []
    for start in range(100_000, 104_000, SLIDE_S):
        miner.process(
            build_slides([make_slide(start, make_session(start, start, [f"/{start}"]))]),
            start + SLIDE_S,
        )
        saved.checkpoint(miner)
        sizes.append(saved.count_bytes())
    assert sizes[-1] < 1.1 * sizes[60]
    miner.process(build_slides([make_slide(104_000, make_session(1, 104_000, "a"))]), 104_010)
    # One slide and one visitor are added, one of each is evicted, and the progress changes.
    assert len(miner.take_changes()) == 5
    miner.process(build_slides([]), 10**12)
    assert {table for table, _, _ in miner.take_changes(full=True)} == {"progress"}
    assert miner.mine_patterns().sequences.records == 0
