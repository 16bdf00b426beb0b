"""The arrival rate and audience mix by hour and weekday, with random daily variation.

A day's random factors depend only on the seed and the date. The audience's time zone is UTC.
"""

from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

from clicksift.simulator.audience import (
    FLASH_CROWD_SOURCE,
    NEWSLETTER_SOURCE,
    SimulatedDevice,
    SimulatedSource,
    get_audience,
)
from clicksift.simulator.changes import (
    FlashCrowd,
    MixShift,
    ScenarioChange,
    TrafficLoss,
    TrafficSurge,
    find_pages,
)
from clicksift.simulator.scenario import Scenario
from clicksift.simulator.site import SimulatedPage, SimulatedSite, WeightedChoice
from schemas.times import DAY, HOUR, MINUTE

INTERVAL_S = 5 * MINUTE
HOURLY_VOLUME = (45, 30, 22, 18, 18, 25, 45, 75, 105, 125, 135, 140)
HOURLY_VOLUME_PM = (145, 140, 135, 130, 130, 135, 145, 160, 165, 150, 112, 70)
"""Per cent of the day's mean, on each hour before and after noon."""
WEEKDAY_VOLUME = (1.10, 1.07, 1.04, 1.02, 0.95, 0.85, 0.97)
OFFICE_HOURS = (0,) * 8 + (0.5,) + (1,) * 8 + (0.5,) + (0,) * 6
WORKING_DAYS = 5
EPOCH_WEEKDAY = 3

# Standard deviations of the logarithms of each day's factors.
VOLUME_SIGMA = 0.12
DEVICE_SIGMA = 0.08
SOURCE_SIGMA = 0.15
EXIT_SIGMA = 0.04
PAGE_EXIT_SIGMA = 0.04

EXIT_FACTOR_COUNT = 256
"""Pages whose indices are equal modulo this share a daily exit factor."""


class DailyFactors(NamedTuple):
    """The random variation of one day."""

    day_index: int
    volume: float
    groups: dict[str, float]
    """A factor for the share of each device and source."""
    exit_factors: list[float]
    """Factors for the exit probability, by page index modulo `EXIT_FACTOR_COUNT`."""
    campaign_page: SimulatedPage
    """The landing page of the day's campaign."""


class ArrivalInterval(NamedTuple):
    """At most `INTERVAL_S` seconds with a constant arrival rate and audience mix."""

    start: int
    end: int
    arrivals_per_s: float
    devices: WeightedChoice[SimulatedDevice]
    sources: WeightedChoice[SimulatedSource]
    day: DailyFactors


def generate_intervals(scenario: Scenario) -> Iterator[ArrivalInterval]:
    """Yield consecutive intervals that cover `scenario`, split where a change of the volume or
    the mix starts or ends.
    """
    audience = get_audience(scenario.site)
    event_time = scenario.start
    day = _draw_daily_factors(scenario, event_time // DAY)
    while event_time < scenario.end:
        if day.day_index != event_time // DAY:
            day = _draw_daily_factors(scenario, event_time // DAY)
        changes = [
            c for c in scenario.changes if isinstance(c, MixShift | TrafficLoss | TrafficSurge)
        ]
        boundaries = [
            scenario.end,
            *(t for c in changes for t in (c.start, c.end) if t is not None),
        ]
        end = min(
            event_time - event_time % INTERVAL_S + INTERVAL_S,
            *(boundary for boundary in boundaries if boundary > event_time),
        )
        weekday = (day.day_index + EPOCH_WEEKDAY) % len(WEEKDAY_VOLUME)
        volume = day.volume * WEEKDAY_VOLUME[weekday]
        volume *= _interpolate_hourly(HOURLY_VOLUME + HOURLY_VOLUME_PM, event_time) / 100
        office_level = (
            _interpolate_hourly(OFFICE_HOURS, event_time) if weekday < WORKING_DAYS else 0
        )
        factors = dict(day.groups)
        active_changes = [change for change in changes if change.is_active(event_time)]
        for change in active_changes:
            if isinstance(change, MixShift):
                factors[change.group] *= change.factor
        devices = WeightedChoice(_weight_groups(audience.devices, office_level, factors))
        usual_sources = _weight_groups(audience.sources, office_level, factors)
        sources = _apply_volume_changes(usual_sources, active_changes, scenario.site)
        volume *= sum(weight for _, weight in sources) / sum(weight for _, weight in usual_sources)
        if volume:
            arrivals_per_s = scenario.rate * volume / HOUR
            yield ArrivalInterval(
                event_time, end, arrivals_per_s, devices, WeightedChoice(sources), day
            )
        event_time = end


def _apply_volume_changes(
    sources: list[tuple[SimulatedSource, float]],
    changes: Sequence[ScenarioChange],
    site: SimulatedSite,
) -> list[tuple[SimulatedSource, float]]:
    """Return the weighted `sources`, reduced by each loss and extended by each surge."""
    usual_weight = sum(weight for _, weight in sources)
    for change in changes:
        if isinstance(change, TrafficLoss):
            sources = [
                (source, weight * (1 - change.share * (change.source in (None, source.name))))
                for source, weight in sources
            ]
        elif isinstance(change, TrafficSurge):
            source = FLASH_CROWD_SOURCE if isinstance(change, FlashCrowd) else NEWSLETTER_SOURCE
            source = source._replace(landing=find_pages(site, change.page)[0])
            sources = [*sources, (source, (change.factor - 1) * usual_weight)]
    return sources


def _interpolate_hourly(hourly: tuple[float, ...], event_time: int) -> float:
    hour, seconds = divmod(event_time % DAY, HOUR)
    return hourly[hour] + (hourly[(hour + 1) % len(hourly)] - hourly[hour]) * seconds / HOUR


def _weight_groups[Group: (SimulatedDevice, SimulatedSource)](
    groups: tuple[Group, ...], office_level: float, factors: dict[str, float]
) -> list[tuple[Group, float]]:
    """Return `groups` weighted by share, adjusted for `office_level` (0 to 1) and by `factors`."""
    return [
        (g, g.share * (1 + g.office_hours_effect * office_level) * factors[g.name]) for g in groups
    ]


def _draw_daily_factors(scenario: Scenario, day_index: int) -> DailyFactors:
    rng = Random(f"day {scenario.seed} {day_index}")

    def draw_factor(sigma: float) -> float:
        return rng.lognormvariate(-sigma * sigma / 2, sigma)

    audience = get_audience(scenario.site)
    groups = {device.name: draw_factor(DEVICE_SIGMA) for device in audience.devices}
    groups |= {source.name: draw_factor(SOURCE_SIGMA) for source in audience.sources}
    site_exit_factor = draw_factor(EXIT_SIGMA)
    exit_factors = [
        site_exit_factor * draw_factor(PAGE_EXIT_SIGMA) for _ in range(EXIT_FACTOR_COUNT)
    ]
    campaign_page = scenario.site.landings.choose_option(rng.random())
    return DailyFactors(day_index, draw_factor(VOLUME_SIGMA), groups, exit_factors, campaign_page)
