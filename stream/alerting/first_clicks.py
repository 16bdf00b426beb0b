"""Marks the first click of each visit on each route and on each link to a route.

The sessionizer emits each page and link once per visit, but a visit may have many pages of one
route. Counting only the first keeps a route's rates binomial, and bounds the weight of one visit.
A link from a page that the visit did not request has no trial, and is not counted.
"""

import numpy as np

from schemas.arrays import Int64Array, RowArray
from stream.alerting.history_rows import CLICK_ROW_DTYPE, ClickRows
from stream.core.stage import Stage
from stream.core.state import Table
from stream.jit.decorators import jit_inline, jit_no_alloc
from stream.jit.hash_table import create_hash_table, find_value, insert_key
from stream.jit.records import KernelRow

_PAGE_VIEW, _ROUTE_VIEW, _ROUTE_LINK, _PAGE_LINK = _KEY_KINDS = range(4)
_KEY_MULTIPLIER = 0x2545F4914F6CDD1D


class FirstClickMarker:
    """Remembers the clicks of the last `timeout_s` seconds, which later clicks may repeat."""

    def __init__(self, stage: Stage, timeout_s: int) -> None:
        self._timeout_s = timeout_s
        self.recent_clicks: Table[int, ClickRows] = stage.declare_table("recent_clicks", ClickRows)
        """Keyed by the start of their slide."""

    def mark_clicks(self, clicks: ClickRows, starts: list[int], sizes: list[int]) -> ClickRows:
        """Return `clicks` with their flags set. Slide `i` starts at `starts[i]` with `sizes[i]`."""
        recent, timeout_s = self.recent_clicks, self._timeout_s
        recent_sizes = [len(earlier) for earlier in recent.values()]
        marked = mark_first_clicks(
            ClickRows.join([*recent.values(), clicks]),
            np.repeat([*recent, *starts], recent_sizes + sizes),
            timeout_s,
            is_complete=True,
        )
        min_start = max(start for start, size in zip(starts, sizes, strict=True) if size)
        min_start -= timeout_s
        for start in [start for start in recent if start < min_start]:
            recent.remove(start)
        end = len(clicks)
        slides = []
        for start, size in zip(reversed(starts), reversed(sizes), strict=True):
            if size and start >= min_start:
                slides.append((start, clicks.slice_rows(end - size, end)))
            end -= size
        for start, slide in reversed(slides):
            recent.put(start, ClickRows.join([recent.get(start, ClickRows()), slide]))
        return marked.slice_rows(sum(recent_sizes), len(marked))


def mark_first_clicks(
    clicks: ClickRows, slide_starts: Int64Array, timeout_s: int, *, is_complete: bool = False
) -> ClickRows:
    """Return `clicks` with their flags set, given the ascending start of each click's slide.

    A click repeats an earlier one of its visit if their slides start at most `timeout_s` apart. If
    `is_complete`, no earlier click is missing, and links from unrequested pages are removed.
    """
    data = bytearray(clicks.data)
    rows = np.frombuffer(data, CLICK_ROW_DTYPE)
    # The order of clicks within a slide is unspecified.
    order = np.lexsort((rows["event_time"], slide_starts))
    table = create_hash_table(len(_KEY_KINDS) * len(rows))
    _mark_clicks(rows, order, slide_starts, timeout_s, is_complete, table)
    return ClickRows(bytes(data))


@jit_no_alloc
def _mark_clicks(
    rows: RowArray,
    order: Int64Array,
    slide_starts: Int64Array,
    timeout_s: int,
    is_complete: bool,
    table: RowArray,
) -> None:
    """Set the flags of `rows`, in `order`. `table` is scratch space for the expiry time of keys."""
    viewed_count = 0
    for index in order:
        click, start = rows[index], slide_starts[index]
        expiry_time = start + timeout_s + 1
        while viewed_count < len(order) and slide_starts[order[viewed_count]] <= start:
            view = rows[order[viewed_count]]
            insert_key(table, _hash_key(view, _PAGE_VIEW, 0, view["page"]), expiry_time)
            viewed_count += 1
        is_known, source, route = click["visit_id"] != 0, click["linked_from"], click["route"]
        source_key = _hash_key(click, _PAGE_VIEW, 0, source)
        if is_complete and is_known and find_value(table, source_key) <= start:
            source = click["linked_from"] = click["linked_from_route"] = 0
        is_route_view, is_route_link, is_page_link = (
            click["is_first_view"],
            source != 0,
            source != 0,
        )
        if is_known and is_route_view and click["page"] != route:
            key = _hash_key(click, _ROUTE_VIEW, 0, route)
            is_route_view = _replace_value(table, key, expiry_time) <= start
        if is_known and source and (click["page"] != route or source != click["linked_from_route"]):
            key = _hash_key(click, _ROUTE_LINK, click["linked_from_route"], route)
            is_route_link = _replace_value(table, key, expiry_time) <= start
            key = _hash_key(click, _PAGE_LINK, source, route)
            is_page_link = _replace_value(table, key, expiry_time) <= start
        click["is_first_route_view"], click["is_first_route_link"] = is_route_view, is_route_link
        click["is_first_page_link"] = is_page_link


@jit_inline
def _hash_key(click: KernelRow, kind: int, source: int, target: int) -> int:
    """Return the key of a view or link in the visit of `click`. Retractions have their own keys."""
    # One visit id covers several people at a shared address, each with their own entry page.
    key = click["visit_id"] * _KEY_MULTIPLIER + click["entry"] * (kind != _PAGE_VIEW)
    key = (key * _KEY_MULTIPLIER + source) * _KEY_MULTIPLIER + target
    signed_key: int = key * _KEY_MULTIPLIER + (kind + 1) * click["sign"]
    return signed_key


@jit_inline
def _replace_value(table: RowArray, key: int, value: int) -> int:
    """Set `key` to `value`, and return its previous value."""
    previous = find_value(table, key)
    insert_key(table, key, value)
    return previous
