"""The parameters of the objective filter. Each is a binomial rate: successes out of trials."""

import re
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from schemas.segments import DIMENSIONS

type ParameterKind = Literal["page", "link", "step", "sequence", "itemset"]

_SEGMENT_SEPARATOR = re.compile(f",(?=(?:{'|'.join(DIMENSIONS)})=)")


def parse_segment(segment: str) -> list[tuple[str, str]]:
    """Return the dimensions and values of `segment`, such as ``device=Mac,browser=Chrome``."""
    return [part.partition("=")[::2] for part in _SEGMENT_SEPARATOR.split(segment)]


class Parameter(
    Struct, frozen=True, array_like=True, order=True, gc=False, forbid_unknown_fields=True
):
    """The share of the visits with the pages `given` that have `pages`.

    Each is a route, an action or a lasting page. If `given` is empty, this is a pattern's support.
    A ``page`` is counted but never tested.
    """

    kind: ParameterKind
    pages: tuple[str, ...]
    given: tuple[str, ...] = ()
    segment: str = ""
    """The segment to which it is restricted, such as ``device=iPhone``, or "" for all visitors."""
    journey: str = ""
    step: int = 0

    @property
    def name(self) -> str:
        if self.kind in ("link", "step"):
            return "click-through" if self.kind == "link" else "journey-step"
        return "confidence" if self.given else "support"

    def without_segment(self) -> Parameter:
        return structs.replace(self, segment="")


class Signal(NamedTuple):
    """A parameter's counts from `onset` until now: the run that deviates most from its baseline."""

    parameter: Parameter
    z_score: float
    """In standard deviations, with the sign of the change."""
    critical_value: float
    """The absolute z-score that the false-alarm budget requires."""
    onset: int
    successes: float
    trials: float
    expected: float

    @property
    def residual(self) -> float:
        """Observed minus expected successes."""
        return min(self.successes, self.trials) - self.expected

    @property
    def baseline(self) -> float:
        return self.expected / self.trials

    @property
    def observed(self) -> float:
        return min(self.successes / self.trials, 1.0)
