import asyncio
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.error import HTTPError

import pytest

from agents.http.address import is_allowed_host, load_allowed_hosts
from agents.http.server import ThrottledCache
from tests.support.reports import run_server_command
from tests.support.servers import http_get, wait_until
from tests.support.traffic import make_visit

pytestmark = pytest.mark.xdist_group("server")


@pytest.fixture(scope="module")
def watch_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("watch")
    (directory / "log").write_text("".join(make_visit(0, ["/", "/a"])))
    with run_server_command("watch", "log", "--state", "state", cwd=directory) as (process, url):
        yield process, url, directory / "log"


def get_status(url, **headers):
    try:
        http_get(url, **headers)
    except HTTPError as error:
        return error.code
    return 200


@pytest.mark.parametrize(
    ("host", "expected_status"),
    [
        ("localhost:9477", 200),
        ("[::1]:9477", 200),
        ("127.0.0.1", 200),
        ("rebound.example:9477", 403),
        ("127.0.0.1.rebound.example", 403),
        ("localhost.rebound.example", 403),
    ],
)
def test_only_scrapes_may_name_another_host(watch_server, host, expected_status):
    _, url, _ = watch_server
    paths = "", "api/v1/report", "metrics", "healthz"
    assert [get_status(url + path, Host=host) for path in paths] == [
        expected_status,
        expected_status,
        200,
        200,
    ]


def test_host_names_are_allowed_by_the_environment_on_any_address(monkeypatch):
    monkeypatch.setenv("CLICKSIFT_ALLOWED_HOSTS", "Stats.example:443, https://b.example/")
    monkeypatch.setenv("CLICKSIFT_PUBLIC_URL", "https://c.example/clicksift/")
    allowed_hosts = load_allowed_hosts("0.0.0.0")
    hosts = "stats.example.", "b.example:80", "c.example", "192.0.2.1:9477", "rebound.example"
    assert [is_allowed_host(host, allowed_hosts) for host in hosts] == [True] * 4 + [False]


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="finds the child in /proc")
def test_lines_are_read_while_the_builder_is_stuck_and_it_is_replaced_if_it_dies(watch_server):
    process, url, log = watch_server

    def get_line_count():
        return json.loads(http_get(f"{url}api/v1/report"))["lines"]

    wait_until(lambda: get_line_count() == 2)
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    (builder,) = map(int, children.read_text().split())
    os.kill(builder, signal.SIGSTOP)
    with ThreadPoolExecutor(1) as executor:
        try:
            future = executor.submit(wait_until, lambda: get_line_count() == 3)
            with log.open("a") as file:
                file.writelines(make_visit(100, ["/b"]))
            wait_until(
                lambda: 'clicksift_lines_total{outcome="page"} 3' in http_get(f"{url}metrics")
            )
            assert not future.done()
        finally:
            os.kill(builder, signal.SIGKILL)
        assert future.result()


def test_the_cache_shares_a_result_for_a_proportional_cooldown():
    now, runs = [0.0], []

    async def compute_result():
        now[0] += 1
        runs.append(now[0])
        return b"%d" % len(runs)

    async def query_cache():
        cache = ThrottledCache(compute_result, duty_cycle=0.1, clock=lambda: now[0])
        results = await asyncio.gather(cache(), cache())
        for now[0] in (9.9, 10):
            results.append(await cache())
        return results

    assert asyncio.run(query_cache()) == [b"1", b"1", b"1", b"2"]
