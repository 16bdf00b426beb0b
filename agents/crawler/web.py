"""Crawls a site breadth first, one request at a time.

Every page request is a rate-limited GET to the site that robots.txt allows. Redirects are followed
explicitly, so the same holds for them. Only robots.txt may redirect to another host (RFC 9309
2.3.1.2). No form is submitted, no cookie is stored and no proxy is used.
"""

import asyncio
from collections import Counter, deque
from typing import NamedTuple

import aiohttp
from yarl import URL

from agents.crawler.document import CrawlResult, DocumentParser, HtmlDocument
from agents.crawler.robots import PRODUCT_TOKEN, RobotsRules
from agents.crawler.urls import CrawlScope, get_page_name, join_url
from schemas.errors import UserError

USER_AGENT = f"{PRODUCT_TOKEN} (site map crawler; bot)"
TIMEOUT_S = 20
MAX_REDIRECTS = 5
MAX_ROBOTS_BYTES = 512_000
MAX_CRAWL_DELAY_S = 120
MAX_CONSECUTIVE_FAILURES = 10
REDIRECT_STATUSES = (301, 302, 303, 307, 308)
OK, TOO_MANY_REQUESTS, SERVER_ERROR = 200, 429, 500
HTML_CONTENT_TYPES = ("text/html", "application/xhtml+xml")
PAGE_LIMIT_REASON = "beyond --max-pages"


class CrawlLimits(NamedTuple):
    max_pages: int
    """The maximum number of URLs to try, whether or not they succeed."""
    max_page_bytes: int
    requests_per_s: float
    """The maximum request rate."""


class _CrawlResponse(NamedTuple):
    """The parts of an HTTP response that the crawler uses."""

    url: URL
    status: int
    location: str
    charset: str | None
    content: bytes | None
    """None unless the status is 200 and the content type is acceptable."""


class _SkippedUrlError(Exception):
    """A URL was not read. The message is the reason."""


class _RequestFailedError(_SkippedUrlError):
    """The server was unreachable, failed, or is rate limiting the crawler."""


def crawl_site(start_url: URL, limits: CrawlLimits, page_keys: tuple[str, ...]) -> CrawlResult:
    """Crawl the site of `start_url`. Raise `UserError` if that page cannot be read."""

    async def run_crawler() -> CrawlResult:
        async with aiohttp.ClientSession(
            headers={"User-Agent": USER_AGENT},
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=TIMEOUT_S),
        ) as session:
            parser = DocumentParser(CrawlScope.from_url(start_url), page_keys)
            return await _SiteCrawler(session, parser, limits).crawl_pages(start_url)

    return asyncio.run(run_crawler())


