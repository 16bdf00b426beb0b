"""The requests that a browser makes during a visit.

A logged view is one page request at the view's event time, and a cached view makes none. A page's
subresource requests have that page as referrer, and precede the next view.
"""

from dataclasses import dataclass
from functools import lru_cache
from random import Random
from zlib import crc32

from clicksift.simulator import addresses
from clicksift.simulator.audience import SEARCH_ENGINES
from clicksift.simulator.changes import Deploy
from clicksift.simulator.scenario import Scenario
from clicksift.simulator.site import HOST, SimulatedPage
from clicksift.simulator.url_schemes import append_query
from clicksift.simulator.visit import (
    CACHED,
    ENTRY,
    PAYMENT,
    RELOAD,
    SEARCH,
    TYPED,
    SimulatedVisit,
    VisitRequest,
    VisitStep,
)
from schemas.errors import UserError

type SimulatedRequest = tuple[int, str, str, str, float]
"""The event time, outcome, client address, the part of the log line between the timestamp and the
response time, and the median response time in seconds.
"""
type SiteAssets = tuple[tuple[str, str, int], ...]
"""The kind, path and size of each site-wide asset."""

ORIGIN = f"https://{HOST}"
PAYMENT_PAGE = "https://pay.example.net/"
SEARCH_TERMS = ("boots", "rain+coat", "kettle", "gift", "desk+lamp", "puzzle", "sale")

SITE_ASSETS = (
    ("stylesheet", "/static/site.css", 18_204),
    ("script", "/static/app.js", 92_771),
    ("image", "/static/logo.svg", 3_118),
    ("image", "/favicon.ico", 1_150),
)
BUNDLE_KINDS = ("stylesheet", "script")
FONT = "/static/text.woff2"
"""Requested by the stylesheet, the first of `SITE_ASSETS`."""
AUXILIARY_IMAGES, MEDIA_IMAGES = 1, 3
API_CALLS = {"product": "/api/stock?item={}", "cart": "/api/cart", "search": "/api/suggest"}
DEFAULT_API_CALL = "/api/notices"

ASSET_RESPONSE_S, API_RESPONSE_S, PAGE_RESPONSE_S = 0.004, 0.04, 0.15
RESPONSE_S_BY_KIND = {"home": 0.06, "search": 0.35, "category": 0.22, "post": 0.08, "pay": 0.9}
"""Median response times. Other pages and actions take `PAGE_RESPONSE_S`."""
ERROR_SIZE = 153
_OUTCOMES_BY_STATUS = {200: ("api", 87), 303: ("redirect", 0)}
"""The outcome and response size of a successful action."""

EMPTY_CACHE_RATE = 0.2
"""The probability that a returning visitor no longer has the site-wide assets cached."""
API_CALL_RATE = 0.25
BROKEN_LINK_RATE = 0.01
MISSING_PAGE_COUNT = 20
NOT_MODIFIED_RATE = 0.5
ROAMING_RATE = 0.01
"""With cookies, the probability at each page that a handheld device changes its address."""


@dataclass(frozen=True)
class LogStyle:
    """The format of a simulated log, and which kinds of request it includes."""

    common: bool = False
    """Whether to use the common format, which has no referrer or user agent, instead of
    combined.
    """
    cookies: bool = False
    assets: bool = True
    robots: bool = True
    response_times: bool = False
    """Whether each line ends with ``rt=`` and the response time in seconds."""

    def __post_init__(self) -> None:
        if self.common and (self.cookies or self.response_times):
            raise UserError("cookies and response times need the combined format")

    def format_suffix(self, referrer: str, agent: str, cookie: str = "-") -> str:
        """Return the quoted fields that follow the response size."""
        if self.common:
            return ""
        if self.cookies:
            return f' "{referrer}" "{agent}" "{cookie}"'
        return f' "{referrer}" "{agent}"'


def get_page_size(page_index: int) -> int:
    return 9_000 + page_index * 7_919 % 30_000


@lru_cache(maxsize=4096)
def _list_images(page_index: int, is_media: bool) -> list[tuple[int, str, int, str]]:
    """Return the delay, path, size and successful request of each image of a page."""
    images = []
    for index in range(MEDIA_IMAGES if is_media else AUXILIARY_IMAGES):
        path, size = f"/images/{page_index}-{index}.jpg", get_page_size(page_index) * (index + 2)
        images.append((min(index, 1), path, size, f'"GET {path} HTTP/1.1" 200 {size}'))
    return images


