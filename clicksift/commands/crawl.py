"""``clicksift crawl``: writes the site map of a live site or of a directory of HTML files."""

import os
from importlib.util import find_spec
from pathlib import Path

import click
lazy from msgspec import json
lazy from yarl import URL

from clicksift.commands import options
from schemas.errors import UserError
lazy from agents.crawler.document import CrawlResult
lazy from agents.crawler.local_directory import crawl_directory
lazy from agents.crawler.sitemap import build_site_map
lazy from agents.crawler.urls import join_url
lazy from agents.crawler.web import CrawlLimits, crawl_site
lazy from clicksift.config import load_settings
lazy from schemas.settings.pipeline import Settings

MAX_PAGES, MAX_KB = 100_000, 100_000
RATE_RANGE = (0.01, 1000)


@click.command()
@click.argument("source", metavar="URL|DIR")
@click.option(
    "--out", type=options.PATH_TYPE, required=True, metavar="FILE", help="The site map, as JSON."
)
@click.option("--max-pages", default=1000, metavar="N", help="Maximum number of URLs to try.")
@click.option("--max-kb", default=2000, metavar="N", help="Maximum size to read of each page.")
@click.option("--rate", default=5, type=float, metavar="N", help="Maximum requests per second.")
@click.option("--site", metavar="HOST", help="For a directory: the host of its absolute links.")
@options.config
def crawl(
    source: str,
    out: Path,
    max_pages: int,
    max_kb: int,
    rate: float,
    site: str | None,
    config: Path | None,
) -> None:
    """Write a site map: each page's links, frames, forms and words.

    Give the URL of a site's first page, or a directory of its HTML files.
    """
    if find_spec("selectolax") is None:
        raise UserError("crawl needs the extra `crawl`; install clicksift[crawl]")
    for flag, value, (minimum, maximum) in (
        ("--max-pages", max_pages, (1, MAX_PAGES)),
        ("--max-kb", max_kb, (1, MAX_KB)),
        ("--rate", rate, RATE_RANGE),
    ):
        if not minimum <= value <= maximum:
            raise UserError(f"{flag} must be between {minimum} and {maximum:,}, not {value}")
    if out.is_dir() or not os.access(out if out.exists() else out.parent, os.W_OK):
        raise UserError(f"cannot write {out}; --out must be a file in a writable directory")

    settings = load_settings(config, {"site": site})
    crawl_result = _crawl_source(source, CrawlLimits(max_pages, max_kb * 1000, rate), settings)
    pages = build_site_map(crawl_result)
    lines = (json.encode(page) + b": " + json.encode(links) for page, links in pages.items())
    out.write_bytes(b"{\n" + b",\n".join(lines) + b"\n}\n")
    links = sum(len(link.loads) for page_links in pages.values() for link in page_links)
    summary = f"{len(pages):,} page{'s' * (len(pages) != 1)} and {links:,} link{'s' * (links != 1)}"
    click.echo(f"{summary}: {click.format_filename(out)}")
    for reason, count in sorted(crawl_result.skipped_counts.items()):
        click.echo(f"Skipped: {count:,} {reason}")


def _crawl_source(source: str, limits: CrawlLimits, settings: Settings) -> CrawlResult:
    """Crawl `source`, which is a URL or a directory."""
    if start_url := join_url(URL(), source):
        return crawl_site(start_url, limits, settings.page_keys)
    if "://" in source or not Path(source).is_dir():
        raise UserError(
            f"{source} is neither a directory nor a URL such as https://www.example.com/"
        )
    host = settings.site[0][0] if settings.site else ""
    return crawl_directory(Path(source), host, limits, settings.page_keys)
