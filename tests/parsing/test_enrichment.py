"""Pages, request kinds, robots and ids, from one line each."""

import json
import os
import subprocess
import sys

import pytest

from schemas.hits import HitFlag, LineOutcome
from schemas.settings.pipeline import PathRule
from stream.parsing import declared_robots
from stream.parsing.enrichment.user_agents import get_ai_crawlers, parse_user_agent
from tests.support.parsing import ISO, ParsedLog, format_combined, parse_hit
from tests.support.traffic import FIREFOX

PAGE, ASSET, API, REDIRECT, ERROR = list(LineOutcome)[:5]


@pytest.mark.parametrize(
    ("target", "page"),
    [
        ("/docs/Index.HTML", "/docs/"),
        ("//a/./b/../c", "/a/c"),
        ("/two words", "/two%20words"),
        ("/caf%C3%A9", "/café"),
        (r"/caf\xC3\xA9", "/café"),
        ("/a%2Fb%1B%FF", "/a%2Fb%1B%FF"),
        ("/a;jsessionid=ABC?utm_source=x#top", "/a"),
        ("/index.php?title=Main&token=x", "/index.php?title=Main"),
        ("/?p=12&q=secret", "/?p=12"),
        ("/order/550e8400-e29b-41d4-a716-446655440000/pay", "/order/{id}/pay"),
        ("/u/01ARZ3NDEKTSV4RRFFQ69G5FAV", "/u/{id}"),
        ("/login/otp/739104", "/login/otp/{id}"),
        ("/password_reset_confirm/482913", "/password_reset_confirm/{id}"),
        ("/a%253Ftoken%253Dabc", "/a"),
        ("/to/%D0%B8%D0%B2%D0%B0%D0%BD@%D0%BF%D0%BE%D1%87%D1%82%D0%B0.%D1%80%D1%84", "/to/{email}"),
        ("/to/jo%2540example.org", "/to/{email}"),
        ("/Reset-Password/abc-123", "/Reset-Password/{id}"),
        ("/to/jo@example.org", "/to/{email}"),
        ("/whois/203.0.113.7", "/whois/{address}"),
        ("/blog/How-to-install-python-3-11", "/blog/How-to-install-python-3-11"),
        ("/product/60844", "/product/60844"),
        ("*", "/{invalid}"),
    ],
)
def test_pages_are_normalized_and_masked(target, page):
    assert parse_hit(format_combined(target)).page == page


@pytest.mark.parametrize(
    ("target", "status", "kind"),
    [
        ("/a", 304, PAGE),
        ("/tag/node.js", 200, PAGE),
        ("/docs/api/intro", 200, PAGE),
        ("/a.CSS?v=2", 200, ASSET),
        ("/_next/image?url=x", 200, ASSET),
        ("/API/items", 200, API),
        ("/shop/wp-json/x", 200, API),
        ("/a?_rsc=1", 200, API),
        ("POST /a HTTP/1.1", 200, API),
        ("HEAD /a HTTP/1.1", 200, API),
        ("/a", 204, API),
        ("POST /a HTTP/1.1", 303, REDIRECT),
        ("/a", 404, ERROR),
        ("/a", "-", ERROR),
    ],
)
def test_request_kinds(target, status, kind):
    assert parse_hit(format_combined(target, status=status)).kind == kind


@pytest.mark.parametrize(
    ("headers", "kind"),
    [
        ({"sec_fetch_dest": "document", "sec_fetch_mode": "navigate"}, PAGE),
        ({"sec_fetch_dest": "image"}, ASSET),
        ({"content_type": "image/webp"}, ASSET),
        ({"sec_fetch_dest": "empty", "sec_fetch_mode": "cors"}, API),
        ({"content_type": "application/json"}, API),
        ({"sec_purpose": "prefetch;prerender"}, API),
        ({"x_moz": "prefetch"}, API),
    ],
)
def test_logged_headers_override_the_path(headers, kind):
    record = {"time": ISO, "ip": "203.0.113.7", "path": "/image/60844/200x200", "status": 200}
    assert parse_hit(json.dumps(record | headers)).kind == kind


def test_prefetch_is_detected_in_extra_fields():
    parsed = parse_hit(format_combined(extra=' "-" "prefetch"'))
    assert (parsed.kind, parsed.flags) == (
        API,
        HitFlag.NO_BODY | HitFlag.PREFETCH | HitFlag.PAGE_FETCH,
    )


