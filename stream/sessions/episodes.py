"""Episode identification (thesis 5.2): splits a session into the paths that lead to content.

An auxiliary-media episode is a run of views that ends with its only media view. A media-only
episode is all the media views of a session. No episode is empty.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import log

from schemas.sessions import Session, View
from schemas.settings.queries import EpisodeSettings

type Episode = list[View]


def split_into_episodes(
    session: Session, settings: EpisodeSettings, is_media: Callable[[str], bool]
) -> list[Episode]:
    """Return the episodes of `session`. `is_media(page)` is used by the page-type method only."""
    views = session.views
    match settings.method:
        case "none":
            return [views]
        case "time-window":
            return split_by_time_window(views, settings.window_s)
        case "page-type":
            episodes = _split_after_media(views, [is_media(view.page) for view in views])
        case "reference-length":
            episodes = split_by_reference_length(
                views, compute_cut_off(session.mean_dwell_time_s, settings.auxiliary_share)
            )
        case "maximal-forward":
            episodes = split_by_maximal_forward_reference(views)
    return (
        [[episode[-1] for episode in episodes]]
        if episodes and settings.keep == "media-only"
        else episodes
    )


def compute_reference_lengths(views: Sequence[View]) -> list[int]:
    """Return the seconds from each view's last request to the next view. The last has none."""
    return [
        max(next_view.event_time - view.event_time - view.load_time_s, 0)
        for view, next_view in pairwise(views)
    ]


def compute_cut_off(mean_s: float, auxiliary_share: float) -> float:
    """Return the `auxiliary_share` quantile of an exponential with `mean_s` (equation 5.4)."""
    return -log(1 - auxiliary_share) * mean_s


def split_by_reference_length(views: Sequence[View], cut_off_s: float) -> list[Episode]:
    """End an episode at each view longer than `cut_off_s`, and at the last view (section 5.2.3)."""
    return _split_after_media(
        views, [*(length > cut_off_s for length in compute_reference_lengths(views)), True]
    )


def split_by_maximal_forward_reference(views: Sequence[View]) -> list[Episode]:
    """Start an episode where each backtrack ends (section 5.2.4). Reloads are ignored."""
    episodes: list[Episode] = []
    path: dict[str, None] = {}
    backtrack_end: View | None = None
    for view in views:
        if view.page in path:
            if view.page != next(reversed(path)):
                backtrack_end = view
            while view.page != next(reversed(path)):
                path.popitem()
            continue
        if backtrack_end or not episodes:
            episodes.append([backtrack_end] if backtrack_end else [])
        episodes[-1].append(view)
        path[view.page], backtrack_end = None, None
    return episodes


def split_by_time_window(views: Sequence[View], window_s: int) -> list[Episode]:
    """Start an episode at each view over `window_s` after the episode's first (section 8.4.2)."""
    episodes: list[Episode] = []
    for view in views:
        if not episodes or view.event_time - episodes[-1][0].event_time > window_s:
            episodes.append([])
        episodes[-1].append(view)
    return episodes


def _split_after_media(views: Sequence[View], media_mask: Sequence[bool]) -> list[Episode]:
    """Split `views` after each one for which `media_mask` is true, and drop any remainder."""
    ends = [index for index, is_media in enumerate(media_mask, 1) if is_media]
    return [list(views[start:end]) for start, end in pairwise([0, *ends])]
