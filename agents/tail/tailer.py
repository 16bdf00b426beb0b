"""Follows the logs in a changing set of files, so that each line is read exactly once.

A log with unread lines is open, or waits to be: at most `MAX_OPEN_FILES` are open. Lines are lost
only if no file holds them when they are read. If that may have happened, a gap is reported.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path

from msgspec import Struct

from agents.files import STANDARD_INPUT, CorruptFileError, open_input
from agents.tail import notices
from agents.tail.catalog import LogCatalog
from agents.tail.discovery import DiscoveredFile, FileIndex, Inode
from agents.tail.fingerprint_index import INDEXED_FINGERPRINT_COUNT
from agents.tail.follower import FileFollower, FileTruncatedError
from agents.tail.patterns import parse_pattern
from agents.tail.position import DigestFunction, TailPosition
from agents.tail.standard_input import StandardInputFollower
from schemas.input_status import MAX_NOTICES, Notice, NoticeKind, TailStatus
from schemas.times import HOUR, MINUTE, WEEK
from stream.core.stage import Stage
from stream.core.state import Table

MAX_OPEN_FILES = 128
IDLE_TIMEOUT_S = HOUR
COMPLETION_TIMEOUT_S = MINUTE
"""A removed file, or one of a series, is taken to be complete this long after its last write."""
NOTICE_DELAY_S = 5
"""A file may be missing or cut short for this long during a rotation or a download."""
GAP_NOTICE_DURATION_S = WEEK


class TailerProgress(Struct, forbid_unknown_fields=True):
    has_scanned: bool = False
    """Whether any run has scanned. Rotated files found before that are skipped."""
    last_key: int = 0
    has_read_standard_input: bool = False
    gap_count: int = 0
    gaps: list[tuple[int, Notice]] = []
    """The latest gaps, with the times at which they were found."""


class Tailer(Stage):
    """Follows the files that match `patterns`. Each log has a key that survives renames."""

    def __init__(
        self,
        patterns: Sequence[str],
        digest: DigestFunction,
        excluded_directories: Collection[Path] = (),
    ) -> None:
        super().__init__()
        self.positions: Table[int, TailPosition] = self.declare_table("positions", TailPosition)
        self._progress = self.declare_value("progress", TailerProgress())
        self.followers: dict[int, FileFollower | StandardInputFollower] = {}
        self.waiting_files: dict[int, DiscoveredFile] = {}
        """The file of each log that has unread lines but is not open."""
        self.newly_waiting_keys: list[int] = []
        """The keys that were added to `waiting_files`. The caller clears it."""
        self.file_errors: dict[str, str] = {}
        """The error message of each path that currently cannot be read."""
        self.standard_input = StandardInputFollower() if STANDARD_INPUT in patterns else None
        self.has_unskipped_logs = False
        """Whether a log that an earlier scan skipped is now matched by a pattern."""
        self.completion_timeout_s: float = COMPLETION_TIMEOUT_S
        self.needs_scan = False
        """Whether another file may hold the continuation of a log that was closed."""
        self._digest = digest
        self._index = FileIndex([p for p in patterns if p != STANDARD_INPUT], excluded_directories)
        self._catalog = LogCatalog(self.positions, self._index, digest)
        self._unidentified_inodes: set[Inode] = set()
        self._error_paths: dict[Inode, str] = {}
        self._removal_candidates: dict[int, bool] = {}
        """The logs that lost their file, and whether that happened before this run."""
        self._notice_times: dict[Notice, float] = {}
        self._scan_time: float | None = None

    def scan_files(self, now: float) -> list[int]:
        """Detect new, moved and rotated files. Return the keys of the logs that were evicted."""
        is_first_scan, self._scan_time = self._scan_time is None, now
        changed_inodes = self._index.scan()
        if is_first_scan:
            self._catalog.load_positions()
            self._open_standard_input()
        earlier_candidates = list(self._removal_candidates)
        self._close_idle_followers(now)
        inodes, self._unidentified_inodes = changed_inodes | self._unidentified_inodes, set()
        for inode in inodes:
            if not self._index.get_file(inode):
                self._clear_error(inode)
                self._release_inode(inode)
        inodes, self._unidentified_inodes = inodes | self._unidentified_inodes, set()
        self.needs_scan = False
        files = filter(None, map(self._index.get_file, inodes))
        for file in sorted(files, key=lambda file: (file.role.is_rotated, file.path)):
            self._examine_file(file)
        if is_first_scan:
            removed = (k for k in self._catalog.removed_keys if not self.positions[k].removed_time)
            self._removal_candidates = dict.fromkeys(removed, True)
        # A file that is renamed during a scan is missing from that scan only.
        self._confirm_removals(earlier_candidates, now)
        if not self._progress.value.has_scanned:
            self._progress.edit().has_scanned = True
        self._notice_times = {
            notice: self._notice_times.get(notice, now - NOTICE_DELAY_S * is_first_scan)
            for notice in self._iter_conditions()
        }
        return self._catalog.evict_logs(now)

    @property
    def is_caught_up(self) -> bool:
        """Whether no log waits, and the last read of each open one reached its end."""
        return not self.waiting_files and all(f.is_caught_up for f in self.followers.values())

    @property
    def is_awaiting_input(self) -> bool:
        """Whether standard input is followed, and is still open."""
        return bool(self.standard_input and not self.standard_input.has_ended)

    @property
    def has_input_ended(self) -> bool:
        """Whether standard input is the only log, and has ended."""
        return bool(self.standard_input) and not (
            self.is_awaiting_input or self._index.match_counts
        )

    @property
    def has_scanned(self) -> bool:
        return self._progress.value.has_scanned

    @property
    def last_key(self) -> int:
        return self._progress.value.last_key

    def get_unread_keys(self) -> list[int]:
        open_keys = (key for key, follower in self.followers.items() if follower.has_unread_data())
        return [*open_keys, *self.waiting_files]

    def get_status(self) -> TailStatus:
        """Return the notices as of the last scan, and the bytes on disk that are unread."""
        now, progress = self._scan_time or 0, self._progress.value
        current = [n for n, since in self._notice_times.items() if now - since >= NOTICE_DELAY_S]
        current += (notice for time, notice in progress.gaps if now - time < GAP_NOTICE_DURATION_S)
        backlog_bytes = sum(follower.unread_bytes for follower in self.followers.values()) + sum(
            max(file.signature.size - self.positions[key].offset, 0)
            for key, file in self.waiting_files.items()
        )
        return TailStatus(current, backlog_bytes, progress.gap_count)

    def open_log(self, key: int) -> FileFollower | StandardInputFollower | None:
        """Return the follower of log `key`, opening it if it waits, or `None` if that fails."""
        if file := self.waiting_files.pop(key, None):
            if len(self.followers) >= MAX_OPEN_FILES:
                self._close_least_needed_follower()
            try:
                self.followers[key] = FileFollower(file, self.positions[key], self._digest)
            except FileTruncatedError:
                self._unidentified_inodes.add(file.signature.inode)
                self.needs_scan = True
            except (CorruptFileError, OSError) as error:
                self._record_error(file.path, file.signature.inode, error)
        return self.followers.get(key)

    def read_head(self, key: int, size: int) -> bytes:
        """Return the first `size` bytes of the file of log `key`, or none if that fails."""
        holder = self.waiting_files.get(key) or self.followers[key]
        if holder is self.standard_input:
            return b""
        try:
            with open_input(holder.path) as reader:
                return reader.read(size)
        except CorruptFileError, OSError:
            return b""

    def read(self, key: int, size: int) -> bytes:
        """Return the complete lines in the next `size` bytes of log `key`.

        The log is closed if its file was truncated or cannot be read, or is complete and has ended.
        """
        if not isinstance(follower := self.open_log(key), FileFollower):
            return follower.read(size) if follower else b""
        position, inode = follower.position, follower.signature.inode
        self.positions.mark_dirty(key)
        fingerprint_count, was_caught_up = len(position.fingerprints), position.is_caught_up
        is_complete = follower.is_compressed or self._is_complete(follower.file)
        try:
            lines = follower.read(size, is_complete=is_complete)
        except (FileTruncatedError, CorruptFileError, OSError) as error:
            self._close_follower(key)
            if isinstance(error, FileTruncatedError):
                self._unidentified_inodes.add(inode)
                self.needs_scan = True
            else:
                self._record_error(follower.path, inode, error)
            return b""
        if len(position.fingerprints) > fingerprint_count or position.is_caught_up > was_caught_up:
            self._catalog.update_fingerprints(key)
            self._reexamine_copies(key)  # A new fingerprint or the size may distinguish one.
        if is_complete and position.is_caught_up:
            del position.fingerprints[INDEXED_FINGERPRINT_COUNT:]
            self._close_follower(key)
        return lines

    def rewind_logs(self) -> bool:
        """If every line read so far is still in a file, restart all logs and return `True`."""
        is_lost = any(not self.positions[key].is_skipped for key in self._catalog.removed_keys)
        if is_lost or self.file_errors or self._progress.value.has_read_standard_input:
            return False
        self.close()
        for inode, key in self._catalog.key_by_inode.items():
            if not (position := self.positions[key]).is_skipped:
                position.offset, position.digest, position.is_caught_up = 0, 0, False
                self.positions.mark_dirty(key)
                self._unidentified_inodes.add(inode)
        return True

    def close(self) -> None:
        for key in list(self.followers):
            self._close_follower(key)

    def _open_standard_input(self) -> None:
        if self.standard_input:
            self._progress.edit().has_read_standard_input = True
            self.followers[self._create_key()] = self.standard_input

    def _create_key(self) -> int:
        self._progress.edit().last_key += 1
        return self.last_key

    def _is_complete(self, file: DiscoveredFile) -> bool:
        age_s = (self._scan_time or 0) - file.signature.modified_time
        return file.role.is_series and age_s >= self.completion_timeout_s

    def _examine_file(self, file: DiscoveredFile) -> None:
        """Identify `file`, unless it is open or has only been renamed."""
        inode = file.signature.inode
        if (key := self._catalog.key_by_inode.get(inode)) is not None:
            position = self.positions[key]
            if isinstance(follower := self.followers.get(key), FileFollower):
                follower.file = file
                return self._update_role(key, file)
            is_finished = not file.role.patterns if position.is_skipped else position.is_caught_up
            if is_finished and position.signature == file.signature:
                return self._update_role(key, file)
            self.waiting_files.pop(key, None)
        self._clear_error(inode)
        try:
            return self._identify_file(file)
        except (CorruptFileError, OSError) as error:
            return self._record_error(file.path, inode, error)

    def _identify_file(self, file: DiscoveredFile) -> None:
        """Resume the known log that `file` holds, ignore it if it is a copy, or add a new log."""
        inode = file.signature.inode
        start = self._catalog.fingerprint_file(file, is_complete=self._is_complete(file))
        match = start and self._catalog.find_log(file, start, self._get_max_copy_size)
        if not match or match != (self._catalog.key_by_inode.get(inode), False):
            self._release_inode(inode)
        if not start:
            if file.role.is_series and file.signature.size:
                self._unidentified_inodes.add(inode)
        elif not match:
            start.is_skipped = not (file.role.patterns or self.has_scanned)
            self._follow_log(self._create_key(), start, file)
        elif match[1]:
            self._catalog.copy_inodes[match[0]].add(inode)
        else:
            position = self.positions[match[0]]
            if position.is_skipped and file.role.patterns:
                position.is_skipped, self.has_unskipped_logs = False, True
            self._follow_log(match[0], position, file)

    def _get_max_copy_size(self, key: int) -> float | None:
        """A copy is never longer than its original, unless that has just been truncated."""
        if not isinstance(follower := self.followers.get(key), FileFollower):
            return math.inf if key in self.waiting_files else None
        is_size_unreliable = follower.has_unread_data() or follower.is_compressed
        return math.inf if is_size_unreliable else follower.signature.size

    def _follow_log(self, key: int, position: TailPosition, file: DiscoveredFile) -> None:
        self._catalog.assign_file(key, position, file)
        self._update_role(key, file)
        if position.is_skipped:
            return
        self.waiting_files[key] = file
        self.newly_waiting_keys.append(key)
        if not file.role.is_series and len(self.followers) < MAX_OPEN_FILES // 2:
            self.open_log(key)  # An open file stays readable if it is deleted.

    def _update_role(self, key: int, file: DiscoveredFile) -> None:
        position, role = self.positions[key], file.role
        is_current = not (role.is_rotated or role.is_series)
        if (position.source, position.is_current) != (role.source, is_current):
            position.source, position.is_current = role.source, is_current
            self.positions.mark_dirty(key)

    def _release_inode(self, inode: Inode) -> None:
        if (key := self._catalog.release_inode(inode)) is not None:
            self.waiting_files.pop(key, None)
            self._removal_candidates[key] = False
            self._reexamine_copies(key)

    def _confirm_removals(self, keys: list[int], now: float) -> None:
        """Mark those logs of `keys` that still have no file as removed, and report any gap."""
        for key in keys:
            if key in self.followers:
                continue
            was_unobserved = self._removal_candidates.pop(key)
            if key not in self._catalog.removed_keys:
                continue
            position = self.positions[key]
            position.removed_time = int(now)
            self.positions.mark_dirty(key)
            may_have_unread = not position.is_caught_up or (was_unobserved and position.is_current)
            is_accounted_for = position.is_skipped or self._catalog.copy_inodes.get(key)
            if may_have_unread and not is_accounted_for and self._is_source_watched(position):
                progress, notice = self._progress.edit(), notices.build_gap_notice(position)
                progress.gap_count += 1
                progress.gaps = [*progress.gaps[-2:], (int(now), notice)]

    def _is_source_watched(self, position: TailPosition) -> bool:
        index = self._index
        return position.source in index.source_counts or position.source in index.match_counts

    def _reexamine_copies(self, key: int) -> None:
        if inodes := self._catalog.copy_inodes.pop(key, None):
            self._unidentified_inodes |= inodes
            self.needs_scan = True

    def _close_follower(self, key: int) -> None:
        (follower := self.followers.pop(key)).close()
        self._reexamine_copies(key)  # One of them may now be the only file that holds the log.
        if isinstance(follower, FileFollower) and follower.signature != follower.position.signature:
            self._unidentified_inodes.add(follower.signature.inode)

    def _close_idle_followers(self, now: float) -> None:
        for key, follower in list(self.followers.items()):
            if not isinstance(follower, FileFollower) or follower.has_unread_data():
                continue
            is_removed = not self._index.get_file(follower.signature.inode)
            timeout_s = COMPLETION_TIMEOUT_S if is_removed else IDLE_TIMEOUT_S
            if self._is_complete(follower.file):
                follower.position.is_caught_up = False  # The next read ends and closes it.
            elif now - follower.changed_time > timeout_s:
                self._close_follower(key)

    def _close_least_needed_follower(self) -> None:
        """Close the log that has been idle for longest, or else make an unread one wait."""
        candidates = {k: f for k, f in self.followers.items() if isinstance(f, FileFollower)}
        key, follower = min(
            candidates.items(),
            key=lambda item: (
                item[0] in self._catalog.removed_keys,
                not item[1].is_caught_up,
                item[1].modified_time,
            ),
        )
        if follower.has_partial_line and follower.file.role.is_series:
            follower.position.is_caught_up = False
        if follower.has_unread_data():
            self._unidentified_inodes.add(follower.signature.inode)
            self.needs_scan |= not follower.has_partial_line
        self._close_follower(key)

    def _record_error(self, path: str, inode: Inode, error: Exception) -> None:
        """Record `error`. Corrupt content is retried when it changes, and others at every scan."""
        if isinstance(error, OSError):
            self._unidentified_inodes.add(inode)
        if not isinstance(error, FileNotFoundError):
            self._error_paths[inode] = path
            self.file_errors[path] = notices.describe_error(path, error)

    def _clear_error(self, inode: Inode) -> None:
        self.file_errors.pop(self._error_paths.pop(inode, ""), None)

    def _iter_conditions(self) -> Iterator[Notice]:
        for pattern, match_count in self._index.match_counts.items():
            if not match_count:
                is_literal = parse_pattern(pattern).is_literal
                yield notices.build_missing_notice(pattern, is_literal=is_literal)
        for path, error in islice(self._index.directory_errors.items(), MAX_NOTICES):
            yield Notice(NoticeKind.UNREADABLE, path, notices.describe_error(path, error))
        for path, reason in islice(self.file_errors.items(), MAX_NOTICES):
            yield Notice(NoticeKind.UNREADABLE, path, f"{reason}; trying again when it changes")
        if self.standard_input and not (self.is_awaiting_input or self.has_input_ended):
            yield notices.STANDARD_INPUT_ENDED
