"""The learned routes of a site, as rules that replace the variable segments of a path."""

from msgspec import Struct

from schemas.times import MIN_WATERMARK


class Placeholder(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """Replaces the segments of one sibling group by ``{name}``."""

    name: str
    min_spelling: int = 0
    """It covers values of this `Spelling` or above, except the conventional names of functions."""
    literals: frozenset[str] = frozenset()
    """The values that it does not cover, whatever their spelling."""
    members: frozenset[str] = frozenset()
    """The values that it covers, whatever their spelling."""


class RouteRules(Struct, frozen=True, forbid_unknown_fields=True):
    """The rules that apply to a site from `effective_time` on."""

    effective_time: int = MIN_WATERMARK
    placeholders: dict[str, dict[str, Placeholder]] = {}
    """Keyed by the route of the preceding segments, and then by `PathSegment.group`."""


class RouteSummary(Struct, frozen=True):
    """The usage of one route."""

    route: str
    page_count: int
    """The number of its pages in the usage table, which is bounded."""
    views: int
    examples: tuple[str, ...]
    """Its most viewed pages, if it has a placeholder."""
