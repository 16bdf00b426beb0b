"""The parser's clock and stored log formats."""

from typing import Any

from stream.migrations.migration import Migration

_FORMATS_INDEX = 5


def register_steps(migration: Migration) -> None:
    migration.rename_keys("parser", "marks", {"reached": 0})
    migration.rename_table("parser", "marks", "confirmed_time")
    migration.rename_fields(
        "FormatSpec",
        {
            "utc": "is_utc",
            "url_hosts": "has_url_hosts",
            "absolute": "requires_absolute_url",
        },
    )
    migration.transform_record("FormatSpec", _convert_wrapper_keys)
    migration.transform_record("LogSource", _drop_detected_formats)
    migration.transform_record("LogSource", _convert_source)


def _convert_source(source: list[Any]) -> list[Any]:
    """Extend the clock, which is well supported up to its time, and drop the late line count."""
    clock = source[4]
    return [*source[:4], [*clock, 0, clock[0], 0, 0], *source[5:11]]


def _convert_wrapper_keys(spec: dict[str, Any]) -> dict[str, Any]:
    """Give a JSON wrapper's only key its field name. Other JSON formats are dropped."""
    if spec.get("keys") and spec["template"].startswith("{message"):
        return spec | {"template": "{json}", "keys": [[spec["keys"][0], "message"]]}
    return spec


def _drop_detected_formats(source: list[Any]) -> list[Any]:
    """Keep only the formats that a header or the settings declared.

    The others are detected again at the next line, with the fields that version 1 did not read.
    """
    stacks = [stack for stack in source[_FORMATS_INDEX] if stack[-1].get("origin")]
    return [*source[:_FORMATS_INDEX], stacks, *source[_FORMATS_INDEX + 1 :]]
