"""Glob patterns in which only ``*`` is special. Matching never backtracks."""

from collections.abc import Iterable

from stream.parsing.enrichment.urls import build_page_name


def matches_glob(glob: str, text: str) -> bool:
    """Return whether `glob` matches all of `text`."""
    if "*" not in glob:
        return glob == text
    first, *middle, last = glob.split("*")
    offset, end = len(first), len(text) - len(last)
    if offset > end or not (text.startswith(first) and text.endswith(last)):
        return False
    for part in middle:
        if (offset := text.find(part, offset, end)) < 0:
            return False
        offset += len(part)
    return True


def matches_item(glob: str, item: str) -> bool:
    """Return whether the user's `glob` matches `item`. ``/index.html`` also matches ``/``."""
    return matches_glob(glob, item) or (
        item.endswith("/") and matches_glob(build_page_name(glob), item)
    )


def matches_any(globs: Iterable[str], item: str) -> bool:
    """Return whether `matches_item` is true for any of `globs`."""
    return any(matches_item(glob, item) for glob in globs)
