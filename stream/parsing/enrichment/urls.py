"""URL normalization (thesis 5.1.1): one canonical name per page, without private data.

A normalized page starts with ``/`` and has only printable characters other than space. It keeps
only the query parameters that identify the page. Email addresses and long random tokens are
masked. `tokens` handles the segments that spelling alone cannot decide.
"""

import re
from binascii import unhexlify
from collections.abc import Iterable
from urllib.parse import quote

from stream.core.cache import MemoCache

MAX_PAGE_CHARACTERS = 500
MAX_PATH_BYTES = 16 * MAX_PAGE_CHARACTERS
"""Enough for the longest page name under any escaping."""
INVALID_PATH = "/{invalid}"
INVALID_HOST = "_"
"""The placeholder for a host field that holds no valid name."""

_ABSOLUTE = re.compile(rb"(?:[A-Za-z][A-Za-z0-9+.-]*+:)?+//(?:[^/?#@]*+@)?+([^/?#]*+)(.*)", re.S)
_HOST = re.compile(r"(\[[0-9a-f:.]+\]|[a-z0-9_](?:[a-z0-9_.-]{0,251}[a-z0-9_])?)\.?(?::\d*)?")
_SECRET_WORD = (
    "(?:reset|recover|verify|verification|confirm|confirmation|activate|activation|unsubscribe"
    "|invite|invitations?|magic[_-]?link|token|otp|totp|2fa|mfa)"
)
_QUALIFIER = (
    "(?:accept|access|account|auth|code|confirm|e?mail|login|password|phone|sms|token|user)"
)
SECRET_PREFIX_PATTERN = f"(?:{_QUALIFIER}[_-]?)?{_SECRET_WORD}(?:[_-]?{_QUALIFIER}){{0,2}}"
"""The name of a directory whose entries are secrets, such as ``password_reset_confirm``."""
# A path of short names, or of words and small numbers, needs no decoding and contains no token.
_SHORT_NAME = r"[a-z0-9_~-][a-z0-9_.~-]{0,14}+(?![^/])"
_WORD = r"(?:[A-Za-z][a-z]{0,14}+|[0-9]{1,7}+)"
_PLAIN_PATH = re.compile(
    rf"(?:/(?!(?=[^/]++/[^/])(?i:{SECRET_PREFIX_PATTERN})/)(?:{_SHORT_NAME}|{_WORD}(?:[_.-]{_WORD})*+))*+/?".encode()
)
_STRAY_QUERY = re.compile(
    rb"(?:&|%(?:25)*+(?:3f|26))[\w.\[\]-]{1,40}+(?:=|%(?:25)*+3d).*", re.I | re.S
)
_BACKSLASH, _PERCENT, _SEMICOLON, _PARENTHESIS = b"\\%;("
_LOG_ESCAPE = re.compile(rb'\\(?:x([0-9a-f]{2})|(["\\]))', re.I)
_RESERVED = rb"(?:2[35fF]|3[bBfF])"
_UNRESERVED = rb"(?!%s)[0-9a-fA-F]{2}" % _RESERVED
_PERCENT_ESCAPES = re.compile(rb"%%(?:(%s)|%s(?:%%%s)*+)" % (_RESERVED, _UNRESERVED, _UNRESERVED))
_PATH_PARAMETER = re.compile(rb";[\w.-]+=[^/]*|/\((?:[A-Z]\(\w+\))+\)(?=/)")
_INDEX = re.compile(r"/(?:index\.(?:s?html?|php)|default\.(?:aspx?|html?))$", re.I)
_SCRIPT = re.compile(r"\.(?:php|aspx?|jsp|cgi|cfm|pl|do|action)$", re.I)
_LETTER = r"\w\x80-\U0010ffff"
_EMAIL = re.compile(
    rf"(?<![{_LETTER}.%+'-])[{_LETTER}.%+'-]+?(?:@|%(?:25)++40)(?:[{_LETTER}-]++\.)+[a-z\x80-\U0010ffff]{{2}}[{_LETTER}-]*+",
    re.I,
)
_FILE_VARIANT = re.compile(r"\.(?:png|jpe?g|gif|webp|svg|avif|js|css)$", re.I)
_ADDRESS = re.compile(r"(?:\d{1,3}\.){3}\d{1,3}")
_ANY_ADDRESS = re.compile(
    rf"{_ADDRESS.pattern}(?::\d+|\.[a-z]+)?"
    r"|\[?(?=.*::|(?:[^:]*+:){7})[0-9a-f]{0,4}(?::[0-9a-f]{0,4}){2,7}\]?",
    re.I,
)
_HEX_TOKEN = re.compile(
    r"eyJ[\w=-]{10,}+(?:\.[\w=-]++)*+"
    r"|(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{20,}"
    r"|(?<![0-9a-z])(?=\d{0,15}[a-f])[0-9a-f]{16,}+(?![0-9a-z]))"
)
_HEX_RUN = re.compile(r"[0-9a-fA-F][0-9a-fA-F]{11}")
"""A prefilter that is much faster to search for than `_HEX_TOKEN`."""
_SHORT_SEGMENT = re.compile(r"[\w-]{0,11}+")
_SECRET_PREFIX = re.compile(SECRET_PREFIX_PATTERN, re.I)
_WORDS = re.compile(r"[A-Z]?[a-z_.-]*+|[^\x00-\x7f]++|\{\w+\}")
_MIXED_TOKEN = re.compile(r"[\w=-]{20,}", re.A)
_CLASS_CHANGE = re.compile(r"(?=[a-z][A-Z\d]|[A-Z]\d|\d[A-Za-z])")

