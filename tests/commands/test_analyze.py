import bz2
import gzip
import json
import lzma
import os
import pty
import random
import re
import subprocess
import sys

import pytest

from tests.support.commands import parse_json_lines, run_clicksift
from tests.support.traffic import HOST, make_line, make_visit, simulate_log

ENV_WITH_SECRET = {**os.environ, "CLICKSIFT_SECRET": "key"}
RESULT_FILES = "alerts.jsonl patterns.jsonl report.html sessions.jsonl summary.json unparsed.log"
OUTCOMES = "page asset api redirect error robot duplicate late ignored unparsed"


def run_analyze(directory, *logs, **options):
    process = run_clicksift(
        "analyze", *logs, "--out", "out", cwd=directory, env=ENV_WITH_SECRET, **options
    )
    results = {path.name: path.read_text() for path in (directory / "out").iterdir()}
    return {**results, "printed": process.stdout, "summary": json.loads(results["summary.json"])}


@pytest.fixture(scope="module")
def baseline_results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plain")
    (directory / "access.log").write_bytes(simulate_log(cookies=True))
    return run_analyze(directory, "access.log")


def test_the_output_directory_keeps_its_contract(baseline_results):
    summary, sessions = (
        baseline_results["summary"],
        parse_json_lines(baseline_results["sessions.jsonl"]),
    )
    assert set(baseline_results) == {*RESULT_FILES.split(), "printed", "summary"}
    assert list(summary["outcomes"]) == OUTCOMES.split()
    assert (
        sum(summary["outcomes"].values())
        == summary["lines"]
        == simulate_log(cookies=True).count(b"\n")
    )
    views = [view for session in sessions for view in session["views"]]
    assert summary["sessions"] == len({session["id"] for session in sessions}) == len(sessions)
    assert summary["page_views"] == len(views)
    assert summary["inferred_views"] == len(views) - summary["outcomes"]["page"] > 0
    assert set(sessions[0]) == {
        *("device", "browser", "browser_version", "channel", "source", "campaign"),
        "site",
        "id",
        "visitor",
        "start",
        "end",
        "actions",
        "errors",
        "views",
    }
    assert sessions[0]["site"] == "www.example.com"
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", sessions[0]["start"])


def test_itemset_counts_match_the_exported_sessions(baseline_results):
    sessions = [s["views"] for s in parse_json_lines(baseline_results["sessions.jsonl"])]
    pages = [{view["page"] for view in views} for views in sessions]
    routes = [{re.sub(r"^/product/\d+$", "/product/{id}", p) for p in names} for names in pages]
    items = {"page": pages, "route": routes}
    itemsets = [
        p for p in parse_json_lines(baseline_results["patterns.jsonl"]) if p["kind"] == "itemset"
    ]
    assert len(itemsets) > 50
    assert {itemset["level"] for itemset in itemsets} == {"page", "route"}
    assert len({tuple(itemset["pages"]) for itemset in itemsets}) == len(itemsets)
    for itemset in itemsets:
        if itemset["level"] == "page" or set(itemset["pages"]) <= {"/", "/product/{id}", "/cart"}:
            counted = [names.issuperset(itemset["pages"]) for names in items[itemset["level"]]]
            assert itemset["count"] == sum(counted)


def test_files_in_any_order_and_compression_give_the_same_sessions(baseline_results, tmp_path):
    lines = simulate_log(cookies=True).splitlines(keepends=True)
    size, names = len(lines) // 4 + 1, ["a.gz", "b.bz2", "c.xz", "d"]
    for n, compress in enumerate((gzip.compress, bz2.compress, lzma.compress, bytes)):
        (tmp_path / names[n]).write_bytes(compress(b"".join(lines[n * size : (n + 1) * size])))
    results = run_analyze(tmp_path, *reversed(names))

    def strip_ids(text):
        return [{**session, "id": None} for session in parse_json_lines(text)]

    assert strip_ids(results["sessions.jsonl"]) == strip_ids(baseline_results["sessions.jsonl"])
    assert results["patterns.jsonl"] == baseline_results["patterns.jsonl"]


def test_a_jump_back_of_days_on_standard_input_loses_nothing(tmp_path):
    text = "".join(make_visit(500_000, ["/", "/a", "/b", "/c"]) + make_visit(0, ["/", "/x", "/y"]))
    summary = run_analyze(tmp_path, "-", input=text.rstrip())["summary"]
    assert (summary["sessions"], summary["page_views"]) == (2, 7)


