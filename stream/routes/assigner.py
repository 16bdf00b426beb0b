"""The stage that learns a site's routes from its closed sessions, and fills the route columns.

Routes are inferred at the end of a slide, and apply to events from then on. Each view and click has
the route that was in effect at its own event time, so a retraction has that of its click.
"""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from msgspec import Struct, structs

from schemas.arrays import Int64Array, RowArray
from schemas.batches import Clicks, Sessions, Slides
from schemas.requests import RequestKind, Requests
from schemas.routes import RouteRules
from schemas.settings.pipeline import Settings
from schemas.strings import StringTable, compact_codes
from schemas.times import DAY, MAX_WATERMARK, MIN_WATERMARK, MINUTE
from stream.core.stage import Stage
from stream.routes.inference import infer_placeholders
from stream.routes.router import Router
from stream.routes.sample import ViewSample, count_sampled_views

MIN_SAMPLE_VIEWS, MAX_SAMPLE_VIEWS = 25, 20_000
"""Each inference keeps the latest half of the maximum, and sampling then resumes."""
MAX_INFERENCE_INTERVAL_S = DAY
INTERVAL_GROWTH, MIN_AGE_S = 3, 5 * MINUTE
"""The time until the next inference is at most this multiple of the time since the first."""
MAX_EVENT_AGE_S = DAY
"""An event that is older than this when its slide starts has the routes of that age."""
_CLICK_ROUTE_COLUMNS = {"route": "page", "linked_from_route": "linked_from"}
_CALL_KINDS = (RequestKind.ACTION, RequestKind.CALL)
_PATH_COLUMN = {"route": "path"}
_REQUEST_COLUMNS = _CLICK_ROUTE_COLUMNS | _PATH_COLUMN


class _LearningProgress(Struct, forbid_unknown_fields=True):
    view_count: int = 0
    """The size of the sample."""
    due_view_count: int = MIN_SAMPLE_VIEWS
    """The next inference is due when the sample has this size, or at `due_time`."""
    due_time: int = MAX_WATERMARK
    has_new_views: bool = False
    first_inference_time: int | None = None
    first_rules_time: int = MAX_WATERMARK
    end_time: int = MIN_WATERMARK
    """The latest end of a slide that had sessions."""


