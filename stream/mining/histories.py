"""The recent visits of each visitor, from which sequences are mined (MiDAS 3.1).

A history is immutable and is replaced on update, so a reader may retain the one that it counted.
Visitors are evicted in least recently seen order, independently of their hashes.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from itertools import compress, filterfalse

from msgspec import Struct

from schemas.sessions import Session
from schemas.settings.pipeline import Settings
from stream.core.state import Table
from stream.mining.session_records import count_expired_visits


class VisitorHistory(Struct, frozen=True, array_like=True, gc=False, forbid_unknown_fields=True):
    """The recent visits of one visitor, oldest first, with the close time of each."""

    serial: int
    """The serial number of the session of the latest visit."""
    last_slide_end: int
    """The end of the slide in which the latest visit closed."""
    close_times: tuple[int, ...]
    visits: tuple[tuple[str, ...], ...]
    sessions: tuple[Session, ...] = ()
    """The complete sessions of the last `len(sessions)` visits, if those are stored."""

    def get_sessions_with_lengths(self) -> Iterable[tuple[Session, int]]:
        """Return each stored session with the page count of its visit."""
        visits = self.visits[len(self.visits) - len(self.sessions) :]
        return zip(self.sessions, map(len, visits), strict=True)


type NewVisit = tuple[int, int, tuple[str, ...], int, tuple[Session, ...]]
"""A visitor, a close time, the items, the end of the slide, and the session if it is stored."""


class HistoryStore:
    """Maintains the histories in a state table, for at most `max_visitors` and `ttl_s` seconds."""

    def __init__(
        self, table: Table[int, VisitorHistory], settings: Settings, max_visitors: int, ttl_s: int
    ) -> None:
        self._table = table
        self._settings = settings
        self._max_visitors, self._ttl_s = max_visitors, ttl_s
        self._lru_order = OrderedDict.fromkeys(sorted(table, key=lambda key: table[key].serial))

    def add_visits(self, new_visits: Iterable[NewVisit], first_serial: int) -> None:
        """Append `new_visits`, numbered from `first_serial`, to their visitors' histories.

        A history that had expired at the start of a visit's slide is replaced, not continued.
        """
        table, lru_order, settings = self._table, self._lru_order, self._settings
        max_gap_s = self._ttl_s + settings.slide_s
        for serial, new_visit in enumerate(new_visits, first_serial):
            visitor, close_time, items, slide_end, sessions = new_visit
            close_times: tuple[int, ...] = (close_time,)
            visits: tuple[tuple[str, ...], ...] = (items,)
            if previous := table.get(visitor):
                lru_order.move_to_end(visitor)
                if slide_end - previous.last_slide_end < max_gap_s:
                    close_times = previous.close_times + close_times
                    visits = previous.visits + visits
                    page_counts = list(map(len, visits))
                    if expired_count := count_expired_visits(close_times, page_counts, settings):
                        close_times, visits = close_times[expired_count:], visits[expired_count:]
                    sessions = sessions and (previous.sessions + sessions)[-len(visits) :]
            else:
                lru_order[visitor] = None
                if len(lru_order) > self._max_visitors:
                    self._evict_oldest()
            table.put(visitor, VisitorHistory(serial, slide_end, close_times, visits, sessions))

    def remove_pages(self, is_excluded: Callable[[str], bool]) -> None:
        """Remove the views of excluded pages, and the visits that have no other view."""
        for visitor, history in self._table.items():
            visits = tuple(tuple(filterfalse(is_excluded, visit)) for visit in history.visits)
            if visits != history.visits:
                close_times = tuple(compress(history.close_times, visits))
                # Complete sessions are stored for a suffix of the visits, which may be empty.
                serial, end = history.serial, history.last_slide_end
                self._table.put(
                    visitor, VisitorHistory(serial, end, close_times, tuple(filter(None, visits)))
                )

    def evict_expired(self, event_time: int) -> None:
        """Evict the visitors whose last slide ended at least `ttl_s` before `event_time`."""
        cutoff = event_time - self._ttl_s
        while self._lru_order and self._table[next(iter(self._lru_order))].last_slide_end <= cutoff:
            self._evict_oldest()

    def _evict_oldest(self) -> None:
        self._table.remove(self._lru_order.popitem(last=False)[0])
