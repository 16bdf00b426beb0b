"""Batches the input of the stages that only aggregate slides and emit nothing.

Their fixed cost per batch far exceeds their cost per session. Slides are therefore buffered until
there are many, or until the stages are read or checkpointed. No result depends on when the buffer
is flushed.
"""

from collections.abc import Callable

from schemas.batches import Clicks, Sessions, Slides
from schemas.settings.pipeline import Settings
from schemas.stage_ids import StageId
from schemas.times import MAX_WATERMARK, MIN_WATERMARK
from stream.aggregates.timeline import TimelineAggregator
from stream.aggregates.usage import UsageAggregator
from stream.core.stage import Stage, StageGroup
from stream.insights.funnel_counter import FunnelCounter
from stream.mining.window import WindowMiner
from stream.routes.router import Router

MAX_BUFFERED_ITEMS = 300_000
"""The total of buffered views, dictionary strings and slides that triggers a flush."""


class BufferedAggregators(StageGroup):
    """The usage, timeline and mining stages. Call `flush` before reading them."""

    def __init__(
        self, settings: Settings, get_router: Callable[[int], Router], *, mine_windows: bool
    ) -> None:
        self.usage = UsageAggregator(get_router)
        self.timeline = TimelineAggregator()
        self.miner = WindowMiner(settings)
        self.funnel_counter = FunnelCounter()
        self._mine_windows, self._slide_s = mine_windows, settings.slide_s
        self._watermark = MIN_WATERMARK
        self._clear_buffer()

    def process(self, slides: Slides, watermark: int) -> None:
        if self._watermark < watermark < MAX_WATERMARK:
            self._watermark = watermark
        if slides:
            sessions, offset = slides.sessions, self._session_bounds[-1]
            self._session_batches.append(sessions)
            self._slide_starts += slides.start_times
            self._session_bounds += [offset + bound for bound in slides.session_offsets[1:]]
            self._buffered_count += len(sessions.views) + len(sessions.dictionary) + len(slides)
            if self._buffered_count >= MAX_BUFFERED_ITEMS:
                self.flush()

    def flush(self) -> None:
        """Pass the buffered slides to the stages."""
        starts, sessions = self._slide_starts, Sessions.join(self._session_batches)
        no_clicks = Clicks(), [0] * len(self._session_bounds)
        slides = Slides(
            self._slide_s, starts, sessions, self._session_bounds, *no_clicks, len(starts)
        )
        self._clear_buffer()
        if slides:
            for stage in (self.usage, self.timeline):
                stage.process(slides, self._watermark)
        if self._mine_windows:
            self.miner.process(slides, self._watermark)
            self.funnel_counter.process(slides, self._watermark)

    def get_stages(self) -> dict[StageId, Stage]:
        """Flush, so that a checkpoint includes all input, and return the stages."""
        self.flush()
        return {
            StageId.USAGE: self.usage,
            StageId.TIMELINE: self.timeline,
            StageId.WINDOW_MINER: self.miner,
            StageId.FUNNEL_COUNTER: self.funnel_counter,
        }

    def _clear_buffer(self) -> None:
        self._session_batches: list[Sessions] = []
        self._slide_starts: list[int] = []
        self._session_bounds = [0]
        self._buffered_count = 0