class RouteAssigner(Stage):
    """Learns routes, and assigns them to views, clicks and requests."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._pinned_routes, self._is_learning = settings.routes, settings.learn_routes
        self._rules = self.declare_log("rules", RouteRules)
        self._sample = self.declare_log("sample", ViewSample)
        self._progress = self.declare_value("progress", _LearningProgress())
        self._slide_start = MIN_WATERMARK
        self.after_restore()

    def after_restore(self) -> None:
        history = [RouteRules(), *(self._rules.values() if self._is_learning else ())]
        self.routers = [Router(rules, self._pinned_routes) for rules in history]
        """In order of `rules.effective_time`. They cover all events of the latest batch."""

    @property
    def router(self) -> Router:
        """The latest router."""
        return self.routers[-1]

    def get_router(self, event_time: int) -> Router:
        """Return the router in effect at `event_time`, which is in or after the latest batch."""
        index = bisect_right(self.routers, event_time, 1, key=lambda r: r.rules.effective_time)
        return self.routers[index - 1]

    def process(self, slides: Slides, watermark: int) -> Slides:
        """Learn from `slides`, and return them with their route columns filled."""
        self._drop_expired_rules()
        if self._is_learning:
            if slides.sessions:
                self._learn_routes(slides.drop_over_limit())
            if watermark == MAX_WATERMARK and self._progress.value.has_new_views:
                self._infer_routes()
        if not slides:
            return slides
        self._slide_start = slides.start_times[-1]
        sessions, clicks = slides.sessions, slides.clicks
        min_times = np.array(slides.start_times) - MAX_EVENT_AGE_S
        view_data, view_dictionary = self._fill_routes(
            sessions.views,
            sessions.dictionary,
            self._find_min_view_times(slides),
            {"route": "page"},
        )
        click_data, click_dictionary = self._fill_routes(
            clicks.rows,
            clicks.dictionary,
            min_times.repeat(np.diff(slides.click_offsets)),
            _CLICK_ROUTE_COLUMNS,
        )
        sessions = structs.replace(sessions, view_data=view_data, dictionary=view_dictionary)
        if sessions.request_data:
            request_counts = np.diff(sessions.request_offsets[slides.session_offsets])
            data, dictionary = self._fill_routes(
                sessions.requests, view_dictionary, min_times.repeat(request_counts), _PATH_COLUMN
            )
            sessions = structs.replace(sessions, request_data=data, dictionary=dictionary)
        if requests := slides.requests:
            times = min_times.repeat(np.diff(slides.request_offsets))
            requests = Requests(
                *self._fill_routes(requests.rows, requests.dictionary, times, _REQUEST_COLUMNS)
            )
        clicks = Clicks(click_data, click_dictionary)
        return replace(slides, sessions=sessions, clicks=clicks, requests=requests)

    def _find_min_view_times(self, slides: Slides) -> Int64Array:
        """Return, for each view of `slides`, the earliest time whose routes it can have.

        A view that precedes the site's first rules has those in effect when its session closed.
        """
        sessions = slides.sessions
        view_counts = np.diff(sessions.view_offsets[slides.session_offsets])
        start_times = np.repeat(slides.start_times, view_counts)
        is_early = sessions.views["event_time"] < self._progress.value.first_rules_time
        min_times: Int64Array = start_times + np.where(is_early, slides.slide_s, -MAX_EVENT_AGE_S)
        return min_times

    def _drop_expired_rules(self) -> None:
        """Drop the rules that no later slide can use, and the caches of all but the latest."""
        min_time = self._slide_start - MAX_EVENT_AGE_S
        while len(self.routers) > 2 and self.routers[2].rules.effective_time <= min_time:
            del self.routers[1]
            self._rules.pop_oldest()
        for router in self.routers[:-1]:
            router.clear_caches()

    def _learn_routes(self, slides: Slides) -> None:
        """Sample the sessions of `slides`, and infer routes after each slide where that is due."""
        progress, sessions = self._progress.edit(), slides.sessions
        view_offsets = np.append(0, count_sampled_views(sessions).cumsum())
        sampled_from = sampled_until = 0
        for start_time, start, end in slides.iter_session_ranges():
            if start == end:
                continue
            progress.end_time = max(progress.end_time, start_time + slides.slide_s)
            if (capacity := MAX_SAMPLE_VIEWS - progress.view_count) > 0:
                sampled_until = min(
                    end, int(view_offsets.searchsorted(view_offsets[start] + capacity))
                )
                progress.view_count += int(view_offsets[sampled_until] - view_offsets[start])
                progress.has_new_views = True
            if (
                progress.view_count >= progress.due_view_count
                or progress.end_time >= progress.due_time
            ):
                self._sample_sessions(sessions[sampled_from:sampled_until])
                self._infer_routes()
                sampled_from = sampled_until = end
        self._sample_sessions(sessions[sampled_from:sampled_until])

    def _sample_sessions(self, sessions: Sessions) -> None:
        if sessions:
            self._sample.append(ViewSample.from_sessions(sessions))

    def _infer_routes(self) -> None:
        """Infer the rules that apply after the latest slide, and schedule the next inference."""
        progress, previous = self._progress.edit(), self.router
        sample = ViewSample.join([self._sample.remove(key) for key in list(self._sample)])
        placeholders = infer_placeholders(sample.summarize_paths(), previous)
        if placeholders != previous.rules.placeholders:
            self._rules.append(rules := RouteRules(progress.end_time, placeholders))
            self.routers.append(Router(rules, self._pinned_routes))
            progress.first_rules_time = min(progress.first_rules_time, progress.end_time)
        self._sample.append(sample.take_latest(MAX_SAMPLE_VIEWS // 2))
        if progress.first_inference_time is None:
            progress.first_inference_time = progress.end_time
        age_s = max(progress.end_time - progress.first_inference_time, MIN_AGE_S)
        progress.due_time = progress.end_time + min(
            INTERVAL_GROWTH * age_s, MAX_INFERENCE_INTERVAL_S
        )
        progress.due_view_count = max(progress.due_view_count, 2 * progress.view_count)
        progress.view_count = min(progress.view_count, MAX_SAMPLE_VIEWS // 2)
        progress.has_new_views = False

    def _fill_routes(
        self,
        rows: RowArray,
        dictionary: list[str],
        min_times: Int64Array,
        columns: Mapping[str, str],
    ) -> tuple[bytes, list[str]]:
        """Return `rows` with routes, and `dictionary` extended by them.

        `columns` maps each route column to its path column. A row has the routes of its event time,
        or of its element of `min_times` if that is later.
        """
        data, strings = bytearray(rows.data), StringTable(dictionary)
        rows = np.frombuffer(data, rows.dtype)
        change_times = np.array(
            [router.rules.effective_time for router in self.routers[1:]], np.int64
        )
        versions = change_times.searchsorted(np.maximum(rows["event_time"], min_times), "right")
        is_call = "path" in columns.values() and np.isin(rows["kind"], _CALL_KINDS)
        lookups = [
            lookup for router in self.routers for lookup in (router.routes, router.call_routes)
        ]
        lookup_indices = 2 * versions + is_call
        used_indices = np.flatnonzero(np.bincount(lookup_indices)).tolist()
        for index in used_indices:
            selection = lookup_indices == index if len(used_indices) > 1 else slice(None)
            path_codes = [rows[column][selection] for column in columns.values()]
            used_codes, indices = compact_codes(len(dictionary), *path_codes)
            paths = map(dictionary.__getitem__, used_codes.tolist())
            routes = list(map(lookups[index].__getitem__, paths))
            route_codes = strings.encode_strings(routes)
            for column, codes in zip(columns, path_codes, strict=True):
                rows[column][selection] = route_codes[indices[codes]]
        return bytes(data), strings.strings
