"""An index of the files that match the patterns, and of their rotated siblings.

A scan costs a bounded amount plus what has changed. It lists a directory when its modification time
changes, and checks the files that changed most recently. The other files and directories are swept
in turn, which also covers file systems whose directories have no reliable modification time.
"""

import os
import stat
import time
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from agents.tail.patterns import ANY_DIRECTORIES, NameRule, parse_pattern
from agents.tail.poll_set import PollSet
from schemas.source_names import SERIES_SUFFIX, derive_source_name, list_original_names

type Inode = tuple[int, int]
"""A device number and an inode number."""

SWEPT_ENTRIES_PER_SCAN = 200
TIMESTAMP_RESOLUTION_S = 1.0
"""A directory that was modified this recently can change again with the same modification time."""


class FileSignature(NamedTuple):
    """A file is assumed to be unchanged while these fields are."""

    device: int
    inode_number: int
    size: int
    modified_time_ns: int

    @property
    def inode(self) -> Inode:
        return self.device, self.inode_number

    @property
    def modified_time(self) -> float:
        return self.modified_time_ns / 1e9


class FileRole(NamedTuple):
    """What the name of a file says about it."""

    source: str
    patterns: tuple[str, ...]
    """The patterns that match the file. If there are none, it is a rotated sibling of a match."""
    is_rotated: bool

    @property
    def is_series(self) -> bool:
        return self.source.endswith(SERIES_SUFFIX)


class DiscoveredFile(NamedTuple):
    path: str
    signature: FileSignature
    role: FileRole


def get_signature(status: os.stat_result) -> FileSignature:
    return FileSignature(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)


@dataclass(slots=True)
class _Directory:
    rules: list[NameRule] = field(default_factory=list)
    signature: FileSignature | None = None
    """The signature at the last listing, or `None` if it must be listed again."""
    inode_numbers: dict[str, int] = field(default_factory=dict)
    """The inode number of each entry at the last listing, by name."""


