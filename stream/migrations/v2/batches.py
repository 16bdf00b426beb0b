"""Version 2 of the rows of clicks, sessions and views."""

from typing import Any

import numpy as np

from stream.migrations.migration import Migration
from stream.migrations.rows import convert_rows


def _list_codes(*names: str) -> list[tuple[str, str]]:
    return [(name, "<u4") for name in names]


_V1_SEGMENT = _list_codes("device", "browser", "source", "entry")
_ADDED_DIMENSIONS = ("browser_version", "channel", "campaign")
_V2_SEGMENT = _V1_SEGMENT + _list_codes(*_ADDED_DIMENSIONS)
_VISIT_ID = ("visit_id", "<i8")
_CLICK_HEAD = [("times", "V16"), *_list_codes("page", "linked_from")]
_V1_CLICK_DTYPE = np.dtype([*_CLICK_HEAD, *_V1_SEGMENT, ("is_first_view", "?")])
_V2_CLICK_DTYPE = np.dtype(
    [
        *_CLICK_HEAD,
        *_list_codes("route", "linked_from_route"),
        *_V2_SEGMENT,
        ("is_first_view", "?"),
        _VISIT_ID,
    ]
)
_V2_HISTORY_DTYPE = np.dtype(
    [
        ("event_time", "<i8"),
        _VISIT_ID,
        *_list_codes("page", "linked_from", "route", "linked_from_route"),
        *_V2_SEGMENT,
        ("sign", "i1"),
        *((name, "?") for name in ("is_first_view", "route_view", "route_link", "page_link")),
    ]
)
_SESSION_HEAD = [("head", "V36")]
_V1_SESSION_DTYPE = np.dtype(
    [*_SESSION_HEAD, *_V1_SEGMENT, *_list_codes("broken_links", "campaign")]
)
_V2_SESSION_DTYPE = np.dtype(
    [*_SESSION_HEAD, *_V2_SEGMENT, *_list_codes("broken_links"), _VISIT_ID, ("is_over_limit", "?")]
)
_V1_SUMMARY_DTYPE = np.dtype([("event_time", "<i8"), *_V1_SEGMENT])
_V2_SUMMARY_DTYPE = np.dtype([("event_time", "<i8"), *_V2_SEGMENT])
_VIEW_HEAD = [("event_time", "<i8"), *_list_codes("page", "linked_from", "files")]
_VIEW_TAIL = [("load_time_s", "<i4"), ("is_inferred", "?"), ("is_external_return", "?")]
_V1_VIEW_DTYPE = np.dtype([*_VIEW_HEAD, *_VIEW_TAIL])
_V2_VIEW_DTYPE = np.dtype([*_VIEW_HEAD, *_list_codes("route"), *_VIEW_TAIL, ("is_soft", "?")])


def register_steps(migration: Migration) -> None:
    """Version 1 had no routes, so each page becomes its own. New dimensions are empty."""
    migration.transform_record("Clicks", _convert_clicks)
    migration.transform_record("ClickRows", _convert_click_history)
    migration.transform_record("Sessions", _convert_sessions)
    migration.transform_record("Session", _move_campaign)
    migration.transform_record("SessionPageSequences", _convert_summaries)
    migration.transform_record("SavedVisit", _add_visit_dimensions)


def _convert_clicks(clicks: list[Any]) -> list[Any]:
    data, *others = clicks
    rows = np.frombuffer(data, _V1_CLICK_DTYPE)
    routes = {"route": rows["page"], "linked_from_route": rows["linked_from"]}
    return [convert_rows(data, _V1_CLICK_DTYPE, _V2_CLICK_DTYPE, **routes), *others]


def _convert_click_history(clicks: list[Any]) -> list[Any]:
    rows = np.frombuffer(clicks[0], _V1_CLICK_DTYPE)
    event_times, retraction_times = np.frombuffer(rows["times"].tobytes(), "<i8").reshape(-1, 2).T
    data = convert_rows(
        clicks[0],
        _V1_CLICK_DTYPE,
        _V2_HISTORY_DTYPE,
        event_time=event_times,
        route=rows["page"],
        linked_from_route=rows["linked_from"],
        sign=np.where(retraction_times, -1, 1),
        route_view=rows["is_first_view"],
        route_link=rows["linked_from"] != 0,
        page_link=rows["linked_from"] != 0,
    )
    return [data]


def _convert_sessions(sessions: list[Any]) -> list[Any]:
    data, view_data, dictionary = sessions
    pages = np.frombuffer(view_data, _V1_VIEW_DTYPE)["page"]
    data = convert_rows(data, _V1_SESSION_DTYPE, _V2_SESSION_DTYPE)
    return [data, convert_rows(view_data, _V1_VIEW_DTYPE, _V2_VIEW_DTYPE, route=pages), dictionary]


def _move_campaign(session: list[Any]) -> list[Any]:
    """Move the campaign of a `Session` record into its segment."""
    campaign = session.pop(6)
    session[3] = [*session[3], "", "", campaign]
    return session


def _convert_summaries(sequences: list[Any]) -> list[Any]:
    data, page_data = sequences
    return [convert_rows(data, _V1_SUMMARY_DTYPE, _V2_SUMMARY_DTYPE), page_data, page_data]


def _add_visit_dimensions(saved_visit: list[Any]) -> list[Any]:
    """Extend the segment of an open visit, and the arrival dimensions of its events."""
    visit, events = saved_visit
    visit[8:8] = [""] * len(_ADDED_DIMENSIONS)
    for event in events:
        event[6:6] = "", ""
    return saved_visit
