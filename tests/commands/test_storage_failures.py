"""A full disk or a corrupt state file gives one clear message, and loses nothing."""

import json
import os
import random
import resource
import shutil
import sqlite3
from contextlib import closing, contextmanager

import pytest

from agents.state import database
from agents.state.store import open_store
from agents.watch import driver
from clicksift.cli import app
from schemas.errors import UserError
from tests.support.commands import run_clicksift
from tests.support.traffic import simulate_log

LOG = simulate_log(hours=3)
FIRST_HALF = LOG[: LOG.index(b"\n", len(LOG) // 2) + 1]
WATCH, EXPORT = "watch access.log --state state --once", "export --state state --out out"
ANALYZE = "analyze access.log --out out"
PAGE_BYTES = 4096


def run_command(command):
    """Run in this process. `main` would print a `UserError` as one line."""
    app(command.split(), standalone_mode=False)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("half")
    (directory / "access.log").write_bytes(FIRST_HALF)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        run_command(WATCH)
        run_command(EXPORT)
    return directory


@pytest.fixture
def work_directory(template_directory, tmp_path, monkeypatch):
    """The current directory, with half of the log, its state and its export."""
    monkeypatch.chdir(shutil.copytree(template_directory, tmp_path / "copy"))
    return tmp_path / "copy"


@contextmanager
def limit_file_size(max_bytes):
    old_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, old_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, old_limits)


def test_watch_stops_at_a_full_disk_and_later_resumes(work_directory, monkeypatch):
    monkeypatch.setattr(driver, "MIN_CHECKPOINT_INTERVAL_S", 0)
    before = read_files(work_directory / "out")
    (work_directory / "access.log").write_bytes(LOG)
    shutil.copytree("state", "untroubled")
    with (
        pytest.raises(UserError, match=r"full disk.*checkpoint is unharmed"),
        limit_file_size(40_000),
    ):
        run_command(WATCH)
    run_command(EXPORT)
    assert read_files(work_directory / "out")["sessions.jsonl"] == before["sessions.jsonl"]
    exports = []
    for state in ("state", "untroubled"):
        run_command(f"watch access.log --state {state} --once")
        run_command(f"export --state {state} --out out")
        exports.append(read_files(work_directory / "out"))
    assert json.loads(exports[0]["summary.json"])["lines"] == LOG.count(b"\n")
    assert exports[0]["sessions.jsonl"] == exports[1]["sessions.jsonl"]


def test_a_serving_watch_stops_at_a_full_disk_with_one_line(work_directory):
    (work_directory / "access.log").write_bytes(LOG)
    process = run_clicksift(
        *("watch", "access.log", "--state", "state", "--listen", "127.0.0.1:0"),
        check=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
    )
    *started, last = process.stderr.splitlines()
    assert process.returncode == 1
    assert last.startswith("clicksift: state/clicksift.sqlite: disk I/O error")
    assert all("Serving" in line for line in started)


def test_a_disk_that_is_full_from_the_start_leaves_no_broken_state(work_directory):
    shutil.rmtree("state")
    with pytest.raises(UserError, match="full disk"), limit_file_size(PAGE_BYTES):
        run_command(WATCH)
    run_command(WATCH)
    run_command(EXPORT)
    assert json.loads(read_files(work_directory / "out")["summary.json"])[
        "lines"
    ] == FIRST_HALF.count(b"\n")


@pytest.mark.parametrize(
    ("command", "size", "cause"),
    [
        (ANALYZE, 1000, "cannot write a temporary file in .*File too large.*TMPDIR"),
        (EXPORT, 500_000, "cannot write out/report.html: File too large"),
        (ANALYZE, 500_000, "cannot write out/report.html: File too large"),
    ],
)
def test_results_that_do_not_fit_leave_the_earlier_ones_intact(
    work_directory, command, size, cause
):
    before = read_files(work_directory / "out")
    (work_directory / "access.log").write_bytes(LOG)
    run_command(WATCH)
    with pytest.raises(UserError, match=cause), limit_file_size(size):
        run_command(command)
    assert read_files(work_directory / "out") == before


def overwrite_bytes(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def execute_sql(path, statement, *values):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(statement, values)


def insert_entry(path, table, value):
    """Insert an entry with a valid checksum, as if another program had written it."""
    entries = b"\x81\x92" + bytes([0xA0 + len(table)]) + table + b"\xc4\x01\x07\xc4\x01" + value
    row = database.add_checksum(entries, "", "parser", 0)
    execute_sql(path, "INSERT INTO state VALUES (NULL, '', 'parser', 0, ?, ?)", *row)


CORRUPTIONS = {
    "empty": lambda path: os.truncate(path, 0),
    "cut in its header": lambda path: os.truncate(path, 50),
    "cut in half": lambda path: os.truncate(path, path.stat().st_size // 2),
    "garbage": lambda path: path.write_bytes(random.Random(1).randbytes(50_000)),
    "garbled schema": lambda path: overwrite_bytes(
        path, path.read_bytes().index(b"TABLE state"), b"\xff\n\xfe"
    ),
    "bad page": lambda path: overwrite_bytes(path, 20 * PAGE_BYTES, bytes(PAGE_BYTES)),
    "changed letter": lambda path: overwrite_bytes(
        path, path.read_bytes().rindex(b"/product/"), b"X"
    ),
    "changed session": lambda path: execute_sql(path, "UPDATE sessions SET value = x'90'"),
    "changed site": lambda path: execute_sql(
        path, "UPDATE sessions SET site = 'x' WHERE serial = 1"
    ),
    "missing table": lambda path: execute_sql(path, "DROP TABLE alerts"),
    "undecodable entry": lambda path: insert_entry(path, b"outcomes", b"\xc1"),
    "unknown stage": lambda path: execute_sql(
        path,
        "INSERT INTO state VALUES (NULL, '', 'unknown', 0, ?, ?)",
        *database.add_checksum(b"\x80", "", "unknown", 0),
    ),
    "entry of no table": lambda path: insert_entry(path, b"unknown", b"\x01"),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_state_is_rejected_and_left_unchanged(work_directory, corruption):
    path = work_directory / "state" / database.DATABASE_FILE_NAME
    CORRUPTIONS[corruption](path)
    before = path.read_bytes(), read_files(work_directory / "out")
    (work_directory / "access.log").write_bytes(LOG)
    for command in (WATCH, EXPORT):
        with pytest.raises(UserError, match=r"^state/clicksift.sqlite is damaged.*$"):
            run_command(command)
    assert (path.read_bytes(), read_files(work_directory / "out")) == before


def test_state_of_a_later_format_is_refused(work_directory):
    newer_version = database.FORMAT_VERSION + 1
    execute_sql(
        work_directory / "state" / database.DATABASE_FILE_NAME,
        f"PRAGMA user_version = {newer_version}",
    )
    for command in (WATCH, EXPORT):
        with pytest.raises(
            UserError, match=f"format {newer_version}, from a newer Clicksift; upgrade"
        ):
            run_command(command)


def test_a_second_process_is_refused(work_directory):
    with open_store(work_directory / "state", write=True):
        process = run_clicksift(*WATCH.split(), check=False)
    assert (process.returncode, process.stderr) == (
        1,
        "clicksift: another clicksift is using state\n",
    )
