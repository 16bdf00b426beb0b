from random import Random

import pytest
from msgspec import structs
from msgspec.msgpack import encode

from agents.metrics import render_metrics_once
from clicksift.results.collection import collect_results
from clicksift.results.source import ResultSource
from schemas.batches import Activity
from schemas.patterns import Funnel, FunnelStep
from schemas.times import DAY, MAX_WATERMARK
from stream.migrations.migration import Migration
from stream.migrations.v1_schema import SCHEMA
from stream.migrations.v2.mining import register_steps
from stream.mining import journeys
from stream.mining.journeys import JourneyCounter
from stream.pipeline.site_analytics import SiteAnalytics
from tests.mining import oracle
from tests.support.analytics import (
    T0,
    compute_site_results,
    make_overview,
    make_session,
    make_sessions,
    parse_settings,
)
from tests.support.commands import parse_json_lines, run_clicksift
from tests.support.slides import SlideRecord, build_slides
from tests.support.state_store import InMemoryStateStore
from tests.support.traffic import HOST, make_visit, sort_by_time

BUY_JOURNEY_TOML = '[analysis.journeys]\nbuy = "* ; /a | * | /b ; * , /c ; *"\n'
JOURNEYS_AND_QUERIES_TOML = f"""
window = "7d"
{BUY_JOURNEY_TOML}
sent = ["* ; referrer=x.example | /a ; *", "^ * ; /d | /d2 ; *"]
[[analysis.queries]]
name = "named"
templates = ["buy"]
max_gap = "40s"
[[analysis.queries]]
name = "read"
kind = "itemsets"
fields = ["page", "referrer"]
episodes = {{method = "reference-length", keep = "media-only"}}
"""


def generate_sessions(rng, count=240):
    def generate_path():
        pages = rng.choices(["a", "b", "c", "d", "d2"], k=rng.randint(1, 4))
        return " ".join(f"{page}:{rng.choice([5, 30, 90])}" for page in pages)

    sources = ["direct", "x.example"]
    return [
        make_session(rng.randrange(30), generate_path(), 100 * n, rng.choice(sources))
        for n in range(count)
    ]


@pytest.mark.parametrize("seed", range(25))
def test_funnels_equal_the_oracle(seed):
    rng = Random(seed)
    texts = [oracle.generate_template(rng) + ";?", oracle.generate_template(rng, negated=True)]
    texts = ["".join(f"/{c}" if c.isalpha() else c for c in text) for text in texts]
    settings = parse_settings(f"history = '1h'\n[analysis.journeys]\nj = {texts}")
    sessions = generate_sessions(rng, 30)
    sessions = [structs.replace(each, visitor=each.visitor % 12) for each in sessions]
    (_, elements, separators), negated = settings.analysis.parse_templates(["j"])
    histories = [
        oracle.build_history([each for each in sessions if each.visitor == visitor], settings)
        for visitor in {each.visitor for each in sessions}
    ]
    not_negated = [
        history for history in histories if not oracle.matches_template(*negated[1:], history)
    ]
    (funnel,) = compute_site_results(sessions, settings).funnels
    assert funnel.visitors == len(histories)
    assert funnel.completed == sum(
        oracle.matches_template(elements, separators, each) for each in not_negated
    )
    assert [step.visitors for step in funnel.steps] == [
        sum(
            oracle.matches_template((*elements[: index + 1], "*"), (*separators[:index], ";"), h)
            for h in not_negated
        )
        for index, element in enumerate(elements)
        if element != "*"
    ]


def test_a_journey_skips_fields_that_it_does_not_name():
    settings = parse_settings('[analysis.journeys]\nj = "referrer=ads.* | ? , /b"')
    sessions = [
        make_session(1, "a", source="ads.example"),
        make_session(2, "a"),
        make_session(1, "b", offset_s=5000),
    ]
    (funnel,) = compute_site_results(sessions, settings).funnels
    assert ([step.visitors for step in funnel.steps], funnel.completed) == ([1, 1, 1], 1)


def test_each_session_is_a_trial_of_the_steps_that_it_could_take():
    stage = JourneyCounter(parse_settings(BUY_JOURNEY_TOML))

    def count_trials(*sessions):
        (counts,) = stage.process(build_slides([SlideRecord(T0, T0 + 300, list(sessions), [])]), T0)
        return [(count.trial_count, count.success_count) for count in counts]

    assert count_trials(make_session(1, "a x b"), make_session(2, "a"), make_session(3, "b")) == [
        (3, 2),
        (2, 1),
        (1, 0),
    ]
    assert count_trials(make_session(1, "c"), make_session(2, "b")) == [(2, 0), (0, 0), (1, 1)]


def get_site_results(analysis, settings, sessions=None):
    site = collect_results(
        ResultSource(
            make_overview(analysis, settings),
            lambda key: [],
            sessions or (lambda key: []),
            uses_window=not sessions,
        )
    ).sites[0]
    return site.funnels, site.query_results, site.pages, site.transitions


