import json
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
from prometheus_client.parser import text_string_to_metric_families

from clicksift.simulator import START, LostClicks
from schemas.times import HOUR
from tests.support.commands import parse_json_lines, run_clicksift
from tests.support.ports import reserve_port
from tests.support.servers import http_get, require_program, run_nginx, run_process, wait_until
from tests.support.traffic import FIREFOX, make_line, simulate_log

ENV_WITH_SECRET = {**os.environ, "CLICKSIFT_SECRET": "key"}
FAULT = (LostClicks("/cart", "/checkout", 0.95, start=START + 14 * HOUR, end=START + 17 * HOUR),)


@contextmanager
def run_watch(directory, log="access.log", **options):
    port = reserve_port()
    command = "watch", log, "--state", "state", "--listen", f"127.0.0.1:{port}"
    with run_process(
        sys.executable, "-m", "clicksift", *command, cwd=directory, env=ENV_WITH_SECRET, **options
    ) as process:
        wait_until(lambda: http_get(f"http://127.0.0.1:{port}/healthz"))
        yield process, f"http://127.0.0.1:{port}"


def scrape_metric(url, name):
    families = text_string_to_metric_families(http_get(f"{url}/metrics"))
    return sum(s.value for family in families for s in family.samples if s.name == name)


def run_and_read_results(directory, *command):
    run_clicksift(*command, "--out", command[0], cwd=directory, env=ENV_WITH_SECRET)
    output_directory = directory / command[0]
    summary = json.loads((output_directory / "summary.json").read_text())
    return {
        "counts": {key: summary[key] for key in ("lines", "sessions", "page_views", "outcomes")},
        "sessions": parse_json_lines((output_directory / "sessions.jsonl").read_text()),
        "alerts": parse_json_lines((output_directory / "alerts.jsonl").read_text()),
    }


EXCLUDE = 'exclude = ["/checkout*", "/thanks"]'


