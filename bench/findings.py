"""Reports where planted findings rank in a simulated shop, and how often noise gives a finding.

    python -m bench.findings [SEED...]

nginx serves the shop on loopback, `clicksift crawl` maps it, and `clicksift analyze` reads the
simulated log with that map.
"""

import json
import random
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.episodes import run_analyze
from clicksift.simulator import Scenario, build_site
from clicksift.simulator.html import assign_topics, write_html
from clicksift.simulator.site import WeightedChoice
from schemas.times import DAY
from tests.support.analytics import compute_site_results, make_session
from tests.support.commands import run_clicksift
from tests.support.servers import run_nginx

ENTRY_PAGE, PASS_THROUGH_PAGE = "/product/2", "/category/coats"
UNUSED_LINK = ("/product/2", "/category/kitchen")
ENTRY_SHARE = 0.5
LANDING_SAMPLES = 1000
SETTINGS = """
[analysis.content]
groups = 16
[analysis.clusters]
methods = ["hypergraph", "concept"]
pages = ["/product/*"]
"""


def build_planted_shop(seed):
    site = build_site("shop", seed=seed)
    default_landings = [
        (site.landings.choose_option((n + 0.5) / LANDING_SAMPLES), 1 - ENTRY_SHARE)
        for n in range(LANDING_SAMPLES)
    ]
    site.landings = WeightedChoice(
        [*default_landings, (site.pages[ENTRY_PAGE], ENTRY_SHARE * LANDING_SAMPLES)]
    )
    return site


def measure_ranks(directory, seed, duration_s=DAY):
    """Return, by title, the rank of the first finding that names the planted pages, or `None`."""
    site, site_map = build_planted_shop(seed), directory / "site.json"
    write_html(site, directory / "html", [UNUSED_LINK], [PASS_THROUGH_PAGE])
    server_config = (
        f"root {directory}/html; location / {{ try_files $uri.html $uri/index.html =404; }}"
    )
    with run_nginx(directory, server_config) as (_, url):
        run_clicksift("crawl", url, "--out", site_map, "--rate", 1000)
    (directory / "access.log").unlink()
    scenario = Scenario(site=site, seed=seed, duration_s=duration_s)
    run_analyze(directory, scenario, SETTINGS, "--site-map", site_map)
    findings = json.loads((directory / "out" / "summary.json").read_text())["sites"][0]["findings"]
    pairs, topic = (
        [(association.first.path, association.second.path) for association in site.associations],
        assign_topics(site),
    )
    planted = {
        "Used together, but not linked": pairs,
        "Linked, but not used together": [UNUSED_LINK],
        "The home page is not the main entry": [(ENTRY_PAGE,)],
        "A content page used as a corridor": [(PASS_THROUGH_PAGE,)],
        "Used together, across categories": [(a, b) for a, b in pairs if topic[a] != topic[b]],
    }
    return {title: _find_rank(findings, title, page_sets) for title, page_sets in planted.items()}


def _find_rank(findings, title, page_sets):
    for rank, finding in enumerate(findings, 1):
        words = {word.rstrip(".,;") for word in finding["text"].split()}
        if finding["title"] == title and any(words.issuperset(pages) for pages in page_sets):
            return rank
    return None


def make_noise_sessions(seed):
    """Return sessions whose pages, lengths and segments are independent of each other."""
    rng = random.Random(seed)
    pages = ["/", *(f"page{n}" for n in range(rng.choice([5, 20, 100]))), "checkout", "thanks"]
    weights = [1 / rank ** rng.choice([0, 1]) for rank in range(1, len(pages) + 1)]
    weights[0] = 1
    session_count, sessions = rng.choice([300, 1000, 3000]), []
    for n in range(session_count):
        length = rng.choice([1, 1, 1, 2, 3, 8])
        path = " ".join(rng.choices(pages, weights, k=length))
        segment = {
            "device": rng.choice(["Mac", "iPhone", "Android"]),
            "channel": rng.choice(["direct", "search", "paid"]),
            "campaign": f"c{rng.randrange(20)}",
        }
        sessions.append(make_session(rng.randrange(session_count), path, 60 * n, **segment))
    return sessions


if __name__ == "__main__":
    noisy_seeds = [
        n for n in range(100, 200) if compute_site_results(make_noise_sessions(n)).findings
    ]
    print(f"Seeds of 100 in which noise gives a finding: {len(noisy_seeds)}", noisy_seeds)
    for seed in map(int, sys.argv[1:] or range(1, 6)):
        with TemporaryDirectory() as name:
            print(seed, measure_ranks(Path(name), seed), flush=True)
