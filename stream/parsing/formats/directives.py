"""Convert an nginx ``log_format`` or an Apache ``LogFormat`` to a `FormatSpec`."""

import re
from collections.abc import Collection
from datetime import UTC, datetime
from typing import NamedTuple

from stream.parsing.formats.field_names import (
    describe_missing_field,
    get_duration_unit,
    resolve_field_names,
)
from stream.parsing.formats.spec import FROM_SETTINGS, FormatSpec, format_placeholder
from stream.parsing.tokenizer.log_field import CLIENT_FIELDS, LogField

_STRING = re.compile(
    r"""'((?:[^'\\]|\\.)*+)'|"((?:[^"\\]|\\.)*+)"|#[^\n]*+|;.*|([^\s;'"]++)""", re.S
)
_DIRECTIVE = re.compile(r"log_format\s+\S+\s+(?:escape=\w+\s+)?|(?:LogFormat|CustomLog\s+\S+)\s+")
_UNESCAPED = {"t": "\t", "n": "", "r": ""}
_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")
_ADDRESS_NAME = re.compile(r"(?!server|upstream).*(?:addr|(?<![a-z])ip|(?:real|client)ip)")
_PERCENT = re.compile(r"%[<>]?!?[\d,]*+[<>]?(?:\{([^}]*+)\})?[<>]?(\^[A-Za-z]{2}|[A-Za-z%])")
_NAME_BY_LETTER = {
    "a": "client_ip", "h": "remote_addr", "r": "request", "m": "method", "U": "uri", "q": "args",
    "H": "server_protocol", "s": "status", "v": "server_name", "V": "host", "p": "port",
    "D": "duration_us",
}  # fmt: skip
_PREFIX_BY_LETTER = {"i": "http_", "o": "sent_http_", "C": "cookie_"}
_TIME_TOKENS = {"sec": "", "msec": "", "usec": "", "msec_frac": "%f", "usec_frac": "%f"}
_SHORTHANDS = {"%T": "%H:%M:%S", "%F": "%Y-%m-%d", "%D": "%m/%d/%y", "%R": "%H:%M", "%h": "%b"}
_SAMPLE_TIME = datetime(2000, 11, 21, 15, 4, 41, tzinfo=UTC)
_SPACE_COUNT_BY_NAME = {"time_local": "1", "request": "2"}
_FREE_TEXT_FIELDS = (LogField.AGENT, LogField.COOKIE)


class _FormatVariable(NamedTuple):
    """A variable of a format string, named as in nginx."""

    name: str
    delimiter: str
    """The literal text up to the next variable."""
    time_format: str = ""
    has_port: bool = False
    has_host: bool = False

    @property
    def field(self) -> LogField:
        """The `LogField` that the name would map to if it were the format's only variable."""
        return resolve_field_names([self.name])[0]


def parse_log_format(text: str, id_cookies: Collection[str] = ()) -> FormatSpec:
    """Return the spec for `text`, a complete directive or only its format string.

    `id_cookies` names the cookies that identify visitors. Raise ValueError with the reason if the
    format is unusable.
    """
    format_string = _extract_format_string(text.strip())
    is_nginx = bool(_VARIABLE.search(format_string))
    parse_variables = _parse_nginx_variables if is_nginx else _parse_apache_variables
    start, *variables = parse_variables(format_string)
    if not variables:
        raise ValueError(
            f"{text!r} is neither an nginx log_format nor an Apache LogFormat; "
            "omit `log_format` for a format that Clicksift detects"
        )
    variables = _merge_adjacent_variables(variables)
    fields = _assign_fields(variables, id_cookies)
    template, time_format, duration_unit = _escape_braces(start.delimiter), "", ""
    for index, (variable, field) in enumerate(zip(variables, fields, strict=True)):
        if field == LogField.TIME:
            time_format = variable.time_format
        elif field == LogField.DURATION:
            duration_unit = get_duration_unit(variable.name)
        options = _get_field_options(*variables[index:])
        template += format_placeholder(field, options) + _escape_braces(variable.delimiter)
    has_url_hosts = LogField.TARGET in fields and variables[fields.index(LogField.TARGET)].has_host
    return FormatSpec(
        "nginx log_format" if is_nginx else "Apache LogFormat",
        template.strip(),
        escapes=("json",) * ("escape=json" in text or format_string.startswith("{"))
        + ("schemeless",) * has_url_hosts,
        time_format=time_format,
        has_url_hosts=has_url_hosts,
        origin=FROM_SETTINGS,
        duration_unit=duration_unit,
    )


def _assign_fields(variables: list[_FormatVariable], id_cookies: Collection[str]) -> list[LogField]:
    """Return the field of each of `variables`. Raise ValueError if a required one is missing."""
    fields = resolve_field_names([variable.name for variable in variables])
    if missing := describe_missing_field(fields):
        raise ValueError(f"the format has no {missing}")
    if not set(fields) & set(CLIENT_FIELDS):
        # An nginx map often masks the address or takes it from a header, under a custom name.
        indices = [
            index for index, variable in enumerate(variables) if _ADDRESS_NAME.match(variable.name)
        ]
        if not indices:
            raise ValueError("the format has no client address; add $remote_addr or %h")
        fields[indices[0]] = LogField.CLIENT
    for index, variable in enumerate(variables):
        prefix, _, cookie_name = variable.name.partition("_")
        if prefix == "cookie" and cookie_name.lower() in id_cookies:
            fields[index] = LogField.VISITOR
    return fields


