"""The ``[alerts]`` table of the settings file."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from schemas.settings.queries import Fraction
from schemas.times import DAY, HOUR


class StatedBelief(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """An analyst's belief that some pages are used together, as a support pair (thesis 7.1.4)."""

    pages: Annotated[tuple[str, ...], Meta(min_length=2, max_length=8)]
    necessary: Fraction = 1.0
    possible: Fraction = 1.0
    hard: bool = False
    """Observed usage revises a soft belief, but never a hard one."""

    def __post_init__(self) -> None:
        if self.necessary > self.possible:
            raise ValueError("a belief's `necessary` (1 if not set) cannot exceed its `possible`")
        if len(set(self.pages)) < len(self.pages):
            raise ValueError("a belief's `pages` must all differ")


class AlertSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The ``[alerts]`` table of the settings file. docs/alerts.md describes each."""

    false_alarms_per_month: Annotated[float, Meta(gt=0, le=1000)] = 1.0
    min_change: Annotated[float, Meta(gt=0, lt=1)] = 0.15
    mute: tuple[str, ...] = ()
    direction: Literal["both", "down", "up"] = "both"
    report_mix: bool = True
    accept_after_s: Annotated[int, Meta(ge=HOUR, le=3660 * DAY)] = DAY
    interestingness: Annotated[float, Meta(gt=0, le=2)] = 0.7
    beliefs: tuple[StatedBelief, ...] = ()
