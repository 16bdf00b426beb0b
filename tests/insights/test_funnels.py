"""Funnel discovery, and its counts against a direct scan of each session."""

import random

import pytest

from schemas.batches import Sessions
from schemas.routes import RouteRules
from stream.insights import session_table
from stream.insights.funnels import discover_funnels, find_reaching_sessions, recount_funnels
from stream.insights.session_table import collect_table
from stream.routes.router import Router
from tests.support.analytics import make_sessions

ROUTER = Router(RouteRules(), ["/p/{id}"])


def build_table(*groups):
    return collect_table([Sessions.from_records(make_sessions(*groups))], ROUTER)


@pytest.mark.parametrize("seed", range(5))
def test_a_step_is_reached_if_the_steps_so_far_are_a_subsequence(seed):
    rng = random.Random(seed)
    paths = [rng.choices("abcd", k=rng.randint(1, 9)) for _ in range(100)]
    steps = rng.choices("abcd", k=4)

    def contains_prefix(path, length):
        remaining = iter(path)
        return all(step in remaining for step in steps[:length])

    table = build_table(*((1, " ".join(path)) for path in paths))
    reached = find_reaching_sessions(table, [f"/{step}" for step in steps])
    assert [sessions.tolist() for sessions in reached] == [
        [n for n, path in enumerate(paths) if contains_prefix(path, length)]
        for length in range(1, 5)
    ]


def test_a_chain_is_a_funnel_in_any_language_and_optional_steps_are_left_out():
    groups = [
        (60, "p/1"),
        (20, "list p/2 korb"),
        (10, "p/3 korb kasse"),
        (10, "list p/4 korb kasse ende"),
    ]
    (funnel,) = discover_funnels(build_table(*groups, (10, "p/5 hilfe korb kasse ende")))
    assert funnel.steps == ("/p/{id}", "/korb", "/kasse", "/ende")
    assert funnel.sessions == (110, 50, 30, 20)


def test_a_tree_of_pages_has_no_funnel():
    paths = [f"/ s{a} s{a}{b} s{a}{b}{c}" for a in "xyz" for b in "xyz" for c in "xyz"]
    assert not discover_funnels(build_table(*((10, path) for path in paths)))


def test_counts_are_exact_when_the_table_is_a_sample(monkeypatch):
    monkeypatch.setattr(session_table, "MAX_SESSIONS", 150)
    sessions = Sessions.from_records(make_sessions((301, "cart"), (101, "cart thanks")))
    batches = [sessions[start : start + 7] for start in range(0, len(sessions), 7)]
    table = collect_table(batches, ROUTER)
    assert table.sessions.rows["visitor"].tolist() == list(range(0, 402, 4))
    assert recount_funnels(discover_funnels(table), table, batches)[0].sessions == (402, 101)
