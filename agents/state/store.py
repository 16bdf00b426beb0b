"""The state of `watch` or `ship`: one SQLite file. docs/architecture.md describes its format.

A checkpoint is one transaction with the read positions, the stages' changes and the resulting
output. So after a crash the file is a consistent snapshot, from which reading resumes.
"""

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from msgspec import msgpack

from agents.state.database import (
    DATABASE_FILE_NAME,
    CorruptStateError,
    add_checksum,
    create_temporary_database,
    get_format_version,
    open_database,
    verify_checksum,
    verify_database,
)
from agents.state.shards import StageShards
from schemas.alerts import Alert
from schemas.batches import Sessions
from schemas.errors import UserError
from schemas.format_version import FORMAT_VERSION
from schemas.stage_ids import StageId
from stream.core.stage import Stage
lazy from agents.state.migrations import migrate_database
lazy from stream.pipeline.site_analytics import SiteOutput

MAX_ALERTS = 10_000
KEYS_PER_PART = 50_000
MAX_EXPIRED_BYTES = 16 << 20
"""One checkpoint deletes at most this many more bytes of expired sessions than it adds."""
MIN_FREE_PAGES = 256
"""Free pages are vacuumed once they exceed a quarter of the file by this many."""
MAX_VACUUMED_PAGES = 2048

_SESSIONS_DECODER = msgpack.Decoder(Sessions)
_ALERT_DECODER = msgpack.Decoder(Alert)


class SessionMarker(NamedTuple):
    """Identifies a stored batch of sessions."""

    serial: int
    checksum: int


