"""The stage that stores a sliding window of sessions and mines it on demand.

The window ends at the last slide boundary that the watermark has passed. It covers `window_s`,
rounded up to whole slides, and extends further back until it has `min_sessions`, but not beyond
`history_s`. It never has more than `MAX_SESSIONS`, and its start only moves forward.

`process` only stores records. `mine_patterns` and `take_snapshot` are functions of the saved state.
"""

from collections import deque
from itertools import dropwhile, filterfalse, repeat

import numpy as np
from msgspec import Struct

from schemas.batches import Sessions, Slides
from schemas.patterns import WindowPatterns
from schemas.sessions import Session
from schemas.settings.pipeline import Settings
from schemas.times import MAX_WATERMARK, MIN_WATERMARK
from stream.core.stage import Stage
from stream.core.state import Table
from stream.mining.histories import HistoryStore, VisitorHistory
from stream.mining.incremental import IncrementalCounter
from stream.mining.session_records import SessionSource
from stream.mining.snapshot import SlideRecords, WindowSnapshot
from stream.parsing.clock import FAR_JUMP_S
from stream.routes.router import Router
from stream.sessions.exclusion import PagePredicate, remove_pages
from stream.sessions.visit_pages import decode_visits

MAX_SESSIONS = 250_000
"""Also the maximum number of histories, so that every visitor in the window has one."""


type _SlideSpan = tuple[int, int, int]
"""A slide's start time, and the half-open range of the serial numbers of its sessions."""


class _WindowProgress(Struct, forbid_unknown_fields=True):
    end_time: int = MIN_WATERMARK
    """The end of the window, a slide boundary."""
    session_count: int = 0
    """The number of sessions ever processed, which is the next serial number."""


