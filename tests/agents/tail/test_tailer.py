import gzip
import os
import random
import shutil
import time
from collections import Counter
from functools import partial
from zipfile import ZipFile

import pytest

from agents.tail import catalog
from agents.tail.tailer import Tailer
from schemas.times import DAY
from stream.parsing.enrichment.hasher import KeyedHasher
from tests.support.state_store import InMemoryStateStore

HEADER = b"#Fields: date time cs-uri-stem\n"


class TailerHarness:
    """A tailer with a store. Only the lines of a saved checkpoint survive a kill."""

    def __init__(self, *patterns):
        self.patterns = patterns
        self._create_tailer = lambda: Tailer(list(map(str, self.patterns)), KeyedHasher(b"key"))
        self.tailer, self._store = self._create_tailer(), InMemoryStateStore()
        self.lines, self._saved_line_count = [], 0
        self.clock_offset_s = 0

    def scan_and_read(self, size=1 << 20):
        self.tailer.scan_files(time.time() + self.clock_offset_s)
        unread = self.tailer.get_unread_keys()
        for key in unread:
            self.lines += self.tailer.read(key, size).splitlines()
        return bool(unread)

    def read_all(self):
        while self.scan_and_read():
            pass
        return Counter(text for text in self.lines if not text.startswith(b"#"))

    def write_checkpoint(self):
        self._store.checkpoint(self.tailer)
        self._saved_line_count = len(self.lines)

    def kill_and_restore(self):
        self.tailer.close()
        self.tailer = self._create_tailer()
        self.tailer.restore([(*key, value) for key, value in self._store.entries.items()])
        del self.lines[self._saved_line_count :]


