"""A memoizing cache for functions that are evaluated once per distinct string of a log."""

from collections.abc import Callable

MAX_CACHE_BYTES = 16 << 20
ENTRY_OVERHEAD_BYTES = 300


class MemoCache[K: (bytes, str), V](dict[K, V]):
    """A dict in which ``cache[key]`` is ``function(key)``, cleared when it exceeds its size limit.

    The limit is in bytes, not entries, because remote clients control the length of a key.
    """

    def __init__(self, function: Callable[[K], V]) -> None:
        super().__init__()
        self._function: Callable[[K], V] = function
        self._size_bytes = 0

    def clear(self) -> None:
        super().clear()
        self._size_bytes = 0

    def __missing__(self, key: K) -> V:
        if self._size_bytes > MAX_CACHE_BYTES:
            self.clear()
        self._size_bytes += ENTRY_OVERHEAD_BYTES + 2 * len(key)
        value = self[key] = self._function(key)
        return value
