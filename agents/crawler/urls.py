"""Resolves URLs, restricts them to one site, and maps them to the page names used in logs."""

from typing import NamedTuple

from yarl import URL

from schemas.hits import LineOutcome
from stream.parsing.enrichment.request_kinds import classify_path
from stream.parsing.enrichment.urls import build_page_name, get_site_key, normalize_path

SCHEMES = ("http", "https")
MAX_URL_CHARACTERS = 2000


class CrawlScope(NamedTuple):
    """A host with or without ``www``, on one explicit port or (`port` None) on the
    default ports.
    """

    host: str
    port: int | None

    @classmethod
    def from_url(cls, url: URL) -> CrawlScope:
        return cls(get_site_key(url.raw_host or ""), None if url.is_default_port() else url.port)

    def resolve_reference(self, base: URL, reference: str) -> URL | None:
        """Return `reference` resolved against `base`, or None if the result is out of scope."""
        url = join_url(base, reference)
        return url if url and CrawlScope.from_url(url) == self else None


def join_url(base: URL, reference: str) -> URL | None:
    """Return `reference` resolved against `base`, without fragment or credentials.

    Return None if the result is not a valid HTTP or HTTPS URL, or `reference` is too long.
    """
    if len(reference) > MAX_URL_CHARACTERS:
        return None
    try:
        url = base.join(URL(reference.strip().replace("\\", "/")))
        if url.scheme in SCHEMES and url.raw_host and url.port:
            return url.with_fragment(None).with_user(None)
    except ValueError:
        pass
    return None


def get_page_name(url: URL, page_keys: tuple[str, ...] = ()) -> str | None:
    """Return the page name of `url`, or None if it is not a page, such as an image or a
    download.
    """
    path = normalize_path(url.raw_path.encode())
    if classify_path(path)[0] != LineOutcome.PAGE:
        return None
    return build_page_name(path, url.raw_query_string.encode(), page_keys)
