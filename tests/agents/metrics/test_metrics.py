import itertools
import subprocess
from concurrent.futures import Executor, Future
from statistics import median
from urllib.parse import quote

import pytest
from msgspec import convert
from prometheus_client.parser import text_string_to_metric_families

from agents.metrics import MetricsExporter, render_metrics_once
from agents.metrics.families import MAX_LABEL_CHARACTERS
from agents.metrics.top_k import StableTopK, select_busiest_sites
from schemas.batches import Activity
from schemas.hits import LineOutcome
from schemas.segments import Segment
from schemas.sessions import Session, View
from schemas.settings.analysis import AnalysisSettings
from schemas.settings.pipeline import Settings
from schemas.stats import LineStats, SessionizerStats
from schemas.times import DAY, HOUR, MINUTE
from stream.pipeline.embedded import EmbeddedPipeline
from stream.pipeline.results import PipelineOverview, SiteOverview
from stream.pipeline.site_analytics import SiteAnalytics
from tests.conftest import ROOT
from tests.support.servers import require_program
from tests.support.traffic import START_TIME, CollectingSink, make_visit, simulate_log, sort_by_time


class ManualExecutor(Executor):
    """A fake background thread. It runs each job immediately, unless `is_paused`."""

    def __init__(self, is_paused=False):
        self.is_paused, self.jobs, self.submit_count = is_paused, [], 0

    def submit(self, function, *arguments):
        self.submit_count += 1
        self.jobs.append((future := Future(), function, arguments))
        if not self.is_paused:
            self.run_jobs()
        return future

    def run_jobs(self):
        while self.jobs:
            future, function, arguments = self.jobs.pop()
            future.set_result(function(*arguments))


def create_exporter_without_cooldown(executor):
    return MetricsExporter(executor, clock=itertools.count(step=DAY).__next__)


