import json
import re
from collections import Counter

import pytest

from schemas.settings.pipeline import Settings
from schemas.site_profile import SiteProfile
from schemas.times import MAX_WATERMARK
from stream.parsing.parser import LogParser
from stream.pipeline.session_pipeline import SessionPipeline
from tests.support.commands import parse_json_lines, run_clicksift
from tests.support.servers import http_get, run_nginx
from tests.support.traffic import (
    FIREFOX,
    HOST,
    make_line,
    make_visit,
    make_visits,
    run_pipeline,
    simulate_log,
    sort_by_time,
)

CDN_ADDRESS = "162.158.0.9"
PUBLIC_ADDRESS = "203.0.113.5"


def make_user_agent(index):
    return FIREFOX.replace("128", str(100 + index))


def make_visitors(get_address, count=40, **options):
    return [
        text
        for n in range(count)
        for text in make_visit(
            n, ["/", "/a"], address=get_address(n), agent=make_user_agent(n), **options
        )
    ]


def run_analyze(directory, lines, *flags):
    (directory / "log").write_text("".join(lines))
    stdout = run_clicksift("analyze", "log", "--out", "out", *flags, cwd=directory).stdout
    return " ".join(stdout.split()), json.loads((directory / "out/summary.json").read_text())


@pytest.mark.parametrize(
    ("get_address", "proxies"),
    [
        pytest.param(lambda n: "127.0.0.1", 1, id="on the same machine"),
        pytest.param(lambda n: f"10.0.{n % 4}.2", 4, id="a few private ones"),
        pytest.param(lambda n: "fd00::1", 1, id="IPv6"),
        pytest.param(lambda n: PUBLIC_ADDRESS, 1, id="a public load balancer"),
        pytest.param(lambda n: f"10.0.0.{n}", 0, id="an intranet"),
        pytest.param(lambda n: f"10.0.0.{n // 2}", 0, id="an intranet with two browsers each"),
        pytest.param(lambda n: f"198.18.0.{max(n, 15)}", 0, id="one large office among others"),
        pytest.param(lambda n: f"198.18.0.{n % 8}", 0, id="eight offices"),
    ],
)
def test_a_proxy_is_many_agents_at_a_few_addresses(get_address, proxies):
    stats = run_pipeline(sort_by_time(make_visitors(get_address))).stats
    assert len(stats.profile.proxy_address_hashes) == proxies
    assert stats.proxied_request_count == (80 if proxies else 0)


def test_a_scraper_that_changes_its_agent_is_no_proxy():
    scraper = [
        make_line(n, "/", address=PUBLIC_ADDRESS, agent=make_user_agent(n)) for n in range(300)
    ]
    assert not run_pipeline(sort_by_time(make_visits() + scraper)).stats.profile.is_behind_proxy


def test_one_developer_with_two_browsers_is_no_proxy():
    assert not run_pipeline(
        sort_by_time(make_visitors(lambda n: "127.0.0.1", count=2))
    ).stats.profile.is_behind_proxy


@pytest.mark.parametrize(("addresses", "is_proxied"), [(1, True), (40, False)])
def test_a_proxy_shows_in_a_log_without_agents(addresses, is_proxied):
    lines = sort_by_time(make_visitors(lambda n: f"10.0.0.{n % addresses}", count=80))
    common = [text.rsplit(' "', 2)[0] + "\n" for text in lines]
    assert run_pipeline(common).stats.profile.is_behind_proxy == is_proxied


def test_a_click_continues_only_the_one_session_that_could_have_made_it():
    steps = [
        ("/", "-"), ("/a", "/"), ("/b", "/a"), ("/c", "/a"),  # one person, who goes back
        ("/", "-"), ("/d", "/"), ("/e", "/d"),  # /d could be a click of either
        ("/x", "/unseen"),
    ]  # fmt: skip
    lines = [
        make_line(20 * n, page, source, address=CDN_ADDRESS)
        for n, (page, source) in enumerate(steps)
    ]
    result = run_pipeline(lines)
    assert result.paths == ["/ /a /b /a* /c", "/", "/d /e", "/x"]
    assert len({session.visitor for session in result.sessions}) == 4


