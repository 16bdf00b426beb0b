"""Selects sessions that exemplify an incident."""

import numpy as np

from schemas.alerts import Alert, ExampleSession
from schemas.arrays import BoolArray, Int64Array
from schemas.batches import Sessions
from schemas.hits import HttpMethod
from schemas.requests import MIN_ERROR_STATUS, format_action, split_action
from stream.alerting.parameter import parse_segment

MAX_EXAMPLE_STEPS = 20


def find_examples(
    sessions: Sessions, alert: Alert, end_time: int, max_count: int
) -> list[ExampleSession]:
    """Return the first `max_count` of `sessions` that the change in `alert` may have affected.

    They overlap the time from its onset to `end_time`. For a fall in a rate, they lack its target.
    """
    matcher = _SessionMatcher(sessions)
    is_gap = alert.kind == "pipeline"
    mask = (sessions.end_times >= alert.onset) | is_gap
    mask &= sessions.start_times < (alert.onset if is_gap else end_time)
    for dimension, value in parse_segment(alert.segment) if alert.segment else ():
        mask &= sessions.rows[dimension] == matcher.find_code(value)
    if alert.parameter == "error-rate":
        mask &= matcher.find_failures(alert.pages)
    elif alert.pages and alert.cause != "mix":
        *sources, target = alert.pages
        for source in sources:
            mask &= matcher.find_step(source)
        is_missing = alert.observed < alert.baseline and bool(sources)
        if target not in sources:
            mask &= matcher.find_step(target) != is_missing
    return _build_examples(sessions[np.flatnonzero(mask)[:max_count]])


class _SessionMatcher:
    """Finds the sessions that have a page, route, action or failed request."""

    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions

    def find_code(self, string: str) -> int:
        dictionary = self._sessions.dictionary
        return dictionary.index(string) if string in dictionary else len(dictionary)

    def find_step(self, step: str) -> BoolArray:
        method, path = split_action(step)
        sessions, code = self._sessions, self.find_code(path)
        if method:
            return self._mark_sessions(
                sessions.requests["session_index"][sessions.requests["route"] == code]
            )
        views = np.flatnonzero((sessions.views["page"] == code) | (sessions.views["route"] == code))
        return self._mark_sessions(sessions.view_offsets.searchsorted(views, "right") - 1)

    def find_failures(self, steps: tuple[str, ...]) -> BoolArray:
        """Return which sessions have a failed request for one of `steps`, or for any if empty."""
        requests = self._sessions.requests
        is_failed = requests["status"] >= MIN_ERROR_STATUS
        if steps:
            codes = [self.find_code(split_action(step)[1]) for step in steps]
            is_failed &= np.isin(requests["route"], codes) | np.isin(requests["path"], codes)
        return self._mark_sessions(requests["session_index"][is_failed])

    def _mark_sessions(self, indices: Int64Array) -> BoolArray:
        mask = np.zeros(len(self._sessions), bool)
        mask[indices] = True
        return mask


def _build_examples(sessions: Sessions) -> list[ExampleSession]:
    examples = []
    for session in sessions:
        steps = [(view.event_time, 0, view.page) for view in session.views]
        for request in session.requests:
            status_text = f" ({request.status})" * (request.status >= MIN_ERROR_STATUS)
            name = format_action(HttpMethod(request.method).name, request.route)
            steps.append((request.event_time, 1, name + status_text))
        steps.sort(key=lambda step: step[:2])
        segment, names = session.segment, tuple(name for *_, name in steps[-MAX_EXAMPLE_STEPS:])
        browser = segment.browser_version or segment.browser
        examples.append(
            ExampleSession(session.start_time, segment.device, browser, segment.source, names)
        )
    return examples
