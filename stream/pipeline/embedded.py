"""The stages of `analyze` and `watch`, connected in one process."""

from collections import Counter
from collections.abc import Iterator
from typing import Protocol

from schemas.hits import EMPTY_HITS, ROBOT_NAME_COLUMN, Hits, LineOutcome
from schemas.settings.pipeline import Settings
from schemas.stage_ids import NO_SITE, StageId
from schemas.stats import LineStats, sum_line_stats
from schemas.times import MAX_WATERMARK
from stream.core.cipher import Cipher
from stream.core.reorder import ReorderBuffer
from stream.core.stage import Stage, StageGroup
from stream.parsing.live.parser import LiveParser
from stream.pipeline.results import PipelineOverview, SiteOverview, get_site_name
from stream.pipeline.session_pipeline import SessionPipeline
from stream.pipeline.site_analytics import SiteAnalytics, SiteOutput
from stream.profiling.profiler import SiteProfiler


class Sink(Protocol):
    """Receives the sessions and alerts of each site."""

    def add(self, site: str, output: SiteOutput) -> None: ...


class NullSink:
    """A sink that discards sessions and alerts."""

    def add(self, site: str, output: SiteOutput) -> None:
        pass


class SitePipeline(StageGroup):
    """All the stages of one site, from unordered hits to alerts."""

    def __init__(self, settings: Settings, key: str, cipher: Cipher, *, mine_windows: bool) -> None:
        self.reorder_buffer = ReorderBuffer(cipher)
        self.profiler = SiteProfiler(settings, key, cipher)
        self.session_pipeline = SessionPipeline(settings, cipher)
        self.analytics = SiteAnalytics(settings, cipher, mine_windows=mine_windows)

    def get_stages(self) -> dict[StageId, Stage]:
        return {
            StageId.REORDER_BUFFER: self.reorder_buffer,
            StageId.SITE_PROFILER: self.profiler,
            **self.session_pipeline.get_stages(),
            **self.analytics.get_stages(),
        }

    def process(self, hits: Hits, watermark: int) -> SiteOutput:
        hits = self.reorder_buffer.process(hits, watermark)
        profiles = self.profiler.process(hits, watermark)
        watermark = self.profiler.watermark
        return self.analytics.process(
            self.session_pipeline.process(hits, profiles, watermark), watermark
        )


class EmbeddedPipeline:
    """One parser, and a `SitePipeline` for each site, which write to a `Sink`."""

    def __init__(self, settings: Settings, secret: bytes, sink: Sink, *, live: bool) -> None:
        """A `live` pipeline mines sliding windows."""
        self.settings = settings
        self.parser = LiveParser(settings, secret)
        self.sites: dict[str, SitePipeline] = {}
        self._sink, self._cipher = sink, Cipher(secret)
        self._duplicate_adjustments: Counter[int] = Counter()
        self._robot_adjustments: Counter[str] = Counter()
        self._is_live = live

    def get_or_create_site(self, key: str) -> SitePipeline:
        if key not in self.sites:
            self.sites[key] = SitePipeline(
                self.settings, key, self._cipher, mine_windows=self._is_live
            )
        return self.sites[key]

    def get_stages(self) -> Iterator[tuple[str, StageId, Stage]]:
        """Yield the site key, stage id and stage of every stage. The parser's site key is empty."""
        yield NO_SITE, StageId.PARSER, self.parser
        for key, site in self.sites.items():
            for name, stage in site.get_stages().items():
                yield key, name, stage

    def process(self, hits: dict[str, Hits], watermark: int) -> None:
        """Advance every site to `watermark`. `hits` maps site keys to their new hits."""
        for key in sorted({*hits, *self.sites}):
            self._sink.add(
                key, self.get_or_create_site(key).process(hits.get(key, EMPTY_HITS), watermark)
            )

    def reset_sites(self) -> None:
        """Discard the state of every site, and keep that of the parser."""
        self.sites = {}

    def finish_input(self) -> None:
        """Signal the end of the input, which closes all open sessions and slides."""
        self.process(self.parser.release_hits([], 0), self.parser.confirmed_event_time + 1)
        self.process({}, MAX_WATERMARK)

    def count_duplicate_lines(self, line_count: int) -> None:
        """Count `line_count` lines that were never given to the parser as duplicates."""
        self._duplicate_adjustments[LineOutcome.DUPLICATE] += line_count

    def reclassify_as_duplicates(self, hits: Hits) -> None:
        """Count `hits` as duplicates instead of the outcomes under which the parser
        counted them.
        """
        self._duplicate_adjustments.subtract(hits.rows["kind"].tolist())
        self.count_duplicate_lines(len(hits))
        robots = hits[(hits.rows["kind"] == LineOutcome.ROBOT).nonzero()[0]]
        self._robot_adjustments.subtract(robots.decode_column(ROBOT_NAME_COLUMN))

    def count_buffered_hits(self) -> int:
        return self.parser.deduplicator.count_held_hits() + sum(
            s.reorder_buffer.buffered_count + s.session_pipeline.profile_buffer.buffered_count
            for s in self.sites.values()
        )

    def get_site_name(self, key: str) -> str:
        """Return the name that users see for the existing site `key`."""
        return get_site_name(key, self.sites[key].session_pipeline.sessionizer.get_stats())

    def get_overview(self) -> PipelineOverview:
        sites = [
            SiteOverview.from_analytics(
                key, site.session_pipeline.sessionizer.get_stats(), site.analytics
            )
            for key, site in sorted(self.sites.items())
        ]
        duplicate_stats = LineStats(
            dict(self._duplicate_adjustments), dict(self._robot_adjustments)
        )
        parser_stats = sum_line_stats([self.parser.get_stats(), duplicate_stats])
        input_status, robots = self.parser.get_input_status(), [self.parser.robot_activity]
        return PipelineOverview(self.settings, parser_stats, sites, input_status, robots)
