"""Proxies that are on no list are recognized from the traffic, and direct visitors cannot forge."""

import json
from random import Random

import pytest

from schemas.settings.pipeline import Settings
from scripts.update_proxy_networks import MODULE_PATH, replace_networks
from stream.pipeline.embedded import EmbeddedPipeline
from tests.support.parsing import format_combined, hash_client, parse_hit
from tests.support.traffic import make_visit, sort_by_time

PAGES = ["/", "/a", "/b"]
VISITOR_COUNT = 30
CLOUDFLARE = "162.158.0.1"


class PathSink(list):
    def add(self, site, output):
        self.extend([view.page for view in session.views] for session in output.sessions)


def find_paths(lines, **settings):
    pipeline = EmbeddedPipeline(Settings(**settings), b"key", sink := PathSink(), live=False)
    text = "".join(sort_by_time(lines)).encode()
    pipeline.process(pipeline.parser.process("1", "log", text), 0)
    pipeline.finish_input()
    return sink


def generate_visits(rewrite_hops, clients=range(VISITOR_COUNT), pages=PAGES):
    """`rewrite_hops(rng, address)` returns the peer and the forwarded list of each line."""
    rng, lines = Random(0), []
    for client in clients:
        for line in make_visit(client * 20, pages, client=client, assets=True):
            peer, forwarded = rewrite_hops(rng, f"203.0.113.{client}")
            lines.append(f'{peer} {line.partition(" ")[2].rstrip()} "{forwarded}"\n')
    return lines


def generate_edge(rng):
    return f"198.19.{rng.randrange(256)}.{rng.randrange(256)}"


PROXY_LAYOUTS = {
    "one address": lambda rng, address: ("198.51.100.1", address),
    "many edges": lambda rng, address: (generate_edge(rng), address),
    "partly listed": lambda rng, address: (rng.choice([CLOUDFLARE, generate_edge(rng)]), address),
    "before a private proxy": lambda rng, address: ("10.0.0.1", f"{address}, {generate_edge(rng)}"),
    "client restored": lambda rng, address: (address, f"{address}, {generate_edge(rng)}"),
}


@pytest.mark.parametrize("layout", PROXY_LAYOUTS)
def test_visitors_behind_an_unlisted_proxy_are_found_and_forgery_has_no_effect(layout):
    forged = generate_visits(
        lambda rng, _: ("198.51.100.77", f"203.0.113.{rng.randrange(2)}"), [1], ["/x", "/y"]
    )
    paths = find_paths(generate_visits(PROXY_LAYOUTS[layout]) + forged)
    assert sorted(paths) == [PAGES] * VISITOR_COUNT + [["/x", "/y"]]


def test_claims_are_not_accepted_where_most_visitors_come_directly():
    direct = generate_visits(lambda rng, address: (address, "-"))
    claims = generate_visits(PROXY_LAYOUTS["one address"], range(40, 50))
    without_claims = generate_visits(lambda rng, _: ("198.51.100.1", "-"), range(40, 50))
    assert find_paths(direct + claims) == find_paths(direct + without_claims)


def test_the_entry_none_disables_recognition():
    paths = find_paths(generate_visits(PROXY_LAYOUTS["one address"]), trusted_proxies=("none",))
    assert paths == find_paths(generate_visits(lambda rng, _: ("198.51.100.1", "-")))


@pytest.mark.parametrize(
    ("peer", "forwarded"),
    [
        ("35.191.2.146", "192.0.2.66, 203.0.113.7,198.51.100.200"),
        ("10.0.0.1", "203.0.113.7, 198.51.100.200, 130.211.0.9"),
        ("35.191.2.146", "203.0.113.7"),
    ],
)
def test_address_of_a_google_load_balancer_is_skipped(peer, forwarded):
    hit = parse_hit(format_combined(head=f"{peer} - -", extra=f' "{forwarded}"'))
    assert hit.client == hash_client("203.0.113.7")


def test_update_replaces_only_the_networks_of_one_vendor():
    published = {
        "addresses": ["192.0.2.128/25", "192.0.2.0/25"],
        "ipv6_addresses": ["2001:db8::/32"],
    }
    before, after = {}, {}
    exec(source := MODULE_PATH.read_text(), before)
    exec(replace_networks(source, "fastly", json.dumps(published)), after)
    assert after["_FASTLY"].split() == ["192.0.2.0/24", "2001:db8::/32"]
    assert after["_CLOUDFRONT"] == before["_CLOUDFRONT"]
