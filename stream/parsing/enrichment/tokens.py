"""Encrypts the parts of a page's name that may be secret tokens.

Spelling cannot tell a token from a product code. So a candidate travels as ``{~digits}`` until
`stream.routes.token_filter`, which sees how visitors use it, restores or masks it. Digits give
all tokens one shape wherever paths are compared without their numbers.
"""

import re

from stream.core.cache import MemoCache
from stream.core.cipher import Cipher
from stream.parsing.enrichment.randomness import score_name_likelihood
from stream.parsing.enrichment.urls import SECRET_PREFIX_PATTERN

ENCRYPTED_TOKEN_PREFIX = "{~"
ENCRYPTED_TOKEN = re.compile(r"\{~(\d{1,1500})\}")
MIN_NAME_SCORE = 17
"""A candidate that scores this, or one bit per character, is a name, and stays in plain text."""

_WORD = r"(?:[A-Za-z][a-z]{0,10}+|[0-9]{1,9}+)"
_SHARING_DIRECTORIES = tuple(
    f"/{name}/"
    for name in (
        "auth",
        "code",
        "join",
        "key",
        "link",
        "login",
        "s",
        "session",
        "share",
        "shared",
        "signin",
        "ticket",
    )
)
_PLAIN_PAGE = re.compile(rf"(?:[/._-]{_WORD})*+/?")
"""A page without a `_CANDIDATE`, which is much faster to test for."""
_CANDIDATE = re.compile(
    r"(?:(?<![\w%-])|(?<=%[0-9A-F]{2}))"
    rf"(?!{_WORD}(?:[_-]{_WORD})*+(?![\w-]))[A-Za-z0-9_-]{{8,}}+(?!\w)"
)
"""Eight or more characters that are not a sequence of short words and numbers."""
_SHORT_CANDIDATE = re.compile(r"/([a-z]{7,11}+|[0-9]{6,9}+)(?![\w-])")
"""One word or number. It is a candidate in some directories, or if it is a long, random word."""
_SECRET_DIRECTORY = re.compile(SECRET_PREFIX_PATTERN, re.I)
MIN_RANDOM_WORD_LENGTH, MAX_RANDOM_WORD_SCORE = 8, -3
_STATIC_EXTENSIONS = (".js", ".mjs", ".css", ".map", ".woff", ".woff2", ".ttf")
"""The hash in such a name identifies a release, and is public."""


class TokenEncryptor:
    """Encrypts the candidate tokens of pages."""

    def __init__(self, cipher: Cipher) -> None:
        self._cipher = cipher
        self._is_random_word = MemoCache(_is_random_word)
        self._replacements = MemoCache(self._encrypt_candidate)

    def encrypt_tokens(self, page: str) -> str:
        if not _PLAIN_PAGE.fullmatch(page) and not page.endswith(_STATIC_EXTENSIONS):
            page = _CANDIDATE.sub(self._replace_candidate, page)
        if _SHORT_CANDIDATE.search(page) and not page.endswith(_STATIC_EXTENSIONS):
            page = _SHORT_CANDIDATE.sub(self._replace_short_candidate, page)
        return page

    def _replace_candidate(self, match: re.Match[str]) -> str:
        return self._replacements[match[0]]

    def _replace_short_candidate(self, match: re.Match[str]) -> str:
        text, directory = match[1], match.string[: match.start() + 1]
        if is_secret_directory(directory):
            return "/" + self._encrypt_token(text)
        is_candidate = (
            directory.lower().endswith(_SHARING_DIRECTORIES) or self._is_random_word[text]
        )
        return "/" + self._replacements[text] if is_candidate else match[0]

    def _encrypt_candidate(self, text: str) -> str:
        is_name = score_name_likelihood(text) >= min(MIN_NAME_SCORE, len(text))
        return text if is_name else self._encrypt_token(text)

    def _encrypt_token(self, text: str) -> str:
        number = int.from_bytes(b"\1" + self._cipher.encrypt_text(text))
        return f"{ENCRYPTED_TOKEN_PREFIX}{number}}}"


def is_secret_directory(path: str) -> bool:
    """Return whether the last directory of `path` has a name such as ``reset``."""
    return bool(_SECRET_DIRECTORY.fullmatch(path.removesuffix("/").rpartition("/")[2]))


def _is_random_word(text: str) -> bool:
    is_long_word = len(text) >= MIN_RANDOM_WORD_LENGTH and text.isalpha()
    return is_long_word and score_name_likelihood(text) < MAX_RANDOM_WORD_SCORE


def decrypt_token(digits: str, cipher: Cipher) -> str | None:
    """Return the text of the `digits` of an `ENCRYPTED_TOKEN`, or None if they are forged."""
    number = int(digits)
    return cipher.decrypt_text(number.to_bytes((number.bit_length() + 7) // 8)[1:])