def _extract_format_string(text: str) -> str:
    """Return the unquoted, unescaped format string of the directive `text`."""
    text = text.replace("\\\n", "").replace("\N{NO-BREAK SPACE}", " ")
    if directive := _DIRECTIVE.match(text):
        strings = ["".join(parts) for parts in _STRING.findall(text[directive.end() :])]
        text = "".join(strings if text.startswith("log_format") else strings[:1])
    elif text.startswith("'") or (text.startswith('"') and '\\"' in text):
        text = "".join(single + double for single, double, _ in _STRING.findall(text))
    return re.sub(r"\\(.)", lambda match: _UNESCAPED.get(match[1], match[1]), text).strip()


def _parse_nginx_variables(format_string: str) -> list[_FormatVariable]:
    """Return the variables of `format_string`, after a nameless one that holds the leading text."""
    start, *rest = _VARIABLE.split(format_string)
    named = zip(rest[::3], rest[1::3], rest[2::3], strict=True)
    return [
        _FormatVariable("", start),
        *(
            _FormatVariable((braced or bare).lower(), delimiter)
            for braced, bare, delimiter in named
        ),
    ]


def _parse_apache_variables(format_string: str) -> list[_FormatVariable]:
    """Return the variables of `format_string`, after a nameless one that holds the leading text."""
    start, *rest = _PERCENT.split(format_string)
    variables = [_FormatVariable("", start)]
    for argument, letter, delimiter in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        previous = variables[-1]
        if letter == "%":
            variables[-1] = previous._replace(delimiter=f"{previous.delimiter}%{delimiter}")
        elif letter == "t" and not argument:
            variables[-1:] = (
                previous._replace(delimiter=previous.delimiter + "["),
                _FormatVariable("time_local", "]" + delimiter),
            )
        elif letter == "t":
            time_format = argument.removeprefix("begin:").removeprefix("end:")
            time_format = re.sub(
                "%.", lambda match: _SHORTHANDS.get(match[0], match[0]), time_format
            )
            time_format = _TIME_TOKENS.get(time_format, "" if time_format == "%s" else time_format)
            continues_time = previous.name == "time" and len(previous.delimiter) <= 1
            if continues_time and previous.time_format and time_format:
                time_format = variables.pop().time_format + previous.delimiter + time_format
            elif continues_time and time_format == "%f":
                # The kernel reads a Unix time together with its fraction.
                time_format = variables.pop().time_format
            variables.append(_FormatVariable("time", delimiter, time_format))
        elif letter == "T":
            variables.append(_FormatVariable(f"duration_{argument or 's'}", delimiter))
        elif letter in _PREFIX_BY_LETTER:
            variables.append(
                _FormatVariable(_PREFIX_BY_LETTER[letter] + (argument or ""), delimiter)
            )
        else:
            is_peer = letter == "a" and argument == "c"
            variables.append(
                _FormatVariable(
                    "remote_host" if is_peer else _NAME_BY_LETTER.get(letter, "_"), delimiter
                )
            )
    return variables


def _merge_adjacent_variables(variables: list[_FormatVariable]) -> list[_FormatVariable]:
    """Merge variables that no delimiter separates. Raise ValueError if that would lose a field."""
    merged = variables[:1]
    for variable in variables[1:]:
        previous = merged[-1]
        if (
            previous.delimiter == ":"
            and previous.field == LogField.CLIENT
            and variable.name.endswith("port")
        ):
            merged[-1] = previous._replace(delimiter=variable.delimiter, has_port=True)
        elif previous.delimiter:
            merged.append(variable)
        elif previous.field == LogField.HOST and variable.field == LogField.TARGET:
            merged[-1] = variable._replace(has_host=True)
        elif variable.field in (LogField.SKIP, LogField.QUERY) and previous.field in (
            LogField.SKIP,
            LogField.TARGET,
        ):
            merged[-1] = previous._replace(delimiter=variable.delimiter)
        else:
            raise ValueError("two adjacent fields have no delimiter between them")
    return merged


def _get_field_options(variable: _FormatVariable, *following: _FormatVariable) -> str:
    """Return the template options of `variable`, given the variables `following` it."""
    if variable.has_port:
        return "p"
    if variable.field in _FREE_TEXT_FIELDS and variable.delimiter == " " and following:
        inner_spaces = sum(
            int(options) for options in map(_get_field_options, following) if options.isdigit()
        )
        delimiter_spaces = "".join(other.delimiter for other in (variable, *following)).count(" ")
        return str(-inner_spaces - delimiter_spaces)
    if variable.time_format:
        sample = _SAMPLE_TIME.strftime(variable.time_format)
        try:
            round_trips = (
                datetime.strptime(sample, variable.time_format).date() == _SAMPLE_TIME.date()
            )
        except ValueError, re.error:
            round_trips = False
        if not round_trips:
            raise ValueError(
                f"the time format {variable.time_format!r} does not give a parseable date; log %t"
            )
        return str(sample.count(" "))
    if variable.delimiter[:1] in ("", " "):
        is_list = variable.name.startswith("upstream_") or variable.field == LogField.FORWARDED
        return "," if is_list else _SPACE_COUNT_BY_NAME.get(variable.name, "")
    return ""


def _escape_braces(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
