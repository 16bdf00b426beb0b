"""Version 2 of open visits: the columns of the request stream."""

from typing import Any

from stream.migrations.migration import Migration

_VISIT_COLUMNS = [0, 0]
"""`action_count` and `error_count`."""
_EVENT_COLUMNS = [False, 0, 0, -1, 0]
"""From `has_external_referrer` to `network_hash`. With no request kind, none is retracted."""


def register_steps(migration: Migration) -> None:
    migration.transform_record("SavedVisit", _append_columns)


def _append_columns(visit: list[Any]) -> list[Any]:
    values, events = visit
    return [values + _VISIT_COLUMNS, [event + _EVENT_COLUMNS for event in events]]
