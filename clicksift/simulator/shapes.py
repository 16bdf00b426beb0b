"""Builds a site of a given shape and size, with associations planted between unlinked pages.

The graphs follow thesis 8.4.2: a tree, to which the denser shapes add random links.
"""

from random import Random

from clicksift.simulator.catalog import build_catalog
from clicksift.simulator.changes import validate_choice
from clicksift.simulator.news import build_news
from clicksift.simulator.shop import build_shop
from clicksift.simulator.site import (
    HOME,
    SimulatedPage,
    SimulatedSite,
    WeightedChoice,
    WeightedPages,
    assign_zipf_weights,
    has_link,
    plant_associations,
)
from clicksift.simulator.url_schemes import (
    CATALOG_SCHEMES,
    LANGUAGE_PREFIXES,
    NEWS_SCHEMES,
    URL_SCHEMES,
)
from schemas.errors import UserError

DEGREES = {"sparse": 1, "medium": 4, "dense": 8}
SHAPES = ("shop", *DEGREES)
LONG_TAIL_PAGES = {"catalog": 20_000, "news": 2_000}
"""The long-tail shapes, with their default page counts."""
CART_METHODS = ("form", "fetch")
MIN_PAGES, MAX_PAGES = 100, 100_000

FAN_OUT = 4
TREE_WEIGHT, EXTRA_WEIGHT = 6.0, 1.0
AUXILIARY_PROBABILITIES = (0.08, 0.15)
MEDIA_PROBABILITIES = (0.25, 0.60)
"""The exit and back-button probabilities."""

CONFIDENCES = (0.7, 0.6, 0.5)
"""One association is planted for each."""
ASSOCIATION_LANDING_SHARE = 0.025
"""The share of landings added to an association's first page, so that it is frequent on a site of
any size.
"""
SKIPPED_TOP_PAGES, CANDIDATE_PAGES = 8, 40
"""Associations join media pages of middling popularity."""


def build_site(
    shape: str = "shop",
    pages: int | None = None,
    seed: int = 0,
    url_scheme: str | None = None,
    cart_method: str | None = None,
) -> SimulatedSite:
    """Return a site of one of the `SHAPES` or `LONG_TAIL_PAGES`, determined by `seed`.

    `url_scheme` applies to the long-tail shapes, and `cart_method` to the catalog.
    """
    validate_choice("shape", shape, (*SHAPES, *LONG_TAIL_PAGES))
    validate_choice("URL scheme", url_scheme, URL_SCHEMES)
    validate_choice("add-to-cart method", cart_method, CART_METHODS)
    if pages is None:
        pages = LONG_TAIL_PAGES.get(shape, MIN_PAGES)
    if not MIN_PAGES <= pages <= MAX_PAGES:
        raise UserError(f"a site has {MIN_PAGES} to {MAX_PAGES:,} pages, not {pages}")
    if cart_method and shape != "catalog":
        raise UserError("an add-to-cart method needs the shape catalog")
    rng = Random(f"site {seed}")
    if shape in LONG_TAIL_PAGES:
        return _build_long_tail_site(shape, pages, rng, url_scheme or "slug", cart_method)
    if url_scheme:
        raise UserError(f"a URL scheme needs the shape {' or '.join(LONG_TAIL_PAGES)}")
    site_pages, landings = (
        build_shop(pages, rng) if shape == "shop" else _build_graph(pages, shape, rng)
    )
    associations = plant_associations(site_pages, _choose_unlinked_pairs(site_pages, rng))
    extra_weight = ASSOCIATION_LANDING_SHARE * sum(weight for _, weight in landings)
    landings += [(association.first, extra_weight) for association in associations]
    return SimulatedSite(
        shape, {page.path: page for page in site_pages}, WeightedChoice(landings), associations
    )


def _build_long_tail_site(
    shape: str, page_count: int, rng: Random, url_scheme: str, cart_method: str | None
) -> SimulatedSite:
    pages, landings = (
        build_catalog(page_count, rng, CATALOG_SCHEMES[url_scheme], cart_method == "fetch")
        if shape == "catalog"
        else build_news(page_count, rng, NEWS_SCHEMES[url_scheme])
    )
    return SimulatedSite(
        shape,
        {page.path: page for page in pages},
        WeightedChoice(landings),
        associations=[],
        is_long_tail=True,
        path_prefixes=WeightedChoice(LANGUAGE_PREFIXES) if url_scheme == "language" else None,
    )


def _build_graph(
    page_count: int, shape: str, rng: Random
) -> tuple[list[SimulatedPage], WeightedPages]:
    """Return the pages of a site of the given `shape`, and their weights as landing pages."""
    pages = []
    for index in range(page_count):
        path = f"/page/{index}.html" if index else HOME
        if index * FAN_OUT + 1 < page_count:
            pages.append(SimulatedPage(path, index, "auxiliary", False, *AUXILIARY_PROBABILITIES))
        else:
            pages.append(SimulatedPage(path, index, "media", True, *MEDIA_PROBABILITIES))
    links: list[dict[SimulatedPage, float]] = [{} for _ in pages]
    for page in pages[1:]:
        parent, child_index = divmod(page.index - 1, FAN_OUT)
        links[parent][page] = TREE_WEIGHT / (child_index + 1)
    remaining_links = (DEGREES[shape] - 1) * page_count
    while remaining_links:
        source, target = rng.randrange(page_count), pages[rng.randrange(page_count)]
        if source != target.index and target not in links[source]:
            links[source][target] = EXTRA_WEIGHT
            remaining_links -= 1
    for page in pages:
        page.links = WeightedChoice(links[page.index].items())
    return pages, assign_zipf_weights(pages, 1)


def _choose_unlinked_pairs(
    pages: list[SimulatedPage], rng: Random
) -> list[tuple[SimulatedPage, SimulatedPage, float]]:
    """Return two unlinked media pages of medium popularity, and a confidence, for each of
    `CONFIDENCES`.
    """
    media = [page for page in pages if page.kind in ("product", "media")]
    candidates = media[SKIPPED_TOP_PAGES : SKIPPED_TOP_PAGES + CANDIDATE_PAGES]
    rng.shuffle(candidates)
    pairs = []
    for confidence in CONFIDENCES:
        first = candidates.pop()
        second = next(
            page for page in candidates if not has_link(first, page) and not has_link(page, first)
        )
        candidates.remove(second)
        pairs.append((first, second, confidence))
    return pairs