def test_export_after_each_run_equals_analyze_of_the_lines_so_far(tmp_path):
    text = simulate_log(1, 24, 200, FAULT)
    for end in (text.index(b"\n", len(text) // 3) + 1, len(text)):
        (tmp_path / "access.log").write_bytes(text[:end])
        run_clicksift(
            "watch", "access.log", "--state", "state", "--once", cwd=tmp_path, env=ENV_WITH_SECRET
        )
        exported = run_and_read_results(tmp_path, "export", "--state", "state")
        assert exported == run_and_read_results(tmp_path, "analyze", "access.log")
    assert [alert["state"] for alert in exported["alerts"]] == ["firing", "resolved"]


def test_newly_excluded_pages_raise_no_alert_and_leave_the_results(tmp_path):
    text = simulate_log(1, 6, 100)
    for end, settings in ((text.index(b"\n", len(text) * 2 // 3) + 1, ""), (len(text), EXCLUDE)):
        (tmp_path / "access.log").write_bytes(text[:end])
        (tmp_path / "settings.toml").write_text(settings)
        arguments = "--state", "state", "--once", "--config", "settings.toml"
        run_clicksift("watch", "access.log", *arguments, cwd=tmp_path, env=ENV_WITH_SECRET)
        run_clicksift("export", "--state", "state", "--out", f"{end}", cwd=tmp_path)
        contents = {path.name: path.read_text() for path in (tmp_path / f"{end}").iterdir()}
        names = {name for name, content in contents.items() if "/thanks" in content}
        assert not names if settings else names >= {"sessions.jsonl", "summary.json"}
        assert "/cart" in contents["patterns.jsonl"] and not contents["alerts.jsonl"]


def browse_site(url, rng, histories, page_count):
    """Request `page_count` pages. Each user agent continues from its last or previous page."""
    for _ in range(page_count):
        visitor = rng.randrange(12)
        history = histories.setdefault(visitor, [])
        del history[len(history) - (len(history) > 1 and rng.random() < 0.3) :]
        headers = {"User-Agent": f"{FIREFOX} Build/{visitor}"}
        page = f"{url}/{rng.randrange(30)}.html"
        http_get(page, **headers, **({"Referer": history[-1]} if history else {}))
        http_get(f"{url}/site.css", **headers, Referer=page)
        history.append(page)


def test_watch_on_real_nginx_survives_kills_and_logrotate(tmp_path):
    rng, histories = random.Random(1), {}
    with run_nginx(tmp_path, 'location / { return 200 "page"; }') as (server, site):

        def rotate_log(directives):
            # Files that begin in the same second have no order, so let that second pass.
            time.sleep(1)
            (tmp_path / "logrotate.conf").write_text(
                f"{tmp_path}/access.log {{\nrotate 9\ncompress\ndelaycompress\n{directives}\n}}\n"
            )
            state = tmp_path / "logrotate.state"
            subprocess.run(
                [require_program("logrotate"), "-f", "-s", state, tmp_path / "logrotate.conf"],
                check=True,
            )

        reopen = f"create\npostrotate\nkill -USR1 {server.pid}\nendscript"
        for directives in (reopen, "copytruncate", reopen):
            with run_watch(tmp_path) as (process, url):
                browse_site(site, rng, histories, 40)
                wait_until(lambda url=url: scrape_metric(url, "clicksift_lines_total"))
                rotate_log(directives)
                browse_site(site, rng, histories, 40)
                process.send_signal(signal.SIGKILL)
            browse_site(site, rng, histories, 20)
            rotate_log(reopen)
        with run_watch(tmp_path) as (process, url):
            browse_site(site, rng, histories, 20)
            wait_until(lambda: scrape_metric(url, "clicksift_lines_total") == 640)
        assert process.returncode == 0
    logs = sorted(tmp_path.glob("access.log*"), reverse=True)
    exported = run_and_read_results(tmp_path, "export", "--state", "state")
    assert exported["counts"]["lines"] == 640
    assert any(view["inferred"] for session in exported["sessions"] for view in session["views"])
    analyzed = run_and_read_results(tmp_path, "analyze", *logs)
    for result in (exported, analyzed):
        result["sessions"] = {s["visitor"]: s["views"] for s in result["sessions"]}
    assert exported == analyzed


def test_a_running_watch_serves_valid_metrics_and_a_page_and_can_be_exported(tmp_path):
    text = simulate_log() + make_line(0, '/a"b\\\\c').encode()
    (tmp_path / "access.log").write_bytes(text)
    with run_watch(tmp_path) as (_, url):
        wait_until(lambda: scrape_metric(url, "clicksift_lines_total") == text.count(b"\n"))
        assert scrape_metric(url, "clicksift_sessions_total") > 50
        wait_until(lambda: scrape_metric(url, "clicksift_pattern_support_ratio") > 0)
        check = [require_program("promtool"), "check", "metrics"]
        subprocess.run(check, input=http_get(f"{url}/metrics"), text=True, check=True)
        wait_until(lambda: "www.example.com" in http_get(url))
        lines = text.count(b"\n")
        wait_until(
            lambda: (
                run_and_read_results(tmp_path, "export", "--state", "state")["counts"]["lines"]
                == lines
            )
        )
        second_command = (
            "watch",
            "access.log",
            "--state",
            "other",
            "--listen",
            url.removeprefix("http://"),
        )
        assert "already in use" in run_clicksift(*second_command, cwd=tmp_path, check=False).stderr


def test_standard_input_is_followed_until_it_ends(tmp_path):
    text = simulate_log()
    with run_watch(tmp_path, "-", stdin=subprocess.PIPE) as (process, url):
        os.write(process.stdin.fileno(), b"Starting the server\n" * 20)
        notice_sample = 'clicksift_input_notices{kind="unparseable"} 1'
        wait_until(lambda: notice_sample in http_get(f"{url}/metrics"))
        wait_until(lambda: "standard input is in an unknown format" in http_get(url))
        with open(process.stdin.fileno(), "wb", closefd=False) as pipe:
            pipe.write(text.rstrip())
        wait_until(lambda: scrape_metric(url, "clicksift_lines_total") == 19 + text.count(b"\n"))
        process.stdin.close()
        assert process.wait(60) == 0
    exported = run_and_read_results(tmp_path, "export", "--state", "state")
    assert exported["counts"]["lines"] == 20 + text.count(b"\n")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("watch missing.log --state new", "missing.log: No such file"),
        ("watch diary.txt --state new --once", "unknown format"),
        ("watch diary.txt --state new --listen 127.0.0.1:0", "unknown format"),
        ("watch diary.txt --state new --listen nowhere", "not HOST:PORT"),
        ("watch diary.txt --state damaged --once", "is damaged"),
        ("export --state damaged", "is damaged"),
        ("export --state new", "holds no state"),
    ],
)
def test_bad_input_gets_a_clear_message(tmp_path, command, cause):
    (tmp_path / "diary.txt").write_text("Dear diary\n" * 10)
    (tmp_path / "damaged").mkdir()
    (tmp_path / "damaged" / "clicksift.sqlite").write_bytes(b"no database" * 100)
    process = run_clicksift(*command.split(), cwd=tmp_path, check=False)
    assert process.returncode == 1
    assert cause in process.stderr.splitlines()[-1]
