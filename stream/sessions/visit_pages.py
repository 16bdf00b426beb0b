"""A session as one visit of a sequence: its logged page views, without reloads."""

from collections.abc import Iterable
from itertools import groupby, islice

import numpy as np

from schemas.arrays import Int32Array, Int64Array, RowArray
from schemas.batches import Sessions
from schemas.sessions import View
from stream.jit.decorators import jit_no_alloc

MAX_VISIT_PAGES = 100


def decode_visits(sessions: Sessions) -> list[tuple[str, ...]]:
    """Return the result of `extract_visit_codes` as one tuple of page names per session."""
    return sessions.decode_strings(*extract_visit_codes(sessions))


def extract_visit_codes(sessions: Sessions) -> tuple[Int32Array, Int64Array]:
    """Return the first `MAX_VISIT_PAGES` logged views of each session, without reloads.

    The first array holds the page codes of all sessions, concatenated. The second holds the offset
    of each session in it, followed by the total length.
    """
    pages, bounds = np.empty(len(sessions.views), np.int32), np.zeros(len(sessions) + 1, np.int64)
    _extract_visit_codes(sessions.views, sessions.view_offsets, MAX_VISIT_PAGES, pages, bounds)
    return pages[: bounds[-1]], bounds


@jit_no_alloc
def _extract_visit_codes(
    views: RowArray, view_bounds: Int64Array, max_pages: int, pages: Int32Array, bounds: Int64Array
) -> None:
    """Fill `pages` and `bounds` as `extract_visit_codes` returns them.

    The views of session `i` are `views[view_bounds[i]:view_bounds[i + 1]]`.
    """
    page_count = 0
    for session in range(len(bounds) - 1):
        previous, limit = -1, page_count + max_pages
        for index in range(view_bounds[session], view_bounds[session + 1]):
            view = views[index]
            if view["page"] != previous and not view["is_inferred"] and page_count < limit:
                previous = pages[page_count] = view["page"]
                page_count += 1
        bounds[session + 1] = page_count


def select_visit_views(views: Iterable[View]) -> list[View]:
    """Return the `views` that `extract_visit_codes` selects.

    A framed view in which any file changes is not a reload.
    """
    logged = (view for view in views if not view.is_inferred)
    runs = groupby(logged, lambda view: (view.page, view.files))
    return [next(run) for _, run in islice(runs, MAX_VISIT_PAGES)]
