"""Span trimming, compared with a parser that trims nothing."""

from datetime import UTC, datetime
from random import Random

import pytest

from bench import fuzz
from bench.formats import FORMATTERS, SampleRequest, format_log
from schemas.settings.pipeline import Settings
from stream.parsing.enrichment.proxies import ClientResolver
from stream.parsing.enrichment.span_trimming import SpanTrimmer
from tests.support.parsing import ParsedLog, format_combined
from tests.support.traffic import FIREFOX

PATHS = ("/", "/a", "/index.php", "/a.css", "/a;jsessionid=1", "/a#b", "/(S(abc))/a")
KEYS = (
    "id", "ID", "_id", "amp;id", "p", "q", "title", "feed", "_rsc", "sid", "PHPSESSID", "lang",
    "f%5Bx%5D", "my.id", "utm_source", "_", "", "x" * 40,
)  # fmt: skip
VALUES = ("", "=", "=5", "=rss", "=node/1", "=" + "a1" * 20, "=a=b", "=%26id%3D5")
SEPARATORS = (*"&" * 20, "&&", "?", ";", "#", "(S(abc))", "\\x26", "+")
PEERS = (
    "10.0.0.1", "172.70.0.1", "[::1]:80", "203.0.113.7", "unix:", "example.com 10.0.0.1",
    "198.51.100.7, 10.0.0.1",
)  # fmt: skip
DELIMITERS = (*" " * 6, ' "', ' "', '" "', '" ', '"', "  ", ", ", ",", "; ", ";", "\t")
NAMES = (*[""] * 9, "xff=", "x_forwarded_for=", "vhost=", 'host="', "UID=", "My.Id=", "rt=", "=")
WORDS = (
    "198.51.100.1", "203.0.113.9", "10.0.0.2", "10.0.0.5:80", "2001:db8::1", "::ffff:1.2.3.4",
    "203.0.113.9:51234", "unknown", "prefetch", "-", "0.004", "1234", "abcdef", "example.org",
)  # fmt: skip
SETTINGS = (
    Settings(),
    Settings(sessions="id"),
    Settings(page_keys=("lang", "f%5bx%5d"), id_keys=("my.id",)),
)


def assert_unchanged(log, monkeypatch):
    trimmed = [fuzz.parse_blocks(settings, [log]) for settings in SETTINGS]
    monkeypatch.setattr(SpanTrimmer, "trim_spans", lambda *_: None)
    monkeypatch.setattr(ClientResolver, "is_trusted", lambda *_: False)
    assert [fuzz.parse_blocks(settings, [log]) for settings in SETTINGS] == trimmed


def generate_url(rng):
    parts = ((KEYS, VALUES, SEPARATORS) * rng.randrange(1, 5))[: rng.choice((-1, None))]
    return f"{rng.choice(PATHS)}?{''.join(map(rng.choice, parts))}"


@pytest.mark.parametrize("name", FORMATTERS)
def test_trimming_urls_changes_no_result(name, monkeypatch):
    rng, event_time = Random(name), datetime(2024, 1, 21, tzinfo=UTC)
    requests = [
        SampleRequest(
            n,
            "203.0.113.7",
            event_time,
            "GET",
            generate_url(rng),
            200,
            f"http://a.org{generate_url(rng)}",
            FIREFOX,
        )
        for n in range(300)
    ]
    assert_unchanged(format_log(name, requests), monkeypatch)


@pytest.mark.parametrize("seed", range(5))
def test_trimming_extra_fields_changes_no_result(seed, monkeypatch):
    rng = Random(seed)
    extras = (
        "".join(map(rng.choice, (DELIMITERS, NAMES, WORDS) * rng.randrange(6))) for _ in range(1500)
    )
    lines = (
        format_combined(head=f"{rng.choice(PEERS)} - -", extra=extra + rng.choice(DELIMITERS))
        for extra in extras
    )
    assert_unchanged("".join(f"{line}\n" for line in lines).encode(), monkeypatch)


@pytest.mark.parametrize(
    "varying",
    [
        {"target": "/a?id=5&gclid={0}&_id={0}&{0}"},
        {"extra": " {0}"},
        {"extra": ' {0} "203.0.113.9" ua="10.0.0.5:80" urt="0.{0}" {0:032x} cs=-'},
    ],
)
def test_unused_values_do_not_grow_the_caches(varying):
    def measure_cache_bytes(count):
        fields = ({name: text.format(n) for name, text in varying.items()} for n in range(count))
        builder = ParsedLog(
            *(format_combined(**arguments) for arguments in fields)
        ).parser._hit_builder
        return builder._targets.byte_count + builder._extras.byte_count

    assert measure_cache_bytes(100) == measure_cache_bytes(1)


def test_a_hop_list_ending_in_unknown_is_detected():
    assert (
        "forwarded-for"
        in ParsedLog(format_combined(extra=' "203.0.113.9, unknown" 7')).source.observed_fields
    )


def test_a_client_is_cached_once_across_cdn_edges():
    def parse_via_edges(edges):
        return ParsedLog(
            *(format_combined(head=f"172.70.0.{n} - -", extra=' "203.0.113.9"') for n in edges)
        )

    many, one = parse_via_edges(range(100)), parse_via_edges([0])
    assert set(many.hits) == set(one.hits)
    assert (
        many.parser._hit_builder._clients.byte_count == one.parser._hit_builder._clients.byte_count
    )
