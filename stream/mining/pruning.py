"""Selects the maximal patterns under the three containment relations of MiDAS 3.2.3.

Each relation maps a pattern to a canonical *form*, and patterns with the same form contain each
other. A form is covered if removing pages from another form, one at a time, produces it. No two
patterns are compared, and no form is decomposed twice. Every subpattern of a frequent pattern is
frequent, so the time is linear in the number of patterns; if a filter has removed some, each
pattern may add its own subpatterns.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from schemas.errors import UserError
from schemas.patterns import Pattern, PruningMode
from stream.mining.measures import PatternVisits, iter_node_visits, iter_pattern_blocks
from stream.mining.tree import MiningResult

MAX_INTERMEDIATE_FORMS = 3_000_000
"""The maximum number of visited forms that belong to no reported pattern."""


def iter_maximal_patterns(result: MiningResult, pruning: PruningMode) -> Iterator[list[Pattern]]:
    """Yield in blocks the patterns of `result` that no other contains under `pruning`.

    The order is that of `iter_pattern_blocks`. Of patterns that contain each other, the most
    frequent is retained, then the longest, then the first in sort order. An itemset is unordered,
    so every relation retains the itemsets that have no reported superset.
    """
    if pruning == "none":
        return iter_pattern_blocks(result)
    relation = pruning if result.tree.kind == "sequence" else "associative"
    get_form, get_subforms = _RELATIONS[relation]
    best: dict[Hashable, tuple[int, int, PatternVisits, int]] = {}
    for node, visits in iter_node_visits(result.tree, result.report_mask):
        form = get_form(visits)
        rank = (-result.counts.item(node), -sum(map(len, visits)), visits, node)
        best[form] = min(rank, best.get(form, rank))
    covered: set[Hashable] = set()
    pending = list(best)
    for form in pending:
        for subform in get_subforms(form):
            if subform and subform not in covered:
                covered.add(subform)
                if subform not in best:
                    pending.append(subform)
        if len(pending) > len(best) + MAX_INTERMEDIATE_FORMS:
            raise UserError(
                f"pruning needs more than {MAX_INTERMEDIATE_FORMS:,} subpatterns; "
                "lower --max-length, or the query's max_length"
            )
    report_mask = np.zeros(len(result.counts), bool)
    report_mask[[rank[-1] for form, rank in best.items() if form not in covered]] = True
    return iter_pattern_blocks(result._replace(report_mask=report_mask))


def _get_page_set(visits: PatternVisits) -> tuple[str, ...]:
    """Return the distinct pages of all `visits`, sorted."""
    return tuple(sorted(set(chain.from_iterable(visits))))


def _remove_each_page(pages: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Yield `pages` without each one of its pages in turn."""
    return (pages[:index] + pages[index + 1 :] for index in range(len(pages)))


def _get_visit_sets(visits: PatternVisits) -> PatternVisits:
    """Return the distinct pages of each of `visits`, sorted."""
    return tuple([tuple(sorted(set(visit))) for visit in visits])


def _remove_each_visit_page(visits: PatternVisits) -> Iterator[PatternVisits]:
    """Yield `visits` without each one of its pages in turn, dropping a visit that becomes empty."""
    for index, visit in enumerate(visits):
        # Consecutive equal single-page visits all give the same result.
        if len(visit) > 1 or visits[index + 1 : index + 2] != (visit,):
            yield from (_replace_visit(visits, index, rest) for rest in _remove_each_page(visit))


def _remove_first_or_last_page(visits: PatternVisits) -> tuple[PatternVisits, PatternVisits]:
    without_first = _replace_visit(visits, 0, visits[0][1:])
    without_last = _replace_visit(visits, len(visits) - 1, visits[-1][:-1])
    return without_first, without_last


def _replace_visit(visits: PatternVisits, index: int, visit: tuple[str, ...]) -> PatternVisits:
    """Return `visits` with `visit` at `index`, or without that entry if `visit` is empty."""
    return visits[:index] + ((visit,) if visit else ()) + visits[index + 1 :]


_RELATIONS: dict[
    PruningMode, tuple[Callable[[PatternVisits], Hashable], Callable[[Any], Iterable[Hashable]]]
] = {
    "associative": (_get_page_set, _remove_each_page),
    "partial": (_get_visit_sets, _remove_each_visit_page),
    "full": (tuple, _remove_first_or_last_page),
}
"""For each relation, functions that return a pattern's form, and the forms one page smaller."""