_NUMBER = re.compile(r"\d{1,9}")
_NAME = re.compile(r"[\w/.:()-]{1,100}")
_DRUPAL_PATH = re.compile(r"(?:node|user|taxonomy|comment|admin|forum|blog)/[\w/-]{1,80}")
_COMMON_KEYS = {"id": _NUMBER, "page_id": _NUMBER, "product_id": _NUMBER}
_DIRECTORY_KEYS = {
    **_COMMON_KEYS,
    "p": _NUMBER,
    "cat": _NUMBER,
    "page": re.compile(r"(?!\d+$)" + _NAME.pattern),
    "pagename": _NAME,
    "q": _DRUPAL_PATH,
}
_SCRIPT_KEYS = {
    **_DIRECTORY_KEYS,
    **dict.fromkeys(("t", "f", "topic", "board", "products_id", "id_product"), _NUMBER),
    **dict.fromkeys(("article_id", "category_id", "information_id", "post_id"), _NUMBER),
    **dict.fromkeys(
        ("cpath", "id_category", "id_cms", "path"), re.compile(r"\d{1,9}(?:_\d{1,9}){0,5}")
    ),
    **dict.fromkeys(("p", "page", "title", "route", "option", "view", "main_page"), _NAME),
    **dict.fromkeys(("controller", "module"), _NAME),
}
DEFAULT_PAGE_KEYS = frozenset(_SCRIPT_KEYS)
"""The query parameters that `build_page_name` reads without configuration."""


def split_url(url: bytes) -> tuple[str, bytes]:
    """Return the normalized host of `url` (empty if it is not absolute), and its path and query."""
    if url[:1] == b"/" or not (match := _ABSOLUTE.fullmatch(url)):
        return "", url
    host, rest = match.groups()
    return NORMALIZED_HOSTS[host], rest if rest[:1] == b"/" else b"/" + rest


def normalize_host(text: str) -> str:
    """Return `text` in lower case and without a port, or an empty string if it is not a host."""
    match = _HOST.fullmatch(text.lower())
    return match[1] if match else ""


NORMALIZED_HOSTS = MemoCache(lambda raw: normalize_host(raw.decode("latin-1")))
"""A cache of `normalize_host` for the raw bytes of a log."""


def get_site_key(host: str) -> str:
    """Return `host` without a ``www.`` prefix, so that both forms identify one site."""
    return host.removeprefix("www.")


def is_address(host: str) -> bool:
    return host.startswith("[") or bool(_ADDRESS.fullmatch(host))


def normalize_path(path: bytes) -> str:
    """Decode `path`, which has no query, resolve its dot segments, and mask its private segments.

    An index file such as ``index.php`` stays: `build_page_name` removes it, depending on the query.
    """
    if path[:1] != b"/":
        return INVALID_PATH
    if _PLAIN_PATH.fullmatch(path) and (text := path.decode()).count(".") < 3:
        return text[:MAX_PAGE_CHARACTERS]
    if _SEMICOLON in path or _PARENTHESIS in path:
        path = _PATH_PARAMETER.sub(b"", path)
    segments: list[str] = []
    segment, follows_secret_prefix = "", False
    for raw in _STRAY_QUERY.sub(b"", path[:MAX_PATH_BYTES]).split(b"/"):
        segment, masked, is_secret_prefix = _SEGMENT_CACHE[raw]
        if segment == "..":
            del segments[-1:]
        elif segment not in ("", "."):
            segments.append(
                "{id}" if follows_secret_prefix and not _WORDS.fullmatch(segment) else masked
            )
            follows_secret_prefix = follows_secret_prefix or is_secret_prefix
    slash = "/" if segments and segment in ("", ".", "..") else ""
    return ("/" + "/".join(segments) + slash)[:MAX_PAGE_CHARACTERS]


