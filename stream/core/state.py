"""The containers of a stage's state. They track changes, so that checkpoints are incremental."""

from collections.abc import Iterable
from itertools import islice
from operator import itemgetter
from typing import Any

from msgspec import msgpack

_encode = msgpack.Encoder().encode


class StateRestoreError(ValueError):
    """Stored state has a stage, table, field or value that the code does not declare."""


class Table[K: (int, str), V](dict[K, V]):
    """A dict that tracks which keys have changed since the last checkpoint.

    Read it as a dict. Write with `put`, `increment` and `remove`, and call `mark_dirty` after
    mutating a value in place.
    """

    def __init__(self, value_type: Any) -> None:
        super().__init__()
        self._decoder = msgpack.Decoder(value_type)
        self._dirty_keys: dict[K, bool] = {}
        """Maps each changed key to whether the last checkpoint contains it."""
        self.is_tracking = False
        """False until the first checkpoint, so that a run without checkpoints tracks no keys."""

    def put(self, key: K, value: V) -> V:
        """Set `key` to `value`, mark it dirty, and return `value`."""
        if self.is_tracking:
            self._dirty_keys.setdefault(key, key in self)
        self[key] = value
        return value

    def increment(self: Table[K, int], key: K, amount: int = 1) -> int:
        """Add `amount` to the count at `key` (0 if absent), and return the new count."""
        return self.put(key, self.get(key, 0) + amount)

    def remove(self, key: K) -> V:
        """Delete `key` and return its value."""
        if self.is_tracking and not self._dirty_keys.setdefault(key, True):
            del self._dirty_keys[key]
        return self.pop(key)

    def mark_dirty(self, key: K) -> None:
        """Include the existing `key` in the next checkpoint, after mutating its value."""
        if self.is_tracking and key not in self._dirty_keys:
            self._dirty_keys[key] = True

    def take_changes(self, full: bool) -> list[tuple[bytes, bytes | None]]:
        """Return the encoded dirty entries, or all entries if `full`, and mark the table clean."""
        keys = self if full or not self.is_tracking else self._dirty_keys
        self._dirty_keys, self.is_tracking = {}, True
        return self._encode_entries(keys)

    def take_oldest_changes(self, max_count: int) -> list[tuple[bytes, bytes | None]]:
        """Return the `max_count` oldest dirty entries and mark them clean, if more than that are
        dirty. Otherwise return an empty list.
        """
        keys = (
            list(islice(self._dirty_keys, max_count)) if len(self._dirty_keys) > max_count else []
        )
        for key in keys:
            del self._dirty_keys[key]
        return self._encode_entries(keys)

    def _encode_entries(self, keys: Iterable[K]) -> list[tuple[bytes, bytes | None]]:
        return [(_encode(key), _encode(self[key]) if key in self else None) for key in keys]

    def decode_value(self, value: bytes) -> V:
        decoded: V = self._decoder.decode(value)
        return decoded

    def restore(self, entries: list[tuple[K, V]]) -> None:
        """Replace the contents with `entries`, inserted in key order, and mark the table clean."""
        self.clear()
        self.update(sorted(entries, key=itemgetter(0)))
        self._dirty_keys, self.is_tracking = {}, True


class ValueState[T](Table[int, T]):
    """A single stored value, usually a struct. It is stored as a table with the one key 0."""

    def __init__(self, value_type: Any, initial_value: T) -> None:
        super().__init__(value_type)
        self.value = self[0] = initial_value
        """The current value. To change it, use `edit` or `set`."""

    def set(self, value: T) -> None:
        """Replace the value."""
        self.value = self.put(0, value)

    def edit(self) -> T:
        """Return the value for mutation in place, and include it in the next checkpoint."""
        self.mark_dirty(0)
        return self.value

    def restore(self, entries: list[tuple[int, T]]) -> None:
        """Load the value from `entries`, or keep the initial value if there are none."""
        if unknown_keys := [key for key, _ in entries if key != 0]:
            raise StateRestoreError(f"a single value has the unknown key {unknown_keys[0]!r}")
        if entries:
            super().restore(entries)
            self.value = self[0]


class AppendLog[T](Table[int, T]):
    """A table whose keys ascend in order of insertion. Keys start again at 1 once it is empty."""

    def __init__(self, value_type: Any, max_length: int | None = None) -> None:
        super().__init__(value_type)
        self._max_length = max_length

    def append(self, value: T) -> int:
        """Add `value` and return its key. Beyond `max_length` values, the oldest is removed."""
        key = next(reversed(self), 0) + 1
        self.put(key, value)
        if self._max_length is not None and len(self) > self._max_length:
            self.pop_oldest()
        return key

    def pop_oldest(self) -> T:
        """Remove and return the oldest value."""
        return self.remove(next(iter(self)))
