"""Removes the pages that `exclude` matches from sessions that were parsed before it was set."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from schemas.arrays import BoolArray
from schemas.batches import Sessions, Slides, split_lines
from schemas.strings import StringTable, compact_codes

type PagePredicate = Callable[[str], bool]


def remove_pages_from_slides(slides: Slides, is_excluded: PagePredicate) -> Slides:
    """Return `slides` with their sessions as `remove_pages` returns them."""
    sessions, is_kept = _filter_sessions(slides.sessions, is_excluded)
    offsets = np.append(0, is_kept.cumsum())[slides.session_offsets].tolist()
    return replace(slides, sessions=sessions, session_offsets=offsets)


def remove_pages(sessions: Sessions, is_excluded: PagePredicate) -> Sessions:
    """Return `sessions` without any reference to an excluded page, and without the empty ones."""
    return _filter_sessions(sessions, is_excluded)[0]


def _filter_sessions(sessions: Sessions, is_excluded: PagePredicate) -> tuple[Sessions, BoolArray]:
    """Return the result of `remove_pages`, and which of `sessions` it keeps."""
    dictionary, views, requests = sessions.dictionary, sessions.views, sessions.requests
    used_codes, _ = compact_codes(
        len(dictionary),
        *(views["page"], views["linked_from"], requests["path"], requests["linked_from"]),
        sessions.rows["entry"],
    )
    is_removed = np.zeros(len(dictionary), bool)
    is_removed[used_codes] = [
        code and is_excluded(dictionary[code]) for code in used_codes.tolist()
    ]
    if not is_removed.any():
        return sessions, np.ones(len(sessions), bool)
    rows, is_view_kept = sessions.rows.copy(), ~is_removed[views["page"]]
    rows["view_count"] = np.add.reduceat(is_view_kept, sessions.view_offsets[:-1], dtype=np.int64)
    is_kept = rows["view_count"] > 0
    rows, views = rows[is_kept], views[is_view_kept]
    requests = requests[~is_removed[requests["path"]] & is_kept[requests["session_index"]]]
    requests["session_index"] = is_kept.cumsum()[requests["session_index"]] - 1
    for table in (views, requests):
        table["linked_from"] *= ~is_removed[table["linked_from"]]
    first_pages = views["page"][rows["view_count"].cumsum() - rows["view_count"]]
    rows["entry"] = np.where(is_removed[rows["entry"]], first_pages, rows["entry"])
    strings = StringTable(dictionary)
    for index in np.flatnonzero(rows["broken_links"]).tolist():
        links = split_lines(dictionary[rows["broken_links"][index]])
        kept_links = [link for link in links if not any(map(is_excluded, link.split(" ")[:2]))]
        rows["broken_links"][index] = strings["\n".join(kept_links)]
    return Sessions.from_tables(strings.strings, rows, views, requests), is_kept
