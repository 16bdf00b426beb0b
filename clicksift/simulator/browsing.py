"""Simulates one person's navigation in a browser with tabs and a back button (thesis 8.4.2).

Event time increases with every step, and consecutive requests are less than `TIMEOUT_S` apart.
"""

from random import Random

from clicksift.simulator.changes import (
    Diversion,
    FailedRequests,
    LostClicks,
    SlowResponses,
    VisitChange,
    find_pages,
)
from clicksift.simulator.faults import VisitFaults
from clicksift.simulator.scenario import Scenario
from clicksift.simulator.seasonality import EXIT_FACTOR_COUNT, ArrivalInterval
from clicksift.simulator.site import (
    HOME,
    PlantedAssociation,
    SimulatedAction,
    SimulatedPage,
    matches_selector,
)
from clicksift.simulator.visit import (
    BACK,
    ENTRY,
    FORM,
    LINK,
    PAYMENT,
    RELOAD,
    SEARCH,
    SWITCH,
    TAB,
    TIMEOUT_S,
    TYPED,
    SimulatedVisit,
    VisitRequest,
    VisitStep,
)
from schemas.times import DAY, MINUTE

# Probabilities at each decision of a visitor who stays.
RELOAD_RATE = 0.015
TYPED_URL_RATE = 0.005
EXTERNAL_SEARCH_RATE = 0.005
NON_LINK_RATE = RELOAD_RATE + TYPED_URL_RATE + EXTERNAL_SEARCH_RATE

DESKTOP_NEW_TAB_RATE, HANDHELD_NEW_TAB_RATE = 0.04, 0.01
SECOND_TAB_RATE = 0.3
SECOND_TAB_S = 3
TAB_SWITCH_RATE = 0.5
EXTERNAL_PAYMENT_RATE = 0.5
ABANDON_RATE = 0.6
"""The probability of leaving after a click on a broken link, or after an error response."""
RETRY_RATE, RETRY_S = 0.3, 5
SLOW_ABANDON_RATE_PER_S, MAX_SLOW_ABANDON_RATE = 0.02, 0.5
OPEN_CART_RATE, OPEN_CART_S = 0.75, 4
"""The probability and the delay of opening the form's target page after a fetch call."""

OFF_SITE_S = MINUTE
"""Time spent at a search engine or a payment page."""
MAX_IDLE_S = TIMEOUT_S - 2 * OFF_SITE_S

AUXILIARY_SHAPE, AUXILIARY_SCALE_S = 1.5, 8
MEDIA_MEAN_S, MEDIA_DEVIATION_S = 60, 20
MIN_DWELL_S = 2
PAUSE_RATE = 0.01
PAUSE_S = (3 * MINUTE, 25 * MINUTE)
DWELL_BITS = 13
"""For each page type, ``2 ** DWELL_BITS`` dwell times are drawn in advance."""


def _draw_dwell_times(rng: Random, is_media: bool) -> list[int]:
    def draw_dwell_s() -> float:
        if rng.random() < PAUSE_RATE:
            return rng.uniform(*PAUSE_S)
        if is_media:
            return rng.normalvariate(MEDIA_MEAN_S, MEDIA_DEVIATION_S)
        return rng.gammavariate(AUXILIARY_SHAPE, AUXILIARY_SCALE_S)

    return [max(MIN_DWELL_S, round(draw_dwell_s())) for _ in range(1 << DWELL_BITS)]