def _parse_segment(raw: bytes) -> tuple[str, str, bool]:
    """Return the path segment `raw` decoded, and masked, and whether secrets follow it."""
    segment = _decode_escapes(raw)
    return segment, _mask_segment(segment), bool(_SECRET_PREFIX.fullmatch(segment))


_SEGMENT_CACHE = MemoCache(_parse_segment)


def build_page_name(path: str, query: bytes = b"", page_keys: Iterable[str] = ()) -> str:
    """Return the normalized `path` with the parameters of `query` that identify the page.

    Parameters are sorted by key. If there are none, a trailing index file is removed.
    """
    if query and (page_query := _filter_query(path, query, page_keys)):
        return f"{path}?{page_query}"[:MAX_PAGE_CHARACTERS]
    return _INDEX.sub("/", path) if "." in path else path


def _filter_query(path: str, query: bytes, page_keys: Iterable[str]) -> str:
    """Return the parameters of `query` that are in `page_keys` or in the defaults for `path`."""
    if _SCRIPT.search(path):
        pattern_by_key = _SCRIPT_KEYS
    else:
        pattern_by_key = _DIRECTORY_KEYS if path.endswith("/") else _COMMON_KEYS
    value_by_key = {}
    for parameter in query.split(b"&"):
        raw_key, _, raw_value = parameter.partition(b"=")
        key = raw_key.decode("latin-1").lower().removeprefix("amp;")
        if key in page_keys:
            value_by_key[key] = _mask_email(_decode_escapes(raw_value))
        elif key in pattern_by_key:
            value = _decode_escapes(raw_value).replace("%2F", "/")
            if pattern_by_key[key].fullmatch(value):
                value_by_key[key] = "/".join(map(_mask_segment, value.split("/")))
    return "&".join(f"{key}={value}" for key, value in sorted(value_by_key.items()))


def decode_label(raw: bytes) -> str:
    """Return the query value `raw` as printable text, with private words masked."""
    words = _decode_escapes(raw.replace(b"+", b"%20")).split("%20")
    return " ".join(map(_mask_segment, filter(None, words)))


def _decode_escapes(raw: bytes) -> str:
    """Decode log escapes and percent-encoding. Reserved and unprintable characters stay encoded."""
    if _BACKSLASH in raw:
        raw = _LOG_ESCAPE.sub(lambda match: match[2] or b"%" + match[1], raw)
    if _PERCENT in raw:
        raw = _PERCENT_ESCAPES.sub(_decode_percent_match, raw)
    text = raw.decode("utf-8", "surrogateescape")
    if text.isprintable() and " " not in text:
        return text
    return "".join(
        character
        if character.isprintable() and character != " "
        else quote(character, errors="surrogateescape")
        for character in text
    )


def _decode_percent_match(match: re.Match[bytes]) -> bytes:
    return match[0].upper() if match[1] else unhexlify(match[0].replace(b"%", b""))


def _mask_segment(segment: str) -> str:
    """Replace addresses and tokens in `segment`, which could identify or authenticate someone."""
    if _SHORT_SEGMENT.fullmatch(segment):
        return segment
    segment = _mask_email(segment)
    if _ANY_ADDRESS.fullmatch(segment):
        return "{address}"
    if "eyJ" in segment or _HEX_RUN.search(segment):
        segment = _HEX_TOKEN.sub("{id}", segment)
    return _MIXED_TOKEN.sub(_mask_token, segment)


def _mask_email(text: str) -> str:
    """Mask the email addresses in `text`, unless it is a file name such as ``logo@dark.png``."""
    may_have_email = ("@" in text or "2540" in text) and not _FILE_VARIANT.search(text)
    return _EMAIL.sub("{email}", text) if may_have_email else text


def _mask_token(match: re.Match[str]) -> str:
    """Return ``{id}`` if the matched word appears random, and otherwise the word.

    Random text alternates between upper case, lower case and digits far more often than names do.
    """
    word = match[0]
    if 10 * (word.count("-") + word.count("_")) > len(word):
        return word
    return "{id}" if 4 * len(_CLASS_CHANGE.findall(word)) >= len(word) else word
