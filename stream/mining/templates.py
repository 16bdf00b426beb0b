"""Matches navigation templates (MiDAS 2.2.2) against a sequence, one item at a time.

The matcher simulates an NFA. A *state* is a bit set of the template elements that may have matched
the latest item. Matching takes at most the sequence's length times the square of the template's.

A template must match the entire sequence. ``?`` matches one page. ``*`` matches zero or more items,
and is confined to one visit only between two ``|``. An empty ``*`` merges the separators around it.

An element with a placeholder, such as ``/p/{slug}``, also matches the pages of that route, whatever
the placeholders are named. An action is part of a sequence only if an element names it.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from schemas.settings.templates import (
    ANY_VISIT,
    LATER_VISIT,
    PLACEHOLDER,
    SAME_VISIT,
    SEPARATORS,
    WILDCARD,
    NavigationTemplate,
    get_item_field,
    is_action,
    normalize_item,
)
from stream.core.cache import MemoCache
from stream.routes.router import PLACEHOLDER_PATTERN, Router
from stream.site.globs import matches_glob, matches_item

START_STATE = 1
"""The state before the first item."""
_STATE_CACHE_SIZE = 4096
_ROUTE_SEPARATOR = "\n"


def attach_route(item: str, route: str) -> str:
    """Return `item` with its `route`, so that it matches the same elements after routes change."""
    return item if route == item else item + _ROUTE_SEPARATOR + route


def _erase_names(route: str) -> str:
    """Return `route` with anonymous placeholders, except for ``/{slug}`` and ``/{name}``."""
    return (
        route if PLACEHOLDER_PATTERN.fullmatch(route[1:]) else PLACEHOLDER_PATTERN.sub("{}", route)
    )


class TemplateMatcher:
    """Accepts a sequence that matches no negated template, and a positive one if there is any."""

    def __init__(
        self, templates: Sequence[NavigationTemplate], router: Router | None = None
    ) -> None:
        """`router` gives the route of an item that `attach_route` has not given one."""
        self._router = router
        self.elements = [""]
        """The element of each bit, starting with those of the first positive template."""
        self._transitions = [[0, 0]]
        """For each bit, the elements that may come next in the same visit, and in a later visit."""
        self._min_remaining_items: dict[int, int] = {}
        """For each bit of a positive template, the minimum number of items that complete it."""
        self._accepting = self._rejecting = 0
        """The bits at which a positive template is complete, and at which a negated one is."""
        self._always_rejecting = 0
        """The rejecting bits from which every extension is rejected too."""
        ordered = sorted(templates, key=lambda template: template.is_negated)
        if not ordered or ordered[0].is_negated:
            ordered.insert(0, NavigationTemplate(False, (WILDCARD,), ()))
        for template in ordered:
            self._add_template(template)
        self._named_bits = sum(
            (element != WILDCARD) << bit for bit, element in enumerate(self.elements)
        )
        self._matching_bits = MemoCache(self._compute_matching_bits)
        self._get_successors = lru_cache(_STATE_CACHE_SIZE)(self._compute_successors)
        self._get_completable_bits = lru_cache(_STATE_CACHE_SIZE)(self._compute_completable_bits)

    def _add_template(self, template: NavigationTemplate) -> None:
        """Assign the next bits to the elements of `template`, and add their transitions."""
        first_bit, elements, separators = len(self.elements), template.elements, template.separators
        self.elements += elements
        self._transitions += [[0, 0] for _ in elements]
        for index in range(len(elements)):
            self._add_transition(0, first_bit + index, ANY_VISIT)
            if elements[index] != WILDCARD:
                break
        for index, element in enumerate(elements):
            bit, merged = first_bit + index, SAME_VISIT
            if element == WILDCARD:
                around = separators[index - 1 : index + 1] if index else ()
                self._add_transition(
                    bit, bit, SAME_VISIT if around == (SAME_VISIT,) * 2 else ANY_VISIT
                )
            for later in range(index + 1, len(elements)):
                merged = max(merged, separators[later - 1], key=SEPARATORS.index)
                self._add_transition(bit, first_bit + later, merged)
                if elements[later] != WILDCARD:
                    break
            remaining_count = sum(rest != WILDCARD for rest in elements[index + 1 :])
            if not template.is_negated:
                self._min_remaining_items[bit] = remaining_count
                self._accepting |= (not remaining_count) << bit
            elif not remaining_count:
                self._rejecting |= 1 << bit
                same, later = self._transitions[bit]
                last_bit = first_bit + len(elements) - 1
                self._always_rejecting |= ((same & later) >> last_bit & 1) << bit

    def _add_transition(self, bit: int, next_bit: int, separator: str) -> None:
        """Let element `next_bit` follow element `bit` where `separator` allows it."""
        self._transitions[bit][0] |= (separator != LATER_VISIT) << next_bit
        self._transitions[bit][1] |= (separator != SAME_VISIT) << next_bit

    def _compute_matching_bits(self, item: str) -> int:
        """Return the bit set of the elements that match `item`."""
        item, _, route = item.partition(_ROUTE_SEPARATOR)
        name, field = normalize_item(item), get_item_field(item)
        route = _erase_names(route or (self._router.routes[item] if self._router else item))

        def is_element_match(element: str) -> bool:
            if element == PLACEHOLDER:
                return field is None and not is_action(item)
            if get_item_field(element) != field or is_action(element) != is_action(item):
                return element == WILDCARD
            return matches_item(element, name) or (
                "{" in element and matches_glob(_erase_names(element), route)
            )

        return sum(
            is_element_match(element) << bit for bit, element in enumerate(self.elements) if bit
        )

    def _compute_successors(self, state: int, opens_visit: bool) -> int:
        """Return the bit set of the elements that may follow those in `state`."""
        successors = 0
        for bit, transitions in enumerate(self._transitions):
            if state >> bit & 1:
                successors |= transitions[opens_visit]
        return successors

    def _compute_completable_bits(self, item_count: int) -> int:
        """Return the bits from which at most `item_count` items complete a positive template."""
        return sum(
            1 << bit
            for bit, remaining_count in self._min_remaining_items.items()
            if remaining_count <= item_count
        )

    def names_item(self, item: str) -> bool:
        """Return whether an element other than a wildcard matches `item`."""
        return bool(self._matching_bits[item] & self._named_bits)

    def consume_item(self, state: int, item: str, opens_visit: bool) -> int:
        """Return the state after `item`. `opens_visit` is true if it is the first of its visit."""
        return self._get_successors(state, opens_visit) & self._matching_bits[item]

    def is_accepting(self, state: int) -> bool:
        """Return whether a sequence that ends in `state` matches."""
        return bool(state & self._accepting) and not self.is_rejecting(state)

    def is_rejecting(self, state: int) -> bool:
        """Return whether a sequence that ends in `state` matches a negated template."""
        return bool(state & self._rejecting)

    def can_accept_within(self, state: int, item_count: int) -> bool:
        """Return False only if no extension by up to `item_count` items can match."""
        return (
            bool(state & self._get_completable_bits(item_count))
            and not state & self._always_rejecting
        )

    def consume_visit(self, state: int, visit: Iterable[str]) -> tuple[int, int]:
        """Return the state after `visit`, and the bit set of all elements that matched in it.

        A template may skip the field items at the start of the visit.
        """
        before_visit, within_visit, matched = state, 0, 0
        for item in visit:
            if is_action(item) and not self.names_item(item):
                continue
            reached = self.consume_item(within_visit, item, opens_visit=False)
            reached |= self.consume_item(before_visit, item, opens_visit=True)
            matched |= reached
            if before_visit and get_item_field(item):
                within_visit |= reached
            else:
                before_visit, within_visit = 0, reached
        return before_visit | within_visit, matched