class _SiteCrawler:
    """The state of one crawl: the robots.txt rules, the rate limit and the parsed pages."""

    def __init__(
        self, session: aiohttp.ClientSession, parser: DocumentParser, limits: CrawlLimits
    ) -> None:
        self._session, self._parser, self._limits = session, parser, limits
        self._robots_by_origin: dict[URL, RobotsRules | str] = {}
        """The rules of each origin, or the reason why they could not be read."""
        self._request_interval_s = 1 / limits.requests_per_s
        self._last_request_time = -float("inf")
        self._documents: dict[str, HtmlDocument] = {}
        self._redirects: dict[str, str] = {}

    async def crawl_pages(self, start_url: URL) -> CrawlResult:
        """Fetch the pages that are reachable from `start_url`, in breadth-first order."""
        start_page = self._get_page_name(start_url)
        queue, discovered, failure_count = deque([(start_page, start_url)]), {start_page}, 0
        skipped_counts: Counter[str] = Counter()
        while queue and failure_count < MAX_CONSECUTIVE_FAILURES:
            page, url = queue.popleft()
            try:
                document = (
                    None if page in self._documents else await self._fetch_document(page, url)
                )
            except _SkippedUrlError as error:
                if page == start_page:
                    raise UserError(f"cannot crawl {start_url}: {error}") from None
                skipped_counts[str(error)] += 1
                failure_count = failure_count + 1 if isinstance(error, _RequestFailedError) else 0
                continue
            failure_count = 0
            for reference in document.references if document else ():
                if reference.should_follow and reference.page not in discovered:
                    discovered.add(reference.page)
                    if len(discovered) <= self._limits.max_pages:
                        queue.append((reference.page, reference.url))
                    else:
                        skipped_counts[PAGE_LIMIT_REASON] += 1
        skipped_counts["not tried after consecutive server failures"] += len(queue)
        return CrawlResult(self._documents, self._redirects, +skipped_counts)

    def _get_page_name(self, url: URL) -> str:
        return get_page_name(url, self._parser.page_keys) or url.raw_path

    async def _fetch_document(self, page: str, url: URL) -> HtmlDocument | None:
        """Fetch and parse `url`. Return None if it redirects to a page that was already parsed."""
        response = await self._fetch_following_redirects(
            url, self._limits.max_page_bytes, is_page=True
        )
        if response.status != OK:
            raise _SkippedUrlError(f"returned status {response.status}")
        if response.content is None:
            raise _SkippedUrlError("not HTML")
        if (final_page := self._get_page_name(response.url)) != page:
            self._redirects[page] = final_page
        if final_page in self._documents:
            return None
        self._documents[final_page] = self._parser.parse_document(
            response.url, response.content, response.charset
        )
        return self._documents[final_page]

    async def _fetch_following_redirects(
        self, url: URL, max_bytes: int, *, is_page: bool
    ) -> _CrawlResponse:
        """Return the final response for `url`, after up to `MAX_REDIRECTS` redirects.

        If `is_page` is true, each URL must be on the site and allowed by robots.txt. Otherwise
        `url` is that of robots.txt, which may redirect to any host.
        """
        for _ in range(MAX_REDIRECTS + 1):
            if is_page and not (await self._load_robots_rules(url)).is_allowed(url):
                raise _SkippedUrlError("forbidden by robots.txt")
            response = await self._send_request(url, max_bytes, only_html=is_page)
            if response.status not in REDIRECT_STATUSES:
                return response
            target = join_url(url, response.location)
            if target is None:
                raise _SkippedUrlError("redirected to an invalid URL")
            if is_page and CrawlScope.from_url(target) != self._parser.scope:
                raise _SkippedUrlError("redirected off the site")
            url = target
        raise _SkippedUrlError(f"redirected more than {MAX_REDIRECTS} times")

    async def _load_robots_rules(self, url: URL) -> RobotsRules:
        """Return the rules for the origin of `url`, fetching its robots.txt on first use.

        A missing robots.txt allows everything. An unreadable one raises `_SkippedUrlError`.
        """
        origin = url.origin()
        if origin not in self._robots_by_origin:
            try:
                response = await self._fetch_following_redirects(
                    origin / "robots.txt", MAX_ROBOTS_BYTES, is_page=False
                )
                self._robots_by_origin[origin] = RobotsRules(
                    (response.content or b"").decode("utf-8-sig", "replace")
                )
            except _SkippedUrlError as error:
                self._robots_by_origin[origin] = f"robots.txt could not be read ({error})"
        if isinstance(robots := self._robots_by_origin[origin], str):
            raise _SkippedUrlError(robots)
        if robots.crawl_delay_s > MAX_CRAWL_DELAY_S:
            raise _SkippedUrlError(
                f"robots.txt sets Crawl-delay {robots.crawl_delay_s:g}, "
                f"above the maximum of {MAX_CRAWL_DELAY_S} s"
            )
        self._request_interval_s = max(self._request_interval_s, robots.crawl_delay_s)
        return robots

    async def _send_request(self, url: URL, max_bytes: int, *, only_html: bool) -> _CrawlResponse:
        """Send one rate-limited GET, and read up to `max_bytes` of the decompressed body."""
        clock = asyncio.get_running_loop().time
        await asyncio.sleep(max(self._last_request_time + self._request_interval_s - clock(), 0))
        self._last_request_time = clock()
        try:
            async with self._session.get(url, allow_redirects=False) as response:
                status, content = response.status, None
                if status >= SERVER_ERROR or status == TOO_MANY_REQUESTS:
                    raise _RequestFailedError(f"returned status {status}")
                if status == OK and (response.content_type in HTML_CONTENT_TYPES or not only_html):
                    content = await _read_limited(response.content, max_bytes)
                location = response.headers.get("Location", "")
                return _CrawlResponse(url, status, location, response.charset, content)
        except TimeoutError:
            raise _RequestFailedError(f"timed out after {TIMEOUT_S} s") from None
        except aiohttp.ClientSSLError:
            raise _RequestFailedError("failed the TLS handshake or certificate check") from None
        except aiohttp.ClientConnectorError:
            raise _RequestFailedError("failed to connect") from None
        except aiohttp.ClientError, ValueError:
            raise _RequestFailedError("returned an invalid HTTP response") from None


async def _read_limited(stream: aiohttp.StreamReader, max_bytes: int) -> bytes:
    content = bytearray()
    while len(content) < max_bytes and (chunk := await stream.read(max_bytes - len(content))):
        content += chunk
    return bytes(content)
