"""Resolution of a request's client behind proxies, and routing to its site."""

import random
from itertools import batched

import pytest

from schemas.errors import UserError
from schemas.hits import HitFlag
from schemas.settings.pipeline import Settings
from stream.parsing import site_router
from stream.parsing.parser import LogParser
from stream.profiling.hits_by_client import HitsByClient
from stream.profiling.hosts import infer_hosts
from tests.support.parsing import ParsedLog, format_combined, hash_client, parse_hit
from tests.support.traffic import make_line, parse_hits

CLOUDFLARE = "162.158.0.1"


@pytest.mark.parametrize(
    ("peer", "forwarded", "trusted", "address"),
    [
        ("10.0.0.1", "203.0.113.7", (), "203.0.113.7"),
        ("::1", "2001:DB8::7", (), "2001:db8::7"),
        ("10.0.0.1", f"198.51.100.9, 203.0.113.7, {CLOUDFLARE}", (), "203.0.113.7"),
        ("203.0.113.7", "198.51.100.9", (), "203.0.113.7"),
        ("203.0.113.7", "198.51.100.9", ("203.0.113.0/24",), "198.51.100.9"),
        ("10.0.0.1", "203.0.113.7", ("none",), "10.0.0.1"),
        ("10.0.0.1", "10.1.1.1", (), "10.1.1.1"),
        ("203.0.113.7, 10.0.0.1", "-", (), "203.0.113.7"),
        ("203.0.113.7:51234", "-", (), "203.0.113.7"),
        ("[2001:db8::7]:51234", "-", (), "2001:db8::7"),
    ],
)
def test_forwarded_addresses_are_accepted_only_from_trusted_proxies(
    peer, forwarded, trusted, address
):
    line = format_combined(head=f"{peer} - -", extra=f' "{forwarded}" 0.004')
    assert parse_hit(line, trusted_proxies=trusted).client == hash_client(address)


def test_a_proxy_without_a_forwarded_address_is_flagged():
    parsed = ParsedLog(
        *(format_combined(head=f"{peer} - -") for peer in (CLOUDFLARE, "10.0.0.1", "203.0.113.7"))
    )
    flags = [hit.flags & (HitFlag.PROXIED | HitFlag.PRIVATE) for hit in parsed.hits]
    assert flags == [HitFlag.PROXIED, HitFlag.PRIVATE, 0]


def format_host_line(host, target="/a", status=200):
    return format_combined(target, head=f"{host} 203.0.113.7 - -", status=status)


def parse_sites(*lines, **settings):
    return [hit.site for hit in ParsedLog(*lines, **settings).hits]


def test_virtual_hosts_are_sites():
    lines = (
        format_host_line("www.a.example:443"),
        format_host_line("B.example"),
        format_host_line("a.example:80"),
    )
    assert parse_sites(*lines) == ["a.example", "b.example", "a.example"]
    assert parse_sites(format_combined(extra=" host=a.example")) == ["a.example"]


def test_a_forged_host_header_creates_no_site():
    forged = (
        format_host_line("x.example", "/"),
        format_host_line("y.example", "/b", 404),
        format_host_line("z.example", "/.env"),
    )
    assert (
        parse_sites(format_host_line("a.example"), *forged, format_host_line("198.51.100.1"))
        == ["a.example"] * 2
    )


def test_a_front_page_hit_is_released_when_its_site_is_confirmed():
    lines = (
        format_host_line("a.example"),
        format_host_line("b.example", "/"),
        format_host_line("b.example", "/more"),
    )
    assert parse_sites(*lines) == ["a.example", "b.example", "b.example"]


def test_absolute_urls_name_sites_only_while_every_request_has_one():
    one, other = format_combined("http://a.example/x"), format_combined("http://b.example/x")
    assert parse_sites(one, other) == ["a.example", "b.example"]
    assert parse_sites(one, format_combined(), other) == ["a.example", "", ""]


