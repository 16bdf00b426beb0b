"""Infers route rules from a sample of the paths that people requested successfully.

The paths form a trie, which is walked from the root. At each node, each group of siblings may
become a placeholder, which merges their subtrees. A placeholder of the previous rules is kept, and
a literal is kept until it is seen to be used like its siblings. So rules change only on new
evidence.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from schemas.routes import Placeholder, RouteRules
from stream.routes.router import (
    LANGUAGE_GROUP,
    LISTING_PREFIX,
    Router,
    covers_value,
    generalize_segment,
    is_language_prefix,
)
from stream.routes.segments import (
    DIRECTORY,
    NUMBER,
    PathSegment,
    get_name_group,
    is_language_code,
    split_segments,
    split_stem,
)
from stream.routes.siblings import (
    MIN_SIBLINGS,
    MIN_VISITORS,
    PathUsage,
    SampledPath,
    SiblingGroup,
    Siblings,
)
from stream.routes.vocabulary import CONTROLLER_KEYS

MAX_DEPTH = 12
MAX_NODES = 2_000
"""The limit for the nodes that have placeholders."""
MIN_GROUP_FRACTION = 0.1
"""Numbers, or words with a number, that are fewer than this among the names are just names."""
MAX_STEMS = 8
"""With more words than this before numbers, as in ``oak-12``, they are slugs and not kinds."""
_YEARS = frozenset(map(str, range(1990, 2100)))
_NEXT_DATE_PART = {"{year}": "month", "{month}": "day"}

type PlaceholderTable = dict[str, dict[str, Placeholder]]


def infer_placeholders(sample: Sequence[PathUsage], previous: Router) -> PlaceholderTable:
    """Return the placeholders for `sample`, which include those of `previous` that still apply.

    Links are compared by the routes of their targets. Unless `previous` explains the whole sample,
    those are provisional routes, from spelling and counts alone.
    """
    paths = [SampledPath(usage, split_segments(usage.path)) for usage in sample]

    def walk_trie(router: Router | None) -> PlaceholderTable:
        get_route = router.routes.__getitem__ if router else None
        return _TrieWalk(previous.rules.placeholders, get_route).find_placeholders(paths)

    if previous.rules.placeholders and walk_trie(previous) == previous.rules.placeholders:
        return previous.rules.placeholders
    return walk_trie(Router(RouteRules(placeholders=walk_trie(None))))


class _TrieWalk:
    """One pass over the trie of paths. `get_route` is passed to each `SiblingGroup`."""

    def __init__(self, previous: PlaceholderTable, get_route: Callable[[str], str] | None) -> None:
        self._previous, self._get_route = previous, get_route

    def find_placeholders(self, paths: list[SampledPath]) -> PlaceholderTable:
        table = dict(self._visit_node("", paths, 0))
        # A route that the sample lacks keeps its rule, as far as the limit allows.
        for route, placeholders in self._previous.items():
            table.setdefault(route, placeholders)
        return dict(sorted(list(table.items())[:MAX_NODES]))

    def _visit_node(
        self, route: str, paths: list[SampledPath], depth: int
    ) -> Iterator[tuple[str, dict[str, Placeholder]]]:
        """Yield the placeholders after `route`, and after each route that extends it.

        `route` generalizes the first `depth` segments of all `paths`, which have more than that.
        """
        placeholders = dict(self._previous.get(route, {}))
        if not depth:
            _update_language(placeholders, paths)
        groups = _group_siblings(paths, depth, placeholders)
        for group in groups:  # Sorted, so directories precede names.
            self._update_group(route, depth, group, groups, placeholders)
        if placeholders:
            yield route, dict(sorted(placeholders.items()))
        children, child_routes = defaultdict(list), dict[PathSegment, str]()
        for path in paths:
            if depth + 1 < min(len(path.segments), MAX_DEPTH):
                if (segment := path.segments[depth]) not in child_routes:
                    text = generalize_segment(segment, placeholders)
                    child_routes[segment] = (route + text).removesuffix("/")
                children[child_routes[segment]].append(path)
        for child_route, child_paths in sorted(children.items()):
            yield from self._visit_node(child_route, child_paths, depth + 1)

    def _update_group(
        self,
        route: str,
        depth: int,
        group: str,
        groups: dict[str, Siblings],
        placeholders: dict[str, Placeholder],
    ) -> None:
        """Set the entries of `placeholders` for `group`, one of the `groups` after `route`."""
        siblings = groups[group]
        sibling_group = SiblingGroup(route, depth, group, siblings, self._get_route)
        if name := _name_number(route, depth, group, siblings):
            if sibling_group.count_visitors() >= MIN_VISITORS:
                placeholders.setdefault(group, Placeholder(name))
            return
        directories = set()
        if directory_placeholder := placeholders.get(DIRECTORY):
            names = siblings.keys() & groups.get(DIRECTORY, ())
            directories = {name for name in names if covers_value(directory_placeholder, name)}
        if placeholder := sibling_group.find_placeholder(directories, placeholders.get(group)):
            placeholders[group] = placeholder
        previous = placeholders.get(LISTING_PREFIX + group)
        if listings := sibling_group.find_listings(placeholder, directories, previous):
            placeholders[LISTING_PREFIX + group] = listings


def _group_siblings(
    paths: list[SampledPath], depth: int, placeholders: dict[str, Placeholder]
) -> dict[str, Siblings]:
    """Return the groups of the segments of `paths` at `depth`, in order of their keys."""
    paths_by_segment = defaultdict(list)
    for path in paths:
        paths_by_segment[path.segments[depth]].append(path)
    groups: dict[str, Siblings] = defaultdict(lambda: defaultdict(list))
    numbered_by_stem: dict[str, dict[PathSegment, str]] = defaultdict(dict)
    for segment, segment_paths in paths_by_segment.items():
        is_controller = segment.prefix[1:-1] in CONTROLLER_KEYS
        if segment.value and not (is_controller or is_language_prefix(segment, placeholders)):
            groups[segment.group][segment.value] += segment_paths
            if numbered := split_stem(segment):
                numbered_by_stem[numbered.group][segment] = numbered.value
    sizes = {group: len(siblings) for group, siblings in groups.items()}
    for stem_group, numbers in numbered_by_stem.items():
        group = next(iter(numbers)).group
        is_kind = len(numbers) >= max(MIN_SIBLINGS, MIN_GROUP_FRACTION * sizes[group] / MAX_STEMS)
        if stem_group in placeholders or (is_kind and len(numbered_by_stem) <= MAX_STEMS):
            for segment, number in numbers.items():
                groups[stem_group][number] += paths_by_segment[segment]
                groups[group].pop(segment.value, None)
    return {
        group: dict(siblings)
        for group, siblings in sorted(groups.items())
        if siblings
        and len(siblings)
        >= MIN_GROUP_FRACTION * sizes.get(get_name_group(group), 0) * (NUMBER in group)
    }


def _name_number(route: str, depth: int, group: str, siblings: Siblings) -> str | None:
    """Return the placeholder name of `siblings` if they are part of a date, or page numbers."""
    parent = route.rpartition("/")[2]
    date_part = _NEXT_DATE_PART.get(parent)
    if group == DIRECTORY:
        is_month = date_part == "month" and len(siblings) <= 12
        return date_part if is_month and all(map(_is_month_name, siblings)) else None
    if group != NUMBER:
        return None
    if _YEARS.issuperset(siblings):
        depths = (len(path.segments) for paths in siblings.values() for path in paths)
        return "year" if max(depths) > depth + 1 else None
    if parent == "page" and len(siblings) > 1:
        return "id"
    return date_part if all(len(value) <= 2 for value in siblings) else None


def _is_month_name(value: str) -> bool:
    return value[:3].lower() in "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905


def _update_language(placeholders: dict[str, Placeholder], paths: list[SampledPath]) -> None:
    """Set ``{lang}`` if first segments that look like language codes lead to the same paths.

    A code that has several paths and shares none of them, such as ``/my``, stays literal.
    """
    entries_by_code: dict[str, set[str]] = defaultdict(set)
    visitors = set()
    for usage, (first, *rest) in paths:
        if is_language_code(first.value) and "." not in first.suffix:
            entries_by_code[first.value].add(rest[0].value if rest else "")
            visitors.add(usage.visitor)
    counts = Counter(entry for entries in entries_by_code.values() for entry in entries)
    if counts.total() - len(counts) >= 2 and len(visitors) >= MIN_VISITORS:
        literals = frozenset(
            code
            for code, entries in entries_by_code.items()
            if len(entries) > 1 and all(counts[e] == 1 for e in entries if e)
        )
        placeholders[LANGUAGE_GROUP] = Placeholder("lang", literals=literals)
