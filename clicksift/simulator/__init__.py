"""Seeded web traffic with known ground truth. It shares no logic with the stages that it tests.

A `Scenario` defines the traffic. All times are event times, and `START` is a Monday at 00:00 UTC::

    scenario = Scenario(
        site=build_site("shop", pages=100, seed=1),  # or catalog, news, sparse, medium, dense
        seed=1,
        rate=500,  # sessions per hour, averaged over a week
        duration_s=8 * DAY,  # None is unbounded
        changes=(
            LostClicks("/cart", "/checkout", 0.7, device="iPhone", start=START + 7 * DAY),
            Diversion("/category/garden", "/help/contact", 0.3, start=START + 7 * DAY),
            MixShift("social", 3.0, start=START + DAY, end=START + 2 * DAY),
            LogGap(start=START + 3 * DAY, end=START + 3 * DAY + HOUR),
        ),
    )

`generate_visits(scenario)` yields each `SimulatedVisit`, in order of start time.

`SimulatedLog(scenario, LogStyle(...)).generate_blocks(on_session)` renders the same visits as
blocks of lines, and passes each `TrueSession` to `on_session`. `get_summary()` has the totals.

`SyntheticRecords` generates the visitor records of MiDAS section 5.

`site.pages` maps each path to its `SimulatedPage`. The pages of one `kind` are in descending order
of popularity. The shop's are ``/``, ``/category/<name>``, ``/product/<n>``, ``/search``,
``/cart``, ``/checkout``, ``/thanks``, ``/help``, ``/help/<topic>``, ``/blog`` and ``/blog/<n>``.
"""

from clicksift.simulator.arrivals import generate_visits
from clicksift.simulator.changes import (
    Deploy,
    Diversion,
    FailedRequests,
    FlashCrowd,
    LogGap,
    LostClicks,
    MixShift,
    Newsletter,
    ScenarioChange,
    SlowResponses,
    TrafficLoss,
)
from clicksift.simulator.injected_robots import ROBOT_TYPES, RobotTraffic
from clicksift.simulator.log import SimulatedLog
from clicksift.simulator.records import SyntheticRecords
from clicksift.simulator.requests import LogStyle
from clicksift.simulator.scenario import START, Scenario
from clicksift.simulator.shapes import SHAPES, build_site
from clicksift.simulator.site import SimulatedSite
from clicksift.simulator.truth import TrueSession
from clicksift.simulator.url_schemes import URL_SCHEMES
from clicksift.simulator.visit import SimulatedVisit

__all__ = [
    "ROBOT_TYPES",
    "SHAPES",
    "START",
    "URL_SCHEMES",
    "Deploy",
    "Diversion",
    "FailedRequests",
    "FlashCrowd",
    "LogGap",
    "LogStyle",
    "LostClicks",
    "MixShift",
    "Newsletter",
    "RobotTraffic",
    "Scenario",
    "ScenarioChange",
    "SimulatedLog",
    "SimulatedSite",
    "SimulatedVisit",
    "SlowResponses",
    "SyntheticRecords",
    "TrafficLoss",
    "TrueSession",
    "build_site",
    "generate_visits",
]
