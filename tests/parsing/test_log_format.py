"""The `log_format` setting accepts a server's format string verbatim."""

from http.client import HTTPConnection

import pytest

from clicksift.doctor.servers import APACHE_FORMAT, NGINX_FORMAT
from schemas.hits import LineOutcome
from stream.parsing.formats.directives import parse_log_format
from tests.support.parsing import CLF, EVENT_TIME, ParsedLog, format_combined, hash_client
from tests.support.servers import run_nginx, wait_until
from tests.support.traffic import FIREFOX

HEAD = f'203.0.113.7 [{CLF}] "GET /a HTTP/1.1" 200'


@pytest.mark.parametrize(
    ("log_format", "line"),
    [
        (
            r'LogFormat "%v:%p %h %l %u %t \"%r\" %>s %O \"%{Referer}i\" \"%{User-Agent}i\"" vhost',
            "example.com:80 " + format_combined(),
        ),
        (
            '%{X-Forwarded-For}i %l %u %t "%r" %>s %b "%{Referer}i" "%{User-agent}i"',
            format_combined(head="203.0.113.7, 10.0.0.2 - -"),
        ),
        (
            '%a [%{%d/%b/%Y:%T}t.%{msec_frac}t %{%z}t] %m %v%U%q %>s "%{User-Agent}i"',
            f'203.0.113.7 [21/Jan/2024:16:04:41.123 +0100] GET example.com/a?x=1 200 "{FIREFOX}"',
        ),
        (
            "log_format main '$remote_addr [$time_local] '  # who's there\n"
            '    \'"$request" $status "$http_user_agent"\'; # the end',
            f'{HEAD} "{FIREFOX}"',
        ),
        (
            '$remote_addr [$time_local] "$request" $status $http_user_agent $request_time $pid',
            f"{HEAD} {FIREFOX} 0.003 12",
        ),
        (
            '$remote_addr_anon\N{NO-BREAK SPACE}[$time_local] "$request" $status $http_user_agent',
            f"{HEAD} {FIREFOX}",
        ),
        (
            '$remote_addr:$remote_port [$time_local] "$request" $status $http_user_agent',
            f"{HEAD.replace('203.0.113.7', '::ffff:203.0.113.7:555')} {FIREFOX}",
        ),
        (
            '$upstream_addr $remote_addr [$time_local] "$request" $status "$http_user_agent"',
            f'<190>Jan 21 15:04:41 web nginx: 10.0.0.1:80, 10.0.0.2:80 {HEAD} "{FIREFOX}"',
        ),
        (
            '%h %{sec}t.%{msec_frac}t "%r" %>s %^FB "%{User-Agent}i"',
            f'203.0.113.7 {EVENT_TIME}.123 "GET /a HTTP/1.1" 200 731 "{FIREFOX}"',
        ),
        *(
            (
                '%h [%{%a, %d %b %Y %T %Z}t] "%r" %>s "%{User-Agent}i"',
                f'203.0.113.7 [Sun, 21 Jan 2024 {time}] "GET /a HTTP/1.1" 200 "{FIREFOX}"',
            )
            for time in ("15:04:41 GMT", "16:04:41 CET", "18:34:41 +0330")
        ),
    ],
    ids=range(12),
)
def test_format_strings(log_format, line):
    parsed = ParsedLog(line, log_format=(log_format,), timezone="Europe/Berlin")
    assert parsed.source.matches_log_format
    assert [(hit.event_time, hit.page, hit.client) for hit in parsed.hits] == [
        (EVENT_TIME, "/a", hash_client("203.0.113.7"))
    ]


@pytest.mark.parametrize(
    ("log_format", "message"),
    [
        ("combined", "neither an nginx log_format nor an Apache LogFormat"),
        ('$remote_addr "$request"', "no time"),
        ("%h %t %>s", "no request or path"),
        ('[$time_local] "$request" $upstream_addr', "no client address"),
        ("$remote_addr$time_local $request", "no delimiter between them"),
        ("%h %{%H:%M}t %r", "does not give a parseable date"),
    ],
)
def test_an_unusable_format_raises_a_specific_error(log_format, message):
    with pytest.raises(ValueError, match=message):
        parse_log_format(log_format)