class WindowMiner(Stage):
    """Stores the sessions and visitor histories of one site's window."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings
        self._stores_sessions = settings.analysis.needs_sessions
        self._window_s = settings.window_s + -settings.window_s % settings.slide_s
        self._max_age_s = max(self._window_s, settings.history_s)
        # A slide's key is the serial number of its first session.
        self._slides: Table[int, SlideRecords] = self.declare_table("slides", SlideRecords)
        self._history_by_visitor: Table[int, VisitorHistory] = self.declare_table(
            "histories", VisitorHistory
        )
        self._progress = self.declare_value("progress", _WindowProgress())
        self.after_restore()

    def after_restore(self) -> None:
        self._slide_keys = deque(self._slides)
        self._histories = HistoryStore(
            self._history_by_visitor, self._settings, MAX_SESSIONS, self._max_age_s
        )

    def process(self, slides: Slides, watermark: int) -> None:
        """Add the sessions of `slides`, and evict what has expired at `watermark`."""
        end_time = self._compute_end_time(slides, watermark)
        first_serial = self._progress.value.session_count
        if slides.sessions or end_time > self._progress.value.end_time:
            self._progress.set(_WindowProgress(end_time, first_serial + len(slides.sessions)))
        while self._slide_keys and self._is_expired(self._get_span(self._slide_keys[0])):
            self._slides.remove(self._slide_keys.popleft())
        if slides.sessions:
            full_sessions = tuple(slides.sessions) if self._stores_sessions else ()
            self._update_histories(slides, first_serial, full_sessions)
            self._store_slides(slides, first_serial, full_sessions)
        self._histories.evict_expired(end_time)

    def remove_pages(self, is_excluded: PagePredicate) -> None:
        """Remove the views of excluded pages. A session with no other view remains, empty."""
        for key, slide in self._slides.items():
            pages = tuple(tuple(filterfalse(is_excluded, each)) for each in slide.pages)
            if pages != slide.pages:
                sessions = slide.sessions and tuple(
                    remove_pages(Sessions.from_records(slide.sessions), is_excluded)
                )
                self._slides.put(key, SlideRecords(slide.start, slide.visitors, pages, sessions))
        self._histories.remove_pages(is_excluded)

    def take_snapshot(self, previous: WindowSnapshot | None = None) -> WindowSnapshot:
        """Return a copy of the window, or `previous` itself if that snapshot is still current."""
        end, session_count = self._progress.value.end_time, self._progress.value.session_count
        if self._slide_keys:
            first_serial = self._slide_keys[0]
            start = self._slides[first_serial].start
        else:
            first_serial, start = session_count, max(end - self._window_s, MIN_WATERMARK)
        if previous and (previous.end, previous.serials.stop) == (end, session_count):
            return previous
        serials = range(first_serial, session_count)
        slides, histories = dict(self._slides), dict(self._history_by_visitor)
        return WindowSnapshot(start, end, serials, slides, histories)

    def mine_patterns(self, router: Router | None = None) -> WindowPatterns:
        """Return every frequent pattern of the current window, by route if given `router`."""
        return IncrementalCounter(self.take_snapshot(), self._settings, router).get_patterns()

    def get_session_source(self) -> SessionSource:
        """Return the window's sessions, for queries and clusters."""
        sessions = [session for slide in self._slides.values() for session in slide.sessions]
        visitors = dict.fromkeys(session.visitor for session in sessions)
        sessions_with_lengths = [
            pair
            for visitor in visitors
            for pair in self._history_by_visitor[visitor].get_sessions_with_lengths()
        ]
        return SessionSource(lambda: sessions, lambda: sessions_with_lengths)

    def _compute_end_time(self, slides: Slides, watermark: int) -> int:
        """Return the end of the window after `slides` and `watermark`. It never decreases."""
        end_time = self._progress.value.end_time
        if watermark != MAX_WATERMARK:
            end_time = max(end_time, watermark - watermark % self._settings.slide_s)
        # The end of the input also releases outlier timestamps, which must not empty the window.
        outlier_time = (end_time or min(slides.start_times, default=0)) + FAR_JUMP_S
        slide_ends = (time + slides.slide_s for time in slides.start_times if time < outlier_time)
        return max([end_time, *slide_ends])

    def _update_histories(
        self, slides: Slides, first_serial: int, full_sessions: tuple[Session, ...]
    ) -> None:
        """Append each session of `slides` to its visitor's history."""
        sessions, rows = slides.sessions, slides.sessions.rows
        slide_ends = np.add(slides.start_times, slides.slide_s).repeat(
            np.diff(slides.session_offsets)
        )
        columns = rows["visitor"].tolist(), rows["closed_at"].tolist(), decode_visits(sessions)
        stored_sessions = zip(full_sessions) if full_sessions else repeat(())
        self._histories.add_visits(
            zip(*columns, slide_ends.tolist(), stored_sessions, strict=False), first_serial
        )

    def _store_slides(
        self, slides: Slides, first_serial: int, full_sessions: tuple[Session, ...]
    ) -> None:
        """Store `slides`, skipping those that have already expired, as most of a backlog has."""
        spans = [
            (start, first_serial + max(begin, end - MAX_SESSIONS), first_serial + end)
            for start, begin, end in slides.iter_session_ranges()
            if begin < end
        ]
        if not self._slide_keys:
            spans = list(dropwhile(self._is_expired, spans))
        if not spans:
            return
        first_stored_serial = spans[0][1]
        skipped_count = first_stored_serial - first_serial
        sessions, full_sessions = slides.sessions[skipped_count:], full_sessions[skipped_count:]
        visitors = tuple(sessions.rows["visitor"].tolist())
        pages = tuple(sessions.decode_strings(sessions.views["page"], sessions.view_offsets))
        for start, begin, end in spans:
            rows = slice(begin - first_stored_serial, end - first_stored_serial)
            slide = SlideRecords(start, visitors[rows], pages[rows], full_sessions[rows])
            self._slide_keys.append(begin)
            self._slides.put(begin, slide)

    def _get_span(self, key: int) -> _SlideSpan:
        """Return the start time and the serial number range of the stored slide `key`."""
        return self._slides[key].start, key, key + len(self._slides[key].visitors)

    def _is_expired(self, oldest: _SlideSpan) -> bool:
        """Return whether the slide `oldest`, the first of the window, must be evicted."""
        start, begin, end = oldest
        age_s = self._progress.value.end_time - start
        session_count = self._progress.value.session_count
        if age_s > self._max_age_s or session_count - begin > MAX_SESSIONS:
            return True
        return age_s > self._window_s and session_count - end >= self._settings.min_sessions