def parse_series(text, name=""):
    """Return sample values keyed by metric name and labels, or by labels for the metric `name`."""
    values = {
        (sample.name.removeprefix("clicksift_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text.decode())
        for sample in family.samples
    }
    return {key[1:]: value for key, value in values.items() if key[0] == name} if name else values


def lint_metrics(text):
    subprocess.run([require_program("promtool"), "check", "metrics"], input=text, check=True)


def make_journey_settings(journeys, **settings):
    return Settings(analysis=convert({"journeys": journeys}, AnalysisSettings), **settings)


class HourlySite:
    """The analytics stages of one site, fed one hour of sessions at a time."""

    def __init__(self):
        self.settings = Settings(min_sessions=1)
        self.analysis = SiteAnalytics(self.settings, mine_windows=True)
        self.now = START_TIME - START_TIME % HOUR
        self.visitors = itertools.count()

    def process_hour(self, **visitors_by_path):
        segment = Segment("Linux", "Firefox", "direct", "/")
        paths = [
            path for path, visitor_count in visitors_by_path.items() for _ in range(visitor_count)
        ]
        views = [[View(f"/{page}", self.now) for page in path] for path in paths]
        sessions = [
            Session(next(self.visitors), 0, self.now, segment, session_views)
            for session_views in views
        ]
        self.now += HOUR
        self.analysis.process(Activity.from_records(sessions), self.now)
        site = SiteOverview.from_analytics("shop", SessionizerStats(), self.analysis)
        return PipelineOverview(self.settings, LineStats(), [site])


@pytest.mark.parametrize("sites", [(), (("a.example",), ("b.example", "c.example"))])
def test_known_series_are_there_before_the_first_line(sites):
    settings = make_journey_settings({"buy": "* ; /cart ; * ; /thanks ; *"}, site=sites)
    text = render_metrics_once(
        EmbeddedPipeline(settings, b"key", CollectingSink(), live=True).get_overview(), []
    )
    lint_metrics(text)
    names = [hosts[0] for hosts in sites] or ["unknown"]
    kinds = "drift", "interestingness", "pipeline"
    assert parse_series(text, "alerts_firing") == dict.fromkeys(itertools.product(kinds, names), 0)
    assert parse_series(text, "sessions_total") == {(name,): 0 for name in names}
    assert list(parse_series(text, "journey_steps_total").values()) == [0] * 2 * len(names)
    assert list(parse_series(text, "lines_total").values()) == [0] * len(LineOutcome)
    documentation = (ROOT / "docs" / "metrics.md").read_text()
    metric_names = (
        line.split()[2] for line in text.decode().splitlines() if "TYPE clicksift_" in line
    )
    assert [
        name for name in metric_names if f"`{name.removeprefix('clicksift_')}`" not in documentation
    ] == []


def test_many_sites_journeys_and_hostile_pages_stay_within_the_series_limit():
    hostile = ['/a"} 1\nevil{b="', "/back\\slash", "/{{ .Labels }}$site", "/<script>", "/\u202e"]
    pages = [quote(page) for page in hostile] + [f"/{'long' * 100}{n}" for n in range(6)]
    lines = [
        f"site{site}.example:443 {line}"
        for site, client in itertools.product(range(50), range(4))
        for line in make_visit(client, pages, client=client, interval_s=30, assets=True)
    ]
    journeys = {f"j{n}": f"* ; /a{n} ; * ; /b ; * ; /c ; *" for n in range(20)}
    pipeline = EmbeddedPipeline(
        make_journey_settings(journeys), b"key", CollectingSink(), live=True
    )
    hits = pipeline.parser.process("0", "access.log", "".join(sort_by_time(lines)).encode())
    pipeline.process(hits, START_TIME + HOUR)
    text = render_metrics_once(pipeline.get_overview(), [])
    lint_metrics(text)
    assert 750 < len(parse_series(text)) <= 1_000  # Routes, histograms and funnels add up to 400.
    assert parse_series(text, "omitted_sites") == {(): 30}
    assert parse_series(text, "omitted_journeys")[()] == 20 * 20 - len(
        parse_series(text, "journey_completed")
    )
    assert parse_series(text, "alerts_firing")["pipeline", "(other)"] == 0
    assert len(parse_series(text)) == sum(not line.startswith(b"#") for line in text.splitlines())
    exported = [pattern for _, pattern, _ in parse_series(text, "pattern_support_ratio")]
    assert max(map(len, exported)) == MAX_LABEL_CHARACTERS
    assert not parse_series(text, "evil")


def test_the_patterns_of_a_simulated_shop_seldom_change_and_lie_near_their_baselines():
    pipeline = EmbeddedPipeline(Settings(), b"key", CollectingSink(), live=True)
    exporter = create_exporter_without_cooldown(ManualExecutor())
    hits = pipeline.parser.process("0", "access.log", simulate_log(1, 24, 200))
    exported = []
    for hours_left in range(12, 0, -1):
        pipeline.process(hits, pipeline.parser.confirmed_event_time - hours_left * HOUR)
        hits, text = {}, exporter.render_metrics(pipeline.get_overview(), [])
        exported.append(set(parse_series(text, "pattern_support_ratio")))
    assert all(60 <= len(patterns) <= 80 for patterns in exported)
    assert sum(len(before - after) for before, after in itertools.pairwise(exported)) < 40
    assert max(parse_series(text, "pattern_surprise").values()) > 0.5
    supports, baselines = (
        parse_series(text, f"pattern_{m}_ratio") for m in ("support", "baseline_support")
    )
    assert len(baselines) >= 15
    assert median(abs(supports[pattern] / baselines[pattern] - 1) for pattern in baselines) < 0.15


def test_a_pattern_that_a_fault_removes_keeps_its_series_and_its_exact_measures():
    shop, exporter = HourlySite(), create_exporter_without_cooldown(ManualExecutor())
    for _ in range(5):
        exporter.render_metrics(shop.process_hour(ab=60, a=40), [])
    for buyers in (1, 0, 0):
        text = exporter.render_metrics(
            shop.process_hour(ab=buyers, a=50 - buyers, b=10, cdefghij=40), []
        )
        support, confidence = (
            parse_series(text, f"pattern_{m}_ratio") for m in ("support", "confidence")
        )
        assert support["itemset", "/a + /b", "shop"] == buyers / 100
        assert support["sequence", "/a | /b", "shop"] == buyers / 100
        assert confidence["itemset", "/a + /b", "shop"] == buyers / (10 + buyers)
        assert confidence["sequence", "/a | /b", "shop"] == buyers / 50
    for _ in range(5):
        text = exporter.render_metrics(shop.process_hour(cdefghij=40), [])
    assert ("itemset", "/a + /b", "shop") not in parse_series(text, "pattern_support_ratio")


def test_a_scrape_neither_mines_nor_waits_and_each_window_is_measured_once():
    shop, executor = HourlySite(), ManualExecutor(is_paused=True)
    exporter = create_exporter_without_cooldown(executor)
    for buyers in (30, 10):
        overview = shop.process_hour(ab=buyers, a=40 - buyers)
        assert not parse_series(exporter.render_metrics(overview, []), "pattern_support_ratio")
    for support in (0.75, 0.25, 0.25):
        executor.run_jobs()
        text = exporter.render_metrics(overview, [])
        assert parse_series(text, "pattern_support_ratio")["itemset", "/a + /b", "shop"] == support
    assert executor.submit_count == 2


def test_measurement_cooldown_is_proportional_to_its_cost():
    shop, executor = HourlySite(), ManualExecutor()
    exporter = MetricsExporter(executor, clock=lambda: 0.0)
    for _ in range(6):
        exporter.render_metrics(shop.process_hour(ab=5), [])
    assert executor.submit_count == 2


def test_counter_does_not_decrease_after_a_rollback_to_a_checkpoint():
    exporter, exported = MetricsExporter(ManualExecutor()), []
    for lines in (100, 90, 120):
        text = exporter.render_metrics(
            PipelineOverview(Settings(), LineStats({LineOutcome.PAGE: lines}), []), []
        )
        exported.append(parse_series(text, "lines_total")["page",])
    assert exported == [100, 100, 120]


def test_selected_name_is_replaced_only_when_its_ttl_expires():
    top_k = StableTopK()
    assert top_k.select_top_k("abc", 2, START_TIME) == ["a", "b"]
    assert top_k.select_top_k("cdab", 2, START_TIME + 9 * DAY) == ["a", "b"]
    assert top_k.select_top_k("cdb", 2, START_TIME + 10 * DAY - MINUTE) == ["a", "b"]
    assert top_k.select_top_k("cdb", 2, START_TIME + 10 * DAY) == ["b", "c"]
    assert top_k.select_top_k("", 2, START_TIME + 10 * DAY + HOUR) == ["b", "c"]
    assert top_k.select_top_k("db", 2, START_TIME + 10 * DAY + HOUR) == ["b", "d"]
    assert top_k.select_top_k("db", 1, START_TIME + 10 * DAY + HOUR) == ["b"]


def test_site_is_replaced_only_by_a_much_busier_one():
    assert select_busiest_sites({"a": 10, "b": 50, "c": 20}, 2, ["a", "b"]) == ["a", "b"]
    assert select_busiest_sites({"a": 10, "b": 50, "c": 21}, 2, ["a", "b"]) == ["b", "c"]
