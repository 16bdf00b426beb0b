"""Chooses which of any number of paths to check in one scan, at a bounded cost."""

from collections import OrderedDict
from itertools import islice

MAX_RECENT_PATHS = 64
SWEPT_PATHS_PER_SCAN = 64


class PollSet:
    """Each scan gets the paths that changed most recently, and the others in round-robin order."""

    def __init__(self) -> None:
        self._recent: OrderedDict[str, None] = OrderedDict()
        self._sweep: OrderedDict[str, None] = OrderedDict()

    def mark_changed(self, path: str) -> None:
        """Add `path` if it is new, and make it the most recent."""
        self._sweep[path] = self._recent[path] = None
        self._recent.move_to_end(path)
        if len(self._recent) > MAX_RECENT_PATHS:
            self._recent.popitem(last=False)

    def discard(self, path: str) -> None:
        self._recent.pop(path, None)
        self._sweep.pop(path, None)

    def select_paths(self) -> list[str]:
        swept = list(islice(self._sweep, SWEPT_PATHS_PER_SCAN))
        for path in swept:
            self._sweep.move_to_end(path)
        return list(dict.fromkeys([*self._recent, *swept]))
