"""Opens the SQLite file of a state directory, and converts its errors to `UserError`s.

Every stored value carries a checksum, since SQLite detects corruption only in its own structures.
"""

import fcntl
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from msgspec import DecodeError

from schemas.errors import UserError
from schemas.format_version import FORMAT_VERSION

DATABASE_FILE_NAME = "clicksift.sqlite"
APPLICATION_ID = int.from_bytes(b"Csft")
MAX_WAL_BYTES = 16 << 20
"""The write-ahead log is truncated to this size after a large checkpoint or a slow reader."""

_SCHEMA = f"""
PRAGMA page_size = 8192;
PRAGMA journal_mode = OFF;
PRAGMA auto_vacuum = INCREMENTAL;
BEGIN;
CREATE TABLE meta (name TEXT PRIMARY KEY, value BLOB NOT NULL, crc INTEGER NOT NULL);
CREATE TABLE state (
    serial INTEGER PRIMARY KEY, site TEXT NOT NULL, stage TEXT NOT NULL, shard INTEGER NOT NULL,
    value BLOB NOT NULL, crc INTEGER NOT NULL
);
CREATE INDEX state_by_shard ON state (stage, site, shard);
CREATE TABLE sessions (
    serial INTEGER PRIMARY KEY, site TEXT NOT NULL, closed INTEGER NOT NULL,
    value BLOB NOT NULL, crc INTEGER NOT NULL
);
CREATE INDEX sessions_by_age ON sessions (closed);
CREATE TABLE alerts (
    serial INTEGER PRIMARY KEY, site TEXT NOT NULL, value BLOB NOT NULL, crc INTEGER NOT NULL
);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_KEY_COLUMNS = {"meta": "name", "state": "site, stage, shard", "sessions": "site", "alerts": "site"}
"""The lookup columns of each table. A row's checksum covers them as well as its value."""
_OPERATIONAL_ERRORS = {
    sqlite3.SQLITE_FULL: "the disk is full",
    sqlite3.SQLITE_IOERR: "disk I/O error, as from a full disk or a limit on file size",
    sqlite3.SQLITE_CANTOPEN: "it cannot be opened",
    sqlite3.SQLITE_READONLY: "it or its directory is read-only",
    sqlite3.SQLITE_BUSY: "another program has locked it",
}


class CorruptStateError(Exception):
    """The file holds data that no checkpoint wrote."""


def add_checksum(value: bytes, *key_columns: object) -> tuple[bytes, int]:
    """Return a row's last two columns: `value`, and the CRC-32 of it and `key_columns`."""
    return value, zlib.crc32(value, zlib.crc32(" ".join(map(str, key_columns)).encode()))


def verify_checksum(value: object, crc: object, *key_columns: object) -> bytes:
    """Return `value`, or raise `CorruptStateError` if `crc` does not match it and `key_columns`."""
    if not isinstance(value, bytes) or add_checksum(value, *key_columns)[1] != crc:
        raise CorruptStateError("an entry does not match its checksum")
    return value


def verify_database(database: sqlite3.Connection) -> None:
    """Check the page structure and every row's checksum. This reads the whole file."""
    if database.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
        raise CorruptStateError("SQLite's integrity check fails")
    for table, key_columns in _KEY_COLUMNS.items():
        for row in database.execute(f"SELECT value, crc, {key_columns} FROM {table}"):
            verify_checksum(*row)


@contextmanager
def open_database(state_directory: Path, *, write: bool) -> Iterator[sqlite3.Connection]:
    """Yield a connection to the state file, which is created if `write` is true and it is missing.

    A writer takes an exclusive lock, and verifies the whole file before it writes anything.
    """
    path = state_directory / DATABASE_FILE_NAME
    with ExitStack() as stack:
        stack.enter_context(_translate_errors(path))
        if write:
            _lock_and_create(state_directory, stack)
        elif not path.is_file():
            raise UserError(
                f"{state_directory} holds no state; give the --state directory of `clicksift watch`"
            )
        connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        database = stack.enter_context(closing(connection))
        # Corrupt text is then detected by its row's checksum.
        database.text_factory = lambda text: text.decode(errors="replace")
        _check_format(database, path)
        if write:
            verify_database(database)
            database.executescript(f"""
                PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = {MAX_WAL_BYTES};
                PRAGMA synchronous = NORMAL; PRAGMA secure_delete = FAST;
            """)
        yield database


def get_format_version(database: sqlite3.Connection) -> int:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    return version


def create_temporary_database() -> sqlite3.Connection:
    """Return a connection to an empty state file, which SQLite deletes when it is closed."""
    database = sqlite3.connect("", isolation_level=None, check_same_thread=False)
    database.executescript(_SCHEMA)
    return database


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.DatabaseError, CorruptStateError, DecodeError) as error:
        if reason := _OPERATIONAL_ERRORS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF):
            raise UserError(f"{path}: {reason}; the last checkpoint is unharmed") from error
        detail = ascii(str(error))[1:-1]
        raise UserError(
            f"{path} is damaged ({detail}); restore a backup, or use another --state directory"
        ) from error


def _lock_and_create(state_directory: Path, stack: ExitStack) -> None:
    if state_directory.exists() and not state_directory.is_dir():
        raise UserError(f"{state_directory} is not a directory, so it cannot hold the state")
    state_directory.mkdir(parents=True, exist_ok=True)
    lock = stack.enter_context((state_directory / "lock").open("w"))
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise UserError(f"another clicksift is using {state_directory}") from None
    if not (state_directory / DATABASE_FILE_NAME).exists():
        _create_database(state_directory / DATABASE_FILE_NAME)


def _create_database(path: Path) -> None:
    """Create the file atomically, so that an empty file is known to be corrupt."""
    temporary_path = path.with_suffix(".new")
    for stale_path in (temporary_path, Path(f"{path}-wal"), Path(f"{path}-shm")):
        stale_path.unlink(missing_ok=True)
    temporary_path.touch(0o600)  # It holds the key of the visitor hashes.
    with closing(sqlite3.connect(temporary_path)) as database:
        database.executescript(_SCHEMA)
    temporary_path.replace(path)


def _check_format(database: sqlite3.Connection, path: Path) -> None:
    if not path.stat().st_size:
        raise CorruptStateError("it is empty")
    try:
        (application,) = database.execute("PRAGMA application_id").fetchone()
        version = get_format_version(database)
        if application != APPLICATION_ID or version < 1:
            raise UserError(f"{path} is damaged, or is not a Clicksift state file")
        if version > FORMAT_VERSION:
            raise UserError(
                f"{path} has format {version}, from a newer Clicksift; upgrade to open it"
            )
        database.execute("SELECT count(*) FROM meta").fetchall()
    except UnicodeDecodeError:  # SQLite's error message quotes the corrupt text.
        raise CorruptStateError("its list of tables is unreadable") from None
