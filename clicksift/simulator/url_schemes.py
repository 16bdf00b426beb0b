"""The URL schemes of the catalog and the news site, as `str.format` templates by kind."""

_CATALOG_PATHS = {
    "home": "/",
    "search": "/search",
    "category": "/c/{category}",
    "product": "/p/{slug}-{id}",
    "new-products": "/p/new",
    "cart": "/cart",
    "checkout": "/checkout",
    "shipping": "/checkout/shipping",
    "payment": "/checkout/payment",
    "thanks": "/orders/{id}/thanks",
    "login": "/account/login",
    "account": "/account",
    "orders": "/account/orders",
    "order": "/account/orders/{id}",
    "help": "/help",
    "answer": "/help/{slug}",
    "blog": "/blog",
    "post": "/blog/{year}/{slug}",
    "add-to-cart": "/cart/add",
    "save-address": "/checkout/address",
    "pay": "/checkout/pay",
    "log-in": "/account/login",
}

_QUERY_ROUTES = {
    "search": "product/search",
    "category": "product/category&path={id}",
    "product": "product/product&product_id={id}",
    "new-products": "product/latest",
    "cart": "checkout/cart",
    "checkout": "checkout/checkout",
    "shipping": "checkout/shipping",
    "payment": "checkout/payment",
    "thanks": "checkout/success&order_id={id}",
    "login": "account/login",
    "account": "account/account",
    "orders": "account/order",
    "order": "account/order/info&order_id={id}",
    "help": "information/sitemap",
    "answer": "information/information&information_id={id}",
    "blog": "blog/home",
    "post": "blog/post&post_id={id}",
    "add-to-cart": "checkout/cart/add",
    "save-address": "checkout/address/save",
    "pay": "checkout/pay",
    "log-in": "account/login",
}

CATALOG_SCHEMES = {
    "slug": _CATALOG_PATHS,
    "id": _CATALOG_PATHS
    | {"category": "/category/{id}", "product": "/product/{id}", "new-products": "/product/new"},
    "nested": _CATALOG_PATHS
    | {"category": "/{category}", "product": "/{category}/{slug}", "new-products": "/new"},
    "flat": _CATALOG_PATHS
    | {"category": "/category/{category}", "product": "/{slug}", "new-products": "/new"},
    "query": _CATALOG_PATHS
    | {kind: f"/index.php?route={route}" for kind, route in _QUERY_ROUTES.items()},
    "language": _CATALOG_PATHS,
}

_NEWS_PATHS = {
    "home": "/",
    "search": "/search",
    "section": "/section/{section}",
    "article": "/news/{year}/{month:02}/{slug}-{id}",
    "subscribe": "/subscribe",
    "welcome": "/subscribe/welcome",
    "about": "/about",
    "sign-up": "/subscribe",
}

NEWS_SCHEMES = {
    "slug": _NEWS_PATHS,
    "id": _NEWS_PATHS | {"article": "/news/{id}/show"},
    "nested": _NEWS_PATHS | {"section": "/{section}", "article": "/{section}/{slug}-{id}"},
    "flat": _NEWS_PATHS | {"article": "/{slug}-{id}"},
    "query": _NEWS_PATHS | {"article": "/index.php?title={slug}-{id}"},
    "language": _NEWS_PATHS,
}

URL_SCHEMES = tuple(CATALOG_SCHEMES)
LANGUAGE_PREFIXES = (("/en", 55), ("/de", 30), ("/fr", 15))
"""The path prefixes of the scheme ``language``, with their weights among people."""


def append_query(target: str, query: str) -> str:
    return f"{target}{'&' if '?' in target else '?'}{query}"
