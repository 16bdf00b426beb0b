"""Version 2 of open visits: the columns that track the displayed page."""

from typing import Any

from stream.migrations.migration import Migration

_VISIT_COLUMNS = [False, ""]
"""`sends_origin` and `displayed_page`. With no page, the visit cannot follow an address change."""
_EVENT_COLUMNS = [0, False, False, False, 0, 0]
"""From `page_key` to `last_named_time`."""


def register_steps(migration: Migration) -> None:
    """These columns follow those of `visit_requests`, whose steps are registered first."""
    migration.transform_record("SavedVisit", _add_columns)


def _add_columns(visit: list[Any]) -> list[Any]:
    values, events = visit
    for event in events:
        event.insert(-2, 0)  # `call_bits`
        event += _EVENT_COLUMNS
    return [values + _VISIT_COLUMNS, events]
