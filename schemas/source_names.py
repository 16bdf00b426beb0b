"""Derives the name of a log's source from its path.

A source is a sequence of logs that one writer delivers: a file and its rotations, or a series of
files whose names differ in a date, a counter or a random id.
"""

import re

_COMPRESSION = r"(?:\.(?:gz|bz2|xz|zst|zip))"
_DATE = r"\d{4}-?\d\d-?\d\d[\dT_.-]*?"
_ROTATED_NAMES = tuple(
    map(
        re.compile,
        (
            rf"(.+?)[._-]\d[\d_-]*{_COMPRESSION}?()",
            rf"(.+){_COMPRESSION}()",
            rf"(.+?)(?:\.\d{{1,3}}|[._-]{_DATE})(?!{_COMPRESSION}$)(\.[A-Za-z]+){_COMPRESSION}?",
        ),
    )
)
_VARIABLE_WORD = re.compile(r"(?<![^\W_])(?![A-Za-z]+\d{1,3}(?![^\W_]))[^\W_]*\d")
"""Matches the start of a word with a digit, unless it is a name and an index such as ``web2``."""
SERIES_SUFFIX = "*"


def list_original_names(name: str) -> list[str]:
    """Return the names that the file `name` may have had before it was rotated or compressed.

    ``access.log.1``, ``access.log-20240131.gz`` and ``access.1.log.gz`` all give ``access.log``.
    """
    matches = filter(None, (pattern.fullmatch(name) for pattern in _ROTATED_NAMES))
    return list(dict.fromkeys(n for match in matches for n in (match[1] + match[2], match[1])))


def derive_source_name(root: str, relative_path: str) -> str:
    """Return the source of the log at ``root + relative_path``.

    The name of a series is the path up to its first variable word, followed by `SERIES_SUFFIX`.
    """
    match = _VARIABLE_WORD.search(relative_path)
    return root + (relative_path[: match.start()] + SERIES_SUFFIX if match else relative_path)
