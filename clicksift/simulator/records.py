"""The synthetic visitor records of MiDAS section 5, as SPMF lines.

The numbers of visits, of pages in a visit and of pages in a navigation are each 1 plus a Poisson
variate, so that none is empty and the means are as requested. Planting a navigation overwrites
pages and does not change those numbers.
"""

from collections.abc import Iterator
from random import Random

from msgspec import Struct

from clicksift.simulator.site import WeightedChoice, assign_zipf_weights
from schemas.errors import UserError

NAVIGATION_COUNT = 20
NAVIGATION_LENGTH = 5
NAVIGATION_RATE = 0.75
"""The probability that a visitor is assigned a navigation. It is planted if their visits are long
enough.
"""
MAX_MEAN = 1000


class PlantedNavigation(Struct):
    visits: list[list[int]]
    planted: int = 0
    """The number of visitors in whose records it was planted. Others may contain it by chance."""


class SyntheticRecords:
    """Records of `visitors` visitors over `pages` pages, with a mean of `visits` visits of `length`
    pages each.
    """

    def __init__(
        self, visitors: int, visits: float = 5, length: float = 2, pages: int = 100, seed: int = 0
    ) -> None:
        if visitors < 1 or pages < 1:
            raise UserError("records need at least one visitor and one page")
        if not (1 <= visits <= MAX_MEAN and 1 <= length <= MAX_MEAN):
            raise UserError(f"the mean visits, and pages in a visit, are 1 to {MAX_MEAN}")
        self._visitor_count, self._mean_visits, self._mean_length = visitors, visits, length
        self._pages = range(1, pages + 1)
        self._rng = Random(f"records {seed}")
        self.navigations = [self._draw_navigation() for _ in range(NAVIGATION_COUNT)]

    def generate_lines(self) -> Iterator[str]:
        rng, popular = self._rng, WeightedChoice(assign_zipf_weights(self.navigations, 1))
        for _ in range(self._visitor_count):
            record = [
                self._draw_visit(self._mean_length)
                for _ in range(self._draw_count(self._mean_visits))
            ]
            if rng.random() < NAVIGATION_RATE:
                self._plant_navigation(popular.choose_option(rng.random()), record)
            yield "".join(f"{' '.join(map(str, visit))} -1 " for visit in record) + "-2\n"

    def _draw_count(self, mean: float) -> int:
        """Return 1 plus a Poisson variate with mean `mean - 1`."""
        count, remaining = 1, mean - 1
        while (remaining := remaining - self._rng.expovariate(1)) > 0:
            count += 1
        return count

    def _draw_visit(self, mean: float) -> list[int]:
        return self._rng.choices(self._pages, k=self._draw_count(mean))

    def _draw_navigation(self) -> PlantedNavigation:
        pages, visits = self._draw_visit(NAVIGATION_LENGTH), []
        while pages:
            size = self._draw_count(self._mean_length)
            visits.append(pages[:size])
            pages = pages[size:]
        return PlantedNavigation(visits)

    def _plant_navigation(self, navigation: PlantedNavigation, record: list[list[int]]) -> None:
        """Overwrite pages of `record` so that it contains `navigation`, if its visits are long
        enough.
        """
        remaining_visits, target_visits = iter(record), []
        for part in navigation.visits:
            target_visit = next(
                (visit for visit in remaining_visits if len(visit) >= len(part)), None
            )
            if target_visit is None:
                return
            target_visits.append(target_visit)
        for part, target_visit in zip(navigation.visits, target_visits, strict=True):
            indices = sorted(self._rng.sample(range(len(target_visit)), len(part)))
            for index, page in zip(indices, part, strict=True):
                target_visit[index] = page
        navigation.planted += 1
