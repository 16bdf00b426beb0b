"""Generates visits in order of start time, in memory that does not grow with their number.

Arrivals are a Poisson process with a time-varying rate. A person returns only after more than
`TIMEOUT_S`.
"""

from collections.abc import Iterator
from itertools import count
from random import Random

from clicksift.simulator.audience import DEVICE_NAMES, SimulatedDevice
from clicksift.simulator.browsing import VisitSimulator
from clicksift.simulator.scenario import Scenario
from clicksift.simulator.seasonality import generate_intervals
from clicksift.simulator.site import HOME
from clicksift.simulator.visit import TIMEOUT_S, SimulatedPerson, SimulatedVisit
from schemas.times import MINUTE

RETURN_RATE = 0.35
DIRECT_HOME_ENTRY_RATE = 0.75
POOL_HOURS = 48
MAX_POOL_SIZE = 100_000
"""The pool of people who may return holds `POOL_HOURS` of sessions, up to this many."""
MIN_RETURN_GAP_S = TIMEOUT_S + MINUTE
"""Includes a margin for the requests that follow a visit's last view."""


class _VisitorPool:
    """The people with one device who may return. When it is full, a new person replaces a random
    one.
    """

    def __init__(self) -> None:
        self.people: list[SimulatedPerson] = []
        self.visit_end_times: list[int] = []


def generate_visits(scenario: Scenario) -> Iterator[SimulatedVisit]:
    """Yield the visits of `scenario` in order of start time."""
    rng = Random(f"people {scenario.seed}")
    random, draw_gap_s = rng.random, rng.expovariate
    simulator, path_prefixes = VisitSimulator(scenario, rng), scenario.site.path_prefixes
    home, landings = scenario.site.pages[HOME], scenario.site.landings
    pool_size = min(scenario.rate * POOL_HOURS, MAX_POOL_SIZE)
    pools = {name: _VisitorPool() for name in DEVICE_NAMES}
    person_ids = count(1)

    def choose_person(
        pool: _VisitorPool, device: SimulatedDevice, event_time: int
    ) -> tuple[int, bool]:
        """Return the index in `pool` of the person who arrives at `event_time`, and whether they
        are returning.
        """
        index = int(random() * len(pool.people))
        if (
            pool.people
            and random() < RETURN_RATE
            and pool.visit_end_times[index] + MIN_RETURN_GAP_S < event_time
        ):
            return index, True
        person = SimulatedPerson(next(person_ids), device, device.browsers.choose_option(random()))
        if path_prefixes:
            person.path_prefix = path_prefixes.choose_option(random())
        if len(pool.people) >= pool_size * device.share:
            pool.people[index] = person
            return index, False
        pool.people.append(person)
        pool.visit_end_times.append(event_time)
        return len(pool.people) - 1, False

    for interval in generate_intervals(scenario):
        clock = float(interval.start)
        simulator.begin_interval(interval)
        while (clock := clock + draw_gap_s(interval.arrivals_per_s)) < interval.end:
            event_time = int(clock)
            device = interval.devices.choose_option(random())
            source = interval.sources.choose_option(random())
            if source.landing:
                entry = source.landing
            elif source.name == "campaign":
                entry = interval.day.campaign_page
            elif source.name == "direct" and random() < DIRECT_HOME_ENTRY_RATE:
                entry = home
            else:
                entry = landings.choose_option(random())
            pool = pools[device.name]
            index, is_returning = choose_person(pool, device, event_time)
            previous_end = pool.visit_end_times[index] if is_returning else None
            visit = SimulatedVisit(
                pool.people[index], event_time, previous_end, source, "", [], [], None
            )
            pool.visit_end_times[index] = simulator.simulate_visit(visit, entry)
            visit.referrer = source.hosts.choose_option(random())
            yield visit
