"""Computes a site's aggregates again, for a selection of its closed sessions."""

from collections.abc import Iterable
from dataclasses import replace

from schemas.batches import Activity, Sessions, coalesce_batches
from schemas.settings.pipeline import Settings
from schemas.times import MAX_WATERMARK
from stream.aggregates.dwell_time import DwellTimeAggregator
from stream.core.slides import SlideAssigner
from stream.mining.journeys import JourneyCounter
from stream.pipeline.buffered_aggregators import BufferedAggregators
from stream.pipeline.site_snapshot import SiteSnapshot


def aggregate_sessions(
    snapshot: SiteSnapshot, batches: Iterable[Sessions], settings: Settings
) -> SiteSnapshot:
    """Return `snapshot` with the aggregates of only `batches`, which are in order of closing."""
    slide_assigner, dwell_times = SlideAssigner(settings), DwellTimeAggregator()
    journeys = JourneyCounter(settings)
    aggregators = BufferedAggregators(settings, lambda _: snapshot.router, mine_windows=False)

    def process_batch(batch: Sessions, watermark: int) -> None:
        slides = slide_assigner.process(Activity(batch), watermark)
        if snapshot.dwell_times and slides:
            slides = dwell_times.process(slides, watermark)
        journeys.process(slides, watermark)
        aggregators.process(slides, watermark)

    for batch in coalesce_batches(batches):
        process_batch(batch, int(batch.rows["closed_at"][-1]))
    process_batch(Sessions(), MAX_WATERMARK)
    aggregators.flush()
    return replace(
        snapshot,
        totals=aggregators.usage.totals,
        usage=aggregators.usage.copy_tables(),
        dwell_times=dwell_times.copy_page_stats(),
        timeline=aggregators.timeline.copy_counts(),
        funnels=journeys.get_funnels(),
    )
