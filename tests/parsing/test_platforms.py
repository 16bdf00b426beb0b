"""Lines that a platform writes besides its visitors' requests, or splits, or truncates."""

import json

import pytest

from bench import fuzz
from bench.formats import FORMATTERS
from schemas.hits import HttpMethod, LineOutcome
from schemas.settings.pipeline import Settings
from tests.parsing.test_formats import REQUEST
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

LONG_LINE = format_combined("/a?token=" + "x " * 20_000 + "&id=4")


def edit_record(name, parent=None, **values):
    """Return `REQUEST` in the JSON format `name`, with `values` set, or removed if None."""
    record = json.loads(FORMATTERS[name](REQUEST))
    edited = record[parent] if parent else record
    for key, value in values.items():
        edited[key] = value
        if value is None:
            del edited[key]
    return json.dumps(record)


@pytest.mark.parametrize(
    ("visitor_line", "internal_line"),
    [
        (edit_record("Cloudflare"), edit_record("Cloudflare", WorkerSubrequest=True)),
        *(
            [edit_record("Cloudflare", WorkerSubrequest=None, **{key: value}) for value in values]
            for key, values in {
                "ClientRequestSource": ("eyeball", "edgeWorkerFetch"),
                "ParentRayID": ("00", "8a1f"),
            }.items()
        ),
        (edit_record("Fastly"), edit_record("Fastly", fastly_is_edge=False)),
        (
            edit_record("Front Door"),
            edit_record("Front Door", "properties", isReceivedFromClient=False),
        ),
        (edit_record("Vercel"), edit_record("Vercel", "proxy", statusCode=-1)),
        (edit_record("Vercel"), edit_record("Vercel", "proxy", statusCode=None)),
        (
            FORMATTERS["S3"](REQUEST),
            FORMATTERS["S3"](REQUEST).replace("WEBSITE.GET.OBJECT", "REST.GET.BUCKET"),
        ),
    ],
    ids=range(8),
)
def test_internal_requests_are_ignored(visitor_line, internal_line):
    parsed = ParsedLog(internal_line, visitor_line, internal_line)
    assert parsed.outcomes == {"page": 1, "ignored": 2}


def test_vercel_request_with_several_lines_counts_once():
    first, second = (edit_record("Vercel", requestId=name, message="output") for name in "ab")
    without_id = edit_record("Vercel", requestId=None)
    build_line = edit_record("Vercel", proxy=None, deploymentId="dpl_1", projectId="prj_1")
    lines = (build_line, first, second, first, second, without_id, without_id)
    assert ParsedLog(*lines).outcomes == {"page": 4, "ignored": 2, "unparsed": 1}


def test_google_cloud_line_without_a_status_got_no_response():
    lines = (edit_record("Google Cloud"), edit_record("Google Cloud", "httpRequest", status=None))
    assert [hit.kind for hit in ParsedLog(*lines).hits] == [LineOutcome.PAGE, LineOutcome.ERROR]


@pytest.mark.parametrize(
    "values",
    [
        {"remote": "203.0.113.7", "host": "-", "user": "-", "code": "200"},
        {"host": "203.0.113.7", "status": 200},
    ],
)
def test_host_key_of_a_stock_parser_is_not_the_site(values):
    hit = parse_hit(json.dumps({"time": ISO, "path": "/a", "agent": FIREFOX} | values))
    assert (hit.site, hit.client) == ("", hash_client("203.0.113.7"))


def test_request_key_may_hold_only_the_method():
    hit = parse_hit(edit_record("Fastly", request_method=None, request="PUT"))
    assert (hit.method, hit.page) == (HttpMethod.PUT, "/a?id=4")


@pytest.mark.parametrize(
    "prefix", [f"{ISO} shop heroku/router: ", f"241 <158>1 {ISO} host heroku router - "]
)
def test_heroku_drain(prefix):
    pairs = (
        'at=error code=H12 desc="Request timeout" method=GET path="/a" service=30000ms status=503'
    )
    hit = parse_hit(prefix + pairs + " host=example.com", site=(("example.com",),))
    assert (hit.event_time, hit.status, hit.response_time_ms) == (EVENT_TIME, 503, 30_000)


def format_haproxy(request):
    return (
        f"203.0.113.7:5432 [{CLF[:20]}.123] web~ app/one 0/0/1/2/3 200 5 - - ---- 1/1/0/0/0 0/0 "
        f'{{{FIREFOX}}} "{request}"'
    )