def test_configured_sites_include_aliases_and_ignore_other_hosts():
    parsed = ParsedLog(
        format_host_line("b.example"),
        format_host_line("c.example"),
        format_combined(),
        site=(("a.example", "b.example"),),
    )
    assert [hit.site for hit in parsed.hits] == ["a.example"] * 2
    assert parsed.outcomes == {"page": 2, "ignored": 1}
    with pytest.raises(UserError, match="no host field"):
        ParsedLog(format_combined(), site=(("a.example",), ("b.example",)))


def format_visit_line(host, network):
    return format_host_line(host).replace("203.0.113.", f"11.{network // 250}.{network % 250}.")


@pytest.mark.parametrize(
    ("forging_networks", "lost_count"), [(1, 0), (300, site_router.MIN_NETWORKS - 1)]
)
def test_a_real_site_is_admitted_after_a_flood_of_forged_hosts(forging_networks, lost_count):
    forged = [format_visit_line(f"h{n}.example", n % forging_networks) for n in range(300)]
    real = [format_visit_line("real.example", 1000 + n) for n in range(50)]
    assert parse_sites(*forged, *real).count("real.example") == len(real) - lost_count


@pytest.mark.parametrize("position", [0, 1, 10])
def test_a_forged_host_does_not_take_over_a_site_that_is_logged_by_address(position):
    lines = [format_visit_line("198.51.100.1", n) for n in range(20)]
    lines.insert(position, format_visit_line("evil.example", 999))
    assert parse_sites(*lines).count("") == 20


@pytest.mark.parametrize("seed", range(10))
def test_routing_does_not_depend_on_batching(seed, monkeypatch):
    monkeypatch.setattr(site_router, "MAX_SITES", 3)
    rng = random.Random(seed)
    hosts = ["198.51.100.1", *(f"h{n}.example" for n in range(6))]
    lines = [
        format_visit_line(rng.choice(hosts[: 2 + n // 20]), rng.randrange(1 + n // 15))
        for n in range(150)
    ]

    def route_lines(batch_size):
        parser, routed = LogParser(Settings(), b"key"), []
        for batch in batched(lines, batch_size, strict=False):
            for site, hits in parser.process("0", "log", "\n".join([*batch, ""]).encode()).items():
                routed += [(number, site) for number in hits.rows["sequence_number"].tolist()]
        return sorted(routed), dict(parser.outcomes)

    assert route_lines(1) == route_lines(150)


def test_sites_and_candidates_are_bounded():
    unconfirmed = ParsedLog(*(format_host_line(f"w{n}.example", "/") for n in range(500)))
    assert len(unconfirmed.parser.take_changes()) < 3 * site_router.MAX_CANDIDATES
    parsed = ParsedLog(
        *(format_visit_line(f"h{n}.example", n) for n in range(site_router.MAX_SITES + 7))
    )
    assert parsed.outcomes == {"page": site_router.MAX_SITES, "ignored": 7}


@pytest.mark.parametrize(
    ("address", "same_network", "other_network"),
    [
        ("203.0.113.7", "203.0.113.200", "203.0.114.7"),
        ("2001:db8::7", "2001:0db8:0:ffff::1", "2001:db8:1::7"),
        ("a.dsl.example.net", "a.dsl.example.net", "b.dsl.example.net"),
    ],
)
def test_network_hash_covers_a_24_or_48_bit_prefix(address, same_network, other_network):
    heads = (f"{peer} - -" for peer in (address, same_network, other_network))
    first, second, third = (parse_hit(format_combined(head=head)).network for head in heads)
    assert first == second != third


def test_three_forged_referrers_do_not_name_a_site():
    lines = [make_line(n, f"/p{n % 3}", address=f"11.0.{n}.1") for n in range(100)]
    for n in range(3):
        address = f"12.0.{n}.1"
        lines += [
            make_line(100, "/a", address=address),
            make_line(101, "/b", "https://evil.example/a", address=address),
        ]
    assert infer_hosts(HitsByClient.from_hits(parse_hits(lines)), ()) == ()