class StateStore:
    """Always inside a transaction: a reader sees one checkpoint, and a writer builds the next."""

    def __init__(self, database: sqlite3.Connection, directory: Path) -> None:
        self.directory = directory
        self._database = database
        self._file_status = (directory / DATABASE_FILE_NAME).stat()
        self._shards: dict[tuple[str, str], StageShards] = {}
        self._added_bytes = 0
        database.execute("BEGIN")

    def verify_integrity(self) -> None:
        """Raise `CorruptStateError` if any page or row of the file is corrupt."""
        verify_database(self._database)

    def check_file_exists(self) -> None:
        """Raise `UserError` if the file was deleted or replaced. SQLite would go on writing it."""
        path = self.directory / DATABASE_FILE_NAME
        if not (path.exists() and os.path.samestat(path.stat(), self._file_status)):
            raise UserError(
                f"{path} was deleted or replaced while in use, so nothing more can be saved; "
                "restore a backup, or start again to rebuild it from the logs that remain"
            )

    def delete_results(self, kept_stage_id: str) -> None:
        """Delete the sessions, the alerts, and the state of all stages but `kept_stage_id`."""
        self._database.execute("DELETE FROM state WHERE stage != ?", (kept_stage_id,))
        self._database.execute("DELETE FROM sessions")
        self._database.execute("DELETE FROM alerts")
        self._shards = {key: s for key, s in self._shards.items() if key[1] == kept_stage_id}

    def get_metadata(self, name: str) -> bytes | None:
        query = "SELECT value, crc FROM meta WHERE name = ?"
        row = self._database.execute(query, (name,)).fetchone()
        return verify_checksum(*row, name) if row else None

    def set_metadata(self, name: str, value: bytes) -> None:
        self._database.execute(
            "REPLACE INTO meta VALUES (?, ?, ?)", (name, *add_checksum(value, name))
        )

    def list_sites(self) -> list[str]:
        """Return the sorted keys of the sites that have stored state."""
        query = "SELECT DISTINCT site FROM state WHERE stage = ? ORDER BY site"
        return [site for (site,) in self._database.execute(query, (StageId.SITE_PROFILER,))]

    def check_stages_claimed(self, is_claimed: Callable[[str, str], bool]) -> None:
        """Raise `CorruptStateError` unless `is_claimed(site, stage_id)` for each stored stage."""
        for stage_id, site in self._database.execute("SELECT DISTINCT stage, site FROM state"):
            if not is_claimed(site, stage_id):
                raise CorruptStateError(f"unknown stage {stage_id!r} for site {site!r}")

    def restore_stage(self, site: str, stage_id: str, stage: Stage) -> None:
        """Restore `stage` from the entries stored under `site` and `stage_id`, if there are any."""
        entries = self._get_shards(site, stage_id).load_entries()
        if first := next(entries, None):
            try:
                stage.restore(chain([first], entries))
            except (LookupError, ValueError) as error:
                raise CorruptStateError(f"stage {stage_id}: {error}") from error

    def add(self, site: str, output: SiteOutput) -> None:
        """Append the sessions and alerts of `output`. The next checkpoint commits them."""
        if output.sessions:
            batch = msgpack.encode(output.sessions.compact())
            row = site, output.sessions.rows["closed_at"].item(-1), *add_checksum(batch, site)
            self._database.execute("INSERT INTO sessions VALUES (NULL, ?, ?, ?, ?)", row)
            self._added_bytes += len(batch)
        for alert in map(msgpack.encode, output.alerts):
            self._database.execute(
                "INSERT INTO alerts VALUES (NULL, ?, ?, ?)", (site, *add_checksum(alert, site))
            )

    def read_sessions(self, site: str, after: SessionMarker | None = None) -> Iterator[Sessions]:
        """Yield the stored sessions of `site`, or only those that were stored `after` a marker."""
        values = self._read_values("sessions", site, after.serial if after else 0)
        return map(_SESSIONS_DECODER.decode, values)

    def get_session_marker(self) -> SessionMarker | None:
        """Return the marker of the newest batch of sessions, if there is one."""
        query = "SELECT serial, crc FROM sessions ORDER BY serial DESC LIMIT 1"
        row = self._database.execute(query).fetchone()
        return SessionMarker(*row) if row else None

    def has_session_marker(self, marker: SessionMarker) -> bool:
        """Return whether the batch of `marker` is still stored. A serial alone may be reused."""
        query = "SELECT 1 FROM sessions WHERE serial = ? AND crc = ?"
        return self._database.execute(query, marker).fetchone() is not None

    def read_alerts(self, site: str) -> list[Alert]:
        return list(map(_ALERT_DECODER.decode, self._read_values("alerts", site)))

    def write_checkpoint_part(self, stages: Iterable[tuple[str, str, Stage]]) -> bool:
        """If the next checkpoint would be large, write part of it uncommitted and return `True`."""
        for site, stage_id, stage in stages:
            if changes := stage.take_oldest_changes(KEYS_PER_PART):
                self._get_shards(site, stage_id).save_changes(changes)
                return True
        return False

    def write_checkpoint(
        self, stages: Iterable[tuple[str, str, Stage]], retention_start: int
    ) -> None:
        """Commit the changes of `stages`, and delete sessions closed before `retention_start`."""
        self.check_file_exists()
        for site, stage_id, stage in stages:
            self._get_shards(site, stage_id).save_changes(stage.take_changes())
        self._delete_expired(retention_start)
        self._vacuum_free_pages()
        self._database.execute("COMMIT")
        self._database.execute("BEGIN")

    def _get_shards(self, site: str, stage_id: str) -> StageShards:
        if (site, stage_id) not in self._shards:
            self._shards[site, stage_id] = StageShards(self._database, site, stage_id)
        return self._shards[site, stage_id]

    def _read_values(self, table: str, site: str, after_serial: int = 0) -> Iterator[bytes]:
        query = f"SELECT value, crc FROM {table} WHERE site = ? AND serial > ? ORDER BY serial"
        return (
            verify_checksum(value, crc, site)
            for value, crc in self._database.execute(query, (site, after_serial))
        )

    def _delete_expired(self, retention_start: int) -> None:
        """Delete sessions closed before `retention_start`, and alerts beyond `MAX_ALERTS`."""
        database, budget_bytes = self._database, MAX_EXPIRED_BYTES + self._added_bytes
        query = "SELECT serial, length(value) FROM sessions WHERE closed < ? ORDER BY closed"
        while budget_bytes > 0 and (
            oldest := database.execute(query, (retention_start,)).fetchone()
        ):
            database.execute("DELETE FROM sessions WHERE serial = ?", oldest[:1])
            budget_bytes -= oldest[1]
        self._added_bytes = 0
        max_serial = "(SELECT max(serial) FROM alerts)"
        database.execute(f"DELETE FROM alerts WHERE serial <= {max_serial} - ?", (MAX_ALERTS,))

    def _vacuum_free_pages(self) -> None:
        (free_page_count,), (page_count,) = (
            self._database.execute(f"PRAGMA {pragma}").fetchone()
            for pragma in ("freelist_count", "page_count")
        )
        # Python steps a statement without result columns only once, and each step frees one page.
        for _ in range(min(free_page_count - page_count // 4 - MIN_FREE_PAGES, MAX_VACUUMED_PAGES)):
            self._database.execute("PRAGMA incremental_vacuum(1)").fetchall()


@contextmanager
def open_store(state_directory: Path, *, write: bool) -> Iterator[StateStore]:
    """Yield the store in `state_directory`. Changes after the last checkpoint are rolled back.

    A writer migrates a file of an earlier format in its first transaction, so the file keeps that
    format until the first checkpoint commits. A reader migrates into a temporary file.
    """
    with open_database(state_directory, write=write) as database:
        store = StateStore(database, state_directory)
        version = get_format_version(database)
        if version == FORMAT_VERSION:
            yield store
        elif write:
            with closing(sqlite3.connect(state_directory / DATABASE_FILE_NAME)) as source:
                migrate_database(source, database, version)
            yield store
        else:
            with closing(create_temporary_database()) as target:
                store = StateStore(target, state_directory)
                migrate_database(database, target, version)
                yield store
