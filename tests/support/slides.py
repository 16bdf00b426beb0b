"""Conversion between `Slides` and one record per slide."""

from itertools import accumulate, pairwise

from msgspec import Struct

from schemas.batches import Clicks, Sessions, Slides
from schemas.sessions import Click, Session


class SlideRecord(Struct):
    start: int
    end: int
    sessions: list[Session]
    clicks: list[Click]
    is_partial: bool = False


def build_slides(slides):
    """Convert `slides`, records of equal duration, to one `Slides` batch."""
    return Slides(
        slides[0].end - slides[0].start if slides else 0,
        [slide.start for slide in slides],
        Sessions.from_records(session for slide in slides for session in slide.sessions),
        list(accumulate((len(slide.sessions) for slide in slides), initial=0)),
        Clicks.from_records(click for slide in slides for click in slide.clicks),
        list(accumulate((len(slide.clicks) for slide in slides), initial=0)),
        sum(not slide.is_partial for slide in slides),
    )


def split_slides(slides):
    """Convert a `Slides` batch to a list of `SlideRecord`."""
    sessions, clicks = list(slides.sessions), list(slides.clicks)
    parts = zip(
        slides.start_times,
        pairwise(slides.session_offsets),
        pairwise(slides.click_offsets),
        strict=True,
    )
    return [
        SlideRecord(
            start,
            start + slides.slide_s,
            sessions[slice(*session_range)],
            clicks[slice(*click_range)],
            index >= slides.complete_count,
        )
        for index, (start, session_range, click_range) in enumerate(parts)
    ]
