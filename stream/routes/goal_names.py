"""Recognizes the steps that are named like the goals of a site."""

import re

from schemas.requests import split_action

_FINAL_WORDS = (
    "thanks?|thank.?you|success(?:ful)?|confirm(?:ation|ed)|complete[d]?|done|received|welcome"
    "|results?|danke|merci|gracias|obrigado|grazie|bedankt"
)
_GOAL_WORDS = "checkout|payment|pay|purchase|subscribe|sign.?up|register|apply|book(?:ing)?|donate"
_CART_WORDS = "cart|basket|bag|warenkorb|panier|carrito|carrinho"
_MINOR_WORDS = "log.?out|sign.?out|search|admin|remove|delete"
FINAL_NAME, GOAL_NAME, CART_NAME, MINOR_NAME = (
    re.compile(rf"(?i)(?<![a-z])(?:{words})(?![a-z])")
    for words in (_FINAL_WORDS, _GOAL_WORDS, _CART_WORDS, _MINOR_WORDS)
)


def is_main_step(step: str) -> bool:
    """Return whether the route or action `step` is named like a goal, or like a cart before one."""
    path = split_action(step)[1]
    is_named = any(name.search(path) for name in (FINAL_NAME, GOAL_NAME, CART_NAME))
    return is_named and not MINOR_NAME.search(path)
