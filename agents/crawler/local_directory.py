"""Reads a directory of HTML files as the root of a site. No file outside it is opened."""

import os
from collections import Counter
from pathlib import Path
from urllib.parse import quote

from yarl import URL

from agents.crawler.document import CrawlResult, DocumentParser, HtmlDocument
from agents.crawler.urls import CrawlScope, get_page_name
from agents.crawler.web import PAGE_LIMIT_REASON, CrawlLimits
from schemas.errors import UserError

HTML_SUFFIXES = (".html", ".htm", ".shtml", ".xhtml")
PLACEHOLDER_HOST = "site.invalid"


def crawl_directory(
    directory: Path, host: str, limits: CrawlLimits, page_keys: tuple[str, ...]
) -> CrawlResult:
    """Parse the HTML files under `directory`. Absolute links to `host` count as internal."""
    root = directory.resolve()
    home = URL.build(scheme="http", host=host or PLACEHOLDER_HOST, path="/")
    parser = DocumentParser(CrawlScope.from_url(home), page_keys)
    files = [
        path for path in root.rglob("*") if path.suffix.lower() in HTML_SUFFIXES and path.is_file()
    ]
    documents: dict[str, HtmlDocument] = {}
    skipped_counts: Counter[str] = Counter()
    for path in sorted(files, key=lambda path: (len(path.parts), path.stem != "index", path)):
        url = home.with_path(quote(os.fsencode(path.relative_to(root).as_posix())), encoded=True)
        if not path.resolve().is_relative_to(root):
            skipped_counts["symbolically linked from outside the directory"] += 1
        elif len(documents) >= limits.max_pages:
            skipped_counts[PAGE_LIMIT_REASON] += 1
        elif page := get_page_name(url):
            with path.open("rb") as file:
                documents.setdefault(
                    page, parser.parse_document(url, file.read(limits.max_page_bytes))
                )
    if not documents:
        raise UserError(f"{directory} contains no HTML file")
    return _match_linked_names(documents, skipped_counts)


def _match_linked_names(
    documents: dict[str, HtmlDocument], skipped_counts: dict[str, int]
) -> CrawlResult:
    """Name pages as links do: servers serve ``/a`` from ``a.html``, or redirect it to ``/a/``."""
    linked = {
        reference.page for document in documents.values() for reference in document.references
    }
    redirects = {page: page + "/" for page in linked - documents.keys() if page + "/" in documents}
    for page in sorted(linked - documents.keys()):
        if (file := page + ".html") in documents and file not in linked:
            documents[page] = documents.pop(file)
            redirects.pop(page, None)
    return CrawlResult(documents, redirects, skipped_counts)
