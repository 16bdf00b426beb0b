"""Writes a simulated site as a directory of HTML files, for a server or a crawler to read.

Pages have the links that simulated visitors follow. A media page has an article with words specific
to its topic, and any other page has one line of text.
"""

from collections.abc import Collection, Iterable
from pathlib import Path
from random import Random

from clicksift.simulator.site import HOME, SimulatedPage, SimulatedSite

ARTICLE_WORDS, LINE_WORDS = 250, 8
TOPIC_WORDS, COMMON_WORDS = 40, 300
TOPIC_WORD_RATE = 0.3
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprtvz" for vowel in "aiou"]


def assign_topics(site: SimulatedSite) -> dict[str, str]:
    """Return the topic of each path: the category's path for a category or product, else the page's
    kind.
    """
    topic_of = {path: page.kind for path, page in site.pages.items()}
    for page in site.pages.values():
        if page.kind == "category":
            products = (
                linked_page for linked_page in page.links.options if linked_page.kind == "product"
            )
            topic_of |= {linked_page.path: page.path for linked_page in (page, *products)}
    return topic_of


def write_html(
    site: SimulatedSite,
    directory: Path,
    unused_links: Collection[tuple[str, str]] = (),
    articles: Collection[str] = (),
) -> None:
    """Write each page of `site` under `directory`, ``/a`` as ``a.html``.

    `unused_links` are extra (source, target) links that no visitor follows. `articles` are the
    paths of auxiliary pages that also get an article.
    """
    for path, topic in assign_topics(site).items():
        page = site.pages[path]
        word_count = ARTICLE_WORDS if page.is_media or path in articles else LINE_WORDS
        extra_links = [target for source, target in unused_links if source == path]
        file = directory / (
            "index.html" if path == HOME else path[1:].removesuffix(".html") + ".html"
        )
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(
            _render_page(page, _generate_text(path, topic, word_count), extra_links), "utf-8"
        )


def _render_page(page: SimulatedPage, text: str, extra_links: Iterable[str]) -> str:
    links = [
        f'<form method="post" action="{target}"><button>Go</button></form>'
        if target == page.form
        else f'<a href="{target}">{target}</a>'
        for target in (*(linked_page.path for linked_page in page.links.options), *extra_links)
    ]
    return "\n".join(
        ["<!doctype html>", f"<title>{page.kind}</title>", f"<p>{text}</p>", *links, ""]
    )


def _generate_vocabulary(name: str, word_count: int) -> list[str]:
    rng = Random(f"words {name}")
    return ["".join(rng.choices(_SYLLABLES, k=3)) for _ in range(word_count)]


def _generate_text(path: str, topic: str, word_count: int) -> str:
    rng = Random(f"text {path}")
    topic_words, common_words = (
        _generate_vocabulary(topic, TOPIC_WORDS),
        _generate_vocabulary("", COMMON_WORDS),
    )
    return " ".join(
        rng.choice(topic_words if rng.random() < TOPIC_WORD_RATE else common_words)
        for _ in range(word_count)
    )
