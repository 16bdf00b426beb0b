"""The look-ups of `HitsByClient`, against quadratic searches over plain records."""

from random import Random
from typing import NamedTuple

import numpy as np
import pytest

from stream.core.reorder import sort_hits
from stream.profiling.hits_by_client import NO_HIT, HitsByClient
from tests.support.traffic import HOST, START_TIME, make_line, parse_hits

PAGES = ("/", "/a", "/b", "/c")


class PlainHit(NamedTuple):
    offset_s: int
    client: int
    target: str
    referrer: str


@pytest.fixture(params=range(10))
def sample(request):
    """Return random hits as `HitsByClient`, and as records in the order that it documents."""
    rng = Random(request.param)
    records = [
        PlainHit(offset_s, rng.randrange(8), rng.choice([*PAGES, "/a.css"]), rng.choice(PAGES))
        for offset_s in range(0, 300, 3)
    ]
    lines = [make_line(r.offset_s, r.target, r.referrer, client=r.client) for r in records]
    hits = HitsByClient.from_hits(sort_hits(parse_hits(lines))).mask_external_referrers((HOST,))
    clients = list(dict.fromkeys(record.client for record in records))
    return hits, sorted(records, key=lambda record: clients.index(record.client))


def test_hits_are_grouped_by_client_in_order_of_first_hit(sample):
    hits, records = sample
    assert (hits.event_time - START_TIME).tolist() == [record.offset_s for record in records]
    assert hits.decode_strings(hits.target) == [record.target for record in records]
    assert len(hits) == len({record.client for record in records})


def test_the_previous_match_is_the_latest_of_the_same_client(sample):
    hits, records = sample
    expected = [
        max(
            (
                index
                for index, earlier in enumerate(records[:end])
                if (earlier.client, earlier.target) == (record.client, record.referrer)
            ),
            default=NO_HIT,
        )
        for end, record in enumerate(records)
    ]
    assert hits.find_previous_match(hits.is_page, hits.target, hits.referrer).tolist() == expected


@pytest.mark.parametrize("selected_count", [0, 3])
def test_selecting_clients_keeps_all_their_hits(sample, selected_count):
    hits, records = sample
    clients = list(dict.fromkeys(record.client for record in records))[:selected_count]
    selected = hits.select_clients(np.arange(len(hits)) < selected_count)
    expected = [record.offset_s for record in records if record.client in clients]
    assert (selected.event_time - START_TIME).tolist() == expected
