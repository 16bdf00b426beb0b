"""Decides whether a group of sibling segments becomes a placeholder, and which values it covers.

Generated values need only be numerous. Plain names must be used alike, or be too numerous to be
fixed pages. A node that holds a site's functions, such as its top level, needs more evidence.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from schemas.routes import Placeholder
from stream.routes.link_usage import MIN_INLIER_CLICKS, find_outliers
from stream.routes.router import covers_value
from stream.routes.segments import (
    DIRECTORY,
    NUMBER,
    PathSegment,
    Spelling,
    classify_spelling,
    is_opaque_code,
)
from stream.routes.vocabulary import is_collection_name, is_function_name

MIN_VISITORS, MAX_VALUES_PER_VISITOR = 3, 2
"""So that one visitor cannot teach a route, only a few of the values that nobody else saw count."""
MIN_SIBLINGS, MIN_COLLECTION_SIBLINGS = 5, 3
"""The least number of generated values, or of plain names that are used alike."""
MIN_UNTESTED_SIBLINGS = 15
"""The least number of plain names when they have too few clicks to compare their use."""
MIN_STRICT_SIBLINGS, MIN_STRICT_UNTESTED_SIBLINGS = 12, 50
"""The same two limits among a site's functions."""
MIN_FRACTIONS = {Spelling.WORD: (0.1, 0.25), Spelling.PHRASE: (0.02, 0.1)}
"""A placeholder covers unknown plain names of a spelling if that has this fraction of the values.

The second fraction applies among a site's functions.
"""
MIN_LISTING_CLICKS, MIN_LISTED_PAGES = 5, 4
MIN_LISTING_SHARE = 0.5
"""A listing sends this share of its clicks to one template."""
MAX_LITERALS, MAX_MEMBERS = 100, 1_000
_CLOSED = Spelling.GENERATED + 1


class PathUsage(NamedTuple):
    """What a sample shows about one path."""

    path: str
    visitor_count: int
    visitor: int
    """Any one of its visitors."""
    target_counts: Mapping[str, int]
    """How many visitors went from this path to each page or action."""
    is_page: bool = True
    """False if it was only the path of an action."""


class SampledPath(NamedTuple):
    usage: PathUsage
    segments: list[PathSegment]


type Siblings = dict[str, list[SampledPath]]
"""The paths at or below each value of a group."""


