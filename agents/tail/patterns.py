"""The paths, globs and directories that name the logs to follow."""

import glob
import os
import stat
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from agents.files import STANDARD_INPUT
from schemas.errors import UserError

ANY_DIRECTORIES = "**"


class NameRule(NamedTuple):
    """Which entries of one directory a pattern matches."""

    pattern: str
    root: str
    """The part of `pattern` before its first wildcard component, with a final separator."""
    parts: tuple[str, ...]
    """The components that remain to be matched."""
    is_literal: bool = False
    link_source: str = ""
    """Set if the rule follows a symbolic link to find its target's rotations: the link's source."""

    def matches_name(self, name: str) -> bool:
        """Return whether the first of `parts` matches `name`. Wildcards skip hidden names."""
        part = self.parts[0]
        if self.is_literal:
            return name == part
        return fnmatchcase(name, part) and (part.startswith(".") or not name.startswith("."))

    def descend(self) -> NameRule:
        """Return the rule for what follows the first component."""
        return self._replace(parts=self.parts[1:])


def parse_pattern(pattern: str) -> NameRule:
    """Return the rule for the root directory of `pattern`. A directory matches all files in it."""
    if Path(pattern).is_dir() or pattern.endswith(os.sep):
        return NameRule(pattern, pattern.rstrip(os.sep) + os.sep, (ANY_DIRECTORIES, "*"))
    if not _is_glob(pattern):
        name = Path(pattern).name
        return NameRule(pattern, pattern.removesuffix(name), (name,), is_literal=True)
    parts = pattern.split(os.sep)  # noqa: PTH206
    root_length = next(index for index, part in enumerate(parts) if glob.escape(part) != part)
    rest = [*filter(None, parts[root_length:]), *["*"] * (parts[-1] == ANY_DIRECTORIES)]
    return NameRule(pattern, "".join(part + os.sep for part in parts[:root_length]), tuple(rest))


def check_patterns(patterns: Sequence[str]) -> None:
    """Raise unless each of `patterns` is ``-``, a glob, or a readable file or directory."""
    for pattern in patterns:
        if pattern == STANDARD_INPUT or _is_glob(pattern):
            continue
        mode = Path(pattern).stat().st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            raise UserError(
                f"{pattern} is not a file or directory; to follow a pipe, redirect it and give -"
            )
        os.close(os.open(pattern, os.O_RDONLY))


def _is_glob(pattern: str) -> bool:
    return glob.escape(pattern) != pattern and not Path(pattern).exists()
