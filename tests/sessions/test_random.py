"""The sessionizer on random hits: against an oracle, and under any batching or checkpointing."""

from collections import Counter
from random import Random

import numpy as np
import pytest

from schemas.display_model import DisplayModel, ViewLikelihood
from schemas.hits import HIT_DTYPE, HitFlag, Hits, LineOutcome
from schemas.settings.pipeline import Settings
from schemas.site_profile import NavigationModel, SiteProfile
from schemas.sitemap import SiteMapLink
from schemas.times import MAX_WATERMARK
from stream.sessions import kernel_config, sessionizer, visit_store
from stream.sessions.sessionizer import Sessionizer
from tests.sessions import oracle
from tests.support.state_store import InMemoryStateStore
from tests.support.traffic import HOST

PAGES = ["/", "/a", "/b", "/c", "/login", "/set", "/nav", "/beacon", "/style"]
DICTIONARY = ["", HOST, "search.example", "Mac", "Safari", *PAGES]
TIMEOUT_S = 40
FRAMES = {
    "/set": [SiteMapLink({"nav": "/nav", "main": "/a"}, "frame")],
    "/nav": [SiteMapLink({"main": "/b"}), SiteMapLink({"top": "/c"})],
}


def generate_requests(rng, count):
    event_time, current_pages, clients = 1000, {}, rng.choice([1, 3, 200])
    for sequence_number in range(count):
        event_time += rng.choice([0, 0, 1, 3, 9])
        client, page = rng.randint(1, clients), rng.choice(PAGES)
        referrer = rng.choice(
            [current_pages.get(client), current_pages.get(client), None, "", *PAGES[:2]]
        )
        current_pages[client] = page
        yield oracle.OracleRequest(
            event_time, sequence_number, client, page, referrer, rng.random() < 0.2
        )


def build_hits(requests):
    rows = np.zeros(len(requests), HIT_DTYPE)
    for row, request in zip(rows, requests, strict=True):
        row["event_time"], row["sequence_number"], row["client_hash"] = request[:3]
        row["target"] = DICTIONARY.index(request.page)
        row["device"], row["browser"] = DICTIONARY.index("Mac"), DICTIONARY.index("Safari")
        row["referrer_host"] = DICTIONARY.index(
            "search.example" if request.referrer is None else HOST
        )
        row["referrer_page"] = DICTIONARY.index(request.referrer or "")
        row["status"] = 304 if request.is_revalidated else 200
    return Hits(rows, DICTIONARY)


def make_mixed_hits(rng, count):
    """Return random hits of all request types, half of the time with visitor ids."""
    hits = build_hits(list(generate_requests(rng, count)))
    has_ids = rng.random() < 0.5
    for row in hits.rows:
        row["kind"] = rng.choice([0, 0, 0, 0, 1, 2, 3, 4])
        row["status"] = (
            rng.choice([404, 403]) if row["kind"] == LineOutcome.ERROR else row["status"]
        )
        row["flags"] = rng.choice([HitFlag.PAGE_PATH, HitFlag.POST, 0]) | (rng.random() < 0.01) * 8
        row["flags"] |= rng.choice([0, HitFlag.PAGE_FETCH]) * (row["kind"] == LineOutcome.API)
        row["user_agent_hash"] = 1 + row["client_hash"] % 3
        row["identity_hash"] = has_ids * rng.choice(
            [0, row["client_hash"] << 9, rng.randint(1, 4) << 20]
        )
    return hits


def make_random_profile(rng):
    navigation = NavigationModel(
        repeat_is_click=True, has_dwell_time=True, max_backtrack_depth=rng.choice([1, 20])
    )
    display = DisplayModel(
        has_soft_navigation=rng.random() < 0.5,
        has_cached_entries=rng.random() < 0.2,
        prefetches_pages=rng.random() < 0.3,
        view_likelihoods={"/*": rng.choice(list(ViewLikelihood))},
        poll_intervals_s={"/nav": 9},
    )
    return SiteProfile(
        hosts=(HOST,),
        display=display,
        cached_asset="/style",
        beacon_paths=("/beacon",),
        navigation=navigation,
        proxy_address_hashes=rng.choice([(), (), (0,)]),
    )


def normalize_output(batches):
    sessions = sorted(
        (s for item in batches for s in item.sessions), key=lambda s: (s.sequence_number, s.visitor)
    )
    return sessions, Counter(click for item in batches for click in item.clicks)