@pytest.mark.parametrize("seed", range(3))
def test_window_results_equal_batch_results_across_batches_restores_and_hashes(seed):
    settings, sessions = parse_settings(JOURNEYS_AND_QUERIES_TOML), generate_sessions(Random(seed))
    batch_analysis = SiteAnalytics(settings, mine_windows=False)
    out = batch_analysis.process(Activity.from_records(sessions), MAX_WATERMARK).sessions
    window_analysis = SiteAnalytics(settings, mine_windows=True)
    saved = {name: InMemoryStateStore() for name in batch_analysis.get_stages()}
    for first in range(0, len(sessions), 19):
        batch = [
            structs.replace(s, visitor=-s.visitor * 7 % 31) for s in sessions[first : first + 19]
        ]
        window_analysis.process(Activity.from_records(batch), batch[-1].close_time)
        old = window_analysis.get_stages()
        window_analysis = SiteAnalytics(settings, mine_windows=True)
        for name, stage in window_analysis.get_stages().items():
            saved[name].restart_stage(old[name], stage)
    window_analysis.process(Activity(), MAX_WATERMARK)
    expected = get_site_results(batch_analysis, settings, lambda key: [out])
    assert get_site_results(window_analysis, settings) == expected
    assert all(answer.mined.patterns for answer in expected[1])


def test_a_changed_journey_is_reset_and_state_is_bounded(monkeypatch):
    monkeypatch.setattr(journeys, "MAX_VISITORS", 10)
    stage, saved = JourneyCounter(parse_settings(BUY_JOURNEY_TOML)), InMemoryStateStore()
    stage.process(build_slides([SlideRecord(T0, T0 + 300, make_sessions((50, "a b")), [])]), T0)
    assert stage.get_funnels()[0].steps[1].visitors == 50
    stage = saved.restart_stage(
        stage, JourneyCounter(parse_settings(BUY_JOURNEY_TOML.replace("/c", "/d")))
    )
    assert sum(table == "histories" for table, _ in saved.entries) == 10
    stage.process(build_slides([SlideRecord(T0, T0 + 300, [make_session(49, "d")], [])]), T0)
    assert [step.visitors for step in stage.get_funnels()[0].steps] == [1, 1, 1]
    stage.process(build_slides([]), T0 + 31 * DAY)
    assert "histories" not in {table for table, _, _ in stage.take_changes(full=True)}


def test_version_1_counts_are_kept_for_an_unchanged_journey():
    definition = "[Template(negated=False, elements=('/a', '/b'), separators=('|',))]"
    counts = {"reached": [5, 3], "chances": [6, 5], "taken": [5, 3], "visitors": 6, "completed": 2}
    counts |= {"definition": definition, "since": 0}
    entries = [
        (
            "journeys",
            "counts",
            encode("j"),
            encode(counts),
        ),
        ("journeys", "marks", encode("sessions"), encode(6)),
    ]
    migration = Migration(SCHEMA)
    register_steps(migration)
    stage = JourneyCounter(parse_settings('[analysis.journeys]\nj = "/a | /b"'))
    stage.restore(entry[1:] for entry in migration.migrate_entries(entries))
    steps = [FunnelStep("/a", 5, 6, 5), FunnelStep("/b", 3, 5, 3)]
    assert stage.get_funnels() == [Funnel("j", 6, steps, 2)]


def test_journeys_are_exported_as_metrics():
    settings = parse_settings(BUY_JOURNEY_TOML)
    analysis = SiteAnalytics(settings, mine_windows=True)
    analysis.process(Activity.from_records(make_sessions((3, "a b"), (2, "a"))), MAX_WATERMARK)
    lines = render_metrics_once(make_overview(analysis, settings), []).decode().splitlines()
    labels = '{item="/b",journey="buy",site="shop.example",step="2"}'
    assert f"clicksift_journey_visitors{labels} 3.0" in lines
    assert f"clicksift_journey_chances_total{labels} 5.0" in lines
    assert f"clicksift_journey_steps_total{labels} 3.0" in lines


def test_a_campaign_query_spans_several_visits(tmp_path):
    lines = []
    for client in range(9):
        landing = "/index.html?utm_campaign=<b>spring" if client < 4 else "/"
        lines += make_visit(client, [landing, "/offer"], client=client)
        lines += make_visit(9000 + client, ["/buy"], client=client)
    (tmp_path / "log").write_text("".join(sort_by_time(lines)))
    (tmp_path / "toml").write_text("""
        page_keys = ["utm_campaign"]
        [[analysis.queries]]
        name = "spring"
        fields = ["campaign", "page"]
        templates = ["campaign=*spring ; * , ?"]
        prune = "full"
        min_length = 4
    """)
    flags = ["--config", tmp_path / "toml", "--site", HOST, "--keep-robots"]
    run_clicksift("analyze", tmp_path / "log", "--out", tmp_path, *flags)
    patterns = parse_json_lines((tmp_path / "patterns.jsonl").read_text())
    assert [(p["visits"], p["count"]) for p in patterns if p.get("query") == "spring"] == [
        ([["campaign=<b>spring", "/", "/offer"], ["/buy"]], 4)
    ]
    assert "utm_" not in (tmp_path / "sessions.jsonl").read_text()
    assert "campaign=\\u003cb>spring" in (report := (tmp_path / "report.html").read_text())
    assert "<b>spring" not in report
