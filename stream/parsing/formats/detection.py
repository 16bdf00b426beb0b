"""Detect the wrappers and the format of a single line."""

from codecs import BOM_UTF8

from msgspec.structs import replace

from stream.parsing.formats import dialects
from stream.parsing.formats.builtin import FORMATS, HEROKU_TEMPLATES, WRAPPERS
from stream.parsing.formats.field_names import (
    describe_missing_field,
    get_duration_unit,
    resolve_field_names,
)
from stream.parsing.formats.keyed_specs import build_json_specs, build_keyed_specs
from stream.parsing.formats.records import flatten_json, parse_logfmt
from stream.parsing.formats.spec import FROM_HEADER, FormatSpec, FormatStack, format_placeholder
from stream.parsing.tokenizer.log_field import LogField

MAX_WRAPPERS = 3
MAX_FIELDS = 200
FIELDS_DIRECTIVE = b"#Fields:"

_ENVELOPES = {
    ("log",): "Docker JSON",
    ("message",): "a shipper's envelope",
    ("MESSAGE",): "journald JSON",
    ("line",): "a shipper's envelope",
    ("textPayload",): "a shipper's envelope",
}
_IIS_FIELDS = {"s-sitename", "s-computername", "s-ip", "s-port", "sc-substatus", "sc-win32-status"}


def detect_format(line: bytes) -> tuple[FormatStack, list[FormatSpec]]:
    """Return the wrappers of `line`, and the candidate formats for it and the lines after it."""
    wrappers: FormatStack = ()
    while len(wrappers) < MAX_WRAPPERS:
        if line.startswith(b"{"):
            record = flatten_json(line)
            key = next((key for key in _ENVELOPES if isinstance(record.get(key), str)), None)
            if (specs := build_json_specs(record)) or key is None:
                return wrappers, specs
            wrappers += (FormatSpec(_ENVELOPES[key], "{json}", ((key, "message"),)),)
            line = record[key].encode().strip()
        elif template := next((text for regex, text in HEROKU_TEMPLATES if regex.match(line)), ""):
            # The time is in the prefix, which must therefore not be removed as a wrapper.
            return wrappers, build_keyed_specs({}, dialects.HEROKU, template)
        elif detected := next(
            ((match, wrapper) for regex, wrapper in WRAPPERS if (match := regex.match(line))), None
        ):
            wrappers += (detected[1],)
            line = line[detected[0].end() :].removeprefix(BOM_UTF8).lstrip()
        else:
            break
    if line.startswith(FIELDS_DIRECTIVE):
        return wrappers, _build_w3c_specs(line.decode("latin-1").split()[1:MAX_FIELDS])
    if specs := build_keyed_specs(parse_logfmt(line), dialects.LOGFMT, "{logfmt}"):
        return wrappers, specs
    return wrappers, next(([spec] for regex, spec in FORMATS if regex.match(line)), [])


def _build_w3c_specs(names: list[str]) -> list[FormatSpec]:
    """Return the specs for the W3C field `names`, which may be separated by spaces or by tabs."""
    fields = resolve_field_names(names)
    # An unusable directive still replaces the previous one, so no later line is parsed.
    placeholders = [
        format_placeholder(field, "q")
        for field in ([LogField.SKIP] if describe_missing_field(fields) else fields)
    ]
    duration_name = dict(zip(fields, names, strict=True)).get(LogField.DURATION, "")
    spec = FormatSpec(
        "W3C extended",
        "",
        escapes=("plus",),
        is_utc="time-local" not in names,
        origin=FROM_HEADER,
        # Servers disagree on the unit of time-taken.
        duration_unit=get_duration_unit(duration_name) or "ms" * bool(_IIS_FIELDS & set(names)),
    )
    if "x-edge-location" in names or "x-host-header" in names:
        escapes = dialects.CLOUDFRONT_ESCAPES
        spec = replace(spec, name="CloudFront", escapes=escapes, duration_unit="s")
        return [replace(spec, template="\t".join(placeholders))]
    return [replace(spec, template=separator.join(placeholders)) for separator in " \t"]
