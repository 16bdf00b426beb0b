"""A long-tail shop: Zipf-distributed products, daily promotions, a checkout in three steps,
per-order URLs, account pages and a blog.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from math import isqrt
from random import Random

from clicksift.simulator.shop import HELP_TOPICS, PAGE_KINDS, RELATED_PRODUCTS
from clicksift.simulator.site import (
    PageFactory,
    SimulatedAction,
    SimulatedPage,
    WeightedPages,
    assign_zipf_weights,
    make_dynamic_link,
    set_links,
)
from clicksift.simulator.slugs import draw_unique_slugs
from schemas.times import DAY

CATALOG_KINDS = PAGE_KINDS | {
    "new-products": (False, 0.15, 0.15),
    "checkout": (True, 0.12, 0.06),
    "shipping": (False, 0.08, 0.04),
    "payment": (True, 0.12, 0.04),
    "login": (False, 0.15, 0.10),
    "account": (False, 0.20, 0.05),
    "orders": (False, 0.15, 0.10),
    "order": (True, 0.45, 0.50),
}
CATEGORY_NAMES = (
    *("shoes", "coats", "kitchen", "garden", "toys", "books", "sport", "lamps", "bath", "office"),
    *("pets", "tools", "bedding", "camping", "audio", "bikes", "crafts", "baby", "games", "bags"),
)
CATEGORY_PREFIXES = ("", "kids-", "outdoor-", "premium-", "eco-", "mini-", "pro-", "retro-")
PAGES_PER_POST = 50
POST_YEARS = (2021, 2022, 2023, 2024, 2025)
SEARCHABLE_PRODUCTS = 5000
NEW_PRODUCT_COUNT = 24
PROMOTION_COUNT = 4
FIRST_PRODUCT_ID = 10_000
ORDER_IDS = range(1_000_000, 10_000_000)


def build_catalog(
    page_count: int, rng: Random, templates: Mapping[str, str], is_cart_fetch: bool
) -> tuple[list[SimulatedPage], WeightedPages]:
    """Return the pages of a catalog with the URL `templates`, and their weights as landing pages.

    If `is_cart_fetch`, add-to-cart is a fetch call instead of a form post.
    """
    factory = PageFactory(CATALOG_KINDS, templates)
    add_page, slugs = factory.add_page, iter(draw_unique_slugs(rng, page_count))
    home, search, new_products, cart = map(add_page, ("home", "search", "new-products", "cart"))
    help_index, blog = add_page("help"), add_page("blog")
    answers = [add_page("answer", slug=slug, id=n) for n, slug in enumerate(HELP_TOPICS, 1)]
    checkout = _add_checkout(factory, home, cart)
    login = _add_account(factory, home)
    posts = [
        add_page("post", year=rng.choice(POST_YEARS), slug=next(slugs), id=n + 1)
        for n in range(page_count // PAGES_PER_POST)
    ]
    names = [prefix + name for prefix in CATEGORY_PREFIXES for name in CATEGORY_NAMES]
    names = names[: isqrt(page_count) * 2 // 5]
    categories = [add_page("category", category=name, id=n) for n, name in enumerate(names, 1)]
    product_ids = rng.sample(range(page_count), page_count - len(factory.pages))
    products = [
        add_page(
            "product", category=names[n % len(names)], slug=next(slugs), id=FIRST_PRODUCT_ID + i
        )
        for n, i in enumerate(product_ids)
    ]

    set_links(
        home,
        *assign_zipf_weights(categories, 44),
        *assign_zipf_weights(_make_promotions(products, rng.random()), 26),
        *((search, 14), (new_products, 4), (login, 5), (blog, 3), (help_index, 3), (cart, 1)),
    )
    set_links(search, *assign_zipf_weights(products[:SEARCHABLE_PRODUCTS], 92), (home, 8))
    set_links(new_products, *assign_zipf_weights(products[-NEW_PRODUCT_COUNT:], 90), (home, 10))
    set_links(cart, (checkout, 80), (home, 10), (answers[0], 5), (search, 5))
    set_links(help_index, *assign_zipf_weights(answers, 90), (home, 10))
    set_links(blog, *assign_zipf_weights(posts, 90), (home, 10))
    for answer in answers:
        set_links(answer, (help_index, 50), (home, 50))
    for post in posts:
        set_links(post, (rng.choice(products), 45), (blog, 30), (home, 25))
    add_to_cart = SimulatedAction("add-to-cart", templates["add-to-cart"], is_cart_fetch)
    for index, category in enumerate(categories):
        members = products[index :: len(categories)]
        neighbour = categories[(index + 1) % len(categories)]
        set_links(
            category, *assign_zipf_weights(members, 82), (neighbour, 7), (search, 6), (home, 5)
        )
        for product in members:
            related = assign_zipf_weights(rng.sample(members, RELATED_PRODUCTS), 40)
            set_links(product, (cart, 31), *related, (category, 15), (search, 7), (home, 7))
            product.form, product.action = cart.path, add_to_cart
    return factory.pages, [
        (home, 18),
        *assign_zipf_weights(categories, 20),
        *assign_zipf_weights(products, 42),
        *assign_zipf_weights(posts, 20),
    ]


def _add_checkout(factory: PageFactory, home: SimulatedPage, cart: SimulatedPage) -> SimulatedPage:
    """Add the pages from the checkout to the order confirmation, and return the first."""
    checkout, shipping, payment = map(factory.add_page, ("checkout", "shipping", "payment"))
    thanks = _add_order_page(factory, "thanks")
    set_links(checkout, (shipping, 92), (cart, 8))
    set_links(shipping, (payment, 95), (cart, 5))
    set_links(payment, (thanks, 95), (cart, 5))
    set_links(thanks, (home, 1))
    factory.add_form(checkout, "save-address", shipping)
    factory.add_form(payment, "pay", thanks)
    return checkout


def _add_account(factory: PageFactory, home: SimulatedPage) -> SimulatedPage:
    """Add the account pages, and return the login page."""
    login, account, orders = map(factory.add_page, ("login", "account", "orders"))
    order = _add_order_page(factory, "order")
    set_links(login, (account, 90), (home, 10))
    set_links(account, (orders, 70), (home, 30))
    set_links(orders, (order, 85), (account, 15))
    set_links(order, (orders, 50), (home, 50))
    factory.add_form(login, "log-in", account)
    return login


def _add_order_page(factory: PageFactory, kind: str) -> SimulatedPage:
    """Add a page of `kind` whose path has a random order id at each navigation."""
    page = factory.add_page(kind, id="{id}")

    def resolve_order(event_time: int, uniform: float) -> SimulatedPage:
        order_id = ORDER_IDS[int(uniform * len(ORDER_IDS))]
        return replace(page, path=page.path.format(id=order_id), resolve=None)

    page.resolve = resolve_order
    return page


def _make_promotions(products: list[SimulatedPage], seed: float) -> list[SimulatedPage]:
    """Return `PROMOTION_COUNT` links whose products change at midnight UTC."""

    @lru_cache(maxsize=2)
    def choose_products(day_index: int) -> list[SimulatedPage]:
        return Random(f"promotions {seed} {day_index}").sample(products, PROMOTION_COUNT)

    def make_link(index: int) -> SimulatedPage:
        return make_dynamic_link("product", lambda time, _: choose_products(time // DAY)[index])

    return [make_link(index) for index in range(PROMOTION_COUNT)]