def test_haproxy_takes_the_host_from_an_absolute_url():
    lines = (format_haproxy(f"GET https://{host}/a HTTP/2.0") for host in ("a.org", "b.org"))
    assert [hit.site for hit in ParsedLog(*lines).hits] == ["a.org", "b.org"]


def test_haproxy_line_may_be_truncated_at_its_length_limit():
    line = format_haproxy(f"GET /a?id=4&token={'x' * 2000} HTTP/1.1")
    assert parse_hit(line[:1000]).page == "/a?id=4"
    assert ParsedLog(line[:200]).outcomes == {"unparsed": 1}


def split_as_cri(line, stream):
    *parts, last = (line[start : start + 8192] for start in range(0, len(line), 8192))
    return [*(f"{ISO} {stream} P {part}" for part in parts), f"{ISO} {stream} F {last}"]


def split_as_docker(line, stream):
    parts = (f"{line}\n"[start : start + 16384] for start in range(0, len(line) + 1, 16384))
    records = ({"log": part, "stream": stream, "time": ISO} for part in parts)
    return [json.dumps(record, separators=(",", ":")) for record in records]


@pytest.mark.parametrize("split_line", [split_as_cri, split_as_docker])
def test_line_split_by_a_container_runtime_is_joined(split_line):
    first, *rest = split_line(LONG_LINE, "stdout")
    lines = [first, *split_line(format_combined("/b"), "stderr"), *rest]
    parsed = ParsedLog(*lines)
    assert parsed.hits == ParsedLog(format_combined("/b"), LONG_LINE).hits
    assert parsed.outcomes == {"page": 2, "ignored": len(rest)}
    blocks = [f"{line}\n".encode() for line in lines]
    assert fuzz.parse_blocks(Settings(), blocks) == fuzz.parse_blocks(
        Settings(), [b"".join(blocks)]
    )
    assert ParsedLog(*split_line(LONG_LINE * 3, "stdout")).outcomes["unparsed"] == 1


@pytest.mark.parametrize(
    ("logged", "address"),
    [
        ("203.0.113.7:51234", "203.0.113.7"),
        ("[2001:db8::7]:51234", "2001:db8::7"),
        ("2001:db8::7:80",) * 2,
    ],
)
def test_client_or_forwarded_address_may_have_a_port(logged, address):
    keyed = edit_record("Fastly", client_ip=logged)
    forwarded = format_combined(head="10.0.0.1 - -", extra=f' "{logged}, 10.0.0.2:443"')
    assert parse_hit(keyed).client == parse_hit(forwarded).client == hash_client(address)


@pytest.mark.parametrize("upstream", ["10.0.0.5:3000", "172.17.0.2:9000", "198.51.100.1:443"])
def test_upstream_address_is_not_a_forwarded_client(upstream):
    line = format_combined(head="10.0.0.1 - -", extra=f' "{upstream}" "203.0.113.7"')
    assert parse_hit(line).client == hash_client("203.0.113.7")


def test_haproxy_line_without_a_host_belongs_to_the_only_site():
    requests = ("GET https://a.org/a HTTP/2.0", "GET /b HTTP/1.1", "GET http://b.org/c HTTP/1.1")
    assert [hit.site for hit in ParsedLog(*map(format_haproxy, requests)).hits] == ["a.org"] * 3


def test_stored_part_of_a_split_line_is_encrypted():
    source = ParsedLog(split_as_cri(LONG_LINE, "stdout")[0]).source
    assert [b"203.0.113.7" in text for text in source.fragments.values()] == [False]


@pytest.mark.parametrize(
    ("first_line", "second_line"),
    [
        (FORMATTERS["S3"](REQUEST), format_combined(extra=" a" * 20)),
        (json.dumps({"log": format_combined()}), edit_record("nginx JSON", log={"offset": 1})),
        (f"{ISO} stdout F {edit_record('nginx JSON')}", format_combined()),
    ],
    ids=range(3),
)
def test_earlier_format_does_not_swallow_a_line_of_another(first_line, second_line):
    assert len(ParsedLog(first_line, first_line, second_line).hits) == 3


def test_status_may_be_a_float_and_the_method_padded():
    hit = parse_hit(edit_record("Fastly", response_status=200.0, request_method=" GET "))
    assert (hit.status, hit.kind) == (200, LineOutcome.PAGE)
