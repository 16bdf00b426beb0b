"""Sessions and clicks as individual records. `schemas.batches` has their columnar form."""

from msgspec import Struct, structs

from schemas.segments import Segment


class View(Struct, frozen=True, array_like=True, gc=False, forbid_unknown_fields=True):
    """One page view. An inferred view came from the browser's cache and is not in the log."""

    page: str
    event_time: int
    is_inferred: bool = False
    linked_from: str | None = None
    """The page whose link was followed to this one, when the log shows it."""
    files: tuple[str, ...] = ()
    """The files in the frames of a framed view."""
    is_external_return: bool = False
    """Whether the referrer is another site that is not a search engine, such as a payment page."""
    load_time_s: int = 0
    """The seconds from the view's first request to its last, if it consists of several files."""
    route: str = ""
    """The route of `page` at `event_time`. It defaults to `page`."""
    is_soft: bool = False
    """Whether it had no document request, and other requests revealed it."""

    def __post_init__(self) -> None:
        if not self.route:
            structs.force_setattr(self, "route", self.page)


class BrokenLink(Struct, frozen=True, array_like=True, gc=False, forbid_unknown_fields=True):
    """An internal link from `page` to `target` that a visitor followed to an error."""

    page: str
    target: str
    status: int


class SessionRequest(Struct, frozen=True, array_like=True, gc=False, forbid_unknown_fields=True):
    """An action, a failed request, or an action that failed. See `SESSION_REQUEST_DTYPE`."""

    event_time: int
    path: str
    route: str
    linked_from: str | None
    status: int
    method: int
    kind: int


class Session(Struct, frozen=True, array_like=True, gc=False, forbid_unknown_fields=True):
    """One person's closed visit, with at least one view."""

    visitor: int
    """A keyed hash. No result may depend on its value, only on which are equal."""
    sequence_number: int
    """The position of its first request in the input, which breaks ties in event time."""
    close_time: int
    """The event time at which the session was closed."""
    segment: Segment
    views: list[View]
    broken_links: tuple[BrokenLink, ...] = ()
    mean_dwell_time_s: float = 0.0
    """The site's mean reference length at `close_time`, if the analysis settings use it."""
    requests: tuple[SessionRequest, ...] = ()
    """Its actions and failed requests."""

    @property
    def start_time(self) -> int:
        return self.views[0].event_time

    @property
    def end_time(self) -> int:
        return self.views[-1].event_time


class Click(Struct, frozen=True, array_like=True, gc=False):
    """A page request or a successful action, emitted while its visit is open.

    A visit emits each page and link once. The `page` of an action is like ``POST /cart/add``.
    """

    event_time: int
    page: str
    is_first_view: bool
    """Whether this is the visit's first request for `page`."""
    linked_from: str | None
    """The page whose link led here, if the visit had not followed that link before."""
    segment: Segment
    retracted_at: int = 0
    """If nonzero, this retracts an equal click whose visit was found to be a robot at this time."""
    route: str = ""
    """The route of `page` at `event_time`. It defaults to `page`."""
    linked_from_route: str | None = None
    """The same for `linked_from`."""
    visit_id: int = 0
    """A keyed hash that is unique to its visit, or 0 if unknown."""

    def __post_init__(self) -> None:
        if not self.route:
            structs.force_setattr(self, "route", self.page)
            structs.force_setattr(self, "linked_from_route", self.linked_from)


class StepCount(Struct, frozen=True, forbid_unknown_fields=True):
    """How many sessions of one slide could take a step of a journey, and how many took it."""

    journey: str
    step_number: int
    """The position of the step in the journey, from 1."""
    previous_item: str | None
    """The item of the previous step, or None for the first."""
    item: str
    trial_count: int
    success_count: int