class SiblingGroup:
    """The `siblings` that have the key `group`, and are segment number `depth` after `route`.

    `get_route` gives the provisional route of a link's target. Without it, use is not compared and
    all plain names count as alike.
    """

    def __init__(
        self,
        route: str,
        depth: int,
        group: str,
        siblings: Siblings,
        get_route: Callable[[str], str] | None,
    ) -> None:
        self._depth, self._siblings, self._get_route = depth, siblings, get_route
        self._is_number = NUMBER in group or "#" in group
        self._is_directory = group == DIRECTORY
        self._spellings = {value: classify_spelling(value) for value in siblings}
        self._plain_names = {v for v, s in self._spellings.items() if s < Spelling.GENERATED}
        self._functions = set(filter(is_function_name, self._plain_names))
        parent = route.rpartition("/")[2]
        self._is_dated = parent in ("{year}", "{month}", "{day}") and "=" not in group
        self._is_collection = "=" not in group and (
            is_collection_name(parent)
            or self._is_dated
            or (parent[:1] == "{" and self._are_titles())
        )
        self._is_strict = not (self._is_number or self._is_collection) and (
            route in ("", "/{lang}")
            or "=" in group
            or is_function_name(parent)
            or len(self._functions) > 1
        )

    def find_placeholder(
        self, directories: set[str], previous: Placeholder | None
    ) -> Placeholder | None:
        """Return the group's placeholder, which extends or corrects `previous`.

        Among a site's functions, the pages named like variable `directories` are left to listings.
        """
        if not previous and not self._has_enough_values():
            return None
        fixed = self._find_action_names() | self._find_structural_outliers()
        outliers, inliers = self._compare_usage(fixed)
        literals = fixed | outliers | ((previous.literals - inliers) if previous else set())
        values = self._siblings.keys() - literals - (self._functions - inliers)
        if self._is_strict and not self._is_directory:
            values -= directories & self._plain_names
        min_spelling = self._find_min_spelling(values, inliers - literals)
        members = set()
        if self._is_directory and self._is_strict:
            if (previous and previous.members) or len(inliers) >= MIN_SIBLINGS:
                members = values & self._plain_names
        elif self._is_collection and (previous or min_spelling != _CLOSED):
            members = values & self._functions
        if previous:
            name, min_spelling = previous.name, min(min_spelling, previous.min_spelling)
            members |= previous.members
        elif min_spelling == _CLOSED and not members:
            return None
        else:
            is_id = self._is_number or sum(map(is_opaque_code, values)) > 0.7 * len(values)
            name = "id" if is_id else "slug"
        literals = {v for v in literals if classify_spelling(v) >= min_spelling} | (
            literals & members
        )
        return Placeholder(
            name,
            min(int(min_spelling), Spelling.GENERATED.value),
            self._select_most_viewed(literals, MAX_LITERALS),
            self._select_most_viewed(members - literals, MAX_MEMBERS),
        )

    def find_listings(
        self, placeholder: Placeholder | None, directories: set[str], previous: Placeholder | None
    ) -> Placeholder | None:
        """Return ``{name}`` for the pages that list items of one template, as categories do.

        They are pages that `placeholder` does not cover, and that either have the name of one of
        the variable `directories`, or send most clicks to the template.
        """
        if self._is_number or self._is_directory or not self._get_route:
            return previous
        values = self._siblings.keys() - self._functions
        if placeholder:
            values = {v for v in values & self._plain_names if not covers_value(placeholder, v)}
        values_by_template: dict[str, set[str]] = {}
        for value in sorted(values & self._plain_names):
            if template := self._find_listed_template(value, self._get_route):
                values_by_template.setdefault(template, set()).add(value)
        members = max(values_by_template.values(), key=len, default=set())
        if len(index_pages := values & directories) >= MIN_COLLECTION_SIBLINGS:
            members = index_pages | (previous.members if previous else set())
        elif previous and not previous.members.isdisjoint(members):
            members |= previous.members
        elif previous or len(members) < MIN_SIBLINGS:
            return previous
        return Placeholder("name", _CLOSED, members=self._select_most_viewed(members, MAX_MEMBERS))

    def _find_listed_template(self, value: str, get_route: Callable[[str], str]) -> str | None:
        """Return the route to several of whose pages most clicks from `value` go, or None."""
        counts = self._count_targets(value, get_route)
        if counts.total() < MIN_LISTING_CLICKS:
            return None
        route, count = max(counts.items(), key=lambda entry: entry[::-1])
        pages = [page for page in self._count_targets(value, str) if get_route(page) == route]
        is_listing = count >= MIN_LISTING_SHARE * counts.total() and len(pages) >= MIN_LISTED_PAGES
        return route if is_listing else None

    def count_visitors(self) -> int:
        """Return a lower bound of the number of visitors of the group's paths."""
        usages = [path.usage for paths in self._siblings.values() for path in paths]
        return max(len({u.visitor for u in usages}), *(u.visitor_count for u in usages))

    def _are_titles(self) -> bool:
        """Return whether the values belong one to one to those of the preceding placeholder."""
        pairs = {
            (path.segments[self._depth - 1].value, value)
            for value, paths in self._siblings.items()
            for path in paths
        }
        return len(pairs) == len(self._siblings) == len(dict(pairs)) >= MIN_SIBLINGS

    def _has_enough_values(self) -> bool:
        min_count = MIN_COLLECTION_SIBLINGS if self._is_collection else MIN_SIBLINGS
        return len(self._siblings) >= min_count and self.count_visitors() >= MIN_VISITORS

    def _count_values(self, values: Iterable[str]) -> int:
        """Return the number of `values`, with at most `MAX_VALUES_PER_VISITOR` of one visitor."""
        counts = Counter(map(self._sole_visitors.get, values))
        return counts.pop(None, 0) + sum(min(n, MAX_VALUES_PER_VISITOR) for n in counts.values())

    @cached_property
    def _sole_visitors(self) -> dict[str, int]:
        """The visitor of each value that has only one."""
        return {
            value: visitor
            for value, paths in self._siblings.items()
            for visitor in (paths[0].usage.visitor,)
            if all(
                path.usage.visitor_count == 1 and path.usage.visitor == visitor for path in paths
            )
        }

    def _find_min_spelling(self, values: set[str], inliers: set[str]) -> int:
        """Return the lowest spelling of which unknown values are covered, or `_CLOSED`."""
        counts = {
            spelling: self._count_values(v for v in values if self._spellings[v] == spelling)
            for spelling in Spelling
        }
        total, generated_count = sum(counts.values()), counts[Spelling.GENERATED]
        if self._is_strict:
            min_plain_count = MIN_STRICT_UNTESTED_SIBLINGS
            min_generated_count = MIN_SIBLINGS if self._is_directory else MIN_STRICT_SIBLINGS
            is_variable = generated_count >= min_generated_count or total >= min_plain_count
        else:
            min_plain_count = 0
            is_variable = (
                generated_count + len(inliers) >= MIN_SIBLINGS
                or total >= (MIN_SIBLINGS if self._is_collection else MIN_UNTESTED_SIBLINGS)
                or (self._is_collection and len(inliers) >= MIN_COLLECTION_SIBLINGS)
            )
        if not is_variable:
            return _CLOSED
        if self._is_number or self._is_dated:
            return Spelling.WORD
        for spelling, fractions in MIN_FRACTIONS.items():
            min_count = min_plain_count if spelling == Spelling.WORD else 1
            if counts[spelling] >= max(min_count, fractions[self._is_strict] * total):
                return spelling
        return Spelling.GENERATED

    def _find_action_names(self) -> set[str]:
        """Return the plain names that several visitors posted to, and that are not pages."""
        return {
            value
            for value in (() if self._is_number else self._plain_names)
            if not any(path.usage.is_page for path in self._siblings[value])
            and _count_views(self._siblings[value]) >= MIN_VISITORS
        }

    def _find_structural_outliers(self) -> set[str]:
        """Return the plainly named directories whose entries differ from most siblings'.

        Directories of one kind have an entry in common, or entries that are not single words.
        """
        if not self._is_directory:
            return set()
        entries_by_value = {
            value: {self._describe_entry(path) for path in paths}
            for value, paths in self._siblings.items()
        }
        counts = Counter(entry for entries in entries_by_value.values() for entry in entries)
        min_count = max(MIN_COLLECTION_SIBLINGS, max(counts.values()) // 4)
        shared = {entry for entry, count in counts.items() if count >= min_count}
        return {value for value in self._plain_names if shared.isdisjoint(entries_by_value[value])}

    def _describe_entry(self, path: SampledPath) -> str | int:
        """Return the word that follows this group in `path`, or else the depth of `path`."""
        entry = path.segments[self._depth + 1].value
        return entry if entry.isalpha() and entry.isascii() else len(path.segments)

    def _compare_usage(self, fixed: set[str]) -> tuple[set[str], set[str]]:
        """Return the plain names that are used differently from their siblings, and those alike."""
        candidates = self._plain_names - fixed - (set() if self._is_collection else self._functions)
        if self._is_number and not self._plain_names.issuperset(self._siblings):
            return set(), candidates
        if self._is_dated or not (self._get_route and candidates):
            return set(), candidates
        values = sorted((self._siblings.keys() - self._plain_names) | candidates)
        counts_by_value = {value: self._count_targets(value, self._get_route) for value in values}
        outliers, inliers = find_outliers(counts_by_value, candidates)
        outliers |= self._find_chained_steps(candidates)
        return outliers, inliers - outliers

    def _count_targets(self, value: str, get_route: Callable[[str], str]) -> Counter[str]:
        """Return the number of clicks from the paths of `value` to each route."""
        counts: Counter[str] = Counter()
        for path in self._siblings[value]:
            for target, count in path.usage.target_counts.items():
                counts[get_route(target)] += count
        return counts

    def _find_chained_steps(self, candidates: set[str]) -> set[str]:
        """Return the `candidates` that send most clicks to one plain sibling, and those siblings.

        They are steps of a flow. A comparison by route cannot show that, as they share a route.
        """
        value_by_path = {
            path.usage.path: value for value in self._plain_names for path in self._siblings[value]
        }
        steps = set()
        for value in candidates:
            counts = self._count_targets(value, lambda target: value_by_path.get(target, ""))
            for target, count in counts.items():
                if target not in ("", value) and count >= max(
                    MIN_INLIER_CLICKS, 0.6 * counts.total()
                ):
                    steps |= {value, target}
        return steps

    def _select_most_viewed(self, values: Collection[str], max_count: int) -> frozenset[str]:
        if len(values) > max_count:
            siblings = self._siblings
            values = sorted(values, key=lambda v: (-_count_views(siblings.get(v, [])), v))[
                :max_count
            ]
        return frozenset(values)


def _count_views(paths: list[SampledPath]) -> int:
    return sum(path.usage.visitor_count for path in paths)
