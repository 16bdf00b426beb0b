import json
import re
import zlib
from base64 import b64decode
from collections import Counter
from dataclasses import replace

from clicksift.report import document, html
from schemas.alerts import Alert, ChartPoint, ExampleSession
from tests.conftest import ROOT
from tests.support.reports import analyze_log
from tests.support.traffic import START_TIME, make_visit, simulate_log, sort_by_time


def test_the_counts_agree_with_the_sessions():
    (site,) = json.loads(document.encode_document(analyze_log(simulate_log())))["sites"]
    names, sessions = site["sample"]["pages"], site["sample"]["sessions"]
    assert (site["sample"]["stride"], len(sessions)) == (1, site["sessions"])
    entries, exits = (Counter(names[row[3][end]] for row in sessions) for end in (0, -1))
    for row in site["pages"]:
        assert (row["entries"], row["exits"]) == (entries[row["page"]], exits[row["page"]])
    assert site["bounces"] == sum(len(set(row[3])) == 1 for row in sessions)
    for series in site["timeline"]:
        _, started, views = zip(*series["points"], strict=True)
        assert (sum(started), sum(views)) == (site["sessions"], site["page_views"])


def test_a_page_or_campaign_that_one_visitor_has_is_not_named(monkeypatch):
    monkeypatch.setattr("clicksift.results.collection.SMALL_SITE_SESSIONS", 30)
    walks = [
        make_visit(
            n,
            [f"/?utm_campaign=token{n}", f"/token/{'x' * (n % 6 + 1)}/{'y' * (n // 6 + 1)}"],
            client=n,
        )
        for n in range(40)
    ]
    encoded = document.encode_document(
        analyze_log(sort_by_time([text for lines in walks for text in lines]))
    )
    (site,) = json.loads(encoded)["sites"]
    assert site["sample"]["pages"] == [None, "/"]
    names = json.loads(zlib.decompress(b64decode(site["dataset"]["names"])))
    assert set(names) == {"", None, "/", "direct", "referral", "Linux", "Firefox", "Firefox 128"}
    assert b"token" not in encoded


def test_a_large_site_is_sampled_evenly_and_weighted(monkeypatch):
    monkeypatch.setattr("clicksift.report.dataset.MAX_SESSIONS", 100)
    (site,) = json.loads(document.encode_document(analyze_log(simulate_log())))["sites"]
    assert site["dataset"]["weight"] == site["sessions"] / 100 > 1
    starts = [row[0] for row in site["sample"]["sessions"]]
    assert (len(starts), starts[0]) == (100, site["start"])
    assert starts == sorted(starts)


def test_many_sites_with_the_longest_names_fit():
    pages = [f"/{n}{'<' * 480}" for n in range(12)]
    walks = [make_visit(n, (pages * 2)[n % 12 :][:6], client=n) for n in range(120)]
    results = analyze_log(sort_by_time([text for lines in walks for text in lines]))
    encoded = document.encode_document(replace(results, sites=results.sites * 200))
    assert len(html.render_html(encoded, live=False)) < 5_000_000
    assert len(json.loads(encoded)["sites"]) == 200


def test_an_incident_joins_its_records_and_those_firing_come_first():
    def make_alert(name, state, event_time):
        fields = {"pages": (), "parameter": "", "baseline": 1, "observed": 0, "segment": None}
        return Alert(
            id=name, state=state, kind="drift", at=START_TIME + event_time, text=state, **fields
        )

    results = analyze_log(make_visit(0, ["/"]))
    alerts = [
        make_alert("a", "firing", 0),
        make_alert("b", "firing", 1),
        make_alert("b", "resolved", 2),
    ]
    example = ExampleSession(
        START_TIME, "Mac", "Safari", "private.example", ("/", "/private (404)")
    )
    site = replace(
        results.sites[0],
        examples={"b": [example]},
        alerts=alerts,
        charts={"b": [ChartPoint(START_TIME, 1, 2, 0, 4)]},
    )
    (site,) = json.loads(document.encode_document(replace(results, sites=[site])))["sites"]
    first, second = site["incidents"]
    assert (first["id"], first["state"], first["resolved"]) == ("a", "firing", None)
    assert second["resolved"] == {"at": "2023-11-14T22:13:22Z", "text": "resolved", "sessions": 0}
    assert second["chart"] == [["2023-11-14T22:13:20Z", 1, 2, 0, 4]]
    assert second["examples"][0]["steps"] == ["/", "a rarely seen page (404)"]
    assert "private" not in str(second)
    assert not site["findings"], "an incident is not told twice"


def test_the_docs_name_every_field():
    report = json.loads(document.encode_document(analyze_log(simulate_log())))
    (site,) = report["sites"]
    parts = [report, site, report["input"], report["robots"][0], site["pages"][0]]
    parts += [site[name] for name in ("alerting", "sample", "patterns", "dataset")]
    parts.append(site["dataset"]["columns"])
    documented = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "report.md").read_text()))
    assert {
        field for part in (*parts, site["patterns"]["itemsets"]) for field in part
    } <= documented
