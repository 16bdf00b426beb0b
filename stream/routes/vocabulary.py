"""Path segments that have a conventional meaning on websites."""

import re

_FUNCTION_WORDS = frozenset(
    """
    about account add address admin ajax all api archive archives auth bag basket billing callback
    cancel cart checkout complete confirm confirmation contact create dashboard delete delivery done
    download edit export faq feed forgot help history home import in index list log login logout me
    menu my new order orders out password pay payment policy pricing privacy profile register remove
    reset review search settings shipping sign signin signout signup subscribe success terms thank
    thanks to up update upload us verify wishlist you
    """.split()  # noqa: SIM905
)
_COLLECTION_WORDS = frozenset(
    """
    article articles author authors blog brand brands browse c categories category collection
    collections docs faq help item items news p page pages post posts product products section
    sections tag tags topic topics wiki
    """.split()  # noqa: SIM905
)
CONTROLLER_KEYS = frozenset(("controller", "main_page", "module", "option", "route", "view"))
"""Query parameters that select a function of the site, and not an item."""
_WORD_SEPARATOR = re.compile("[-_]")


def is_function_name(value: str) -> bool:
    """Return whether `value` is a conventional name of a function, such as ``sign-up``."""
    return _FUNCTION_WORDS.issuperset(_WORD_SEPARATOR.split(value.lower().rpartition("/")[2]))


def is_collection_name(value: str) -> bool:
    """Return whether a directory named `value` conventionally holds items of one kind."""
    return value.lower() in _COLLECTION_WORDS
