"""Decode one JSON or logfmt line in full, so that its keys can be examined during detection."""

import re
from typing import Any

import msgspec

from stream.parsing.formats.spec import KeyPath

MAX_DEPTH = 4
_DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_BACKSLASH = re.compile(rb"\\(.)", re.S)
_LOGFMT_PAIR = re.compile(r'(?:^| )([\w.@-]++)=(?:"((?:[^"\\]|\\.)*+)"|([^ ]*+))')

type Record = dict[KeyPath, Any]
"""The leaf values of a line by path."""


def flatten_json(line: bytes) -> Record:
    """Return the record of the JSON object `line`; empty if it is not an object."""
    root, record = _decode_leniently(line), {}
    queue: list[tuple[KeyPath, Any]] = [((), root)] if isinstance(root, dict) else []
    for path, value in queue:
        if not isinstance(value, dict):
            record[path] = value
        elif len(path) < MAX_DEPTH:
            queue += [((*path, key), child) for key, child in value.items() if _is_plain_key(key)]
    return record


def parse_logfmt(line: bytes) -> Record:
    """Return the record of `line`; empty unless it starts with ``key=``."""
    if not _LOGFMT_PAIR.match(text := line.decode(errors="replace")):
        return {}
    return {(key,): quoted or bare for key, quoted, bare in _LOGFMT_PAIR.findall(text)}


def unescape_json(raw: bytes) -> bytes:
    """Decode the content `raw` of a JSON string."""
    return str(_decode_leniently(b'"%s"' % raw) or "").encode() if b"\\" in raw else raw


def _is_plain_key(key: str) -> bool:
    """Return whether `key` is written without an escape, as the tokenizer requires."""
    return bool(key) and key.isprintable() and '"' not in key and "\\" not in key


def _decode_leniently(text: bytes) -> Any:
    r"""Return the JSON value `text`, or None if it is invalid even after repair.

    By default, nginx and Apache write escapes such as ``\x22``, which JSON does not allow.
    """
    try:
        return msgspec.json.decode(text)
    except _DECODE_ERRORS:
        pass
    repaired = _BACKSLASH.sub(lambda match: b"\\" * (match[1] == b"x") + match[0], text)
    try:
        return msgspec.json.decode(repaired.decode(errors="replace"))
    except _DECODE_ERRORS:
        return None
