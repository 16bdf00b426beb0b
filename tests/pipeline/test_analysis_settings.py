import re
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec import msgpack

from schemas.errors import UserError
from schemas.settings import analysis
from schemas.settings.pipeline import Settings
from stream.pipeline.site_analytics import SiteAnalytics
from tests.support.analytics import parse_settings
from tests.support.traffic import make_visit

QUERY = '[[analysis.queries]]\nname = "q"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (QUERY + 'templates = "/a || /b"', "query 'q': column 5 of the template"),
        (QUERY + 'templates = "cart"', "'cart' is no page"),
        (QUERY + 'templates = "device=Mac | /a"', "add it to `fields`"),
        (QUERY + 'templates = "?;?;?;?;?;?"', "raise `max_length`"),
        (QUERY + 'kind = "itemsets"\nmax_gap = "1m"', "no templates or gaps"),
        (QUERY + 'min_gap = "2m"\nmax_gap = "1m"', "`min_gap` exceeds"),
        (QUERY + "max_length = 11", "<= 10"),
        (QUERY + "generalise = [{level = 1, absolute = 5}]", "set one of"),
        (
            QUERY + 'fields = "device"\ngeneralise = [{field = "device", level = 1}]',
            "concepts.device",
        ),
        (QUERY + 'episodes = {method = "time-window", keep = "media-only"}', "media-only needs"),
        (QUERY + 'include.source = "site-map"', "needs a site map"),
        (QUERY + QUERY, "the same name"),
        ('[analysis.journeys]\nj = ["/a", "/b"]', "journey 'j': it needs exactly one"),
        ('[analysis.concepts.page]\na = ["b"]\nb = ["a"]', "contains itself"),
        ("[analysis.content]\ngroups = 4", "site map with text"),
        ('[analysis.content]\nlabels = {a = ["/a"]}', "two or more"),
    ],
)
def test_invalid_settings_raise_a_specific_error(monkeypatch, text, message):
    monkeypatch.setattr(analysis, "find_spec", bool)
    with pytest.raises(UserError, match=message):
        SiteAnalytics(parse_settings(text), mine_windows=False)


@pytest.mark.parametrize("text", ["content.groups = 4", 'clusters.methods = "hypergraph"'])
def test_a_missing_extra_is_named_when_the_settings_are_read(monkeypatch, text):
    monkeypatch.setattr(analysis, "find_spec", lambda module: None)
    with pytest.raises(UserError, match=r"install clicksift\[clusters\]"):
        parse_settings("[analysis]\n" + text)


def test_settings_round_trip_through_msgpack():
    settings = parse_settings(
        QUERY + 'templates = "j"\n[analysis.journeys]\nj = "/a"\nk = ["/a", "^/b"]'
    )
    assert msgpack.decode(msgpack.encode(settings), type=Settings) == settings


def test_analyze_imports_no_extra_by_default(tmp_path):
    (tmp_path / "log").write_text("".join(make_visit(0, ["/", "/a"])))
    command = [sys.executable, "-X", "importtime", "-m", "clicksift", "analyze", "log"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "stream.site.content_groups" in imported
    assert imported.isdisjoint({"sklearn", "scipy.sparse", "mtkahypar", "selectolax"})


def test_the_examples_in_the_manual_are_valid():
    for extra in ("sklearn", "mtkahypar"):
        pytest.importorskip(extra)
    manual = (Path(__file__).parents[2] / "docs" / "analysis.md").read_text()
    examples = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)
    assert len(examples) > 5
    assert all(parse_settings(text).analysis != parse_settings().analysis for text in examples)
