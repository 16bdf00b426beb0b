"""A news site with content turnover. An article is published every `PUBLISH_INTERVAL_S`, with a
log-normal appeal that decays exponentially.
"""

from collections.abc import Mapping
from functools import lru_cache
from random import Random

from clicksift.simulator.site import (
    PageFactory,
    SimulatedPage,
    WeightedChoice,
    WeightedPages,
    assign_zipf_weights,
    make_dynamic_link,
    set_links,
)
from clicksift.simulator.slugs import draw_slug
from schemas.times import DAY, HOUR, MINUTE, to_datetime

NEWS_KINDS = {
    # kind: (is media, exit probability, back-button probability)
    "home": (False, 0.18, 0.02),
    "section": (False, 0.15, 0.10),
    "search": (False, 0.15, 0.10),
    "article": (True, 0.42, 0.35),
    "subscribe": (True, 0.40, 0.30),
    "welcome": (False, 0.50, 0.0),
    "about": (True, 0.40, 0.50),
}
SECTIONS = ("world", "politics", "business", "sport", "culture", "science")
PUBLISH_INTERVAL_S = 45 * MINUTE
CURRENT_ARTICLE_COUNT = 4 * DAY // PUBLISH_INTERVAL_S
APPEAL_SIGMA, APPEAL_HALF_LIFE_S = 1.2, 9 * HOUR
ARCHIVE_END = 1_735_689_600
"""1 January 2025. The static pages of the site include the articles published just before it."""


def build_news(
    page_count: int, rng: Random, templates: Mapping[str, str]
) -> tuple[list[SimulatedPage], WeightedPages]:
    """Return the static pages of a news site with the URL `templates`, and the landing weights."""
    factory, seed = PageFactory(NEWS_KINDS, templates), rng.random()
    home, search, subscribe, welcome, about = map(
        factory.add_page, ("home", "search", "subscribe", "welcome", "about")
    )
    sections = [factory.add_page("section", section=name) for name in SECTIONS]

    @lru_cache(maxsize=2 * CURRENT_ARTICLE_COUNT)
    def make_article(article_id: int) -> tuple[SimulatedPage, float]:
        """Return the article published at ``article_id * PUBLISH_INTERVAL_S``, and its appeal."""
        article_rng, section_index = (
            Random(f"article {seed} {article_id}"),
            article_id % len(SECTIONS),
        )
        time = to_datetime(article_id * PUBLISH_INTERVAL_S)
        path = templates["article"].format(
            id=article_id,
            slug=draw_slug(article_rng),
            section=SECTIONS[section_index],
            year=time.year,
            month=time.month,
        )
        links = article_links[section_index]
        article = SimulatedPage(path, article_id, "article", *NEWS_KINDS["article"], links)
        return article, article_rng.lognormvariate(0, APPEAL_SIGMA)

    def make_listing(section_index: int | None) -> SimulatedPage:
        """Return a link to a current article, of any section if `section_index` is None."""

        @lru_cache(maxsize=4)
        def weight_articles(newest_id: int) -> WeightedChoice[SimulatedPage]:
            return WeightedChoice(
                (article, appeal * 0.5 ** (age * PUBLISH_INTERVAL_S / APPEAL_HALF_LIFE_S))
                for age in range(CURRENT_ARTICLE_COUNT)
                if section_index in (None, (newest_id - age) % len(SECTIONS))
                for article, appeal in (make_article(newest_id - age),)
            )

        return make_dynamic_link(
            "article",
            lambda time, uniform: weight_articles(time // PUBLISH_INTERVAL_S).choose_option(
                uniform
            ),
        )

    latest = make_listing(None)
    article_links: list[WeightedChoice[SimulatedPage]] = []
    for index, section in enumerate(sections):
        listing = make_listing(index)
        set_links(section, (listing, 85), (home, 15))
        article_links.append(
            WeightedChoice(((listing, 35), (latest, 20), (home, 25), (section, 14), (subscribe, 6)))
        )
    archive_ages = rng.sample(range(1, page_count), page_count - len(factory.pages))
    archive = [make_article(ARCHIVE_END // PUBLISH_INTERVAL_S - age)[0] for age in archive_ages]
    set_links(
        home,
        *assign_zipf_weights(sections, 22),
        *((latest, 70), (search, 4), (subscribe, 3), (about, 1)),
    )
    set_links(search, *assign_zipf_weights(archive, 60), (latest, 32), (home, 8))
    set_links(subscribe, (welcome, 65), (home, 35))
    set_links(welcome, (home, 1))
    set_links(about, (home, 1))
    factory.add_form(subscribe, "sign-up", welcome)
    return factory.pages + archive, [(home, 15), (latest, 60), *assign_zipf_weights(archive, 25)]
