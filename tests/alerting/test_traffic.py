"""Falls and surges of arrivals, outages and deploys."""

from dataclasses import replace

import numpy as np
import pytest

from schemas.alerts import Deploy
from schemas.settings.pipeline import Settings
from schemas.times import DAY, HOUR, MINUTE
from stream.alerting.detector import DriftDetector
from stream.alerting.health.detector import HealthDetector
from tests.alerting.health_traffic import (
    SLIDE_S,
    START,
    Visits,
    build_health_slides,
    detect_alerts,
    detect_events,
)
from tests.support.state_store import InMemoryStateStore

ONSET_S = 4 * DAY + 13 * HOUR
TIMES_S = np.arange(0, ONSET_S + 5 * HOUR, SLIDE_S)
IS_CHANGED = (TIMES_S >= ONSET_S) & (TIMES_S < ONSET_S + 2 * HOUR)
SEASONAL_RATES = 20 - 14 * np.cos(2 * np.pi * TIMES_S / DAY)
"""The arrivals per slide from each of two sources."""


def draw_slides(search_factor=1.0, direct_factor=1.0, rates=SEASONAL_RATES, status=200):
    """Return slides in which the factors and `status` apply for two hours from `ONSET_S`."""
    rng = np.random.default_rng(1)
    counts = [
        rng.poisson(rates * np.where(IS_CHANGED, f, 1)) for f in (search_factor, direct_factor)
    ]
    return [
        [Visits(search, status=status if is_changed else 200), Visits(direct, source="direct")]
        for search, direct, is_changed in zip(*counts, IS_CHANGED, strict=True)
    ]


@pytest.mark.parametrize(
    ("factors", "segment", "subject"),
    [((0.3, 0.3), None, "Sessions"), ((0.2, 1), "channel=search", "Sessions from search engines")],
)
def test_a_fall_names_the_series_that_explains_it(factors, segment, subject):
    firing, resolved = detect_alerts(draw_slides(*factors))
    assert (firing.parameter, firing.segment, firing.severity) == ("traffic", segment, "critical")
    assert firing.text.startswith(f"{subject} fell ")
    assert firing.onset == START + ONSET_S
    assert firing.at <= firing.onset + 30 * MINUTE
    assert resolved.text.startswith(f"{subject} are back at ")
    lost_count = SEASONAL_RATES[IS_CHANGED].sum() * (2 - sum(factors))
    assert resolved.sessions == pytest.approx(lost_count, rel=0.25)


def test_a_surge_is_info_and_its_end_is_no_fall():
    firing, resolved = detect_alerts(draw_slides(9))
    assert {firing.severity, resolved.severity} == {"info"}
    assert firing.text.endswith("mostly from google.com.")


@pytest.mark.parametrize(
    "rates",
    [
        pytest.param(np.where(abs(TIMES_S % DAY - 13.2 * HOUR) < 4.3 * HOUR, 40, 1), id="office"),
        pytest.param(
            SEASONAL_RATES * np.interp(TIMES_S / DAY, [4, 4.4], [1, 0.45]), id="quiet day"
        ),
        pytest.param(np.where(TIMES_S < 4 * DAY, SEASONAL_RATES, 6), id="first weekend"),
    ],
)
def test_regular_and_gradual_changes_are_no_fall(rates):
    assert detect_alerts(draw_slides(rates=rates)) == []


def test_neither_errors_nor_a_gap_in_the_log_are_a_fall():
    assert {alert.parameter for alert in detect_alerts(draw_slides(status=500))} == {"error-rate"}
    assert detect_alerts(draw_slides(0, 0)) == []


def test_neither_batching_nor_restarts_change_the_events():
    slides = draw_slides(0.2)
    assert detect_events(slides, batch_size=158) == detect_events(slides) != []


def test_excluding_pages_is_no_fall():
    slides, onset_index = draw_slides(0.3, 0.3), ONSET_S // SLIDE_S
    (detector := HealthDetector(Settings())).process(build_health_slides(slides[:onset_index]), 0)
    detector = InMemoryStateStore().restart_stage(
        detector, HealthDetector(Settings(exclude=("/a",)))
    )
    assert detector.process(build_health_slides(slides[onset_index:], onset_index), 0) == []


@pytest.mark.parametrize(
    ("outage_slide", "expected_text"),
    [
        ([], "No page views since 02:00 UTC: the site is down, or its log has stopped."),
        (
            [Visits(20, status=502)],
            "The server has answered only errors since 02:00 UTC, mostly 502.",
        ),
    ],
)
def test_an_outage_says_whether_lines_arrive_and_counts_its_sessions(outage_slide, expected_text):
    slides = [[Visits(20)]] * (24 * 12 + 24) + [outage_slide] * 120 + [[Visits(20)]]
    detector = DriftDetector(Settings())
    firing, resolved = detector.process(build_health_slides(slides), START + len(slides) * SLIDE_S)
    assert firing.text == f"{expected_text} About 60 sessions so far."
    assert resolved.text == "Page views are back since 12:00 UTC. About 2,400 sessions in all."
    chart = detector.build_charts()[firing.id]
    assert (chart[0].observed, chart[-1].observed, chart[-1].baseline) == (240, 0, 240)


def test_robots_show_that_the_log_has_stopped_but_are_not_counted_as_sessions():
    def build_slides(count):
        return [[Visits(count * (index % 3 == 0 or count > 1))] for index in range(24 * 12 + 24)]

    people, everyone = (build_health_slides(build_slides(count)) for count in (1, 20))
    slides = replace(people, unfiltered_counts=everyone.count_clicks())
    (alert,) = DriftDetector(Settings()).process(slides, START + 27 * HOUR)
    assert (alert.at, alert.sessions) == (START + 26 * HOUR + 16 * MINUTE, 1)


def find_deploys(*periods):
    """Each period is a number of slides and the `Visits` in each of them."""
    slides = [list(visits) for slide_count, *visits in periods for _ in range(slide_count)]
    return [event.text for event in detect_events(slides) if isinstance(event, Deploy)]


OLD, NEW = Visits(5, "/app.11111111.js"), Visits(5, "/app.22222222.js")


def test_assets_that_change_together_are_one_deploy():
    old_chunk, new_chunk = Visits(5, "/admin.33333333.js"), Visits(5, "/admin.44444444.js")
    periods = (24, OLD, old_chunk), (24, NEW), (3, NEW, new_chunk)
    assert find_deploys(*periods) == ["A new app.js was first served at 02:00 UTC."]


def test_each_release_is_a_deploy():
    assert len(find_deploys((24, OLD), (24, NEW), (3, Visits(5, "/app.55555555.js")))) == 2


@pytest.mark.parametrize(
    "visits",
    [
        pytest.param(Visits(1, NEW.step, first_visitor=1), id="one visitor"),
        pytest.param(Visits(5, "/widget.22222222.js"), id="another asset"),
    ],
)
def test_not_a_deploy(visits):
    assert find_deploys((24, OLD), (12, OLD, visits)) == []