@lru_cache(maxsize=16)
def _get_release_assets(release: str | None) -> SiteAssets:
    """Return `SITE_ASSETS`, with a hash of `release` in the bundles' paths unless it is None."""
    return tuple(
        (kind, path.replace(".", f".{crc32(f'{release} {path}'.encode()):08x}."), size)
        if release is not None and kind in BUNDLE_KINDS
        else (kind, path, size)
        for kind, path, size in SITE_ASSETS
    )


def get_current_assets(scenario: Scenario, event_time: int) -> SiteAssets:
    """Return the site-wide assets of the release that is deployed at `event_time`."""
    deploy_time = -1
    for change in scenario.changes:
        if isinstance(change, Deploy) and change.is_active(event_time):
            deploy_time = max(deploy_time, change.start)
    if deploy_time >= 0:
        return _get_release_assets(str(deploy_time))
    return _get_release_assets("" if scenario.site.is_long_tail else None)


class RequestRenderer:
    """Converts one visit at a time to requests."""

    def __init__(self, scenario: Scenario, style: LogStyle, rng: Random) -> None:
        self._scenario, self._style, self._random = scenario, style, rng.random

    def render_visit(self, visit: SimulatedVisit) -> list[SimulatedRequest]:
        person, style = visit.person, self._style
        self._visit, self._faults = visit, visit.faults
        self._requests: list[SimulatedRequest] = []
        self._address = addresses.get_home_address(person.person_id)
        self._agent = person.browser.agent
        self._cookie = addresses.get_cookie(person.person_id) if style.cookies else "-"
        self._targets: dict[str, str] = {}
        self._cached_assets: SiteAssets = ()
        if visit.previous_visit_end is not None and self._random() >= EMPTY_CACHE_RATE:
            self._cached_assets = get_current_assets(self._scenario, visit.previous_visit_end)
        may_roam = style.cookies and person.device.is_handheld
        other_requests = visit.requests[::-1]
        target = referrer = ""
        for index, step in enumerate(visit.steps):
            if step.navigation in CACHED:
                continue
            if may_roam and index and self._random() < ROAMING_RATE:
                self._address = addresses.get_roaming_address(person.person_id)
            page = step.site_page
            assert page
            if step.navigation != RELOAD:
                target = self._get_target(step, page)
                referrer = self._get_referrer(step.navigation, step.origin)
            while other_requests and other_requests[-1].step_index <= index:
                self._add_other_request(other_requests.pop())
            self._add_page_request(step, page, target, referrer, visit.is_returning or index > 0)
            suffix = style.format_suffix(ORIGIN + target, self._agent, self._cookie)
            if style.assets:
                self._add_asset_requests(step, page, suffix)
            self._add_extra_request(step.event_time, page, suffix)
            self._targets[step.page] = target
        for request in reversed(other_requests):
            self._add_other_request(request)
        return self._requests

    def _get_response_s(self, kind: str, path: str, event_time: int, usual_s: float) -> float:
        if not self._faults:
            return usual_s
        path = path.removeprefix(self._visit.person.path_prefix)
        return self._faults.find_response_s(kind, path, event_time) or usual_s

    def _get_target(self, step: VisitStep, page: SimulatedPage) -> str:
        if step.navigation == ENTRY and self._visit.source.query:
            return append_query(step.page, self._visit.source.query)
        if page.kind == "search":
            term = SEARCH_TERMS[int(self._random() * len(SEARCH_TERMS))]
            return append_query(step.page, f"q={term}")
        return step.page

    def _get_referrer(self, navigation: str, origin: str | None) -> str:
        if navigation == PAYMENT:
            return PAYMENT_PAGE
        if origin:
            return ORIGIN + self._targets[origin]
        if navigation == SEARCH:
            return f"https://{SEARCH_ENGINES.choose_option(self._random())}/"
        host = self._visit.referrer
        return f"https://{host}/" if navigation == ENTRY and host else "-"

    def _add_other_request(self, request: VisitRequest) -> None:
        event_time, kind, path = request.event_time, request.kind, request.path
        is_entry = request.step_index == 0
        referrer = self._get_referrer(ENTRY if is_entry else TYPED, request.origin)
        suffix = self._style.format_suffix(referrer, self._agent, self._cookie)
        response_s = self._get_response_s(
            kind, path, event_time, RESPONSE_S_BY_KIND.get(kind, PAGE_RESPONSE_S)
        )
        if is_entry and self._visit.source.query:
            path = append_query(path, self._visit.source.query)
        outcome, size = _OUTCOMES_BY_STATUS.get(request.status, ("error", ERROR_SIZE))
        line = f'"{request.method} {path} HTTP/1.1" {request.status} {size}{suffix}'
        self._requests.append((event_time, outcome, self._address, line, response_s))

    def _add_page_request(
        self, step: VisitStep, page: SimulatedPage, target: str, referrer: str, has_cookie: bool
    ) -> None:
        is_unchanged = step.navigation == RELOAD and self._random() < NOT_MODIFIED_RATE
        response = "304 0" if is_unchanged else f"200 {get_page_size(page.index)}"
        suffix = self._style.format_suffix(
            referrer, self._agent, self._cookie if has_cookie else "-"
        )
        response_s = RESPONSE_S_BY_KIND.get(page.kind, PAGE_RESPONSE_S)
        if self._faults:
            response_s = self._get_response_s(page.kind, page.path, step.event_time, response_s)
        line = f'"GET {target} HTTP/1.1" {response}{suffix}'
        self._requests.append((step.event_time, "page", self._address, line, response_s))

    def _add_subresource(
        self, event_time: int, kind: str, path: str, size: int, suffix: str
    ) -> bool:
        """Add a request for an asset or an API call, and return whether it succeeds."""
        outcome, response_s = (
            ("api", API_RESPONSE_S) if kind == "api" else ("asset", ASSET_RESPONSE_S)
        )
        status = None
        if self._faults:
            response_s = self._get_response_s(kind, path, event_time, response_s)
            if status := self._faults.find_error_status(kind, path, event_time):
                outcome, size = "error", ERROR_SIZE
        line = f'"GET {path} HTTP/1.1" {status or 200} {size}{suffix}'
        self._requests.append((event_time, outcome, self._address, line, response_s))
        return not status

    def _add_asset_requests(self, step: VisitStep, page: SimulatedPage, suffix: str) -> None:
        event_time = step.event_time
        assets = get_current_assets(self._scenario, event_time)
        if assets is not self._cached_assets or self._faults:
            self._add_site_assets(event_time, assets, suffix)
        if step.page in self._targets:
            return
        for delay_s, path, size, request in _list_images(page.index, page.is_media):
            if self._faults:
                self._add_subresource(event_time + delay_s, "image", path, size, suffix)
            else:
                self._requests.append(
                    (
                        event_time + delay_s,
                        "asset",
                        self._address,
                        request + suffix,
                        ASSET_RESPONSE_S,
                    )
                )

    def _add_site_assets(self, event_time: int, assets: SiteAssets, suffix: str) -> None:
        """Request the `assets` that are not cached. A failing bundle counts as not cached."""
        cached, faults = self._cached_assets, self._faults
        for asset in assets:
            kind, path, size = asset
            if asset not in cached or (
                faults and kind in BUNDLE_KINDS and faults.find_error_status(kind, path, event_time)
            ):
                self._add_subresource(event_time, kind, path, size, suffix)
        if not cached:
            font_suffix = self._style.format_suffix(
                ORIGIN + assets[0][1], self._agent, self._cookie
            )
            self._add_subresource(event_time + 1, "font", FONT, 24_816, font_suffix)
        self._cached_assets = assets

    def _add_extra_request(self, event_time: int, page: SimulatedPage, suffix: str) -> None:
        """Randomly add an API call, or a click on a broken link after which the visit continues
        from `page`.
        """
        uniform = self._random()
        if uniform < API_CALL_RATE:
            path = API_CALLS.get(page.kind, DEFAULT_API_CALL).format(page.index)
            self._add_subresource(event_time + 1, "api", path, 212, suffix)
        elif uniform < API_CALL_RATE + BROKEN_LINK_RATE:
            path = f"/archive/{page.index % MISSING_PAGE_COUNT}.html"
            line = f'"GET {path} HTTP/1.1" 404 {ERROR_SIZE}{suffix}'
            self._requests.append((event_time + 1, "error", self._address, line, API_RESPONSE_S))
