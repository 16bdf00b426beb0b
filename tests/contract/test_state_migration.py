"""Opening a state file of an earlier format keeps every table, and is atomic."""

import json
import lzma
import signal
import sqlite3
import subprocess
import sys
import tracemalloc
from contextlib import closing

import pytest
from msgspec import msgpack, structs

from agents.state import migrations
from agents.state.database import DATABASE_FILE_NAME, add_checksum, get_format_version
from agents.state.resume import load_settings
from agents.state.shards import StageShards
from agents.state.store import open_store
from agents.state.visitor_key import SECRET_VARIABLE
from agents.watch.driver import WatchDriver
from schemas.errors import UserError
from schemas.format_version import FORMAT_VERSION
from tests.conftest import ROOT
from tests.contract.golden_state import (
    GOLDEN_DIRECTORY,
    SHIPPED_LINE_COUNT,
    SHIPPER_LOGS,
    STOP_TIME,
    run_shipper,
)
from tests.contract.table_checks import GOLDEN_VERSIONS, check_restored, check_row_counts

KILLED_WRITER = """
import os, signal, sys
from pathlib import Path
from agents.state import migrations, store

def kill_process(*_):
    os.kill(os.getpid(), signal.SIGKILL)

def migrate_with_small_cache(source, target, version):
    target.execute("PRAGMA cache_size = 5")  # Uncommitted pages then reach the disk.
    migrations.migrate_database(source, target, version)

directory, step = Path(sys.argv[1]), sys.argv[2]
store.migrate_database = migrate_with_small_cache
if step in vars(migrations):
    setattr(migrations, step, kill_process)
with store.open_store(directory, write=True) as writer:
    if step == "after_commit":
        writer.write_checkpoint([], 0)
    kill_process()
"""


@pytest.fixture(autouse=True)
def without_secret(monkeypatch):
    monkeypatch.delenv(SECRET_VARIABLE, raising=False)


def unpack_golden_file(directory, name):
    path = directory / DATABASE_FILE_NAME
    path.write_bytes(lzma.decompress((GOLDEN_DIRECTORY / f"{name}.sqlite.xz").read_bytes()))
    return path


def read_file_version(path):
    with closing(sqlite3.connect(path)) as database:
        return get_format_version(database)


def read_entries(store):
    database = store._database
    return sorted(
        (site, stage_id, *entry)
        for site, stage_id in database.execute("SELECT DISTINCT site, stage FROM state")
        for entry in StageShards(database, site, stage_id).load_entries()
    )


def read_contents(directory):
    """Return all that a reader finds in the state directory."""
    with open_store(directory, write=False) as store:
        store.verify_integrity()
        tables = [
            store._database.execute(f"SELECT * FROM {table} ORDER BY 1").fetchall()
            for table in ("meta", "sessions", "alerts")
        ]
        return read_entries(store), tables


def create_driver(store, settings):
    return WatchDriver([], settings, store, ["webhook"], lambda: STOP_TIME)


@pytest.mark.parametrize("version", GOLDEN_VERSIONS)
def test_every_table_of_watch_is_restored(version, tmp_path):
    manifest = json.loads((GOLDEN_DIRECTORY / f"{version}.json").read_text())
    unpack_golden_file(tmp_path, version)
    with open_store(tmp_path, write=True) as store:
        migrated_entries = read_entries(store)
        stages = create_driver(store, load_settings(store)).get_stages()
        sites = store.list_sites()
        assert (
            sum(len(batch) for site in sites for batch in store.read_sessions(site))
            == manifest["closed_sessions"]
        )
    check_row_counts(version, manifest["entries"], migrated_entries)
    restored_entries = [
        (site, stage_id, *change)
        for site, stage_id, stage in stages
        for change in stage.take_changes(full=True)
    ]
    check_restored(migrated_entries, restored_entries)


