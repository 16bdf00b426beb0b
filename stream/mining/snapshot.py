"""An immutable copy of a window, which another thread can mine while the stage advances.

Slides and histories are immutable, so a snapshot shares them and costs one reference for each.
"""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from schemas.sessions import Session
from stream.mining.histories import VisitorHistory


class SlideRecords(Struct, frozen=True, array_like=True, gc=False, forbid_unknown_fields=True):
    """The stored form of a slide: the visitor and the pages of each session."""

    start: int
    visitors: tuple[int, ...]
    pages: tuple[tuple[str, ...], ...]
    sessions: tuple[Session, ...] = ()
    """The complete sessions, if queries or clusters need them."""


class WindowSnapshot(NamedTuple):
    """The contents of a window at one event time."""

    start: int
    """The start of the oldest slide that has sessions, or the nominal start if there is none."""
    end: int
    serials: range
    """The serial numbers of the sessions in the window."""
    slides: Mapping[int, SlideRecords]
    """The slides by the serial number of their first session."""
    histories: Mapping[int, VisitorHistory]
    """The histories by visitor. They include every visitor of `slides`."""
