"""Concept hierarchies (MiDAS 2.2.4), configured or derived, and their three cut-offs.

The root concept is omitted, so a value that has no concept stays unchanged.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

from schemas.settings.analysis import Concepts
from schemas.settings.queries import ConceptCutOff
from stream.site.globs import matches_any

type Lineage = Callable[[str], tuple[str, ...]]
"""A function that returns the ancestor concepts of a value, nearest first."""

_REGISTRY_LABELS = frozenset(("ac", "co", "com", "edu", "gov", "ne", "net", "or", "org"))


def select_lineage(field: str, concepts: Concepts | None) -> Lineage:
    """Return the hierarchy of `field`: `concepts` if configured, else by domain or by path."""
    if concepts:
        return build_configured_lineage(concepts)
    return get_domain_lineage if field == "referrer" else get_path_lineage


def get_path_lineage(page: str) -> tuple[str, ...]:
    """Return the ancestors of `page`: for ``/a/b/c?id=1``, ``/a/b/c?*``, ``/a/b/*`` and
    ``/a/*``.
    """
    path, separator, _ = page.partition("?")
    directories = [
        path[: index + 1] + "*" for index in range(len(path) - 1, 0, -1) if path[index] == "/"
    ]
    return (f"{path}?*", *directories) if separator else tuple(directories)


def get_domain_lineage(host: str) -> tuple[str, ...]:
    """Return the ancestors of `host`: for ``news.bbc.co.uk``, ``*.bbc.co.uk``, ``*.co.uk`` and
    ``*.uk``.

    ``bbc.co.uk`` has the same ancestors, because it is equivalent to ``www.bbc.co.uk``.
    """
    labels = host.split(".")
    if len(labels) < 2:
        return ()
    registered_length = 3 if len(labels[-1]) == 2 and labels[-2] in _REGISTRY_LABELS else 2
    first = int(len(labels) > registered_length)
    return tuple("*." + ".".join(labels[index:]) for index in range(first, len(labels)))


def build_configured_lineage(concepts: Concepts) -> Lineage:
    """Return the hierarchy of `concepts`. A value or concept belongs to the first concept that
    lists it.
    """
    parents: dict[str, str] = {}
    globs: dict[str, list[str]] = defaultdict(list)
    for concept, members in concepts.items():
        for member in members:
            if member in concepts and member != concept:
                parents.setdefault(member, concept)
            else:
                globs[concept].append(member)

    def get_ancestors(value: str) -> tuple[str, ...]:
        ancestors = []
        concept = next((name for name in globs if matches_any(globs[name], value)), None)
        while concept is not None:
            ancestors.append(concept)
            concept = parents.get(concept)
        return tuple(ancestors)

    return get_ancestors


def generalise_values(
    occurrences: Mapping[str, int], lineage: Lineage, cut_off: ConceptCutOff
) -> dict[str, str]:
    """Map each value in `occurrences` to itself or to the ancestor that replaces it under
    `cut_off`.

    Thresholds apply from the leaves upwards, so a rare concept is itself merged into its parent.
    """
    paths = {value: (*reversed(lineage(value)), value) for value in occurrences}
    if cut_off.level:
        return {value: path[max(len(path) - 1 - cut_off.level, 0)] for value, path in paths.items()}
    nodes = dict(paths)
    for depth in range(max(map(len, paths.values()), default=0), 1, -1):
        node_counts: Counter[tuple[str, ...]] = Counter()
        for value, node in nodes.items():
            node_counts[node] += occurrences[value]
        level_count = sum(occurrences[value] for value, path in paths.items() if len(path) >= depth)
        for value, node in nodes.items():
            count = node_counts[node]
            is_rare = count < cut_off.absolute or count / max(level_count, 1) < cut_off.relative
            if len(node) == depth and is_rare:
                nodes[value] = node[:-1]
    return {value: node[-1] for value, node in nodes.items()}
