"""A session's successful actions, as items among its page views."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from schemas.hits import HttpMethod
from schemas.requests import MIN_ERROR_STATUS, RequestKind, format_action
from schemas.sessions import Session, View


def insert_actions(
    views: Iterable[View], session: Session, is_included: Callable[[View], bool]
) -> Iterator[View]:
    """Yield `views`, and between them each included action of `session` in the form of a view.

    Within one second, an action follows the page that sent it and precedes any other, such as the
    target of its redirect. A repetition of an action is dropped, as a reload is.
    """
    actions = list(filter(is_included, _iter_actions(session)))[::-1]
    previous_page = None
    for view in views:
        earlier = []
        while actions and _precedes(actions[-1], view):
            earlier.append(actions.pop())
        if previous_page:
            yield from _drop_repetitions(earlier)
        yield view
        previous_page = view.page
    yield from _drop_repetitions(reversed(actions))


def _iter_actions(session: Session) -> Iterator[View]:
    for request in session.requests:
        if request.kind == RequestKind.ACTION and request.status < MIN_ERROR_STATUS:
            method = HttpMethod(request.method).name
            name, route = format_action(method, request.path), format_action(method, request.route)
            yield View(name, request.event_time, linked_from=request.linked_from, route=route)


def _precedes(action: View, view: View) -> bool:
    if action.event_time == view.event_time:
        return action.linked_from != view.page
    return action.event_time < view.event_time


def _drop_repetitions(actions: Iterable[View]) -> Iterator[View]:
    return (next(run) for _, run in groupby(actions, lambda action: action.page))