@pytest.mark.parametrize("version", GOLDEN_VERSIONS)
def test_a_shipper_resumes_at_its_positions(version, tmp_path):
    unpack_golden_file(tmp_path, f"{version}-ship")
    with open_store(tmp_path, write=False) as store:
        shipper_id = store.get_metadata("shipper").decode()
    batches = run_shipper(tmp_path, len(SHIPPER_LOGS[0]))
    assert {batch.shipper_id for batch in batches} == {shipper_id}
    chunks = [batch.chunk for batch in batches if batch.chunk]
    assert {(chunk.first_line_index, chunk.lines.decode()) for chunk in chunks} == {
        (SHIPPED_LINE_COUNT, "".join(lines[SHIPPED_LINE_COUNT:])) for lines in SHIPPER_LOGS
    }
    assert read_file_version(tmp_path / DATABASE_FILE_NAME) == FORMAT_VERSION


def test_a_reader_leaves_an_old_file_unchanged(tmp_path):
    path = unpack_golden_file(tmp_path, 1)
    original_bytes = path.read_bytes()
    assert all(read_contents(tmp_path))
    assert path.read_bytes() == original_bytes


@pytest.mark.parametrize(
    ("step", "expected_version"),
    [
        ("_migrate_metadata", 1),
        ("_write_entries", 1),
        ("_migrate_results", 1),
        ("before_commit", 1),
        ("after_commit", FORMAT_VERSION),
    ],
)
def test_a_kill_during_the_migration_loses_nothing(step, expected_version, tmp_path):
    path = unpack_golden_file(tmp_path, 1)
    expected_contents = read_contents(tmp_path)
    process = subprocess.run([sys.executable, "-c", KILLED_WRITER, tmp_path, step], cwd=ROOT)
    assert process.returncode == -signal.SIGKILL
    if step == "before_commit":
        assert (tmp_path / f"{DATABASE_FILE_NAME}-wal").stat().st_size > 100_000
    assert read_file_version(path) == expected_version
    with open_store(tmp_path, write=True) as store:
        store.write_checkpoint([], 0)
    assert read_file_version(path) == FORMAT_VERSION
    assert read_contents(tmp_path) == expected_contents


def test_a_run_that_is_refused_leaves_the_old_format(tmp_path):
    path = unpack_golden_file(tmp_path, 1)
    with pytest.raises(UserError, match="--slide"), open_store(tmp_path, write=True) as store:
        create_driver(store, structs.replace(load_settings(store), slide_s=600))
    assert read_file_version(path) == 1


@pytest.mark.parametrize("write", [False, True])
def test_an_entry_that_cannot_be_migrated_is_reported(write, tmp_path):
    path = unpack_golden_file(tmp_path, 1)
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        value = msgpack.encode({b"reports \x00": msgpack.encode(7)})
        database.execute(
            "INSERT INTO state VALUES (NULL, '', 'horizon', 0, ?, ?)",
            add_checksum(value, "", "horizon", 0),
        )
    with (
        pytest.raises(UserError, match="cannot migrate from format 1"),
        open_store(tmp_path, write=write),
    ):
        pass
    assert read_file_version(path) == 1


def test_a_large_state_is_migrated_in_bounded_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(migrations, "MAX_BUFFERED_BYTES", 200_000)
    path = unpack_golden_file(tmp_path, "1-ship")
    changes = [("names", msgpack.encode(key), msgpack.encode("x" * 1000)) for key in range(20_000)]
    with closing(sqlite3.connect(path)) as database, database:
        StageShards(database, "site", "monitor").save_changes(changes)
    read_contents(tmp_path)  # Imports the migrations.
    tracemalloc.start()
    try:
        with open_store(tmp_path, write=True) as store:
            _, peak_bytes = tracemalloc.get_traced_memory()
            assert sum(site == "site" for site, *_ in read_entries(store)) == len(changes)
    finally:
        tracemalloc.stop()
    assert peak_bytes < path.stat().st_size / 4