def test_different_visitors_behind_a_proxy_rarely_share_a_session():
    log = simulate_log(hours=4, rate=500, robots=False)
    person = {
        (view.event_time, view.page): session.sequence_number
        for session in run_pipeline(log).sessions
        for view in session.views
        if not view.is_inferred
    }
    proxied_log = re.sub(rb"(?m)^\S+", b"10.0.0.2", log)

    def compute_mixed_fraction(result):
        logged = [[view for view in s.views if not view.is_inferred] for s in result.sessions]
        paths = [
            {person.get((view.event_time, view.page)) for view in v} for v in logged if len(v) > 1
        ]
        return Counter(len(visitors) > 1 for visitors in paths)[True] / len(paths)

    assert compute_mixed_fraction(run_pipeline(proxied_log)) < 0.05
    assert compute_mixed_fraction(run_pipeline(proxied_log, sessions="timeout")) > 0.5


def test_cookies_tell_people_apart_behind_a_proxy():
    lines = []
    for n in range(40):
        lines += make_visit(
            n, ["/", "/a"], address="10.0.0.2", agent=make_user_agent(n % 8), cookie=f"uid={n}"
        )
    result = run_pipeline(sort_by_time(lines))
    assert result.paths == ["/ /a"] * 40
    assert result.stats.proxied_request_count == 0


def test_one_scanner_behind_a_cdn_does_not_make_robots_of_people_with_its_user_agent():
    lines = [
        text for n in range(20) for text in make_visit(n, [f"/{n}", "/a"], address=CDN_ADDRESS)
    ]
    result = run_pipeline(
        sort_by_time([*lines, make_line(3, "/xmlrpc.php", method="POST", address=CDN_ADDRESS)])
    )
    assert result.outcomes["page"] == 40


def test_each_arrival_behind_a_proxy_counts_its_own_clicks():
    lines = [
        text for n in range(20) for text in make_visit(100 * n, ["/", "/a"], address=CDN_ADDRESS)
    ]
    (hits,) = LogParser(Settings(), b"key").process("0", "log", "".join(lines).encode()).values()
    clicks = (
        SessionPipeline(Settings())
        .process(hits, [SiteProfile(hosts=(HOST,))], MAX_WATERMARK)
        .clicks
    )
    assert Counter(click.page for click in clicks if not click.retracted_at) == {"/": 20, "/a": 20}


def test_a_log_of_cdn_edges_opens_with_a_warning(tmp_path):
    stdout, summary = run_analyze(tmp_path, sort_by_time(make_visitors(lambda n: f"162.158.0.{n}")))
    assert stdout.startswith("Warning: 100% of page requests have the address of a CDN")
    assert stdout.count("CF-Connecting-IP") == 1
    assert summary["notes"][0] == summary["sites"][0]["notes"][0]


def test_a_few_visitors_through_a_cdn_raise_no_warning(tmp_path):
    stdout, summary = run_analyze(
        tmp_path, sort_by_time(make_visits() + make_visit(0, ["/", "/a"], address=CDN_ADDRESS))
    )
    assert "Warning" not in stdout
    assert summary["notes"] == []


@pytest.mark.parametrize("is_configured", [False, True])
def test_nginx_behind_nginx_and_the_setting_that_the_warning_gives(tmp_path, is_configured):
    setting = "set_real_ip_from PROXY_ADDRESS; real_ip_header X-Forwarded-For;"
    (front := tmp_path / "front").mkdir()
    origin = setting.replace("PROXY_ADDRESS", "127.0.0.1") * is_configured + "return 200 page;"
    # Every visitor connects from this machine, so the front takes their address from a header.
    proxy = "location / {{ proxy_pass {}; proxy_set_header X-Forwarded-For $http_x_visitor; }}"
    with (
        run_nginx(tmp_path, origin) as (_, inner),
        run_nginx(front, proxy.format(inner)) as (_, url),
    ):
        for page, referrer in (("/", None), ("/a", "/"), ("/b", "/a")):
            for n in range(24):
                headers = {"User-Agent": make_user_agent(n % 8), "X-Visitor": f"198.18.0.{n}"}
                http_get(url + page, **headers, **({"Referer": url + referrer} if referrer else {}))
    stdout, summary = run_analyze(tmp_path, [(tmp_path / "access.log").read_text()])
    sessions = parse_json_lines((tmp_path / "out/sessions.jsonl").read_text())
    assert stdout.startswith("Warning: Nearly all visitors share") != is_configured
    assert any(setting in note for note in summary["notes"]) != is_configured
    assert summary["page_views"] == 72
    assert {len(session["views"]) for session in sessions} == {3 if is_configured else 1}
