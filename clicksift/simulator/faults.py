"""Decides which injected changes affect the requests and links of one visit."""

from collections.abc import Callable, Sequence
from random import Random

from clicksift.simulator.changes import (
    Diversion,
    FailedRequests,
    LostClicks,
    SlowResponses,
    VisitChange,
)
from clicksift.simulator.site import SimulatedPage, matches_selector


class VisitFaults:
    """Whether the visit is in a change's `share` is drawn once, when the change first applies.

    For requests, that depends on `visit_key` instead of `random`, so that rendering a visit does
    not alter later visits.
    """

    def __init__(
        self,
        changes: Sequence[VisitChange],
        visit_key: tuple[int, int],
        device: str,
        browser: str,
        random: Callable[[], float],
    ) -> None:
        self._changes, self._visit_key = changes, visit_key
        self._device, self._browser, self._random = device, browser, random
        self._is_in_share_by_change: dict[VisitChange, bool] = {}

    def find_error_status(self, kind: str, path: str, event_time: int) -> int | None:
        """Return the injected status of a request, or None if it succeeds."""
        change = self._find_request_change(FailedRequests, kind, path, event_time)
        return change.status if change else None

    def find_response_s(self, kind: str, path: str, event_time: int) -> float | None:
        """Return the injected median response time of a request, or None if it is as usual."""
        change = self._find_request_change(SlowResponses, kind, path, event_time)
        return change.seconds if change else None

    def draw_diversion(self, page: SimulatedPage, event_time: int) -> Diversion | None:
        """Return the change that diverts one click on `page`, if any."""
        for change in self._find_link_changes(Diversion, page, event_time):
            if self._random() < change.share:
                return change
        return None

    def find_broken_targets(self, page: SimulatedPage, event_time: int) -> list[str]:
        """Return the selectors of the targets whose links on `page` are broken."""
        return [
            change.to
            for change in self._find_link_changes(LostClicks, page, event_time)
            if change.device in (None, self._device)
            and change.browser in (None, self._browser)
            and self._is_in_share(change)
        ]

    def _find_link_changes[Change: (LostClicks, Diversion)](
        self, change_type: type[Change], page: SimulatedPage, event_time: int
    ) -> list[Change]:
        return [
            change
            for change in self._changes
            if isinstance(change, change_type)
            and change.is_active(event_time)
            and matches_selector(change.page, page.kind, page.path)
        ]

    def _find_request_change[Change: (FailedRequests, SlowResponses)](
        self, change_type: type[Change], kind: str, path: str, event_time: int
    ) -> Change | None:
        for change in self._changes:
            if (
                isinstance(change, change_type)
                and change.is_active(event_time)
                and matches_selector(change.target, kind, path)
                and self._is_in_share(change)
            ):
                return change
        return None

    def _is_in_share(self, change: VisitChange) -> bool:
        if change not in self._is_in_share_by_change:
            is_link_change = isinstance(change, LostClicks)
            random = (
                self._random if is_link_change else Random(f"{self._visit_key} {change}").random
            )
            self._is_in_share_by_change[change] = random() < change.share
        return self._is_in_share_by_change[change]
