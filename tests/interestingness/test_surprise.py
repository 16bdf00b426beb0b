import json
import random

import pytest

from tests.support.commands import parse_json_lines, run_clicksift
from tests.support.traffic import make_line, make_visit, sort_by_time

FUNNEL = ["/cart", "/address", "/payment", "/thanks"]


def generate_shop_log(external_payment):
    """Return a log with twenty random items, an ordinary funnel, and two items viewed together."""
    rng, lines = random.Random(1), []
    for client in range(900):
        event_time, item = client * 40, f"/item/{rng.randrange(20)}"
        if client % 6 == 0:
            lines += make_visit(event_time, ["/", "/tent"], client=client)
            lines.append(make_line(event_time + 50, "/stove", "/", client=client))
        elif client % 6 == 1:
            lines += make_visit(event_time, ["/", item, *FUNNEL[:-1]], client=client)
            referrer = "https://bank.example/" if external_payment else "/payment"
            lines.append(make_line(event_time + 200, "/thanks", referrer, client=client))
        else:
            # As long as the pair's sessions, because chance is computed for each session length.
            lines += make_visit(event_time, ["/", item, "/help"], client=client)
    return "".join(sort_by_time(lines))


@pytest.mark.parametrize("external_payment", [False, True])
def test_an_unlinked_pair_ranks_first_and_a_plain_funnel_is_no_surprise(tmp_path, external_payment):
    stdout = run_clicksift(
        "analyze", "-", "--out", tmp_path, input=generate_shop_log(external_payment)
    ).stdout
    patterns = parse_json_lines((tmp_path / "patterns.jsonl").read_text())
    assert sorted(patterns[0]["pages"]) == ["/stove", "/tent"]
    assert patterns[0]["surprise"] == pytest.approx(1.386, abs=0.001)
    surprises = [round(pattern["surprise"], 6) for pattern in patterns]
    assert surprises == sorted(surprises, reverse=True)
    in_funnel = [pattern for pattern in patterns if set(pattern["pages"]) & set(FUNNEL)]
    assert in_funnel
    assert not any(pattern["surprise"] for pattern in in_funnel)
    assert stdout.count("not linked") == 1


def test_a_link_in_the_site_map_explains_the_pair(tmp_path):
    (tmp_path / "map.json").write_text(json.dumps({"/tent": [{"loads": {"top": "/stove"}}]}))
    flags = "--out", tmp_path, "--site-map", tmp_path / "map.json"
    assert (
        "not linked"
        not in run_clicksift("analyze", "-", *flags, input=generate_shop_log(False)).stdout
    )
