"""The effect of each injected change on the lines of a catalog."""

from collections import Counter
from statistics import mean, median

import pytest

from clicksift.simulator import (
    ROBOT_TYPES,
    START,
    Deploy,
    FailedRequests,
    FlashCrowd,
    LogStyle,
    LostClicks,
    Newsletter,
    RobotTraffic,
    Scenario,
    SimulatedLog,
    SlowResponses,
    TrafficLoss,
    build_site,
    generate_visits,
)
from clicksift.simulator.injected_robots import generate_robot_traffic
from schemas.times import DAY, HOUR, MINUTE
from tests.simulator.parsing import simulate_and_parse

SITE = build_site("catalog", 500, 1, "slug", "fetch")
NOON = START + 12 * HOUR
ONSET = NOON + 10 * MINUTE


def make_scenario(*changes, rate=300):
    return Scenario(SITE, 1, rate, NOON, HOUR, changes)


def split_hits(*changes):
    """Return the hits before and after `ONSET`."""
    hits, _, _ = simulate_and_parse(make_scenario(*changes), robots=False, response_times=True)
    before = [hit for hit in hits if hit["at"].timestamp() < ONSET]
    return before, [hit for hit in hits if hit["at"].timestamp() >= ONSET]


def count_sources(*changes):
    visits = generate_visits(make_scenario(*changes, rate=1500))
    return Counter(visit.source.name for visit in visits)


def test_a_failure_affects_only_its_target_from_its_start():
    before, after = split_hits(FailedRequests("/blog/*", 410, start=ONSET))
    assert not any(hit["status"] == "410" for hit in before)
    assert {(hit["status"] == "410", hit["page"].startswith("/blog/")) for hit in after} == {
        (True, True),
        (False, False),
    }


def test_a_failed_payment_is_in_the_truth_and_completes_no_order():
    scenario = make_scenario(FailedRequests("pay", 502, 0.5, start=NOON), rate=1500)
    _, sessions, _ = simulate_and_parse(scenario, assets=False, robots=False)
    payers = [s for s in sessions if any(request.kind == "pay" for request in s.requests)]
    has_failed = [any(request.status == 502 for request in s.requests) for s in payers]
    assert mean(has_failed) == pytest.approx(0.5, abs=0.1)
    assert has_failed == [all(view.kind != "thanks" for view in s.views) for s in payers]


def test_a_missing_script_is_requested_with_each_page_and_disables_fetch_calls():
    _, hits = split_hits(FailedRequests("script", 404, start=NOON))
    scripts = [hit["status"] for hit in hits if hit["page"].endswith(".js")]
    assert scripts == ["404"] * sum(h["outcome"] == "page" and h["method"] == "GET" for h in hits)
    assert not any(hit["page"] == "/cart/add" for hit in hits)


def test_the_log_style_does_not_alter_visits_with_faults():
    scenario = make_scenario(FailedRequests("script", 404, 0.5, start=ONSET), rate=100)
    plain_sessions = simulate_and_parse(scenario, assets=False)[1]
    assert plain_sessions == simulate_and_parse(scenario, response_times=True)[1]


def test_only_the_slow_target_is_slow():
    _, hits = split_hits(SlowResponses("checkout", 8, start=ONSET))
    for page, expected_s in (("/checkout", 8), ("/cart", 0.15)):
        response_times = [float(hit["response_s"]) for hit in hits if hit["page"] == page]
        assert median(response_times) == pytest.approx(expected_s, rel=0.3)


def test_a_deploy_replaces_only_the_bundles():
    before, after = (
        {hit["page"] for hit in hits if hit["page"].startswith("/static/")}
        for hits in split_hits(Deploy(start=ONSET))
    )
    assert sorted(path.rpartition(".")[2] for path in after - before) == ["css", "js"]
    assert len(before - after) == 2


def test_an_action_can_be_dead_in_one_browser_version():
    change = LostClicks("product", "cart", 1, browser="Chrome 132", start=NOON)
    visits = list(generate_visits(make_scenario(change, rate=1000)))
    buyers = [v for v in visits if any(request.kind == "add-to-cart" for request in v.requests)]
    versions, buyer_versions = ({v.person.browser.version for v in s} for s in (visits, buyers))
    assert versions - buyer_versions == {"Chrome 132"}


def test_losses_and_surges_scale_only_their_sources():
    usual = count_sources()
    lost = count_sources(TrafficLoss(0.8, "search", start=NOON))
    assert lost["search"] / usual["search"] == pytest.approx(0.2, abs=0.05)
    assert lost["direct"] / usual["direct"] == pytest.approx(1, abs=0.2)
    assert not count_sources(TrafficLoss(1, start=NOON))
    for surge, name in ((FlashCrowd, "crowd"), (Newsletter, "newsletter")):
        counts = count_sources(surge(3, "post", start=NOON))
        assert counts.pop(name) / usual.total() == pytest.approx(2, rel=0.1)
        assert counts.total() / usual.total() == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize("robot_type", ROBOT_TYPES)
def test_robots_have_the_chosen_volume(robot_type):
    factor = 50 if robot_type == "fast-crawler" else 4 if robot_type == "trapped-crawler" else 2
    change = RobotTraffic(robot_type, factor, start=START)
    scenario = Scenario(SITE, 1, 10, START, DAY, (change,))
    crawls = generate_robot_traffic(scenario, LogStyle(assets=False), change)
    page_count = sum(request[3].startswith('"GET') for c in crawls for request in c.requests)
    assert page_count == pytest.approx(factor * 10 * 24 * 4.5, rel=0.25)


def test_robots_are_in_the_truth_and_do_not_alter_people():
    sessions, robots = [], []
    log = SimulatedLog(make_scenario(RobotTraffic("swarm", 2, start=ONSET), rate=50))
    line_count = "".join(log.generate_blocks(sessions.append, robots.append)).count("\n")
    summary = log.get_summary()
    assert sessions == simulate_and_parse(make_scenario(rate=50))[1]
    assert (line_count, sum(r.lines for r in robots)) == (summary.lines, summary.outcomes["robot"])
    assert Counter(robot.type for robot in robots) == summary.robot_visits
    assert summary.robot_visits["swarm"] > 300


def test_a_change_added_during_a_run_gives_the_same_log():
    changes = RobotTraffic("probe", start=NOON + 40 * MINUTE), Deploy(start=NOON + 45 * MINUTE)
    expected = "".join(SimulatedLog(make_scenario(*changes, rate=50)).generate_blocks())
    log = SimulatedLog(make_scenario(rate=50))
    history = log.generate_until(ONSET)
    for change in changes:
        log.add_change(change)
    assert history and history + log.generate_until(NOON + DAY) == expected