class FileIndex:
    """Tracks the regular files that match `patterns`, except in `excluded_directories`."""

    def __init__(self, patterns: Sequence[str], excluded_directories: Collection[Path]) -> None:
        self.match_counts = Counter(dict.fromkeys(patterns, 0))
        """The number of files that each pattern matches."""
        self.source_counts: Counter[str] = Counter()
        self.directory_errors: dict[str, OSError] = {}
        self._excluded_inodes = {get_signature(path.stat()).inode for path in excluded_directories}
        self._directories: dict[str, _Directory] = {}
        """By path, which ends with a separator unless it is empty."""
        self._roles: dict[str, FileRole] = {}
        self._files: dict[str, DiscoveredFile] = {}
        self._paths_by_inode: dict[Inode, list[str]] = {}
        self._file_polls, self._directory_polls = PollSet(), PollSet()
        self._listing_sweep: deque[str] = deque()
        self._listing_credit = 0
        self._due_directories: deque[str] = deque()
        self._changed_inodes: set[Inode] = set()
        rules = list(map(parse_pattern, patterns))
        self._roots = {rule.root for rule in rules}
        for rule in rules:
            self._add_rule(rule.root, rule)

    def get_file(self, inode: Inode) -> DiscoveredFile | None:
        """Return the file at `inode`, under a path that a pattern matches if it has one."""
        files = (self._files[path] for path in self._paths_by_inode.get(inode, ()))
        return max(files, key=lambda file: bool(file.role.patterns), default=None)

    def scan(self) -> set[Inode]:
        """Return the inodes whose files were added, modified, renamed or removed."""
        self._sweep_listings()
        self._due_directories += {*self._roots, *self._directory_polls.select_paths()}
        paths = self._file_polls.select_paths()
        changed_files: list[DiscoveredFile] = []
        while self._due_directories:
            while self._due_directories:
                paths += self._refresh_directory(self._due_directories.popleft())
            changed_files += filter(None, map(self._refresh_file, dict.fromkeys(paths)))
            paths = []
        for file in sorted(changed_files, key=lambda file: file.signature.modified_time_ns):
            self._file_polls.mark_changed(file.path)
        changed_inodes, self._changed_inodes = self._changed_inodes, set()
        return changed_inodes

    def _add_rule(self, path: str, rule: NameRule) -> None:
        directory = self._directories.setdefault(path, _Directory())
        if rule not in directory.rules:
            directory.rules.append(rule)
            directory.signature = None
            directory.inode_numbers = dict.fromkeys(directory.inode_numbers, -1)
            self._directory_polls.mark_changed(path)
            self._due_directories.append(path)
            if rule.parts[0] == ANY_DIRECTORIES:
                self._add_rule(path, rule.descend())

    def _sweep_listings(self) -> None:
        """Schedule the listing of the next directories in turn, within the budget of one scan."""
        self._listing_credit = min(self._listing_credit, 0) + SWEPT_ENTRIES_PER_SCAN
        self._listing_sweep = self._listing_sweep or deque(self._directories)
        while self._listing_credit > 0 and self._listing_sweep:
            if directory := self._directories.get(path := self._listing_sweep.popleft()):
                self._listing_credit -= len(directory.inode_numbers) + 10
                directory.signature = None
                self._due_directories.append(path)

    def _refresh_directory(self, path: str) -> list[str]:
        """List the directory `path` if it may have changed. Return the file paths to check."""
        if not (directory := self._directories.get(path)):
            return []
        inode_numbers = {rule.parts[0]: 0 for rule in directory.rules if rule.is_literal}
        try:
            signature = get_signature(os.stat(path or os.curdir))  # noqa: PTH116
            if signature == directory.signature:
                return []
            is_settled = abs(time.time() - signature.modified_time) > TIMESTAMP_RESOLUTION_S
            directory.signature = signature if is_settled else None
            if signature.inode not in self._excluded_inodes or path in self._roots:
                with os.scandir(path or os.curdir) as entries:
                    inode_numbers |= {entry.name: entry.inode() for entry in entries}
            self.directory_errors.pop(path, None)
        except FileNotFoundError, NotADirectoryError:
            directory.signature = None
            self.directory_errors.pop(path, None)
            if path not in self._roots:
                return self._remove_directory(path)
        except OSError as error:
            directory.signature = None
            if not all(rule.is_literal for rule in directory.rules):
                self.directory_errors[path] = error
            inode_numbers |= directory.inode_numbers
        previous, directory.inode_numbers = directory.inode_numbers, inode_numbers
        if previous == inode_numbers:
            return []
        self._directory_polls.mark_changed(path)
        paths = self._remove_entries(path, previous.keys() - inode_numbers.keys())
        for name, inode_number in inode_numbers.items():
            if previous.get(name) != inode_number and self._add_entry(path, name):
                paths.append(path + name)
        return paths

    def _remove_directory(self, path: str) -> list[str]:
        self._directory_polls.discard(path)
        return self._remove_entries(path, self._directories.pop(path).inode_numbers)

    def _remove_entries(self, directory_path: str, names: Collection[str]) -> list[str]:
        paths = [directory_path + name for name in names]
        self._due_directories += (p + os.sep for p in paths if p + os.sep in self._directories)
        return [path for path in paths if self._roles.pop(path, None)]

    def _add_entry(self, directory_path: str, name: str) -> bool:
        """Apply the rules of a directory to its entry `name`. Return whether it may be a log."""
        path, directory = directory_path + name, self._directories[directory_path]
        for rule in directory.rules:
            if len(rule.parts) > 1 and rule.matches_name(name) and os.path.isdir(path):  # noqa: PTH112
                if rule.parts[0] != ANY_DIRECTORIES:
                    self._add_rule(path + os.sep, rule.descend())
                elif not Path(path).is_symlink():
                    self._add_rule(path + os.sep, rule)
        if not (role := _determine_role(directory_path, name, directory)):
            return False
        self._roles[path] = role
        self._file_polls.mark_changed(path)
        if role.patterns and os.path.islink(path):  # noqa: PTH114
            target = Path(os.path.realpath(path))
            rule = NameRule("", "", (target.name,), is_literal=True, link_source=role.source)
            self._add_rule(f"{target.parent}{os.sep}", rule)
        return True

    def _refresh_file(self, path: str) -> DiscoveredFile | None:
        """Update the index with the file at `path`, and return it if it is new or has changed."""
        file, previous = None, self._files.get(path)
        if role := self._roles.get(path):
            try:
                status = os.stat(path)  # noqa: PTH116
            except FileNotFoundError:
                pass
            except OSError:
                return None
            else:
                if stat.S_ISREG(status.st_mode):
                    file = DiscoveredFile(path, get_signature(status), role)
        else:
            self._file_polls.discard(path)
        if file == previous:
            return None
        if previous:
            self._count_file(self._files.pop(path), -1)
            self._paths_by_inode[inode := previous.signature.inode].remove(path)
            if not self._paths_by_inode[inode]:
                del self._paths_by_inode[inode]
        if file:
            self._files[path] = file
            self._count_file(file, 1)
            self._paths_by_inode.setdefault(file.signature.inode, []).append(path)
        return file

    def _count_file(self, file: DiscoveredFile, increment: int) -> None:
        self._changed_inodes.add(file.signature.inode)
        for pattern in file.role.patterns:
            self.match_counts[pattern] += increment
        self.source_counts[file.role.source] += increment
        if not self.source_counts[file.role.source]:
            del self.source_counts[file.role.source]


def _determine_role(directory_path: str, name: str, directory: _Directory) -> FileRole | None:
    """Return the role of the entry `name`, or `None` if no rule matches it or its original name."""
    rules = [rule for rule in directory.rules if len(rule.parts) == 1]
    matching = [rule for rule in rules if rule.matches_name(name)]
    patterns = tuple(dict.fromkeys(rule.pattern for rule in matching if not rule.link_source))
    for original in _iter_plausible_originals(name, directory, is_matched=bool(matching)):
        if rule := next((rule for rule in rules if rule.matches_name(original)), None):
            return FileRole(_get_source(directory_path + original, rule), patterns, True)
    if not matching:
        return None
    return FileRole(_get_source(directory_path + name, matching[0]), patterns, False)


def _iter_plausible_originals(name: str, directory: _Directory, is_matched: bool) -> Iterator[str]:
    """Yield the names from which `name` may have been rotated.

    A file that a pattern matches by itself is a rotation only of a log that exists.
    """
    for original in list_original_names(name):
        if not is_matched or original in directory.inode_numbers:
            yield original


def _get_source(path: str, rule: NameRule) -> str:
    if rule.is_literal:
        return rule.link_source or path
    return derive_source_name(rule.root, path.removeprefix(rule.root))
