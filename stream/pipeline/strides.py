"""Splits a large advance of the watermark into strides, so that a driver can checkpoint between.

Closing all open visits in one step would make a single checkpoint as large as the state.
"""

from collections.abc import Iterator

from stream.pipeline.embedded import EmbeddedPipeline

STRIDE_LOAD = 50_000
"""The approximate number of buffered hits and open visits that one stride processes."""


def iter_watermark_strides(pipeline: EmbeddedPipeline, start: int, target: int) -> Iterator[int]:
    """Yield watermarks that lead from `start` to `target`, which is always the last.

    Advance `pipeline` to each one before taking the next: a stride's length is inversely
    proportional to the state that is still open.
    """
    lateness_s = pipeline.settings.lateness_s
    all_closed_time = start + pipeline.settings.timeout_s + 2 * lateness_s
    watermark = start
    while watermark and (load := _count_open_state(pipeline)) > STRIDE_LOAD:
        watermark += lateness_s * STRIDE_LOAD // load + 1
        if watermark >= target or watermark > all_closed_time:
            break
        yield watermark
    yield target


def _count_open_state(pipeline: EmbeddedPipeline) -> int:
    sessionizers = (site.session_pipeline.sessionizer for site in pipeline.sites.values())
    open_visit_count = sum(sessionizer.get_stats().open_visit_count for sessionizer in sessionizers)
    return pipeline.count_buffered_hits() + open_visit_count
