"""`analyze` counts a request once, however many logs hold it."""

import gzip
import re
from datetime import datetime, timedelta

import pytest

from agents.batch import driver
from agents.batch.listing import get_file_sizes
from bench.formats import format_log, parse_requests
from schemas.hits import LineOutcome
from schemas.settings.pipeline import Settings
from schemas.times import DAY
from stream.pipeline.embedded import EmbeddedPipeline
from tests.support.traffic import CollectingSink, make_line, make_visit, simulate_log, sort_by_time

TEXT = simulate_log(4)
LINES = TEXT.splitlines(keepends=True)


@pytest.fixture
def analyze_logs(tmp_path, monkeypatch):
    monkeypatch.setattr("agents.batch.file_merge.BLOCK_BYTES", 200_000)

    def run_analysis(*logs):
        paths = [tmp_path / f"{index}.log" for index in range(len(logs))]
        for path, text in zip(paths, logs, strict=True):
            path.write_bytes(text)
        output = CollectingSink()
        pipeline = EmbeddedPipeline(Settings(), b"key", output, live=False)
        driver.process_files(pipeline, get_file_sizes(list(map(str, paths))), lambda share: None)
        lines = pipeline.get_overview().get_line_stats()
        duplicates = lines.outcomes.pop(LineOutcome.DUPLICATE)
        return sorted(output.paths), (lines.outcomes, lines.robots), duplicates

    return run_analysis


def rewrite_as_backend_line(text):
    """The line as the server behind a proxy logs it: from loopback, and up to a second apart."""
    timestamp = re.search(rb"\[(\S+)", text)[1]
    time = datetime.strptime(timestamp.decode(), "%d/%b/%Y:%H:%M:%S") - timedelta(
        seconds=len(text) % 2
    )
    shifted = text.replace(timestamp, f"{time:%d/%b/%Y:%H:%M:%S}".encode(), 1)
    return b"127.0.0.1 " + shifted.split(b" ", 1)[1].replace(b"HTTP/1.1", b"HTTP/1.0")


BACKEND_LINES = [
    rewrite_as_backend_line(text) for text in LINES if not re.search(rb"\.(png|jpg|webp) ", text)
]


@pytest.mark.parametrize(
    "logs",
    [
        pytest.param((TEXT, gzip.compress(TEXT)), id="a compressed copy"),
        pytest.param((b"".join(LINES[:3000]), TEXT), id="an earlier download"),
        pytest.param((TEXT + TEXT,), id="appended twice"),
        pytest.param((b"".join(BACKEND_LINES), TEXT), id="a server and its proxy"),
        pytest.param(
            (format_log("ALB", parse_requests(TEXT.decode())), TEXT),
            id="a load balancer that logs hosts and no referrers",
        ),
    ],
)
def test_a_request_in_two_logs_counts_once(analyze_logs, logs):
    lines = sum((gzip.decompress(t) if t[0] == 0x1F else t).count(b"\n") for t in logs)
    paths, outcomes, duplicates = analyze_logs(*logs)
    assert (paths, outcomes) == analyze_logs(TEXT)[:2]
    assert duplicates == lines - len(LINES)


def test_servers_behind_a_load_balancer_lose_nothing(analyze_logs):
    assert analyze_logs(b"".join(LINES[::2]), b"".join(LINES[1::2]))[2] == 0
    busy = [
        make_line(n // 6, "/", address="10.0.0.1").replace("512", str(n)).encode()
        for n in range(6000)
    ]
    assert analyze_logs(b"".join(busy[::2]), b"".join(busy[1::2]))[2] == 0


def test_a_double_click_across_a_rotation_is_no_duplicate(analyze_logs):
    before = [make_line(n, f"/{n}") for n in range(30)]
    after = [make_line(29, "/29"), *(make_line(n, f"/{n}") for n in range(30, 60))]
    assert analyze_logs("".join(before).encode(), "".join(after).encode())[2] == 0


def test_health_checks_of_every_server_are_not_duplicates(analyze_logs):
    checks = [make_line(n * 10, "/health", agent="ELB-HealthChecker/2.0") for n in range(100)]
    logs = [sort_by_time(checks + make_visit(0, ["/a", "/b"] * 20, client=n)) for n in (1, 2)]
    _, (_, robots), duplicates = analyze_logs(*("".join(log).encode() for log in logs))
    assert (robots, duplicates) == ({"ELB-HealthChecker": 200}, 0)


def test_a_later_download_is_read_with_the_header_that_it_shares(analyze_logs):
    text = format_log("IIS", parse_requests(TEXT.decode()))
    start = b"".join(text.splitlines(keepends=True)[:3000])
    assert analyze_logs(start, text) == (*analyze_logs(text)[:2], 3000)


def test_files_in_any_order_and_jumps_of_days_lose_nothing(analyze_logs):
    days = [
        "".join(make_visit(day * DAY, [f"/{day}", "/b", "/c"], client=day)).encode()
        for day in range(4)
    ]
    output = analyze_logs(days[3] + days[0], days[2] + days[1])
    assert output == analyze_logs(b"".join(days))
    assert output[0] == [f"/{day} /b /c" for day in range(4)]
