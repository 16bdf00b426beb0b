from random import Random

import pytest

from schemas.batches import Activity
from schemas.settings.pipeline import Settings
from schemas.stage_ids import StageId
from schemas.times import MAX_WATERMARK
from stream.mining import window
from stream.pipeline import buffered_aggregators
from stream.pipeline.site_analytics import SiteAnalytics
from tests.support.random_records import make_random_click, make_random_session


def compute_aggregator_state(seed, *, flush_each_batch):
    """Return the final state after random batches, with late sessions and a watermark that may
    regress.
    """
    rng, now = Random(seed), 1000
    settings = Settings(slide_s=10, window_s=30, history_s=60, min_sessions=rng.choice([1, 9]))
    analytics = SiteAnalytics(settings, mine_windows=True)
    for step in range(60):
        now += rng.choice([0, 3, 3, 12, 12, 70, -25])
        times = rng.choices(range(now - 80, now + 10), k=rng.randrange(5))
        sessions = [
            make_random_session(rng, event_time, 5 * step + n) for n, event_time in enumerate(times)
        ]
        analytics.process(Activity.from_records(sessions, [make_random_click(rng, now)]), now)
        if flush_each_batch:
            analytics.flush()
    analytics.process(Activity(), MAX_WATERMARK)
    stages = analytics.get_stages()
    names = StageId.USAGE, StageId.TIMELINE, StageId.WINDOW_MINER
    return [sorted(stages[name].take_changes(full=True)) for name in names]


@pytest.mark.parametrize("seed", range(15))
def test_state_does_not_depend_on_when_the_buffer_is_flushed(monkeypatch, seed):
    monkeypatch.setattr(window, "MAX_SESSIONS", [4, 7, 1000][seed % 3])
    expected = compute_aggregator_state(seed, flush_each_batch=True)
    assert compute_aggregator_state(seed, flush_each_batch=False) == expected
    monkeypatch.setattr(buffered_aggregators, "MAX_BUFFERED_ITEMS", 100)
    assert compute_aggregator_state(seed, flush_each_batch=False) == expected
