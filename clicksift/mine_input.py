"""Reads the input of ``clicksift mine``: one record per line, as plain items or in SPMF format."""

import re

from agents.files import open_input
from schemas.errors import UserError
from schemas.patterns import PatternKind
from stream.mining.records import EncodedRecords
from stream.mining.spmf import parse_records

_LINE_BREAK_BYTES, _SPACE_BYTES = b"\r\v\f\x1c\x1d\x1e", b"\t\x1f"
_WHITESPACE_TRANSLATION = bytes.maketrans(
    _LINE_BREAK_BYTES + _SPACE_BYTES, b"\n" * len(_LINE_BREAK_BYTES) + b" " * len(_SPACE_BYTES)
)
_HEADER = re.compile(rb"\n *[@#].*")
_LINE = re.compile(rb"[^ \n].*")
_SAMPLE_LINE_COUNT = 100
_DELIMITED = re.compile(r"""^\S*[,;]\S*$|[,;](?:\s|$)|["'][,;]["']""")
"""Matches a line whose items are separated by commas or semicolons, but not one inside a URL."""


def read_records(file: str, kind: PatternKind) -> EncodedRecords:
    """Parse `file` into records of `kind`. Raise `UserError` if it is empty, binary or CSV."""
    with open_input(file) as reader:
        name, text = reader.name, _normalize_text(reader.read(), reader.name)
    _reject_delimited_text(text, name)
    records = parse_records(text, kind)
    if not records.names:
        raise UserError(f"{name} has no records: it is empty, or has only blank and header lines")
    return records


def _normalize_text(content: bytes, name: str) -> bytes:
    """Return `content` without header lines, enclosed in line feeds, with whitespace normalised to
    spaces and line feeds.
    """
    if b"\0" in content:
        raise UserError(f"{name} is binary or UTF-16; mine reads UTF-8, one record per line")
    if not content.isascii():
        try:
            lines = content.decode("utf-8-sig").splitlines()
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise UserError(f"{name} is binary, or not UTF-8 text (see line {line})") from error
        content = "\n".join([" ".join(line.split()) for line in lines]).encode()
    if any(space in content for space in _LINE_BREAK_BYTES + _SPACE_BYTES):
        content = content.translate(_WHITESPACE_TRANSLATION)
    content = b"\n%b\n" % content
    return _HEADER.sub(b"", content) if b"@" in content or b"#" in content else content


def _reject_delimited_text(text: bytes, name: str) -> None:
    """Raise `UserError` if `text` looks like CSV, which would silently give wrong patterns."""
    lines = zip(range(_SAMPLE_LINE_COUNT), _LINE.finditer(text), strict=False)
    sample = [line[0].decode().strip() for _, line in lines]
    delimited = list(filter(_DELIMITED.search, sample))
    if 4 * len(delimited) > len(sample):
        raise UserError(
            f"{name} separates its items with commas or semicolons, as in {delimited[0][:60]!r}; "
            "use spaces or tabs"
        )
