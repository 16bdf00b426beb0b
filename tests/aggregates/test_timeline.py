import random
from collections import Counter

import pytest

from schemas.segments import Segment
from schemas.sessions import Session, View
from schemas.times import HOUR
from stream.aggregates import timeline
from stream.aggregates.timeline import TimelineAggregator
from tests.support.slides import SlideRecord, build_slides
from tests.support.state_store import InMemoryStateStore


def generate_slides():
    """Yield one-hour slides. A session's sequence number also appears in its page names."""
    rng = random.Random(1)
    for start in range(0, 100 * HOUR, HOUR):
        sessions = []
        for serial in range(10 * start // HOUR, 10 * start // HOUR + 10):
            event_time = start - rng.randrange(2 * HOUR)
            views = [View(f"/{serial}/{n}", event_time) for n in range(rng.choice([1, 2, 150]))]
            segment = Segment("Mac", "Safari", "direct", "/")
            sessions.append(Session(rng.randrange(200), serial, start, segment, views))
        yield SlideRecord(start, start + HOUR, sessions, [])


def run_stage(create_stage, with_restarts=False):
    stage, store = create_stage(), InMemoryStateStore()
    for slide in generate_slides():
        stage.process(build_slides([slide]), slide.end)
        stage = store.restart_stage(stage, create_stage()) if with_restarts else stage
    return stage


@pytest.mark.parametrize("with_restarts", [False, True])
def test_the_timeline_keeps_exact_counts_of_the_latest_intervals(monkeypatch, with_restarts):
    monkeypatch.setattr(timeline, "MAX_BUCKETS", 20)
    starts = [session.start_time for slide in generate_slides() for session in slide.sessions]
    for step, counts in run_stage(TimelineAggregator, with_restarts).copy_counts().items():
        expected = sorted(Counter(event_time - event_time % step for event_time in starts).items())[
            -20:
        ]
        assert (
            sorted((event_time, sessions) for event_time, (sessions, _) in counts.items())
            == expected
        )
