"""A shop in which about a third of visits reach the cart, and 60% of those the checkout."""

from math import isqrt
from random import Random

from clicksift.simulator.site import (
    HOME,
    SimulatedAction,
    SimulatedPage,
    WeightedPages,
    assign_zipf_weights,
    set_links,
)

DEPARTMENTS = ("shoes", "coats", "kitchen", "garden", "toys", "books", "sport", "lamps")
HELP_TOPICS = ("shipping", "returns", "contact")
PAGES_PER_POST = 12
RELATED_PRODUCTS = 3
SEARCHABLE_PRODUCTS = 200

PAGE_KINDS = {
    # kind: (is media, exit probability, back-button probability)
    "home": (False, 0.16, 0.04),
    "category": (False, 0.11, 0.12),
    "search": (False, 0.12, 0.12),
    "product": (True, 0.20, 0.33),
    "cart": (False, 0.20, 0.16),
    "checkout": (True, 0.20, 0.08),
    "thanks": (False, 0.85, 0.0),
    "help": (False, 0.15, 0.15),
    "answer": (True, 0.35, 0.65),
    "blog": (False, 0.20, 0.10),
    "post": (True, 0.50, 0.25),
}

ADD_TO_CART = SimulatedAction("add-to-cart", "/cart/add")
PAY = SimulatedAction("pay", "/checkout/pay")


def build_shop(page_count: int, rng: Random) -> tuple[list[SimulatedPage], WeightedPages]:
    """Return the pages of a shop, and their weights as landing pages."""
    pages: list[SimulatedPage] = []

    def add_page(kind: str, path: str = "") -> SimulatedPage:
        pages.append(SimulatedPage(path or f"/{kind}", len(pages), kind, *PAGE_KINDS[kind]))
        return pages[-1]

    home = add_page("home", HOME)
    search, cart, checkout, thanks = map(add_page, ("search", "cart", "checkout", "thanks"))
    help_index, blog = add_page("help"), add_page("blog")
    answers = [add_page("answer", f"/help/{topic}") for topic in HELP_TOPICS]
    posts = [add_page("post", f"/blog/{n + 1}") for n in range(page_count // PAGES_PER_POST)]
    categories = [
        add_page("category", _get_category_path(n)) for n in range(isqrt(page_count) * 4 // 5)
    ]
    products = [add_page("product", f"/product/{n + 1}") for n in range(page_count - len(pages))]
    shipping, returns, _ = answers
    searchable = products[:SEARCHABLE_PRODUCTS]

    set_links(
        home,
        *assign_zipf_weights(categories, 62),
        *assign_zipf_weights(products[:4], 12),
        (search, 16),
        (blog, 5),
        (help_index, 4),
        (cart, 1),
    )
    set_links(search, *assign_zipf_weights(searchable, 92), (home, 8))
    set_links(cart, (checkout, 80), (home, 10), (shipping, 5), (search, 5))
    set_links(checkout, (thanks, 88), (cart, 7), (returns, 5))
    set_links(thanks, (home, 1))
    set_links(help_index, *assign_zipf_weights(answers, 90), (home, 10))
    set_links(blog, *assign_zipf_weights(posts, 90), (home, 10))
    checkout.form, checkout.action = thanks.path, PAY
    for answer in answers:
        set_links(answer, (help_index, 50), (home, 50))
    for post in posts:
        set_links(post, (rng.choice(searchable), 45), (blog, 30), (home, 25))
    for index, category in enumerate(categories):
        category_products = products[index :: len(categories)]
        neighbour = categories[(index + 1) % len(categories)]
        set_links(
            category,
            *assign_zipf_weights(category_products, 82),
            (neighbour, 7),
            (search, 6),
            (home, 5),
        )
        for product in category_products:
            related = assign_zipf_weights(rng.sample(category_products, RELATED_PRODUCTS), 40)
            set_links(product, (cart, 31), *related, (category, 15), (search, 7), (home, 7))
            product.form, product.action = cart.path, ADD_TO_CART
    return pages, [
        (home, 25),
        *assign_zipf_weights(categories, 27),
        *assign_zipf_weights(products, 36),
        *assign_zipf_weights(posts, 12),
    ]


def _get_category_path(index: int) -> str:
    cycle, department_index = divmod(index, len(DEPARTMENTS))
    return f"/category/{DEPARTMENTS[department_index]}" + (f"-{cycle + 1}" if cycle else "")