def test_robot_indicators_set_flags():
    parsed = ParsedLog(
        format_combined("/robots.txt"),
        format_combined("/.env"),
        format_combined().replace("P/1.1", "P/1.0"),
    )
    flags = [hit.flags & ~HitFlag.PAGE_PATH for hit in parsed.hits]
    assert flags == [HitFlag.ROBOTS_TXT, HitFlag.PROBE, HitFlag.OLD_PROTOCOL]


def test_path_rules_exclude_and_page_keys():
    parsed = ParsedLog(
        *map(
            format_combined,
            ("/user/jo/posts", "/thumb/7", "/api/guide", "/admin/x", "/find?tab=new&q=x"),
        ),
        path_rules=(
            PathRule(r"/user/[^/]+(/.*)?", "/user/{name}$1"),
            PathRule("/thumb/.*", kind="asset"),
            PathRule("/api/.*", kind="page"),
        ),
        exclude=("/admin/*",),
        page_keys=("tab",),
    )
    assert [(hit.page, hit.kind) for hit in parsed.hits] == [
        ("/user/{name}/posts", PAGE),
        ("/thumb/7", ASSET),
        ("/api/guide", PAGE),
        ("/find?tab=new", PAGE),
    ]
    assert parsed.outcomes["ignored"] == 1


def test_an_id_is_the_same_in_a_cookie_and_in_a_url():
    cookie = parse_hit(format_combined(extra=' "theme=dark; JSESSIONID=abc"')).identity
    assert cookie == parse_hit(format_combined("/a;jsessionid=abc")).identity != 0
    assert parse_hit(format_combined(extra=' "mine=abc"'), id_keys=("mine",)).identity == cookie
    assert parse_hit(format_combined("/story?sid=12", extra=' "mine=abc"')).identity == 0


@pytest.mark.parametrize(
    ("agent", "name"),
    [
        ("Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)", "Googlebot"),
        ("Mozilla/5.0 AppleWebKit/537.36 (KHTML, like Gecko; compatible; GPTBot/1.2)", "GPTBot"),
        ("Screaming Frog SEO Spider/19.0", "Screaming Frog SEO Spider"),
        ("Mozilla/5.0 (compatible; NeverSeenBot/1.0)", "NeverSeenBot"),
        ("Ledger/2.0 (+https://example.org/about)", "Ledger"),
        ("curl/8.1", "curl"),
        (FIREFOX, None),
        ("Mozilla/5.0 (Linux; Android 9; CUBOT X19) Chrome/99.0 Mobile Safari/537.36", None),
    ],
)
def test_robot_names(agent, name):
    assert parse_user_agent(agent.encode()).robot == name


def test_ai_crawlers_exclude_other_robots():
    assert {"GPTBot", "ClaudeBot", "PerplexityBot", "CCBot"} <= get_ai_crawlers()
    assert get_ai_crawlers().isdisjoint({"Googlebot", "curl", "other"})


def test_robots_are_counted_unless_they_are_kept():
    lines = [format_combined(agent=agent) for agent in ("-", FIREFOX, "-", "curl/8.1", "curl/7.0")]
    assert ParsedLog(*lines).parser.robots == {"no user agent": 1, "curl": 2}
    assert ParsedLog(*lines, keep_robots=True).outcomes == {"page": 5}


def test_the_names_of_robots_are_bounded(monkeypatch):
    monkeypatch.setattr(declared_robots, "MAX_ROBOT_NAMES", 2)
    parsed = ParsedLog(*(format_combined(agent=f"{letter}ybot/1.0") for letter in "ABCDA"))
    assert parsed.parser.robots == {"Aybot": 2, "Bybot": 1, "other": 2}


def test_the_list_of_robots_is_read_under_an_ascii_locale():
    code = f"import {parse_user_agent.__module__} as m; assert m.parse_user_agent(b'GPTBot').robot"
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run([sys.executable, "-c", code], env=os.environ | locale, check=True)


@pytest.mark.parametrize(
    ("name", "expected"), [("GET", "GET"), ("patch", "PATCH"), ("PROPFIND", "OTHER")]
)
def test_method_is_kept(name, expected):
    assert parse_hit(format_combined(f"{name} /a HTTP/1.1")).method.name == expected
