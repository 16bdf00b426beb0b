"""One request, in the format of each server and wrapper, parses without any setting."""

import json
from datetime import UTC, datetime

import pytest

from bench.formats import FORMATTERS, SampleRequest, format_log
from schemas.hits import UNKNOWN_RESPONSE_TIME
from tests.support.parsing import (
    CLF,
    EVENT_TIME,
    ISO,
    ParsedLog,
    format_combined,
    hash_client,
    parse_hit,
)
from tests.support.traffic import FIREFOX

LINE = format_combined()
PLUS = FIREFOX.replace(" ", "+")
REQUEST = SampleRequest(
    7, "203.0.113.7", datetime.fromtimestamp(EVENT_TIME, UTC), "GET", "/a?id=4&utm=x", 200,
    "https://example.org/from", FIREFOX,
)  # fmt: skip
WITHOUT_REFERRERS = {"Envoy", "Istio", "ALB", "ELB", "Heroku", "Azure gateway"}
WITH_HOSTS = WITHOUT_REFERRERS | {
    "virtual hosts", "HAProxy", "IIS", "CloudFront", "Caddy", "Traefik JSON", "Cloudflare",
    "Proxy Manager", "bunny.net", "S3", "Google Cloud", "Front Door", "Vercel", "Fastly",
}  # fmt: skip
WITHOUT_RESPONSE_TIMES = {
    "combined", "virtual hosts", "CRI", "syslog", "Docker JSON", "Proxy Manager", "bunny.net",
    "Vercel", "Fastly", "Fluent Bit",
}  # fmt: skip


@pytest.mark.parametrize("name", FORMATTERS)
def test_every_format_gives_the_same_hit(name):
    parsed = parse_hit(*format_log(name, [REQUEST]).splitlines())
    assert parsed[:5] == (
        "example.com" * (name in WITH_HOSTS),
        EVENT_TIME,
        "/a?id=4",
        200,
        "example.org/from" * (name not in WITHOUT_REFERRERS),
    )
    # Heroku's router logs no user agent.
    expected = parse_hit(format_combined(agent="" if name == "Heroku" else FIREFOX))
    assert (parsed.browser, parsed.client) == (expected.browser, expected.client)
    expected_ms = UNKNOWN_RESPONSE_TIME if name in WITHOUT_RESPONSE_TIMES else REQUEST.duration_ms
    assert parsed.response_time_ms == expected_ms


def test_a_file_may_change_its_format_at_any_line():
    parsed = ParsedLog(
        *b"".join(
            format_log(name, [REQUEST, REQUEST._replace(serial=8)]) for name in FORMATTERS
        ).splitlines()
    )
    assert [(hit.event_time, hit.page) for hit in parsed.hits] == [
        (EVENT_TIME, "/a?id=4")
    ] * 2 * len(FORMATTERS)


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("combined", LINE + ' "-" 0.003 cache=HIT'),
        ("combined", format_combined(head="203.0.113.7 - Jo Doe")),
        ("combined with a host", LINE.replace(" 5 ", " 5 example.com ")),
        ("combined with more fields", LINE.replace(" 5 ", " 5 0.003 812 ")),
        (
            "HAProxy",
            f"::ffff:203.0.113.7:5432 [{CLF[:20]}.123] web~ app/one 0/0/1/2/+3 200 +5 - - ---- "
            f'1/1/0/0/0 0/0 {{{FIREFOX}}} {{}} "GET https://example.com/a HTTP/2.0" 0/0/0/0/0',
        ),
        (
            "Envoy JSON",
            {
                ":authority": "example.com", "downstream_remote_address": "203.0.113.7:5",
                "response_code": 200, "response_flags": "-", "start_time": ISO,
                "user-agent": FIREFOX, "x-envoy-origin-path": "/a",
            },
        ),
        (
            "JSON",
            {
                "@timestamp": ISO, "client": {"ip": "203.0.113.7"}, "url": {"original": "/a"},
                "http": {"response": {"status_code": 200}}, "user_agent": {"original": FIREFOX},
            },
        ),
        (
            "JSON",
            f'{{"time":"[{CLF}]","remoteIP":"203.0.113.7","request":"\\/a","status":"200",'
            f'"userAgent":"{FIREFOX}","note":"\\x22"}}'.replace("Jan/", "Jan\\/"),
        ),
        (
            "JSON",
            f'{{"ts":1.7058494811e9,"ip":"203.0.113.7","uri":"/a","status":200,"ua":"{FIREFOX}"}}',
        ),
        (
            "CloudFront JSON",
            {
                "date": ISO[:10], "time": ISO[11:19], "c-ip": "203.0.113.7", "cs-uri-stem": "/a",
                "sc-status": "200", "cs(User-Agent)": FIREFOX.replace(" ", "%20"),
                "x-edge-location": "FRA2",
            },
        ),
        ("combined in CRI", f"{ISO} stderr F {LINE}"),
        ("combined in syslog", f"<190>1 {ISO} web nginx 12 - - \ufeff{LINE}"),
        ("combined in syslog", f'<190>1 {ISO} web nginx 12 - [origin ip="::1"] {LINE}'),
        ("combined in syslog", f"{ISO} web nginx[12]: {LINE}"),
        ("combined in Docker in Docker Compose", f"web-1  | {ISO} {LINE}"),
        ("combined in Docker Compose", f"\x1b[0;33;1mnginx.1     | \x1b[0m{LINE}"),
        ("combined in kubectl", f"[pod/web-5d/nginx] {LINE}"),
        ("combined in journald JSON", {"MESSAGE": LINE, "_PID": "12"}),
        ("combined in CRI in a shipper's envelope", {"message": f"{ISO} stdout F {LINE}"}),
    ],
)  # fmt: skip
def test_dialects_and_wrappers(name, line):
    parsed = ParsedLog(json.dumps(line) if isinstance(line, dict) else line)
    assert parsed.source.format_description == name
    assert [(hit.event_time, hit.page, hit.client) for hit in parsed.hits] == [
        (EVENT_TIME, "/a", hash_client("203.0.113.7"))
    ]