def test_lines_of_another_format_are_still_detected():
    parsed = ParsedLog(format_combined(), log_format=("$msec|$remote_addr|$request|$status",))
    assert (parsed.outcomes, parsed.source.matches_log_format) == ({"page": 1}, False)


def test_the_advised_apache_format_needs_no_setting():
    line = format_combined(
        head="example.com 10.0.0.1 - -", extra=' "203.0.113.7" "-" "uid=abc" rt=5000us'
    )
    configured = ParsedLog(line, log_format=(APACHE_FORMAT.replace("NAME", "uid"),))
    assert configured.source.matches_log_format
    assert configured.hits == ParsedLog(line).hits
    assert configured.source.observed_fields == [
        "referrer",
        "agent",
        "host",
        "cookie",
        "forwarded-for",
        "zone",
        "response time",
    ]


DETECTED_FORMATS = {
    "clicksift": NGINX_FORMAT.replace("NAME", "uid"),
    "json": """log_format json escape=json '{"time":"$time_iso8601","remote_addr":"$remote_addr",'
        '"host":"$host","request":"$request","status":$status,"http_referer":"$http_referer",'
        '"http_user_agent":"$http_user_agent","xff":"$http_x_forwarded_for",'
        '"cookie":"$http_cookie","sec_purpose":"$http_sec_purpose"}';""",
}
CUSTOM_FORMATS = {
    "pipes": """log_format pipes '$msec|$remote_addr|$http_x_forwarded_for|$request_method|'
        '$scheme://$host$request_uri|$status|$http_referer|$http_user_agent|$cookie_uid|'
        '$http_sec_purpose';""",
    "ltsv": r"""log_format ltsv "time:$time_local\tpeer:$remote_addr:$remote_port\tvhost:$host"
        "\txff:$http_x_forwarded_for\treq:$request\tstatus:$status\treferer:$http_referer"
        "\tua:$http_user_agent\tcookie:$http_cookie\tpurpose:$http_sec_purpose";""",
    "keys": """log_format keys '${time_iso8601} $host $remote_addr xff="$http_x_forwarded_for" '
        'q="$request_method $request_uri" s=$status r="$http_referer" c="$http_cookie" '
        'p="$http_sec_purpose" $http_user_agent $request_time';""",
}


def test_real_nginx_in_several_formats(tmp_path):
    formats = DETECTED_FORMATS | CUSTOM_FORMATS
    logs = " ".join(f"access_log {tmp_path}/{name}.log {name};" for name in formats)
    headers = {
        "Host": "www.example.com",
        "User-Agent": FIREFOX,
        "Referer": 'https://example.org/say"hi"',
        "X-Forwarded-For": "2001:db8::7, 10.0.0.2",
        "Cookie": "theme=dark; uid=abc",
    }
    with run_nginx(tmp_path, f"{logs} return 200 ok;", " ".join(formats.values())) as (_, url):
        connection = HTTPConnection(url.removeprefix("http://"), timeout=60)
        for target, extra_headers in (
            ("/caf%C3%A9?id=4&a=b", {}),
            ("/next", {"Sec-Purpose": "prefetch"}),
        ):
            connection.request("GET", target, headers=headers | extra_headers)
            connection.getresponse().read()
        connection.close()
        wait_until(lambda: (tmp_path / "keys.log").read_text().count("\n") == 2)
    for name, directive in formats.items():
        lines = (tmp_path / f"{name}.log").read_bytes().splitlines()
        for setting in [(directive,), *[()] * (name in DETECTED_FORMATS)]:
            parsed = ParsedLog(*lines, log_format=setting)
            assert parsed.source.matches_log_format == bool(setting), name
            assert [
                (hit.site, hit.page, hit.kind, hit.referrer, hit.client) for hit in parsed.hits
            ] == [
                ("example.com", page, kind, 'example.org/say"hi"', hash_client("2001:db8::7"))
                for page, kind in (("/café?id=4", LineOutcome.PAGE), ("/next", LineOutcome.API))
            ], name
            assert (
                parsed.hits[0].identity
                == ParsedLog(format_combined(extra=' "uid=abc"')).hits[0].identity
            )