def test_no_result_shows_an_address_a_cookie_or_a_dropped_query_value(tmp_path):
    lines = [
        text
        for client in range(20)
        for text in (
            make_line(client, "/?token=SECRET1", "http://198.18.7.7/?q=SECRET2", client=client),
            make_line(
                client + 20, "/a", "/?token=SECRET1", client=client, cookie=f"uid=SECRET{client}"
            ),
            f"198.18.0.{client} SECRET3 cut off\n",
        )
    ]
    results = run_analyze(tmp_path, "-", input="".join(lines))
    assert results["summary"]["outcomes"]["unparsed"] == 20
    assert results["unparsed.log"].startswith("standard input:3: ")
    assert not re.search(r"SECRET|198\.18", str(results))


def test_markup_and_control_characters_in_a_log_are_escaped(tmp_path):
    page = "/<img%20src=x%20onerror=alert(1)>[bold]%1b[31m\x1b[0m%e2%80%ae"
    lines = [text for n in range(20) for text in make_visit(n, [page, "/a"], client=n)]
    lines.append(make_line(50, "/", agent="<script>bot"))
    results = run_analyze(tmp_path, "-", "--site", HOST, input="".join(lines))
    assert "[bold]" in results["printed"]
    assert not re.search("[\x1b\u202e]", results["printed"])
    assert "<img%20src" not in results["report.html"]
    assert "<script>bot" not in results["report.html"]


def test_a_terminal_gets_a_progress_bar(tmp_path):
    (tmp_path / "log").write_text(make_line(0, "/"))
    controller_fd, terminal_fd = pty.openpty()
    command = [sys.executable, "-m", "clicksift", "analyze", "log"]
    subprocess.run(
        command,
        cwd=tmp_path,
        stderr=terminal_fd,
        env={**ENV_WITH_SECRET, "TERM": "xterm"},
        check=True,
    )
    assert b"Analyzing" in os.read(controller_fd, 4096)


BAD_FILES = {
    "No such file": None,
    "empty": b"",
    "nothing to analyze": b"\n\r\n# only a comment\n",
    "binary": random.Random(1).randbytes(5000),
    "unknown format": b"Dear diary,\ntoday nobody visited my site.\n",
    "cut short": gzip.compress(simulate_log(cookies=True))[:3000],
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_file_that_cannot_be_read_gets_one_message(tmp_path, cause):
    if BAD_FILES[cause] is not None:
        (tmp_path / "the.log").write_bytes(BAD_FILES[cause])
    process = run_clicksift("analyze", "the.log", cwd=tmp_path, check=False)
    (message,) = process.stderr.splitlines()
    assert process.returncode == 1
    assert cause in message
    assert "the.log" in message
    assert not (tmp_path / "clicksift-results").exists()


@pytest.mark.parametrize(
    ("flags", "settings", "cause"),
    [
        (["--window", "1 fortnight"], "", "--window: '1 fortnight' is not a duration"),
        (["--sessions", "cookie"], "", "not one of auto, id, referrer, timeout"),
        (["--min-support", "5"], "", "--min-support"),
        (["--window", "1m", "--slide", "5m"], "", "the window (1m) must hold"),
        (["--out", "log"], "", "log is not a directory"),
        (["--site-map", "log"], "", "log is not a site map"),
        ([], 'windw = "1h"', "windw is not a setting; did you mean window?"),
        ([], "[alerts]\nmutte = []", "alerts.mutte is not a setting"),
        ([], "window = 1h", "is not valid TOML"),
    ],
)
def test_a_mistyped_setting_gets_one_message(tmp_path, flags, settings, cause):
    (tmp_path / "log").write_text(make_line(0, "/"))
    (tmp_path / "settings.toml").write_text(settings)
    process = run_clicksift(
        "analyze", "log", "--config", "settings.toml", *flags, cwd=tmp_path, check=False
    )
    (message,) = process.stderr.splitlines()
    assert process.returncode == 1
    assert cause in message


def test_every_real_log_runs_with_no_flags(shared_data, tmp_path):
    logs = sorted((shared_data / "logs").glob("*.gz"))
    assert logs
    for log in logs:
        summary = run_analyze(tmp_path, log)["summary"]
        lines = len(gzip.decompress(log.read_bytes()).rstrip(b"\n").split(b"\n"))
        assert sum(summary["outcomes"].values()) == summary["lines"] == lines, log.name
        assert summary["outcomes"]["unparsed"] < lines / 100, log.name


def test_forged_hosts_beside_a_real_site_are_left_out_with_a_note(tmp_path):
    forged = [f"h{n}.example:80 {make_line(0, '/a', address='11.0.0.1')}" for n in range(60)]
    real = [f"{HOST}:443 {line}" for line in simulate_log(1, 2).decode().splitlines(True)]
    (tmp_path / "log").write_text("".join(forged + real))
    run_clicksift("analyze", "log", cwd=tmp_path)
    summary = json.loads((tmp_path / "clicksift-results" / "summary.json").read_text())
    assert len(summary["sites"]) == 1
    assert "10 lines for hosts that are no site and 50 hosts with hardly" in summary["notes"][-1]
