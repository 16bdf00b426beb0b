"""Changes that can be injected into a scenario. Each is active in [start, end).

A selector names requests: a kind (``product``, ``pay``, ``script``), or a path in which ``*``
matches any text.
"""

from msgspec import Struct

from clicksift.simulator.audience import DEVICE_NAMES, get_audience
from clicksift.simulator.site import SimulatedPage, SimulatedSite, has_link, matches_selector
from schemas.errors import UserError

MAX_FACTOR = 1000
MAX_RESPONSE_S = 60
SUBRESOURCE_KINDS = ("script", "stylesheet", "image", "api")


class ScenarioChange(
    Struct, frozen=True, kw_only=True, tag_field="kind", forbid_unknown_fields=True
):
    start: int
    end: int | None = None

    def is_active(self, event_time: int) -> bool:
        return self.start <= event_time and (self.end is None or event_time < self.end)

    def validate(self, site: SimulatedSite) -> None:
        """Raise `UserError` if the change is invalid or cannot affect `site`."""
        if self.end is not None and self.end <= self.start:
            raise UserError("a change must end after it starts")


class LostClicks(ScenarioChange, frozen=True, tag="lose"):
    """The links or forms from the selector `page` to the selector `to` send no request for a
    `share` of visits, optionally only on one `device` or `browser` version.
    """

    page: str
    to: str
    share: float
    device: str | None = None
    browser: str | None = None

    def validate(self, site: SimulatedSite) -> None:
        super().validate(site)
        _validate_share(self.share)
        sources = find_pages(site, self.page)
        find_pages(site, self.to)
        targets = (target for source in sources for target in source.links.options)
        if not any(matches_selector(self.to, target.kind, target.path) for target in targets):
            raise UserError(f"{self.page} has no link to {self.to}, so no clicks to lose")
        validate_choice("device", self.device, DEVICE_NAMES)
        validate_choice("browser", self.browser, get_audience(site).browser_versions)


class Diversion(ScenarioChange, frozen=True, tag="divert"):
    """A `share` of the clicks on the selector `page` lead to `to`, to which it has no link."""

    page: str
    to: str
    share: float

    def validate(self, site: SimulatedSite) -> None:
        super().validate(site)
        _validate_share(self.share)
        target = find_pages(site, self.to)[0]
        for page in find_pages(site, self.page):
            if not page.links.options:
                raise UserError(f"{page.path} has no links, so no clicks to divert")
            if page is target or has_link(page, target):
                raise UserError(f"{page.path} already leads to {self.to}; divert to another page")


class FailedRequests(ScenarioChange, frozen=True, tag="fail"):
    """The requests of the selector `target` get `status`, in a `share` of visits."""

    target: str
    status: int
    share: float = 1

    def validate(self, site: SimulatedSite) -> None:
        super().validate(site)
        _validate_share(self.share)
        _validate_target(site, self.target)
        if not 400 <= self.status <= 599:
            raise UserError(f"a status is 400 to 599, not {self.status}")


class SlowResponses(ScenarioChange, frozen=True, tag="slow"):
    """The requests of the selector `target` take a median of `seconds`, in a `share` of visits."""

    target: str
    seconds: float
    share: float = 1

    def validate(self, site: SimulatedSite) -> None:
        super().validate(site)
        _validate_share(self.share)
        _validate_target(site, self.target)
        if not 0 < self.seconds <= MAX_RESPONSE_S:
            raise UserError(f"seconds is above 0 and at most {MAX_RESPONSE_S}, not {self.seconds}")


class Deploy(ScenarioChange, frozen=True, tag="deploy"):
    """The script and the stylesheet get new versioned paths. `end` is a rollback."""


class MixShift(ScenarioChange, frozen=True, tag="mix"):
    """The odds of the device or source `group` are multiplied by `factor`. Volume and behaviour are
    unchanged.
    """

    group: str
    factor: float

    def validate(self, site: SimulatedSite) -> None:
        super().validate(site)
        validate_choice("group", self.group, DEVICE_NAMES + get_audience(site).source_names)
        validate_factor(self.factor, 0)


class TrafficLoss(ScenarioChange, frozen=True, tag="drop"):
    """A `share` of all visits, or of those from `source`, do not arrive."""

    share: float
    source: str | None = None

    def validate(self, site: SimulatedSite) -> None:
        super().validate(site)
        _validate_share(self.share)
        validate_choice("source", self.source, get_audience(site).source_names)


class TrafficSurge(ScenarioChange, frozen=True):
    """Extra visits multiply the volume by `factor`. They enter on the first page of the selector
    `page`.
    """

    factor: float = 4
    page: str = "/"

    def validate(self, site: SimulatedSite) -> None:
        super().validate(site)
        validate_factor(self.factor, 1)
        find_pages(site, self.page)


class FlashCrowd(TrafficSurge, frozen=True, tag="crowd"):
    """A surge from a link aggregator, most of whose visits have one view."""


class Newsletter(TrafficSurge, frozen=True, tag="newsletter"):
    """A surge from an e-mail campaign."""


class LogGap(ScenarioChange, frozen=True, tag="gap"):
    """Visits continue, but the server logs nothing."""


type VisitChange = LostClicks | Diversion | FailedRequests | SlowResponses
"""The changes that alter what happens within a visit."""


def find_pages(site: SimulatedSite, selector: str) -> list[SimulatedPage]:
    """Return the pages of `site` that match `selector`. Raise `UserError` if there is none."""
    if selector in site.pages:
        return [site.pages[selector]]
    pages = [p for p in site.pages.values() if matches_selector(selector, p.kind, p.path)]
    if not pages:
        raise UserError(f"the {site.shape} site has no page {selector}")
    return pages


def validate_choice(field_name: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise UserError(f"there is no {field_name} {value!r}; choose from {', '.join(choices)}")


def validate_factor(factor: float, lower_bound: float) -> None:
    if not lower_bound < factor <= MAX_FACTOR:
        raise UserError(f"a factor is above {lower_bound} and at most {MAX_FACTOR}, not {factor}")


def _validate_target(site: SimulatedSite, selector: str) -> None:
    actions = {page.action for page in site.pages.values() if page.action}
    if selector not in SUBRESOURCE_KINDS and not any(
        matches_selector(selector, action.kind, action.path) for action in actions
    ):
        find_pages(site, selector)


def _validate_share(share: float) -> None:
    if not 0 < share <= 1:
        raise UserError(f"a share is above 0 and at most 1, not {share}")
