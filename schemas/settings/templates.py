"""The parser of navigation templates (MiDAS 2.2.2). A syntax error reports its column."""

import re
from typing import NamedTuple

from schemas.segments import ARRIVAL_DIMENSIONS, CLIENT_DIMENSIONS, DIMENSION_BY_QUERY_FIELD

SEGMENT_FIELDS = (
    *(field for field, name in DIMENSION_BY_QUERY_FIELD.items() if name in ARRIVAL_DIMENSIONS),
    *(field for field, name in DIMENSION_BY_QUERY_FIELD.items() if name in CLIENT_DIMENSIONS),
)
"""The fields of a visit other than its pages, in the order in which their items start it."""
PAGE_FIELDS = ("page", "docname")
WILDCARD, PLACEHOLDER = "*", "?"
SAME_VISIT, ANY_VISIT, LATER_VISIT = SEPARATORS = ("|", ";", ",")
"""Where an empty wildcard brings two together, the later one in this order holds."""
MAX_ELEMENTS = 50

_CLOSING_BRACKETS = {"<": ">", "[": "]"}
_TOKEN = re.compile(
    r'(?P<field>[A-Za-z]+)\s*=\s*(?P<value>"[^"]+"|[^\s|,;<>\[\]^"]+)?'
    r'|(?P<bare>"[^"]+"|(?:(?:POST|PUT|PATCH|DELETE) +(?=/))?[^\s|,;<>\[\]^"]+)|\S'
)
_EXPECTED_ELEMENT = "expected a page, a field=value, * or ?"


class NavigationTemplate(NamedTuple):
    """A parsed template: elements, and the separators between them."""

    is_negated: bool
    elements: tuple[str, ...]
    """Wildcards, placeholders, and items as `normalize_item` returns them."""
    separators: tuple[str, ...]
    """The separator between each pair of consecutive elements."""


def get_item_field(item: str) -> str | None:
    """Return the field of an item such as ``device=iPhone``, or None for a page."""
    field, equals, _ = item.partition("=")
    return field.lower() if equals and field.lower() in SEGMENT_FIELDS else None


def is_action(item: str) -> bool:
    """Return whether `item` is an action, such as ``POST /cart/add``."""
    return item.startswith(("POST /", "PUT /", "PATCH /", "DELETE /"))


def normalize_item(item: str) -> str:
    """Return `item` in canonical form: a page without its field name, others in lower case."""
    field, equals, value = item.partition("=")
    if equals and field.lower() in PAGE_FIELDS:
        return value
    return item.lower() if get_item_field(item) else item


def parse_template(text: str) -> NavigationTemplate:
    """Parse `text`, or raise ValueError. Brackets must balance, and are otherwise ignored."""
    parts: list[str] = []
    expected_brackets: list[str] = []
    is_negated = False
    for token in _TOKEN.finditer(text):
        symbol, expects_element = token[0], len(parts) % 2 == 0
        if expects_element and symbol in _CLOSING_BRACKETS:
            expected_brackets.append(_CLOSING_BRACKETS[symbol])
        elif symbol == "^" and not parts and not is_negated:
            is_negated = True
        elif expects_element:
            parts.append(_parse_element(text, token))
        elif symbol in SEPARATORS:
            parts.append(symbol)
        elif expected_brackets and symbol == expected_brackets[-1]:
            expected_brackets.pop()
        else:
            raise _build_syntax_error(text, token.start(), "expected | , or ; before this")
        if len(parts) > 2 * MAX_ELEMENTS:
            raise _build_syntax_error(
                text, token.start(), f"a template has at most {MAX_ELEMENTS} elements"
            )
    if len(parts) % 2 == 0:
        raise _build_syntax_error(text, len(text.rstrip()), _EXPECTED_ELEMENT)
    if expected_brackets:
        raise _build_syntax_error(text, len(text.rstrip()), f"expected {expected_brackets[-1]}")
    return NavigationTemplate(is_negated, tuple(parts[::2]), tuple(parts[1::2]))


def _parse_element(text: str, token: re.Match[str]) -> str:
    if token["bare"]:
        bare = token["bare"]
        return bare.strip('"') if bare.startswith('"') else " ".join(bare.split())
    if not token["field"]:
        raise _build_syntax_error(text, token.start(), _EXPECTED_ELEMENT)
    if token["field"].lower() not in (*SEGMENT_FIELDS, *PAGE_FIELDS):
        raise _build_syntax_error(
            text, token.start(), f"the fields are page, {', '.join(SEGMENT_FIELDS)}"
        )
    if not token["value"]:
        raise _build_syntax_error(text, token.end(), "expected a value")
    return normalize_item(token["field"] + "=" + token["value"].strip('"'))


def _build_syntax_error(text: str, offset: int, message: str) -> ValueError:
    """Return an error that shows `message`, and a caret under `text[offset]`."""
    single_line = re.sub(r"\s", " ", text)
    return ValueError(
        f"column {offset + 1} of the template: {message}\n  {single_line}\n  {' ' * offset}^"
    )
