"""A simulated visit, and which of its page views a log reveals."""

from typing import Final

from msgspec import Struct

from clicksift.simulator.audience import SimulatedBrowser, SimulatedDevice, SimulatedSource
from clicksift.simulator.changes import LogGap
from clicksift.simulator.faults import VisitFaults
from clicksift.simulator.site import SimulatedPage
from schemas.times import MINUTE

TIMEOUT_S = 30 * MINUTE
"""Pauses within a visit are shorter than this, and those between a person's visits longer."""

# Navigation types: how a page came to be displayed.
ENTRY: Final = "entry"
LINK: Final = "link"
FORM: Final = "form"
TAB: Final = "tab"
RELOAD: Final = "reload"
TYPED: Final = "typed"
SEARCH: Final = "search"
PAYMENT: Final = "payment"
BACK: Final = "back"
SWITCH: Final = "switch"

CACHED = frozenset((BACK, SWITCH))
"""The navigation types that make no request."""


class VisitStep(Struct, gc=False):
    """One page view."""

    page: str
    event_time: int
    navigation: str
    origin: str | None = None
    """The page whose link or form was used. It is the referrer of this step's request."""
    site_page: SimulatedPage | None = None
    """The page of the site. Its path has no language prefix."""


class VisitRequest(Struct, gc=False):
    """An action, or a page request that failed. Neither is a page view."""

    step_index: int
    """The number of steps that precede it."""
    event_time: int
    method: str
    path: str
    kind: str
    status: int
    origin: str | None


class SimulatedPerson(Struct, gc=False):
    person_id: int
    device: SimulatedDevice
    browser: SimulatedBrowser
    path_prefix: str = ""


class SimulatedVisit(Struct, gc=False):
    person: SimulatedPerson
    start: int
    previous_visit_end: int | None
    """The event time of the last step of the person's previous visit, if there was one."""
    source: SimulatedSource
    referrer: str
    """The host that referred it, or the empty string."""
    steps: list[VisitStep]
    """Empty if the entry request failed."""
    requests: list[VisitRequest]
    faults: VisitFaults | None

    @property
    def is_returning(self) -> bool:
        return self.previous_visit_end is not None


def find_lost_steps(steps: list[VisitStep], gaps: list[LogGap]) -> set[int]:
    """Return the indices of the `steps` whose page request is in one of `gaps`."""
    return {
        index
        for gap in gaps
        if steps
        and gap.is_active(max(gap.start, steps[0].event_time))
        and gap.start <= steps[-1].event_time
        for index, step in enumerate(steps)
        if step.navigation not in CACHED and gap.is_active(step.event_time)
    }


def find_traced_steps(steps: list[VisitStep], lost: set[int]) -> set[int]:
    """Return the indices of the cached `steps` that a log with referrers reveals.

    Such a step lies between two logged steps that are not in `lost`, and the later one's referrer
    is a page of the site other than the earlier one's page.
    """
    traced: set[int] = set()
    previous_index = 0
    for index, step in enumerate(steps):
        if step.navigation in CACHED:
            continue
        previous_page = steps[previous_index].page
        has_moved = index > previous_index + 1 and step.origin not in (None, previous_page)
        if has_moved and index not in lost and previous_index not in lost:
            traced.update(range(previous_index + 1, index))
        previous_index = index
    return traced
