from collections import Counter, defaultdict
from itertools import pairwise
from statistics import mean, stdev

import pytest

from clicksift.simulator import (
    SHAPES,
    START,
    Diversion,
    LostClicks,
    MixShift,
    Scenario,
    build_site,
    generate_visits,
)
from clicksift.simulator.seasonality import generate_intervals
from clicksift.simulator.visit import VisitStep, find_traced_steps
from schemas.times import DAY, HOUR, MINUTE, WEEK


@pytest.fixture(scope="module")
def weekly_visits():
    return list(generate_visits(Scenario(seed=1, rate=120, duration_s=WEEK)))


def has_viewed(visit, page):
    return any(step.page == page for step in visit.steps)


def filter_by_device(device, sample):
    return [visit for visit in sample if visit.person.device.name == device]


def compute_conversion_rate(sample):
    return mean(has_viewed(visit, "/checkout") for visit in sample if has_viewed(visit, "/cart"))


def test_the_shop_has_its_stated_funnel_and_audience(weekly_visits):
    assert len(weekly_visits) == pytest.approx(120 * 24 * 7, rel=0.12)
    assert mean(has_viewed(visit, "/cart") for visit in weekly_visits) == pytest.approx(
        1 / 3, abs=0.03
    )
    assert compute_conversion_rate(weekly_visits) == pytest.approx(0.6, abs=0.03)
    assert len(filter_by_device("iPhone", weekly_visits)) / len(weekly_visits) == pytest.approx(
        1 / 3, abs=0.03
    )
    assert mean(visit.is_returning for visit in weekly_visits) == pytest.approx(1 / 3, abs=0.03)


def test_the_timeout_separates_visits_and_never_splits_one(weekly_visits):
    last_view_times = {}
    assert [visit.start for visit in weekly_visits] == sorted(
        visit.start for visit in weekly_visits
    )
    for visit in weekly_visits:
        assert all(a.event_time < b.event_time for a, b in pairwise(visit.steps))
        logged = [
            step.event_time for step in visit.steps if step.navigation not in ("back", "switch")
        ]
        assert all(b - a < 30 * MINUTE for a, b in pairwise([*logged, visit.steps[-1].event_time]))
        assert visit.is_returning == (visit.person.person_id in last_view_times)
        assert visit.start - last_view_times.get(visit.person.person_id, 0) > 30 * MINUTE
        last_view_times[visit.person.person_id] = visit.steps[-1].event_time


def test_volume_and_mix_depend_on_hour_and_weekday(weekly_visits):
    def select_visits(days, hours):
        timed_visits = [(visit, *divmod(visit.start - START, DAY)) for visit in weekly_visits]
        return [
            visit for visit, day, offset in timed_visits if day in days and offset // HOUR in hours
        ]

    office, weekend = select_visits(range(5), range(9, 17)), select_visits((5, 6), range(9, 17))
    assert len(office) > 3 * len(select_visits(range(5), range(8)))
    assert len(filter_by_device("Windows", office)) / len(office) > len(
        filter_by_device("Windows", weekend)
    ) / len(weekend)


def test_one_monday_differs_from_the_next():
    starts = [START + n * WEEK for n in range(20)]
    rates = [next(generate_intervals(Scenario(start=start))).arrivals_per_s for start in starts]
    assert 0.06 < stdev(rates) / mean(rates) < 0.2


@pytest.mark.parametrize(("shape", "degree"), [("sparse", 1), ("medium", 4), ("dense", 8)])
def test_graphs_have_the_degrees_of_the_thesis(shape, degree):
    pages = build_site(shape, 500).pages.values()
    assert sum(len(page.links.options) for page in pages) == degree * 500 - 1


@pytest.mark.parametrize("shape", SHAPES)
def test_people_follow_links_and_planted_associations_hold(shape):
    site = build_site(shape, 1000, seed=2)
    assert len(site.pages) == 1000
    sample = list(generate_visits(Scenario(site, seed=2, rate=250)))
    for visit in sample:
        visited = set()
        for step in visit.steps:
            if step.origin:
                assert site.pages[step.page] in site.pages[step.origin].links.options
            assert step.page in visited or step.navigation not in ("back", "switch", "reload")
            visited.add(step.page)
    for association in site.associations:
        first, second = association.first, association.second
        assert first not in second.links.options and second not in first.links.options
        confidence = mean(
            has_viewed(visit, second.path) for visit in sample if has_viewed(visit, first.path)
        )
        assert confidence == pytest.approx(association.confidence, abs=0.12)


def test_lost_clicks_affect_one_device_and_only_while_active():
    loss = LostClicks("/cart", "/checkout", 0.7, "iPhone", start=START + DAY, end=START + 2 * DAY)
    days = defaultdict(list)
    for visit in generate_visits(Scenario(duration_s=3 * DAY, changes=(loss,))):
        days[(visit.start - START) // DAY].append(visit)
    on_iphones = [
        compute_conversion_rate(filter_by_device("iPhone", days[day])) for day in range(3)
    ]
    assert on_iphones == pytest.approx([0.6, 0.18, 0.6], abs=0.05)
    assert compute_conversion_rate(filter_by_device("Android", days[1])) > 0.53


def test_a_diversion_takes_its_share_of_a_page():
    noon = START + 12 * HOUR
    change = Diversion("/category/shoes", "/help/contact", 0.3, start=noon)
    clicks = Counter(
        (step.event_time >= noon, step.page == change.to)
        for visit in generate_visits(Scenario(changes=(change,)))
        for step in visit.steps
        if step.origin == change.page
    )
    assert clicks[False, True] == 0
    share = clicks[True, True] / (clicks[True, True] + clicks[True, False])
    assert share == pytest.approx(0.3, abs=0.03)


def test_a_mix_shift_does_not_change_volume_or_behaviour():
    baseline = list(generate_visits(Scenario()))
    shifted = list(generate_visits(Scenario(changes=(MixShift("Windows", 4, start=START),))))
    assert len(filter_by_device("Windows", shifted)) > 1.8 * len(
        filter_by_device("Windows", baseline)
    )
    assert len(shifted) == pytest.approx(len(baseline), rel=0.04)
    expected = compute_conversion_rate(filter_by_device("Windows", baseline))
    assert compute_conversion_rate(filter_by_device("Windows", shifted)) == pytest.approx(
        expected, abs=0.05
    )


@pytest.mark.parametrize(
    ("path", "lost", "traced"),
    [
        ("A B<A C<B B* A* D<A", set(), {3, 4}),
        ("A B<A A*", set(), set()),
        ("A B<A A* T", set(), set()),
        ("A B<A A<B B* A* C<A", set(), set()),
        ("A B<A A* T A* C<A", set(), {4}),
        ("A B<A A* C<A", {1}, set()),
        ("A B<A A* C<A", {3}, set()),
    ],
)
def test_which_cached_views_leave_a_trace(path, lost, traced):
    steps = [
        VisitStep(word[0], offset, "back" if "*" in word else "link", word[2:] or None)
        for offset, word in enumerate(path.split())
    ]
    assert find_traced_steps(steps, lost) == traced