class RotatingLogWriter:
    """Writes numbered lines to ``access.log``, and rotates it as logrotate would."""

    def __init__(self, directory, header=b"", rotated_name="access.log.{}"):
        self.log, self._header, self._rotated_name = directory / "access.log", header, rotated_name
        self.written, self._unwritten, self._rotation_count = Counter(), b"", 0
        self.reopen_log()

    def reopen_log(self):
        self._file = self.log.open("ab", buffering=0)
        self._file.write(self._header)

    def write_lines(self, count=3, partial_line=False):
        lines = [
            b"line %d %s" % (len(self.written) + n, b"x" * (n * 97 % 400)) for n in range(count)
        ]
        self.written.update(lines)
        data = self._unwritten + b"".join(text + b"\n" for text in lines)
        split_offset = len(data) - 4 * (partial_line and count > 0)
        self._file.write(data[:split_offset])
        self._unwritten = data[split_offset:]

    def _prepare_rotation(self):
        self.write_lines(0)
        self._rotation_count += 1
        return self.log.with_name(self._rotated_name.format(self._rotation_count))

    def rotate_by_rename(self, interleave=bool):
        self.log.rename(self._prepare_rotation())
        self.log.touch()
        interleave()
        self.write_lines(2)
        self._file.close()
        self.reopen_log()

    def rotate_by_copytruncate(self, interleave=bool):
        shutil.copy(self.log, self._prepare_rotation())
        interleave()
        self._file.truncate(0)
        self._file.write(self._header)

    def deliver_file(self, interleave=bool):
        """Download a compressed file of a series, whose names are not in order of time."""
        lines = [b"delivered %d %d" % (len(self.written), n) for n in range(len(self.written) % 9)]
        self.written.update(lines)
        path = self.log.parent / "cdn" / f"{len(self.written) * 7919 % 10_007}.gz"
        if lines and not path.exists():
            path.parent.mkdir(exist_ok=True)
            compressed = gzip.compress(self._header + b"\n".join(lines))
            for size in (len(compressed) // 2, None):
                path.write_bytes(compressed[:size])
                interleave()

    def compress_rotated(self, interleave=bool):
        for path in list(self.log.parent.glob(self._rotated_name.format("*[0-9]"))):
            compressed = gzip.compress(path.read_bytes())
            path.with_name(f"{path.name}.gz").write_bytes(compressed[: len(compressed) // 2])
            interleave()
            path.with_name(f"{path.name}.gz").write_bytes(compressed)
            interleave()
            path.unlink()


@pytest.mark.parametrize("seed", range(120))
def test_every_line_is_read_once_through_random_writes_rotations_and_kills(
    tmp_path, seed, monkeypatch
):
    """The clock also jumps both ways, files arrive late, and a restart changes the patterns."""
    rng = random.Random(seed)
    monkeypatch.setattr("agents.tail.tailer.MAX_OPEN_FILES", rng.choice([2, 128]))
    rotated_name = rng.choice(["access.log.{}", "access.{}.log"])
    server = RotatingLogWriter(tmp_path, HEADER * (seed % 2), rotated_name)
    series = tmp_path / "cdn" / "*.gz"
    pattern_sets = [(server.log, series), (tmp_path / "access*", series), (tmp_path,)]
    harness = TailerHarness(*rng.choice(pattern_sets))
    harness.scan_and_read()
    harness.write_checkpoint()

    def run_tailer_actions():
        for _ in range(rng.randrange(3)):
            harness.clock_offset_s = rng.choice([0, 0, 10_000, -10_000, 20 * DAY])
            harness.patterns = rng.choice(pattern_sets)
            read = lambda: harness.scan_and_read(rng.choice([50, 700, 1 << 20]))  # noqa: E731
            rng.choice([read, read, read, harness.write_checkpoint, harness.kill_and_restore])()

    for _ in range(30):
        if rng.random() < 0.6:
            server.write_lines(rng.choice([1, 2, 40]), partial_line=rng.random() < 0.3)
        else:
            rng.choice(
                [
                    server.rotate_by_rename,
                    server.rotate_by_copytruncate,
                    server.compress_rotated,
                    server.deliver_file,
                ]
            )(run_tailer_actions)
        run_tailer_actions()
    server.write_lines()
    harness.clock_offset_s = 10_000
    harness.read_all()
    assert harness.read_all() == server.written
    assert not harness.tailer.get_status().gap_count


@pytest.fixture
def server(tmp_path):
    return RotatingLogWriter(tmp_path)


def test_a_file_that_is_emptied_and_regrown_between_polls_is_read_anew(server):
    harness = TailerHarness(server.log)
    server.write_lines()
    harness.read_all()
    server.log.write_bytes(b"")
    server.write_lines(30)
    assert harness.read_all() == server.written


def test_files_rotated_before_the_first_run_are_skipped_even_once_compressed(server):
    server.write_lines()
    server.rotate_by_rename()
    old = server.written.copy()
    harness = TailerHarness(server.log)
    server.write_lines()
    harness.read_all()
    server.compress_rotated()
    assert harness.read_all() == server.written - old


def test_two_servers_whose_logs_begin_alike_are_both_read(tmp_path):
    (tmp_path / "a.log").write_bytes(b"health check\n" + b"a\n" * 50)
    (tmp_path / "b.log").write_bytes(b"health check\nb\n")
    assert TailerHarness(tmp_path / "*.log").read_all() == {b"health check": 2, b"a": 50, b"b": 1}


def test_a_glob_finds_a_log_that_was_rotated_and_not_yet_made_again(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "old.log.1").write_bytes(b"before the first run\n")
    (log := tmp_path / "site" / "a.log").write_bytes(b"one\n")
    harness = TailerHarness(tmp_path / "*" / "*.log")
    harness.read_all()
    harness.write_checkpoint()
    harness.kill_and_restore()
    log.write_bytes(b"one\ntwo\n")
    log.rename(f"{log}.1")
    for name in ("a.log.bak", "a.login.1"):
        log.with_name(name).write_bytes(b"no rotation of a log\n")
    assert harness.read_all() == {b"one": 1, b"two": 1}


def test_a_symlink_that_moves_to_a_new_file_is_followed(tmp_path):
    link, harness = tmp_path / "current", TailerHarness(tmp_path / "current")
    for day in ("monday", "tuesday"):
        (tmp_path / day).write_text(f"{day}\n")
        link.unlink(missing_ok=True)
        link.symlink_to(day)
        harness.read_all()
    assert harness.read_all() == {b"monday": 1, b"tuesday": 1}


def test_a_file_that_is_unreadable_for_a_while_is_reported_and_then_read(server, monkeypatch):
    def deny_access(*_):
        raise PermissionError(13, "Permission denied")

    harness = TailerHarness(server.log)
    server.write_lines()
    with monkeypatch.context() as patch:
        patch.setattr("agents.tail.catalog.open_input", deny_access)
        assert not harness.read_all()
        assert "Permission denied" in harness.tailer.file_errors[str(server.log)]
    assert harness.read_all() == server.written
    assert not harness.tailer.file_errors


def test_an_overlong_line_does_not_shift_the_position(server):
    harness = TailerHarness(server.log)
    server.log.write_bytes(b"first\n" + b"y" * 300_000 + b"\n")
    while harness.scan_and_read(70_000):
        harness.write_checkpoint()
        if len(harness.lines) == 2:
            harness.kill_and_restore()
    server.write_lines()
    assert harness.read_all().total() == 5


def test_a_rotated_file_that_was_skipped_is_read_once_a_pattern_matches_it(server):
    server.write_lines()
    server.rotate_by_rename()
    server.write_lines()
    harness = TailerHarness(server.log)
    harness.read_all()
    harness.write_checkpoint()
    harness.patterns = [f"{server.log}*"]
    harness.kill_and_restore()
    assert harness.read_all() == server.written


@pytest.mark.parametrize(
    "rotated_name", ["access.{}.log", "access-2024013{}.log", "access-2024-01-0{}T10-00-00.000.log"]
)
def test_rotations_that_keep_the_extension_are_found_after_downtime(tmp_path, rotated_name):
    server = RotatingLogWriter(tmp_path, rotated_name=rotated_name)
    server.write_lines()
    harness = TailerHarness(server.log)
    harness.read_all()
    harness.write_checkpoint()
    for _ in range(2):
        server.rotate_by_rename()
        server.write_lines()
    (oldest := tmp_path / rotated_name.format(1)).with_name(f"{oldest.name}.gz").write_bytes(
        gzip.compress(oldest.read_bytes())
    )
    oldest.unlink()
    (tmp_path / "access-8080.log").write_bytes(b"another server\n")
    harness.kill_and_restore()
    assert harness.read_all() == server.written


@pytest.mark.parametrize(
    ("is_down", "is_still_watched", "expected_count"),
    [(True, True, 1), (False, True, 0), (True, False, 0)],
)
def test_a_log_that_is_deleted_during_downtime_is_a_gap(
    server, is_down, is_still_watched, expected_count
):
    server.write_lines()
    harness = TailerHarness(server.log)
    harness.read_all()
    harness.write_checkpoint()
    server.rotate_by_rename()
    server.log.with_name("access.log.1").unlink()
    server.write_lines()
    harness.patterns = [server.log if is_still_watched else server.log.with_name("other.log")]
    for _ in range(2):
        if is_down:
            harness.kill_and_restore()
        harness.clock_offset_s = 10_000
        for _ in range(3):
            harness.read_all()
        harness.write_checkpoint()
    status = harness.tailer.get_status()
    assert status.gap_count == expected_count
    assert [notice.kind for notice in status.notices].count("gap") == expected_count


def test_a_series_needs_few_descriptors_and_no_final_line_feeds(tmp_path, monkeypatch):
    monkeypatch.setattr("agents.tail.tailer.MAX_OPEN_FILES", 4)
    for n in range(30):
        (tmp_path / f"part-{n:05}.json").write_bytes(b"a%d\n" % n * (n % 2) + b"b%d" % n)
    harness = TailerHarness(tmp_path)
    harness.scan_and_read()
    assert len(harness.tailer.followers) == 4
    assert len(harness.lines) == 15, "a file that was just written may still grow"
    harness.clock_offset_s = 100
    assert harness.read_all().total() == len(set(harness.lines)) == 45
    assert not harness.tailer.followers


def test_the_cost_of_a_file_does_not_grow_with_their_number(tmp_path, monkeypatch):
    calls = Counter()

    def call_and_count(function, *arguments, **options):
        calls[function.__name__] += 1
        return function(*arguments, **options)

    for module, name in ((os, "stat"), (os, "scandir"), (catalog, "open_input")):
        monkeypatch.setattr(module, name, partial(call_and_count, getattr(module, name)))
    for n in range(600):
        (tmp_path / f"{n}.gz").write_bytes(gzip.compress(HEADER + b"line %d\n" % n))
    os.utime(tmp_path, (0, 0))
    harness = TailerHarness(tmp_path)
    assert harness.read_all().total() == calls["open_input"] == 600
    calls.clear()
    for _ in range(4):
        assert not harness.scan_and_read()
    assert calls["stat"] < 4 * 140
    assert calls["scandir"] <= 1
    with (tmp_path / "0.gz").open("ab") as file:
        file.write(gzip.compress(b"appended\n"))
    for _ in range(10):
        harness.scan_and_read()
    assert harness.lines[-1] == b"appended"


def test_a_log_is_not_taken_for_a_copy_of_one_that_has_only_its_header(tmp_path):
    (tmp_path / "a.log").write_bytes(HEADER)
    (tmp_path / "b.log").write_bytes(HEADER + b"b\n")
    assert TailerHarness(tmp_path).read_all() == {b"b": 1}


def test_a_zip_archive_is_reported(tmp_path):
    with ZipFile(tmp_path / "logs.zip", "w") as archive:
        archive.writestr("access.log", "line\n")
    harness = TailerHarness(tmp_path)
    assert not harness.read_all()
    (notice,) = harness.tailer.get_status().notices
    assert "is a zip archive" in notice.text