def list_reports(batches):
    return sorted(row.tobytes() for batch in batches for row in batch.reports.rows)


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize(
    ("method", "is_shared", "identify"),
    [
        ("timeout", False, lambda visit, _: [visit]),
        ("referrer", False, oracle.split_by_referrer),
        ("auto", False, oracle.split_automatically),
        ("auto", True, oracle.split_into_unambiguous_chains),
    ],
)
def test_sessions_and_clicks_match_the_oracle(seed, method, is_shared, identify):
    requests = list(generate_requests(Random(seed), 80 if is_shared else 400))
    stage = Sessionizer(Settings(sessions=method, timeout_s=TIMEOUT_S, keep_robots=True))
    activity = stage.process(
        build_hits(requests),
        [SiteProfile(hosts=(HOST,), proxy_address_hashes=(0,) * is_shared)],
        MAX_WATERMARK,
    )
    oracle_visits = oracle.group_into_visits(requests, TIMEOUT_S)
    expected = sorted(history for visit in oracle_visits for history in identify(visit, TIMEOUT_S))
    sessions, _ = normalize_output([activity])
    logged = [
        [(view.event_time, view.page) for view in s.views if not view.is_inferred] for s in sessions
    ]
    assert logged == [[(request.event_time, request.page) for request in item] for item in expected]
    clicks = Counter(
        (c.event_time, c.page, c.is_first_view, c.linked_from)
        for c in activity.clicks
        if not c.retracted_at
    )
    assert clicks == Counter(
        click for visit in oracle_visits for click in oracle.iter_clicks(visit, is_shared)
    )


@pytest.mark.parametrize("seed", range(40))
def test_batching_restarts_and_small_buffers_do_not_change_the_output(seed, monkeypatch):
    monkeypatch.setattr(kernel_config, "MAX_VISIT_REQUESTS", 15)
    rng = Random(seed)
    hits, profiles = make_mixed_hits(rng, 500), [make_random_profile(rng)]
    settings = Settings(timeout_s=TIMEOUT_S, site_map=rng.choice([{}, FRAMES]))
    reference = Sessionizer(settings)
    reference_output = reference.process(hits, profiles, MAX_WATERMARK)
    expected = normalize_output([reference_output])

    for name in "MAX_UNUSED_STRINGS", "MAX_UNUSED_EVENTS", "CHUNK_EVENTS", "CHUNK_VISITS":
        monkeypatch.setattr(visit_store, name, 5)
    monkeypatch.setattr(sessionizer, "CHUNK_HITS", 5)
    stage, store, batches = Sessionizer(settings), InMemoryStateStore(), []
    while len(hits):
        size = rng.choice([1, 5, 60])
        batch, hits = hits[:size], hits[size:]
        batches.append(
            stage.process(
                batch, profiles, int(hits.rows["event_time"][0]) if len(hits) else MAX_WATERMARK
            )
        )
        profiles, action = [], rng.choice(["restart", "save", "save partly", "continue"])
        if action == "restart":
            stage = store.restart_stage(stage, Sessionizer(settings))
        elif action != "continue":
            store.apply_changes(
                stage.take_changes() if action == "save" else stage.take_oldest_changes(2)
            )
    assert normalize_output(batches) == expected
    assert list_reports(batches) == list_reports([reference_output])
    store.checkpoint(stage)
    assert "visits" not in {table for table, _ in store.entries}


@pytest.mark.parametrize("seed", range(10))
def test_late_requests_are_inserted_in_time_order(seed):
    rng = Random(seed)
    requests = [request._replace(client=1) for request in generate_requests(rng, 30)]
    stage = Sessionizer(Settings(sessions="timeout", keep_robots=True))
    for request in rng.sample(requests, len(requests)):
        stage.process(build_hits([request]), [], request.event_time)
    (session,) = stage.process(build_hits([]), [], MAX_WATERMARK).sessions
    logged = [(view.event_time, view.page) for view in session.views if not view.is_inferred]
    assert logged == [(request.event_time, request.page) for request in requests]


def test_aliases_of_a_visit_are_limited():
    with_id = [oracle.OracleRequest(1000, n, n + 1, "/", None, False) for n in range(101)]
    without = [oracle.OracleRequest(1001, 200 + n, n, "/a", "/", False) for n in (1, 2)]
    hits = build_hits(with_id + without)
    hits.rows["identity_hash"][: len(with_id)] = 999
    stage = Sessionizer(Settings(keep_robots=True))
    sessions, _ = normalize_output(
        [stage.process(hits, [SiteProfile(hosts=(HOST,))], MAX_WATERMARK)]
    )
    assert [(item.visitor, len(item.views)) for item in sessions] == [(999, 102), (1, 1)]
