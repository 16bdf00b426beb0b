"""Find the client and the virtual host in the unnamed fields of a common or combined log line."""

import re

from stream.parsing.enrichment.proxies import is_bare_address
from stream.parsing.enrichment.urls import INVALID_HOST
from stream.parsing.formats.address_syntax import ADDRESS_LIST, UPSTREAM_ADDRESS

MAX_WORDS_BEFORE_LIST = 3
_DOT, _EQUALS = b".="
_FORWARDED_LABELS = (b"xff", *(rb"[\w-]{%d}forwarded[_-]for" % size for size in range(10)))
# A regex that starts with a character class is searched far faster than an alternation.
_FORWARDED = re.compile(
    rb'[" =](?=[\[\d.a-fA-F]{0,5}[.:])(?:(?<=")|(?<=^ )|%s)(?!%s)(%s)(?:"| |$)'
    % (
        b"|".join(rb"(?<=\b%s=)" % label for label in _FORWARDED_LABELS),
        UPSTREAM_ADDRESS,
        ADDRESS_LIST,
    )
)
_HOST_LABELS = ("host", "vhost", "http_host", "server_name")
_LABELLED_HOST = re.compile(rb' (?:%s)="?([^\s"]++)' % "|".join(_HOST_LABELS).encode())
_PREFETCH = re.compile(rb'prefetch(?<=["=]prefetch)[";]')
EXTRA_NAMES = (*_HOST_LABELS, "prefetch", "unknown")
"""`parse_extra_fields` reads only words that contain an address or one of these names."""


def split_host_and_hops(prefix: bytes) -> tuple[bytes, bytes]:
    """Return the host and the hops in `prefix`: ``[host] [forwarded, ...] peer ident user``."""
    words = prefix.split()
    if len(words) <= 3:
        # Some hosting providers log the virtual host in the ident field.
        has_host = len(words) == 3 and _DOT in words[1]
        return words[1] if has_host else b"", words[0] if words else b""
    # A user name may contain spaces.
    ident_index = (
        words.index(b"-", 1) if words[-2] != b"-" and b"-" in words[1:-2] else len(words) - 2
    )
    first, *rest = words[:ident_index]
    if not rest or first.endswith(b",") or first.startswith(b'"') or first == b"-":
        return b"", b" ".join([first, *rest])
    if is_bare_address(first):
        # This is a hop, or the server's own address in the host field. Neither identifies a site.
        return INVALID_HOST.encode(), b" ".join([first, *rest])
    unlisted_count = sum(not word.endswith(b",") for word in words[:ident_index])
    return first if unlisted_count <= MAX_WORDS_BEFORE_LIST else b"", b" ".join(rest)


def parse_extra_fields(extra: bytes) -> tuple[bytes, bytes, bool]:
    """Return the forwarded-for list, the host and a prefetch flag in the trailing fields."""
    forwarded = _FORWARDED.search(extra)
    host = _LABELLED_HOST.search(b" " + extra) if _EQUALS in extra else None
    is_prefetch = bool(_PREFETCH.search(extra))
    return forwarded[1] if forwarded else b"", host[1] if host else b"", is_prefetch