@pytest.mark.parametrize("name", ["HAProxy", "Envoy", "ALB", "Traefik", "Caddy", "nginx JSON"])
def test_any_format_may_be_in_any_wrapper(name):
    inner = FORMATTERS[name](REQUEST)
    for line in (json.dumps({"log": inner + "\n"}), f"{ISO} stdout F {inner}"):
        assert parse_hit(line) == parse_hit(inner)


def test_common_lines_have_no_robots_and_may_have_host_names():
    parsed = ParsedLog(f'piweba3y.example.net - - [{CLF}] "GET /a" 200 -')
    assert (parsed.source.format_description, parsed.outcomes) == ("common", {"page": 1})


def test_a_w3c_log_follows_its_latest_fields():
    parsed = ParsedLog(
        "#Software: Microsoft Internet Information Services 10.0",
        "#Fields: date time c-ip cs-uri-stem sc-status",
        "2024-01-21 15:04:41 203.0.113.7 /a 200",
        "#Fields: date time cs-uri-stem c-ip sc-status cs(User-Agent) X-Forwarded-For",
        f"2024-01-21 15:04:41 /b 10.0.0.1 404 {PLUS} 203.0.113.7:555,+10.0.0.2",
        timezone="Asia/Tokyo",
    )
    assert [(hit.event_time, hit.page, hit.status) for hit in parsed.hits] == [
        (EVENT_TIME, "/a", 200),
        (EVENT_TIME, "/b", 404),
    ]
    assert parsed.hits[1].client == hash_client("203.0.113.7")
    assert parsed.outcomes["ignored"] == 3


def test_a_tcp_connection_through_a_load_balancer_is_ignored():
    line = f'{ISO} lb 203.0.113.7:2817 10.0.0.1:80 0.001 0.001 0.001 - - 82 305 "- - - " "-" - -'
    assert ParsedLog(line).outcomes == {"ignored": 1}


@pytest.mark.parametrize(
    ("time", "zone", "shift"),
    [
        ("21/Jan/2024:18:34:41 +0330", "Asia/Tokyo", 0),
        ("21/jan/2024:09:04:41 -0600", "UTC", 0),
        ("2024-01-21T17:04:41+02:00", "UTC", 0),
        ("2024-01-21 16:04:41,5", "Europe/Berlin", 0),
        ("21/Jul/2024:17:04:41", "Europe/Berlin", 182 * 86400),
        ("21/Jan/2024 10:04:41", "-05:00", 0),
        ("1/Jan/2024:15:04:41 +0000", "UTC", -20 * 86400),
        ("1705849481.123", "Asia/Tokyo", 0),
    ],
)
def test_times_and_zones(time, zone, shift):
    assert parse_hit(format_combined(time=time), timezone=zone).event_time == EVENT_TIME + shift


@pytest.mark.parametrize(
    "line", [LINE + "\r", "\ufeff" + LINE, f"  {LINE} \t", "\0" * 50 + LINE], ids=repr
)
def test_crlf_bom_whitespace_and_nul_bytes_are_trimmed(line):
    assert ParsedLog(line, line).hits == ParsedLog(LINE, LINE).hits


def test_quotes_in_a_field_are_escaped():
    parsed = parse_hit(format_combined(r"/say\"hi\"", agent=FIREFOX + r" \"x\" \\"))
    assert (parsed.page, parsed.device, parsed.browser) == ('/say"hi"', "Linux", "Firefox")


@pytest.mark.parametrize(
    ("line", "outcome", "reason"),
    [
        ("", "ignored", "blank"),
        ("# a note", "ignored", "comment"),
        (LINE[:-20], "unparsed", "not laid out"),
        (format_combined(status="20"), "unparsed", "status"),
        (format_combined(time="30/Feb/2024:15:04:41 +0000"), "unparsed", "time"),
        (format_combined("/" + "a" * 70_000), "unparsed", "longer than 64 KiB"),
    ],
    ids=range(6),
)
def test_a_rejected_line_is_counted_with_its_reason(line, outcome, reason):
    parsed = ParsedLog(LINE, line, LINE)
    assert parsed.outcomes == {"page": 2, outcome: 1}
    assert [reason in text for text in parsed.parser.reasons] == [True]


def test_an_unparsed_sample_is_masked():
    (sample,) = ParsedLog(LINE, "203.0.113.7 \x1b[2J secret").parser.unparsed.values()
    assert (sample.line, sample.shape) == (2, "999.9.999.9 ?[9a aaaaaa")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LINE.encode("utf-16"), "UTF-16"),
        (b"\x7fELF\x02\x01\x01\x00 and so on", "binary"),
        ("2024/01/21 15:04:41 [error] 7#7: *1 open() failed", "error log"),
        ('[{"time": 1}, {"time": 2}]', "JSON document"),
        ('{"when": 1, "what": "/"}', "no known keys"),
        ("2024-01-21 15:04:41 10.0.0.1 GET /a - 200", "without its #Fields"),
        (
            '2024/01/21 15:04:41.123\tINFO\thttp.log.access\thandled request\t{"a": 1}',
            "format json",
        ),
        ("203.0.113.7|/a|200", "unknown format"),
    ],
    ids=range(8),
)
def test_an_unparseable_file_gets_a_specific_error(text, cause):
    assert cause in ParsedLog(text).source.error_message
