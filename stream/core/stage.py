"""The contract of every stage, and the base classes of stages and of groups of them.

A stage is a deterministic state machine with no clock, file, socket or randomness. Its `process`
method takes a batch and a watermark, which guarantees that all input before that event time has
arrived.

1. The same records give the same output, however they are split into batches.
2. Calling `restore` with everything that `take_changes` has returned gives a stage that continues
   identically. Saved entries may be restored in any order.
3. State is bounded for every input.
4. After an idle period a source may resume behind the watermark, which then moves backwards. Such
   records are still counted, and output that was already emitted is not revised.
"""

from collections.abc import Iterable
from typing import Any

from msgspec import DecodeError, msgpack

from schemas.stage_ids import StageId
from stream.core.state import AppendLog, StateRestoreError, Table, ValueState

type StateChange = tuple[str, bytes, bytes | None]
"""A table name, an encoded key, and the encoded value, or None if the key was deleted."""


class Stage:
    """Base class of every stage. All persistent state of a stage is in its tables."""

    def __init__(self) -> None:
        self._tables: dict[str, Table[Any, Any]] = {}

    def declare_table(
        self, name: str, value_type: Any, table_class: type[Table[Any, Any]] = Table
    ) -> Table[Any, Any]:
        """Create and register the table `name`, whose values msgspec serializes as `value_type`."""
        return self._register_table(name, table_class(value_type))

    def declare_value[T](
        self, name: str, initial_value: T, value_type: Any = None
    ) -> ValueState[T]:
        """Create and register the value `name`. `value_type` defaults to `type(initial_value)`."""
        state = ValueState(value_type or type(initial_value), initial_value)
        return self._register_table(name, state)

    def declare_log[T](
        self, name: str, value_type: type[T], max_length: int | None = None
    ) -> AppendLog[T]:
        """Create and register the log `name`, which keeps its latest `max_length` values."""
        return self._register_table(name, AppendLog(value_type, max_length))

    def _register_table[T: Table[Any, Any]](self, name: str, table: T) -> T:
        if name in self._tables:
            raise ValueError(f"the table {name!r} is declared twice")
        self._tables[name] = table
        return table

    def take_changes(self, *, full: bool = False) -> list[StateChange]:
        """Return the entries changed since the last call, or all entries if `full`."""
        self.before_save()
        return [
            (name, key, value)
            for name, table in self._tables.items()
            for key, value in table.take_changes(full)
        ]

    def take_oldest_changes(self, max_count: int) -> list[StateChange]:
        """Return `max_count` changes of the first table that has more dirty keys than that.

        They form a consistent checkpoint only together with a later `take_changes`.
        """
        for name, table in self._tables.items():
            if entries := table.take_oldest_changes(max_count):
                return [(name, key, value) for key, value in entries]
        return []

    def restore(self, saved_entries: Iterable[tuple[str, bytes, bytes]]) -> None:
        """Load `saved_entries` (table name, key, value) into a newly constructed stage."""
        entries: dict[str, list[tuple[Any, Any]]] = {name: [] for name in self._tables}
        for name, key, value in saved_entries:
            if name not in self._tables:
                raise StateRestoreError(f"unknown table {name!r}")
            try:
                entries[name].append((msgpack.decode(key), self._tables[name].decode_value(value)))
            except DecodeError as error:
                raise StateRestoreError(f"table {name!r}: {error}") from error
        for name, table in self._tables.items():
            table.restore(entries[name])
        self.after_restore()

    def before_save(self) -> None:
        """Copy working state that is held in another form, such as arrays, into the tables."""

    def after_restore(self) -> None:
        """Rebuild working state and indexes from the tables."""


class StageGroup:
    """Stages that run together and are checkpointed together."""

    def get_stages(self) -> dict[StageId, Stage]:
        """Return every stage of this group and its nested groups, by stage id."""
        raise NotImplementedError
