"""Extracts the links, frames, forms and words of one untrusted HTML file. No script is run."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser, LexborNode
from yarl import URL

from agents.crawler.urls import CrawlScope, get_page_name, join_url
from schemas.sitemap import POST_LINK_TYPE
from stream.sessions.frames import FRAME_LINK_TYPE

MAX_REFERENCES = 1000
MAX_WORDS = 1000
GET, IFRAME = "get", "iframe"
_URL_ATTRIBUTE_BY_TAG = {
    "a": "href",
    "area": "href",
    "form": "action",
    FRAME_LINK_TYPE: "src",
    IFRAME: "src",
}
_NON_CONTENT_TAGS = [
    "script",
    "style",
    "noscript",
    "template",
    "svg",
    "nav",
    "footer",
    "select",
    "a",
]
_WORD = re.compile(r"(?<!\w)[^\W\d_]{2,30}(?!\w)")
_CHARSET = re.compile(rb"<meta[^>]{0,200}charset=[\"']?([\w-]{1,30})", re.I)
_CHARSET_SEARCH_BYTES = 2048


class PageReference(NamedTuple):
    """A link, form or frame that refers to a page of the site."""

    type: str
    url: URL
    page: str
    target: str
    """A frame's name, or the frame that a link targets. Empty if there is none."""
    should_follow: bool


class HtmlDocument(NamedTuple):
    """What the site map needs from one HTML file."""

    references: list[PageReference]
    """The references to pages of the same site."""
    words: list[str]
    """The words of the content, excluding menus, footers and link text."""


class CrawlResult(NamedTuple):
    """The parsed documents by page name, with the redirects and the skipped URLs."""

    documents: dict[str, HtmlDocument]
    redirects: dict[str, str]
    """The destination of each page that redirects to another."""
    skipped_counts: dict[str, int]
    """The number of URLs that were not read, by reason."""


class DocumentParser(NamedTuple):
    """Parses the HTML of the site `scope`. `page_keys` are the query keys that name a page."""

    scope: CrawlScope
    page_keys: tuple[str, ...]

    def parse_document(self, url: URL, content: bytes, charset: str | None = None) -> HtmlDocument:
        """Parse `content`, the body of `url`. `charset` is from the Content-Type header, if any."""
        tree = LexborHTMLParser(_decode_html(content, charset))
        references = list(islice(self._iter_references(tree, url), MAX_REFERENCES))
        tree.strip_tags(_NON_CONTENT_TAGS, recursive=True)
        parts = tree.css_first("title"), tree.css_first("main") or tree.body
        text = " ".join(part.text(separator=" ") for part in parts if part).lower()
        return HtmlDocument(
            references, [word[0] for word in islice(_WORD.finditer(text), MAX_WORDS)]
        )

    def _iter_references(self, tree: LexborHTMLParser, url: URL) -> Iterator[PageReference]:
        """Yield each link, form and frame in `tree`, the page at `url`, that stays on the site."""
        base = join_url(url, _get_attribute(tree.css_first("base[href]"), "href")) or url
        default_target = _get_attribute(tree.css_first("base[target]"), "target")
        robots_directives = _get_attribute(tree.css_first("meta[name=robots i]"), "content").lower()
        follows_links = {"nofollow", "none"}.isdisjoint(re.split(r"[\s,]+", robots_directives))
        for node in tree.css("a[href], area[href], form, frame[src], iframe[src]"):
            tag = node.tag or ""
            reference = _get_attribute(node, _URL_ATTRIBUTE_BY_TAG[tag])
            destination = self.scope.resolve_reference(base, reference) if reference else url
            if (
                reference.startswith("#")
                or not destination
                or not (page := get_page_name(destination, self.page_keys))
            ):
                continue
            if tag in (FRAME_LINK_TYPE, IFRAME):
                yield PageReference(
                    tag, destination, page, _get_attribute(node, "name").lower(), follows_links
                )
                continue
            is_post = tag == "form" and _get_attribute(node, "method").lower() == POST_LINK_TYPE
            should_follow = (
                follows_links
                and tag != "form"
                and "nofollow" not in _get_attribute(node, "rel").lower()
            )
            target = _get_attribute(node, "target") or default_target
            yield PageReference(
                POST_LINK_TYPE if is_post else GET, destination, page, target.lower(), should_follow
            )


def _get_attribute(node: LexborNode | None, name: str) -> str:
    """Return the stripped attribute `name` of `node`, or an empty string if either is absent."""
    return (node.attributes.get(name) or "").strip() if node else ""


def _decode_html(content: bytes, charset: str | None) -> str:
    """Decode `content` by its UTF-16 byte order mark, `charset`, its meta tag, or else as UTF-8."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        charset = "utf-16"
    elif not charset and (declared := _CHARSET.search(content, 0, _CHARSET_SEARCH_BYTES)):
        charset = declared[1].decode()
    with suppress(LookupError, ValueError):
        content = content.decode(charset or "utf-8", "replace").encode(errors="replace")
    return content.decode("utf-8-sig", "replace")
