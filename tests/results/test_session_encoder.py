from random import Random

import pytest
from msgspec import json, structs

from clicksift.results.session_encoder import encode_session_lines
from schemas.batches import Sessions
from schemas.hits import HttpMethod
from schemas.requests import RequestKind
from schemas.sessions import SessionRequest
from schemas.times import DAY, to_datetime
from tests.support.random_records import PAGES, make_random_session

RESPONSES = [
    (200, HttpMethod.POST, RequestKind.ACTION),
    (502, HttpMethod.DELETE, RequestKind.ACTION),
    (404, HttpMethod.GET, RequestKind.SCRIPT),
]


def build_expected_record(site, session):
    views = [
        {"page": view.page, "route": view.route}
        | {"at": to_datetime(view.event_time)}
        | {"navigation": "soft" if view.is_soft else "back" if view.is_inferred else "load"}
        | {"inferred": view.is_inferred}
        | ({"files": view.files} if view.files else {})
        for view in session.views
    ]
    visitor = f"{session.visitor:016x}"
    session_id = f"{visitor}-{session.start_time:x}-{session.sequence_number & 0xFFFF:04x}"
    times = {"start": to_datetime(session.start_time), "end": to_datetime(session.end_time)}
    requests = {
        "actions": [
            build_request_record(r) for r in session.requests if r.kind == RequestKind.ACTION
        ],
        "errors": [build_request_record(r) for r in session.requests if r.status >= 400],
    }
    segment = {k: v or None for k, v in structs.asdict(session.segment).items() if k != "entry"}
    identity = {"site": site, "id": session_id, "visitor": visitor}
    return {**identity, **times, **segment, **requests, "views": views}


def build_request_record(request):
    return {
        "method": HttpMethod(request.method).name,
        "route": request.route,
        "status": request.status,
        "at": to_datetime(request.event_time),
    }


def add_random_requests(rng, session, paths):
    requests = [
        SessionRequest(session.start_time + index, path, path + "/{id}", None, *response)
        for index, path in enumerate(rng.choices(paths, k=rng.choice([0, 0, 1, 3])))
        for response in [rng.choice(RESPONSES)]
    ]
    return structs.replace(session, requests=tuple(requests))


@pytest.mark.parametrize("seed", range(40))
def test_the_lines_are_those_of_a_json_encoder(seed):
    rng, site = Random(seed), 'é"%b.example'
    pages = [*PAGES, "/%s\x00\x1f\u2028😀", "/" + "long" * 500]
    times = [90, 100, DAY + 30, 2**28 + 40, 1_709_251_230, 2**32 + 40, rng.randrange(90, 2**35)]
    sessions = [
        make_random_session(rng, rng.choice(times), rng.randrange(2**62), pages)
        for _ in range(rng.choice([1, 2, 30]))
    ]
    sessions = [add_random_requests(rng, session, pages) for session in sessions]
    expected = json.Encoder().encode_lines(
        [build_expected_record(site, session) for session in sessions]
    )
    assert bytes(encode_session_lines(site, Sessions.from_records(sessions))) == expected
