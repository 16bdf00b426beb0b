from random import Random

from msgspec import structs

from schemas.batches import Clicks, Sessions
from schemas.segments import view_segments
from tests.support.random_records import make_random_click, make_random_session


def test_segment_view_has_the_dimensions_in_field_order():
    rng = Random(1)
    clicks = Clicks.from_records(make_random_click(rng, 100) for _ in range(20))
    sessions = Sessions.from_records(make_random_session(rng, 100) for _ in range(20))
    for batch in clicks, sessions:
        actual = [
            tuple(batch.dictionary[code] for code in codes) for codes in view_segments(batch.rows)
        ]
        assert actual == [structs.astuple(record.segment) for record in batch]
