"""Build the `FormatSpec` of a JSON or logfmt log from the keys of one of its lines."""

import re

from stream.parsing.formats.address_syntax import ADDRESS_LIST
from stream.parsing.formats.dialects import JSON_DIALECTS, Dialect, split_path
from stream.parsing.formats.field_names import (
    describe_missing_field,
    get_duration_unit,
    get_internal_pattern,
    resolve_field_names,
)
from stream.parsing.formats.records import Record
from stream.parsing.formats.spec import FormatSpec, KeyPath
from stream.parsing.tokenizer.log_field import CLIENT_FIELDS, LogField

_OFTEN_OMITTED_KEYS = {
    LogField.REFERRER: ("referer", "referrer", "http_referer"),
    LogField.AGENT: ("user_agent", "http_user_agent", "agent"),
    LogField.FORWARDED: ("x_forwarded_for",),
}
_ADDRESS_LIST = re.compile(ADDRESS_LIST.decode())

type _Fields = dict[KeyPath, LogField]


def build_json_specs(record: Record) -> list[FormatSpec]:
    """Return the spec of `record` in the first dialect whose markers it has, if it has a spec."""
    dialect = next(
        dialect
        for dialect in JSON_DIALECTS
        if all(split_path(marker) in record for marker in dialect.markers)
    )
    return build_keyed_specs(record, dialect, "{json}")


def build_keyed_specs(record: Record, dialect: Dialect, template: str) -> list[FormatSpec]:
    """Return the spec of `record`, or none if it lacks a time, a path or a status.

    `template` locates the keys in a line, and may hold the time.
    """
    field_by_key = _assign_fields(record, dialect)
    fields = [*field_by_key.values(), *[LogField.TIME] * ("{time}" in template)]
    if describe_missing_field(fields) or LogField.STATUS not in fields:
        return []
    names = {field: "".join(key) for key, field in field_by_key.items()}
    internal_pattern = get_internal_pattern(names.get(LogField.ISSUER, ""))
    targets = (record.get(key) for key, field in field_by_key.items() if field == LogField.TARGET)
    spec = FormatSpec(
        dialect.name,
        template,
        tuple(sorted((key, field.name.lower()) for key, field in field_by_key.items())),
        dialect.escapes,
        is_utc=dialect.is_utc,
        omits_zero_status=dialect.omits_zero_status,
        has_url_hosts=LogField.HOST not in fields
        and any(str(url).startswith("http") for url in targets),
        duration_unit=get_duration_unit(names.get(LogField.DURATION, "")) or dialect.duration_unit,
        internal_requests=("issuer", internal_pattern)
        if internal_pattern
        else dialect.internal_requests,
    )
    return [spec]


def _assign_fields(record: Record, dialect: Dialect) -> _Fields:
    """Return the field of each key to read: by `dialect`, by the key's name, or by its value."""
    fixed = {split_path(path): field for path, field in dialect.fields.items()}
    # Some layouts have only the path, or only the method, under the name of the request line.
    request = record.get(("request",))
    is_request_part = isinstance(request, str) and request not in ("", "-") and " " not in request
    keys = [
        key for key in record if key not in fixed and (key != ("request",) or not is_request_part)
    ]
    resolved = zip(keys, resolve_field_names([*map("".join, keys)]), strict=True)
    field_by_key = {key: field for key, field in resolved if field not in fixed.values()} | fixed
    if is_request_part:
        part = LogField.TARGET if "/" in str(request) else LogField.METHOD
        if part not in field_by_key.values():
            field_by_key["request",] = part
    has_client = any(field in CLIENT_FIELDS for field in field_by_key.values())
    if not has_client and _ADDRESS_LIST.fullmatch(str(record.get(("host",)))):
        field_by_key["host",] = LogField.CLIENT
    optional_keys = dialect.optional_keys or [
        name
        for field, names in _OFTEN_OMITTED_KEYS.items()
        if field not in field_by_key.values() and LogField.TARGET not in fixed.values()
        for name in names
    ]
    for key in map(split_path, optional_keys):
        if key[:-1] not in record:
            field_by_key[key] = resolve_field_names(["".join(key)])[0]
    return {key: field for key, field in field_by_key.items() if field != LogField.SKIP}
