"""Encodes sessions as the records of a query, applying its fields, page unit and episodes.

For itemsets each episode is one record. For sequences it is one visit of its visitor's record.
"""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from schemas.arrays import Int64Array
from schemas.sessions import Session, View
from schemas.settings.pipeline import Settings
from schemas.settings.queries import Query
from schemas.sitemap import TOP_FRAME
from schemas.times import MAX_WATERMARK
from stream.mining.actions import insert_actions
from stream.mining.records import (
    RECORD_END,
    VISIT_END,
    EncodedRecords,
    Token,
    create_code_map,
    encode_records,
    get_page_names,
)
from stream.mining.session_records import SessionSource, count_expired_visits, get_field_items
from stream.sessions.episodes import split_into_episodes
from stream.sessions.frames import MAIN_FRAME
from stream.sessions.visit_pages import select_visit_views

VIEW_FILE_SEPARATOR = "+"


class _TimedVisit(NamedTuple):
    """One session of a history. `timed_tokens` holds an int64 code and event time per token."""

    close_time: int
    page_count: int
    timed_tokens: bytes


class QueryRecordEncoder:
    """Builds the records of `query`. `is_media` classifies pages for its episodes."""

    def __init__(
        self,
        query: Query,
        settings: Settings,
        is_media: Callable[[str], bool],
        is_named: Callable[[str], bool] = lambda item: False,
    ) -> None:
        """A sequence has the actions for which `is_named` is true."""
        self._is_named = is_named
        self._query, self._settings, self._is_media = query, settings, is_media
        self._frame = query.frame.lower()
        loads = (link.loads for links in settings.site_map.values() for link in links)
        self._frame_files = {files[self._frame] for files in loads if self._frame in files}

    def encode_itemsets(self, source: SessionSource) -> EncodedRecords:
        """Return one record per episode of each session of `source`."""
        return encode_records("itemset", self._iter_itemset_tokens(source))

    def encode_sequences(self, source: SessionSource) -> tuple[EncodedRecords, Int64Array]:
        """Return one record per visitor of `source`, and the event time of each token."""
        codes = create_code_map()
        histories: dict[int, list[_TimedVisit]] = defaultdict(list)
        for session, page_count in source.read_history_sessions():
            timed_tokens = array("q")
            for token, event_time in self._iter_timed_tokens(session):
                timed_tokens.extend((codes[token], event_time))
            visits = histories[session.visitor]
            visits.append(_TimedVisit(session.close_time, page_count, timed_tokens.tobytes()))
            close_times, page_counts, _ = zip(*visits, strict=True)
            del visits[: count_expired_visits(close_times, page_counts, self._settings)]
        buffer, end = bytearray(), array("q", (RECORD_END, 0)).tobytes()
        for visits in histories.values():
            buffer += b"".join([visit.timed_tokens for visit in visits]) + end
        tokens, times = np.frombuffer(buffer, np.int64).reshape(-1, 2).T
        return EncodedRecords("sequence", get_page_names(codes), tokens.astype(np.int32)), times

    def _iter_itemset_tokens(self, source: SessionSource) -> Iterator[Token]:
        for session in source.read_sessions():
            fields = get_field_items(session, self._query.fields)
            for episode in split_into_episodes(session, self._query.episodes, self._is_media):
                yield from fields
                for view in episode:
                    yield from self._get_view_items(view)
                yield RECORD_END

    def _iter_timed_tokens(self, session: Session) -> Iterator[tuple[Token, int]]:
        """Yield the items of `session` with their event times, as one visit per episode."""
        fields = [
            (item, session.start_time) for item in get_field_items(session, self._query.fields)
        ]
        for episode in split_into_episodes(session, self._query.episodes, self._is_media):
            yield from fields
            view_items: tuple[str, ...] = ()
            start, end = (episode[index].event_time if episode else 0 for index in (0, -1))
            if episode and episode[-1] is session.views[-1]:
                end = MAX_WATERMARK
            is_included = partial(self._is_included_action, start, end)
            for view in insert_actions(select_visit_views(episode), session, is_included):
                previous_items, view_items = view_items, self._get_view_items(view)
                yield from (
                    (item, view.event_time) for item in view_items if item not in previous_items
                )
            yield VISIT_END, 0

    def _is_included_action(self, start: int, end: int, action: View) -> bool:
        return start <= action.event_time <= end and self._is_named(action.page)

    def _get_view_items(self, view: View) -> tuple[str, ...]:
        """Return the items of `view` under the query's `unit` and `frame` (thesis 9.1)."""
        if "page" not in self._query.fields:
            return ()
        if not view.files:
            return (view.page,) if self._frame in ("", MAIN_FRAME, TOP_FRAME) else ()
        if self._frame:
            return tuple(file for file in view.files if file in self._frame_files)
        if self._query.unit == "view":
            return (VIEW_FILE_SEPARATOR.join(view.files),)
        return view.files if self._query.unit == "file" else (view.page,)
