"""Maps a path to its route, by the pinned routes and then by the learned rules."""

import re
from collections.abc import Mapping, Sequence

lazy import re2

from schemas.requests import format_action, split_action
from schemas.routes import Placeholder, RouteRules
from stream.core.cache import MemoCache
from stream.routes.segments import (
    PathSegment,
    Spelling,
    classify_spelling,
    get_name_group,
    is_language_code,
    split_segments,
    split_stem,
)
from stream.routes.vocabulary import is_function_name

PLACEHOLDER_PATTERN = re.compile(r"\{\w+\}")
LANGUAGE_GROUP, LISTING_PREFIX = "language", "listing:"
"""The key of the ``{lang}`` placeholder, and the key prefix of a group's ``{name}`` placeholder."""
_LEARNED_PLACEHOLDERS = frozenset(("{slug}", "{name}", "{lang}", "{year}", "{month}", "{day}"))
"""These stay, so that the route of an earlier router can be mapped to its current form."""
_CALL_ID = re.compile(r"(?<=[/=])(?:\d++|[^/?&.=]*?\d{3}[^/?&.]*+)(?![^/?&.])")
"""A number, or a segment with three consecutive digits."""
_LONG_SLUG = re.compile(r"/(?:[^\W_]++-){2}(?:\d{3,}+|(?:[^\W_]++-)++[^\W_]++)(?![^/.?])")
_LONG_NUMBER = re.compile(r"\d{4,}+")
_NUMBER_MARKER = "900009"
_SLUG_MARKER = f"/a-a-a-{_NUMBER_MARKER}"


class Router:
    """Gives each path its route. A path that no rule matches is its own route."""

    def __init__(self, rules: RouteRules, pinned_routes: Sequence[str] = ()) -> None:
        """A placeholder in `pinned_routes` matches within one segment. The first match applies."""
        self.rules = rules
        self._pinned_routes = pinned_routes
        patterns = (
            "[^/?&]+".join(map(re.escape, PLACEHOLDER_PATTERN.split(route)))
            for route in pinned_routes
        )
        self._pinned_pattern = (
            re2.compile("|".join(f"({p})" for p in patterns)) if pinned_routes else None
        )
        self.routes = MemoCache(self._find_route)
        """The route of each page, and of each action such as ``POST /orders/7/cancel``."""
        self._shape_routes = MemoCache(self._walk_rules)
        self.call_routes = MemoCache(self._find_call_route)
        """The route of the path of each action or API call. An id in it needs no rule."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Router):
            return NotImplemented
        return self.rules == other.rules and self._pinned_routes == other._pinned_routes

    @property
    def has_templates(self) -> bool:
        """Whether any page can have a route other than itself."""
        return bool(self.rules.placeholders or self._pinned_routes)

    def is_member(self, page: str) -> bool:
        """Return whether the route of `page` is a template other than `page` itself."""
        return self.routes[page] != page

    @staticmethod
    def is_template(route: str) -> bool:
        return bool(PLACEHOLDER_PATTERN.search(route))

    def clear_caches(self) -> None:
        self.routes.clear()
        self.call_routes.clear()
        self._shape_routes.clear()

    def _find_route(self, step: str) -> str:
        if step.startswith("/"):
            pinned_route = self._find_pinned_route(step) if self._pinned_routes else None
            return pinned_route or self._apply_rules(step)
        method, path = split_action(step)
        return format_action(method, self.call_routes[path]) if method else step

    def _find_call_route(self, path: str) -> str:
        if not path.startswith("/"):
            return path
        return self._find_pinned_route(path) or _CALL_ID.sub("{id}", self._apply_rules(path))

    def _find_pinned_route(self, path: str) -> str | None:
        match = self._pinned_pattern and self._pinned_pattern.fullmatch(path)
        return self._pinned_routes[match.lastindex - 1] if match else None

    def _apply_rules(self, path: str) -> str:
        """Return the learned route of `path`. Paths that differ only in ids and long slugs share
        one lookup, unless such a value stays in the route.
        """
        if not self.rules.placeholders:
            return path
        shape = _LONG_NUMBER.sub(_NUMBER_MARKER, _LONG_SLUG.sub(_SLUG_MARKER, path))
        if shape != path and _NUMBER_MARKER not in (route := self._shape_routes[shape]):
            return route
        return self._walk_rules(path)

    def _walk_rules(self, path: str) -> str:
        route, table = "", self.rules.placeholders
        for segment in split_segments(path):
            if placeholders := table.get(route.removesuffix("/")):
                route += generalize_segment(segment, placeholders)
            else:
                route += segment.prefix + segment.value + segment.suffix
        return route


def generalize_segment(segment: PathSegment, placeholders: Mapping[str, Placeholder]) -> str:
    """Return the text of `segment`, with its value replaced by the most specific of `placeholders`
    that covers it.

    A number for which there is no placeholder falls under that of its non-numeric siblings.
    """
    prefix, value, suffix, group = segment
    if value and value not in _LEARNED_PLACEHOLDERS:
        if is_language_prefix(segment, placeholders):
            return f"/{{lang}}{suffix}"
        if len(placeholders) > 1 or group not in placeholders:
            numbered = split_stem(segment)
            if numbered and (placeholder := placeholders.get(numbered.group)):
                return _replace_value(numbered, placeholder)
            listing = placeholders.get(LISTING_PREFIX + group)
            if listing and value in listing.members:
                return _replace_value(segment, listing)
        if placeholder := placeholders.get(group) or placeholders.get(get_name_group(group)):
            return _replace_value(segment, placeholder)
    return prefix + value + suffix


def is_language_prefix(segment: PathSegment, placeholders: Mapping[str, Placeholder]) -> bool:
    """Return whether the ``{lang}`` of `placeholders`, if they have one, covers `segment`."""
    placeholder = placeholders.get(LANGUAGE_GROUP)
    return (
        placeholder is not None
        and "." not in segment.suffix
        and is_language_code(segment.value)
        and segment.value not in placeholder.literals
    )


def covers_value(placeholder: Placeholder, value: str) -> bool:
    """Return whether `placeholder` replaces `value`."""
    if value in placeholder.members:
        return True
    spelling = classify_spelling(value)
    if spelling < placeholder.min_spelling or value in placeholder.literals:
        return False
    return spelling == Spelling.GENERATED or not is_function_name(value)


def _replace_value(segment: PathSegment, placeholder: Placeholder) -> str:
    prefix, value, suffix, _ = segment
    return (
        prefix + (f"{{{placeholder.name}}}" if covers_value(placeholder, value) else value) + suffix
    )
