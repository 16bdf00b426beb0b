"""The stage that aggregates dwell times by page, and maintains the mean reference length.

The mean adapts to the site: its sums are halved whenever they cover `DECAY_VIEWS` views. Each
session is emitted with the mean as of the end of its slide, so its episodes never change
afterwards.
"""

from collections.abc import Callable
from dataclasses import replace

from msgspec import Struct, structs

from schemas.batches import Slides
from schemas.sessions import Session
from stream.aggregates.usage import trim_table
from stream.core.stage import Stage
from stream.core.state import Table
from stream.sessions.episodes import compute_reference_lengths

DECAY_VIEWS = 200_000
SHORT_VIEW_S = 20
MAX_DWELL_S = 300
"""The cap on a view's length in a page's mean, because a longer view was probably a pause."""


class DwellTimeStats(Struct, frozen=True, array_like=True, gc=False, forbid_unknown_fields=True):
    """Statistics of the logged views of one page."""

    count: int = 0
    timed_count: int = 0
    """Views that another view follows, so that their length is known."""
    total_s: int = 0
    backtrack_count: int = 0
    """Views after which the visitor went back."""
    pass_through_count: int = 0
    """Views that ended within `SHORT_VIEW_S`, with a click or a move to an unvisited page."""

    @property
    def mean_s(self) -> float | None:
        return self.total_s / self.timed_count if self.timed_count else None


class _LengthSums(Struct, forbid_unknown_fields=True):
    """The number and the total of the site's reference lengths, after decay."""

    view_count: int = 0
    total_s: int = 0


class DwellTimeAggregator(Stage):
    """Maintains the `DwellTimeStats` of each page, and the site's mean reference length."""

    def __init__(self) -> None:
        super().__init__()
        self._pages: Table[str, DwellTimeStats] = self.declare_table("pages", DwellTimeStats)
        self._sums = self.declare_value("length_sums", _LengthSums())

    def copy_page_stats(self) -> dict[str, DwellTimeStats]:
        """Return the current statistics by page, which later input does not modify."""
        return self._pages.copy()

    def remove_pages(self, is_excluded: Callable[[str], bool]) -> None:
        for page in list(filter(is_excluded, self._pages)):
            self._pages.remove(page)

    def process(self, slides: Slides, watermark: int) -> Slides:
        """Aggregate `slides`, and return them with each session's mean reference length set."""
        sessions, rows = list(slides.sessions), slides.sessions.rows.copy()
        for _, begin, end in slides.iter_session_ranges():
            rows["mean_dwell_time_s"][begin:end] = self._add_sessions(sessions[begin:end])
        annotated = structs.replace(slides.sessions, data=rows.tobytes())
        return replace(slides, sessions=annotated)

    def _add_sessions(self, sessions: list[Session]) -> float:
        """Aggregate `sessions`, and return the updated mean reference length."""
        sums = self._sums.edit()
        for session in sessions:
            lengths = compute_reference_lengths(session.views)
            self._update_page_stats(session, lengths)
            if sums.view_count >= DECAY_VIEWS:
                sums.view_count //= 2
                sums.total_s //= 2
            sums.view_count += len(lengths)
            sums.total_s += sum(lengths)
        return sums.total_s / max(sums.view_count, 1)

    def _update_page_stats(self, session: Session, lengths: list[int]) -> None:
        """Count the logged views of `session`, whose reference lengths are `lengths`."""
        views, visited = session.views, set()
        for index, view in enumerate(views):
            visited.add(view.page)
            if view.is_inferred:
                continue
            stats = self._pages.get(view.page) or DwellTimeStats()
            if index == len(lengths):
                self._pages.put(view.page, structs.replace(stats, count=stats.count + 1))
                continue
            next_view, length_s = views[index + 1], lengths[index]
            is_forward = next_view.page not in visited or next_view.linked_from == view.page
            is_backtrack = not is_forward and next_view.page != view.page
            updated = DwellTimeStats(
                stats.count + 1,
                stats.timed_count + 1,
                stats.total_s + min(length_s, MAX_DWELL_S),
                stats.backtrack_count + is_backtrack,
                stats.pass_through_count + (is_forward and length_s <= SHORT_VIEW_S),
            )
            self._pages.put(view.page, updated)
        trim_table(self._pages)
