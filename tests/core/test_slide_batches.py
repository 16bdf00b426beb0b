"""Columnar batches behave like lists of their records, and so do the slides built from them."""

from collections import Counter, defaultdict
from random import Random

import numpy as np
import pytest
from msgspec import msgpack, structs

from schemas.batches import Activity, Clicks, Sessions
from schemas.settings.pipeline import Settings
from schemas.times import MAX_WATERMARK, MIN_WATERMARK
from stream.core.slides import SlideAssigner
from tests.support.random_records import make_random_click, make_random_session
from tests.support.slides import build_slides, split_slides
from tests.support.state_store import InMemoryStateStore

SLIDE_S = 10


@pytest.mark.parametrize(
    ("batch_type", "make_record"), [(Sessions, make_random_session), (Clicks, make_random_click)]
)
def test_a_batch_is_sliced_joined_and_serialized_like_a_list(batch_type, make_record):
    for seed in range(60):
        rng = Random(seed)
        lists = [[make_record(rng, 1000) for _ in range(rng.randrange(6))] for _ in range(4)]
        lists = lists[: rng.randrange(5)]
        records = [item for part in lists for item in part]
        batch = batch_type.join([batch_type.from_records(part) for part in lists])
        assert (list(batch), len(batch), bool(batch)) == (records, len(records), bool(records))
        assert batch.dictionary[0] == "" and len(set(batch.dictionary)) == len(batch.dictionary)
        selection = slice(*(rng.choice([None, *range(-8, 12)]) for _ in range(2)))
        assert list(batch[selection]) == records[selection]
        rows = rng.choices(range(len(records)), k=len(records) // 2)
        selected, expected = batch[np.array(rows, np.int64)].compact(), [records[n] for n in rows]
        assert list(msgpack.decode(msgpack.encode(selected), type=batch_type)) == expected
        assert selected.dictionary[0] == "" and sorted(selected.dictionary) == sorted(
            batch_type.from_records(expected).dictionary
        )


class SlideAssignerOracle:
    def __init__(self):
        self.open_from, self.open_slides = MIN_WATERMARK, defaultdict(lambda: ([], Counter()))

    def process(self, sessions, clicks, watermark):
        for session in sessions:
            self._get_slide(session.close_time)[0].append(session)
        for click in clicks:
            self._get_slide(click.retracted_at or click.event_time)[1][click] += 1
        if watermark != MAX_WATERMARK:
            self.open_from = max(self.open_from, watermark - watermark % SLIDE_S)
        for start in sorted(self.open_slides):
            if start + SLIDE_S <= watermark:
                sessions, clicks = self.open_slides.pop(start)
                sessions.sort(
                    key=lambda session: (
                        session.close_time,
                        session.start_time,
                        session.sequence_number,
                    )
                )
                yield start, start + SLIDE_S, sessions, clicks, start >= self.open_from

    def _get_slide(self, event_time):
        return self.open_slides[max(event_time - event_time % SLIDE_S, self.open_from)]


@pytest.mark.parametrize("seed", range(40))
def test_slides_equal_the_oracle_after_late_activity_and_restores(seed):
    rng, settings = Random(seed), Settings(slide_s=SLIDE_S)
    assigner, oracle, saved, now = (
        SlideAssigner(settings),
        SlideAssignerOracle(),
        InMemoryStateStore(),
        1000,
    )
    sequence_numbers = iter(rng.sample(range(1000), 1000))
    for remaining in reversed(range(30)):
        now += rng.choice([0, 1, 3, 3, 12, 70, -25])
        times = [rng.choices(range(now - 15, now + 30), k=rng.randrange(5)) for _ in "sc"]
        sessions = [
            make_random_session(rng, event_time, next(sequence_numbers)) for event_time in times[0]
        ]
        clicks, watermark = (
            [make_random_click(rng, event_time) for event_time in times[1]],
            now if remaining else MAX_WATERMARK,
        )
        slides = split_slides(assigner.process(Activity.from_records(sessions, clicks), watermark))
        actual = [(s.start, s.end, s.sessions, Counter(s.clicks), s.is_partial) for s in slides]
        assert actual == list(oracle.process(sessions, clicks, watermark))
        assert split_slides(build_slides(slides)) == slides
        if rng.random() < 0.3:
            assigner = saved.restart_stage(assigner, SlideAssigner(settings))
    assert {table for table, _, _ in assigner.take_changes(full=True)} == {"progress"}


def test_sessions_with_equal_sequence_numbers_are_emitted_in_a_fixed_order():
    session = make_random_session(Random(0), 1000, 7)
    both = [session, structs.replace(session, visitor=session.visitor + 1)]
    for closed in (both, both[::-1]):
        slides = SlideAssigner(Settings(slide_s=SLIDE_S)).process(
            Activity.from_records(closed), MAX_WATERMARK
        )
        assert list(slides.sessions) == both
