"""Version 2 of the state of the window miner and of the journey counter."""

import ast
from typing import Any

from stream.migrations.migration import VALUE_STATE_KEY, DecodedTables, Migration


def register_steps(migration: Migration) -> None:
    """Replace the `marks` tables with typed values, and store journey templates as data."""
    migration.merge_rows(
        "miner", "marks", "progress", {"end": "end_time", "sessions": "session_count"}
    )
    migration.rewrite_tables("journeys", ["marks"], _extract_session_count)
    migration.transform_record("JourneyCounts", _convert_journey_counts)


def _extract_session_count(tables: DecodedTables) -> None:
    if marks := tables.pop("marks"):
        tables["session_count"] = {VALUE_STATE_KEY: marks["sessions"]}


def _convert_journey_counts(counts: dict[str, Any]) -> dict[str, Any]:
    return {
        "templates": _parse_definition(counts["definition"]),
        "first_serial": counts["since"],
        "step_visitors": counts["reached"],
        "step_trials": counts["chances"],
        "step_successes": counts["taken"],
        "visitor_count": counts["visitors"],
        "completed_count": counts["completed"],
    }


def _parse_definition(definition: str) -> list[list[Any]]:
    """Return the field values of each template in `definition`.

    Version 1 stored the `repr` of a list of ``Template(negated=, elements=, separators=)``.
    """
    return [
        [ast.literal_eval(keyword.value) for keyword in node.keywords]
        for node in ast.walk(ast.parse(definition))
        if isinstance(node, ast.Call)
    ]
