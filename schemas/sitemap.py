"""A site map: each page file with its links (thesis 4.1).

A file's words are stored among its links, as an entry that loads nothing and whose type is
``text:`` followed by the words. Code that handles only links can ignore that entry.
"""

from collections.abc import Iterable

from msgspec import Struct

TOP_FRAME = "top"
"""The frame area that replaces the whole view."""
POST_LINK_TYPE = "post"
_TEXT_TYPE_PREFIX = "text:"


class SiteMapLink(Struct, frozen=True, forbid_unknown_fields=True):
    """A link loads files into frame areas. One of type ``frame`` is followed without a click."""

    loads: dict[str, str]
    type: str = "get"


type SiteMap = dict[str, list[SiteMapLink]]


def build_text_entry(words: Iterable[str]) -> SiteMapLink:
    """Return the site map entry that stores a file's `words`."""
    return SiteMapLink({}, _TEXT_TYPE_PREFIX + " ".join(words))


def get_words(links: Iterable[SiteMapLink]) -> list[str] | None:
    """Return the words stored among a file's `links`, or None if they have no text entry."""
    texts = (
        link.type.removeprefix(_TEXT_TYPE_PREFIX)
        for link in links
        if link.type.startswith(_TEXT_TYPE_PREFIX)
    )
    return next(map(str.split, texts), None)
