"""The parameters of a simulation. A scenario is validated on creation and determines
every visit.
"""

from dataclasses import dataclass, field

from clicksift.simulator.changes import LogGap, ScenarioChange
from clicksift.simulator.shapes import build_site
from clicksift.simulator.site import SimulatedSite
from schemas.errors import UserError
from schemas.times import DAY, MAX_WATERMARK, format_time

START = 1_740_960_000
"""Monday 3 March 2025, 00:00 UTC."""
LATEST_START = 7_258_118_400
"""The year 2200."""
MIN_RATE, MAX_RATE = 1, 1_000_000


@dataclass(eq=False)
class Scenario:
    site: SimulatedSite = field(default_factory=build_site)
    seed: int = 0
    rate: float = 500
    """Sessions an hour, averaged over a week."""
    start: int = START
    duration_s: int | None = DAY
    """The length of the period in which visits begin. None means unbounded."""
    changes: tuple[ScenarioChange, ...] = ()

    def __post_init__(self) -> None:
        if not MIN_RATE <= self.rate <= MAX_RATE:
            limits = f"{MIN_RATE} to {MAX_RATE:,}"
            raise UserError(f"the rate is {limits} sessions an hour, not {self.rate:g}")
        if not 0 <= self.start < LATEST_START:
            raise UserError("the start must lie in the years 1970 to 2199")
        if self.duration_s is not None and self.duration_s <= 0:
            raise UserError("the duration must be a second or more")
        for change in self.changes:
            self._validate_change(change)

    def add_change(self, change: ScenarioChange) -> None:
        """Add `change`, even during a simulation. It affects the visits of later intervals."""
        self._validate_change(change)
        self.changes += (change,)

    def _validate_change(self, change: ScenarioChange) -> None:
        change.validate(self.site)
        if not self.start <= change.start < self.end:
            when = format_time(change.start)
            raise UserError(f"a change starts at {when}, outside the simulated time")
        if self.duration_s is None and change.end is None and isinstance(change, LogGap):
            raise UserError("a gap needs an end unless the traffic has a duration")

    @property
    def end(self) -> int:
        return MAX_WATERMARK if self.duration_s is None else self.start + self.duration_s

    @property
    def gaps(self) -> list[LogGap]:
        return [change for change in self.changes if isinstance(change, LogGap)]
