"""Splits a page into segments, and classifies each segment by its spelling."""

import re
from enum import IntEnum
from typing import NamedTuple

NUMBER, NAME, DIRECTORY = "number", "name", "directory"
"""The kinds of segment. A directory is a segment before the last that is not a number."""

_EXTENSION = re.compile(
    r"(?i:s?html?|xhtml|php|aspx?|jsp|cfm|cgi|pl|do|pdf|json|xml|md|txt|m?js|css|png|jpe?g|gif|svg)"
)
_NUMBERED_STEM = re.compile(r"([a-z]{1,20}+[-_]?+)(\d++)")
_LANGUAGE = re.compile(r"[a-z]{2}(?:[-_](?:[A-Za-z]{2}|[Hh]an[st]|419))?")
_PLAIN_WORD = r"(?:[^\W\d_]{1,20}+\d{0,2}+|\d{1,2}+)"
_PLAIN_NAME = re.compile(rf"{_PLAIN_WORD}(?:[-_/.]{_PLAIN_WORD}){{0,2}}")
_UNSPACED_PHRASE = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]{5}")
"""Five characters of a script without spaces between words."""
_OPAQUE_CODE = re.compile(r"(?=.*\d)[A-Za-z0-9]+|[A-Z]{1,4}-\d+|\{id\}")


class Spelling(IntEnum):
    """How a value is spelled, from the most to the least typical of a fixed page."""

    WORD = 0
    """One word, or a number below 100."""
    PHRASE = 1
    """Two or three such words."""
    GENERATED = 2
    """Anything else, such as an id or the slug of a title."""


class PathSegment(NamedTuple):
    """One path segment or query parameter. Its text is `prefix + value + suffix`."""

    prefix: str
    """``/``, or the separator and key of a query parameter, such as ``?title=``."""
    value: str
    suffix: str
    """A file extension, a trailing slash, or nothing."""
    group: str
    """The query key, kind and extension. Siblings follow the same route and have the same group."""


def split_segments(page: str) -> list[PathSegment]:
    """Return the segments of the normalized `page`, whose texts concatenate to `page`."""
    path, has_query, query = page.partition("?")
    slash = "/" if path.endswith("/") and path != "/" else ""
    *directories, name = path.removesuffix(slash)[1:].split("/")
    segments = [PathSegment("/", value, "", _get_kind(value, DIRECTORY)) for value in directories]
    stem, dot, extension = name.rpartition(".")
    name, extension = (
        (stem, dot + extension) if stem and _EXTENSION.fullmatch(extension) else (name, "")
    )
    segments.append(PathSegment("/", name, extension + slash, _get_kind(name, NAME) + extension))
    for index, parameter in enumerate(query.split("&") if has_query else ()):
        key, equals, value = parameter.partition("=")
        prefix, group = f"{'&' if index else '?'}{key}{equals}", f"{key}={_get_kind(value, NAME)}"
        segments.append(PathSegment(prefix, value, "", group))
    return segments


def _get_kind(value: str, default: str) -> str:
    return NUMBER if value.isdecimal() or value == "{id}" else default


def split_stem(segment: PathSegment) -> PathSegment | None:
    """Return a segment such as ``product-123`` as a number whose prefix has the word, or None."""
    if not (match := _NUMBERED_STEM.fullmatch(segment.value)):
        return None
    stem, number = match.groups()
    return PathSegment(segment.prefix + stem, number, segment.suffix, f"{stem}#{segment.group}")


def get_name_group(group: str) -> str:
    """Return the group of the non-numeric siblings of the numbers in `group`."""
    key, equals, kind = group.rpartition("=")
    return key + equals + kind.replace(NUMBER, NAME, 1)


def classify_spelling(value: str) -> Spelling:
    if not _PLAIN_NAME.fullmatch(value) or (not value.isascii() and _UNSPACED_PHRASE.search(value)):
        return Spelling.GENERATED
    return Spelling.WORD if value.isalnum() else Spelling.PHRASE


def is_language_code(value: str) -> bool:
    return bool(_LANGUAGE.fullmatch(value))


def is_opaque_code(value: str) -> bool:
    """Return whether `value` is an identifier with digits, and no sequence of words."""
    return bool(_OPAQUE_CODE.fullmatch(value))