class VisitSimulator:
    """Simulates one visit at a time. Each navigation method returns whether the visit continues."""

    def __init__(self, scenario: Scenario, rng: Random) -> None:
        self._site = scenario.site
        self._random, self._random_bits = rng.random, rng.getrandbits
        self._dwell_times = (
            _draw_dwell_times(rng, is_media=False),
            _draw_dwell_times(rng, is_media=True),
        )
        self._scenario = scenario

    def begin_interval(self, interval: ArrivalInterval) -> None:
        """Prepare for the visits that start in `interval`."""
        self._daily_exit_factors = interval.day.exit_factors
        self._changes: list[VisitChange] = [
            change
            for change in self._scenario.changes
            if isinstance(change, LostClicks | Diversion | FailedRequests | SlowResponses)
            and change.start < interval.end + DAY
            and (change.end is None or change.end > interval.start)
        ]

    def simulate_visit(self, visit: SimulatedVisit, entry: SimulatedPage) -> int:
        """Fill in the steps, requests and faults of `visit`, which enters on `entry`. Return the
        event time of its last step or request.
        """
        person, random = visit.person, self._random
        device = person.device
        if self._changes:
            visit.faults = VisitFaults(
                self._changes,
                (person.person_id, visit.start),
                device.name,
                person.browser.version,
                random,
            )
        self._steps, self._requests, self._faults = visit.steps, visit.requests, visit.faults
        self._history: list[SimulatedPage] = []
        self._tabs: list[tuple[SimulatedPage, list[SimulatedPage]]] = []
        self._goal: PlantedAssociation | None = None
        self._considered_goals: list[PlantedAssociation] = []
        self._event_time, self._prefix = visit.start, person.path_prefix
        self._new_tab_rate = HANDHELD_NEW_TAB_RATE if device.is_handheld else DESKTOP_NEW_TAB_RATE
        bounce_rate = visit.source.bounce_rate
        if self._load_page(entry, ENTRY) and not (bounce_rate and random() < bounce_rate):
            self._browse_site(device.exit_factor * visit.source.exit_factor)
        return max(events[-1].event_time for events in (visit.steps, visit.requests) if events)

    def _browse_site(self, exit_factor: float) -> None:
        """Navigate until the visitor leaves. `exit_factor` multiplies each exit probability."""
        random, bits, dwell_times = self._random, self._random_bits, self._dwell_times
        daily_exit_factors, continues = self._daily_exit_factors, True
        while continues:
            page = self._page
            self._event_time += dwell_times[page.is_media][bits(DWELL_BITS)]
            if self._event_time - self._requested_at >= MAX_IDLE_S:
                break
            daily_factor = daily_exit_factors[page.index % EXIT_FACTOR_COUNT]
            if self._goal:
                continues = self._approach_goal(self._goal)
            elif random() < page.exit_probability * exit_factor * daily_factor:
                continues = bool(self._tabs) and random() < TAB_SWITCH_RATE and self._switch_tab()
            elif (choice := random()) < NON_LINK_RATE:
                continues = self._navigate_without_link(choice)
            elif not page.links.options or (
                choice > 1 - page.back_probability and self._can_go_back()
            ):
                continues = self._go_back()
            else:
                continues = self._click_link(page.links.choose_option(random()))

    def _load_page(
        self, page: SimulatedPage, navigation: str, origin: SimulatedPage | None = None
    ) -> bool:
        """Record a request for `page`, and randomly adopt its planted association as the goal."""
        if page.resolve:
            page = page.resolve(self._event_time, self._random())
        faults, prefix, event_time = self._faults, self._prefix, self._event_time
        if faults and (status := faults.find_error_status(page.kind, page.path, event_time)):
            if self._record_failure("GET", page, status, origin) and navigation == LINK:
                self._history.pop()
                return True
            return False
        self._page, self._requested_at = page, event_time
        origin_path = prefix + origin.path if origin else None
        self._steps.append(VisitStep(prefix + page.path, event_time, navigation, origin_path, page))
        if self._goal and self._goal.second is page:
            self._goal = None
        if page.association and not self._goal and page.association not in self._considered_goals:
            self._considered_goals.append(page.association)
            if self._random() < page.association.confidence:
                self._goal = page.association
        if faults and (response_s := faults.find_response_s(page.kind, page.path, event_time)):
            return self._random() >= min(
                SLOW_ABANDON_RATE_PER_S * response_s, MAX_SLOW_ABANDON_RATE
            )
        return True

    def _record_request(
        self,
        method: str,
        target: SimulatedPage | SimulatedAction,
        status: int,
        origin: SimulatedPage | None,
    ) -> None:
        path, origin_path = (
            self._prefix + target.path,
            self._prefix + origin.path if origin else None,
        )
        self._requests.append(
            VisitRequest(
                len(self._steps), self._event_time, method, path, target.kind, status, origin_path
            )
        )

    def _record_failure(
        self,
        method: str,
        target: SimulatedPage | SimulatedAction,
        status: int,
        origin: SimulatedPage | None,
    ) -> bool:
        """Record a failed request and, randomly, one retry. Return whether the visitor stays."""
        self._goal = None
        self._record_request(method, target, status, origin)
        if self._random() < RETRY_RATE:
            self._event_time += RETRY_S
            self._record_request(method, target, status, origin)
        return self._random() >= ABANDON_RATE

    def _show_cached_page(self, page: SimulatedPage, navigation: str) -> bool:
        self._page = page
        path = self._prefix + page.path
        self._steps.append(VisitStep(path, self._event_time, navigation, None, page))
        return True

    def _can_go_back(self) -> bool:
        return bool(self._history or self._tabs)

    def _go_back(self) -> bool:
        """Press the back button, or close the tab if its history is empty."""
        if not self._history:
            return bool(self._tabs) and self._switch_tab()
        return self._show_cached_page(self._history.pop(), BACK)

    def _switch_tab(self) -> bool:
        page, self._history = self._tabs.pop()
        return self._show_cached_page(page, SWITCH)

    def _navigate_without_link(self, choice: float) -> bool:
        """Reload, type the home page's URL or return through a search engine, according to
        `choice`.
        """
        if choice < RELOAD_RATE:
            # Only a page that has just loaded is reloaded, so the request repeats the previous one.
            is_just_loaded = self._steps[-1].event_time == self._requested_at
            return self._load_page(self._page, RELOAD) if is_just_loaded else True
        if choice < RELOAD_RATE + TYPED_URL_RATE:
            return self._type_home_url()
        self._event_time += OFF_SITE_S
        self._history = []
        return self._load_page(self._site.landings.choose_option(self._random()), SEARCH)

    def _type_home_url(self) -> bool:
        self._history.append(self._page)
        return self._load_page(self._site.pages[HOME], TYPED)

    def _approach_goal(self, goal: PlantedAssociation) -> bool:
        """Take one step on a shortest path to `goal.second`, or go back if this page has no such
        path.
        """
        page, distance = self._page, goal.distance
        if page is goal.second:
            self._goal = None
            return True
        if page not in distance:
            return self._go_back() or self._type_home_url()
        nearer = [
            target
            for target in page.links.options
            if distance.get(target) == distance[page] - 1 and target.path != page.form
        ]
        return self._click_link(nearer[int(self._random() * len(nearer))])

    def _click_link(self, intended: SimulatedPage) -> bool:
        page = self._page
        target = self._apply_changes(page, intended) if self._faults else intended
        if target is None:
            return False
        if page.action and target.path == page.form:
            return self._send_action(page, page.action, target)
        if self._random() < self._new_tab_rate:
            return self._open_tabs(page, target)
        self._history.append(page)
        return self._load_page(target, LINK, page)

    def _send_action(
        self, page: SimulatedPage, action: SimulatedAction, target: SimulatedPage
    ) -> bool:
        """Send `action` from `page`, and continue to `target` if it succeeds."""
        if faults := self._faults:
            if action.is_fetch and faults.find_error_status("script", "", self._requested_at):
                return self._random() >= ABANDON_RATE
            if status := faults.find_error_status(action.kind, action.path, self._event_time):
                return self._record_failure("POST", action, status, page)
        self._record_request("POST", action, 200 if action.is_fetch else 303, page)
        if action.kind == "pay" and self._random() < EXTERNAL_PAYMENT_RATE:
            self._event_time += OFF_SITE_S
            self._history = []
            return self._load_page(target, PAYMENT, page)
        if action.is_fetch:
            if self._random() >= OPEN_CART_RATE:
                return True
            self._event_time += OPEN_CART_S
        self._history.append(page)
        return self._load_page(target, LINK if action.is_fetch else FORM, page)

    def _open_tabs(self, page: SimulatedPage, target: SimulatedPage) -> bool:
        """Open `target` in a new tab, and randomly open a second link without leaving `page`."""
        self._tabs.append((page, self._history))
        self._history = []
        if not self._load_page(target, TAB, page):
            return False
        if self._random() < SECOND_TAB_RATE:
            second = self._apply_changes(page, page.links.choose_option(self._random()))
            if second and second is not target and second.path != page.form:
                self._tabs.append((self._page, []))
                self._event_time += SECOND_TAB_S
                return self._load_page(second, TAB, page)
        return True

    def _apply_changes(self, page: SimulatedPage, intended: SimulatedPage) -> SimulatedPage | None:
        """Return where a click on `intended` leads under the active changes, or None if the visitor
        leaves.
        """
        if not self._faults:
            return intended
        if diversion := self._faults.draw_diversion(page, self._event_time):
            self._goal = None
            return find_pages(self._site, diversion.to)[0]
        selectors = self._faults.find_broken_targets(page, self._event_time)

        def is_broken(target: SimulatedPage) -> bool:
            return any(matches_selector(text, target.kind, target.path) for text in selectors)

        if not selectors or not is_broken(intended):
            return intended
        self._goal = None
        others = [t for t in page.links.options if not is_broken(t) and t.path != page.form]
        if not others or self._random() < ABANDON_RATE:
            return None
        return others[int(self._random() * len(others))]
