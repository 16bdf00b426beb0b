"""The stage that infers a site's profile from its hits, with the event time from which it applies.

The first profile comes from an initial sample and applies from the start of the log, so the
sessionizer must not advance beyond `SiteProfiler.watermark`. Later profiles come from the most
recent hits, at increasing intervals of hits, and apply from the second after their sample.
"""

import numpy as np
from msgspec import Struct, structs

from schemas.arrays import Int64Array
from schemas.hits import EMPTY_HITS, Hits, PackedHits
from schemas.settings.pipeline import Settings
from schemas.site_profile import SiteProfile
from schemas.times import DAY, HOUR, MAX_WATERMARK, MIN_WATERMARK, WEEK
from stream.core.cipher import KEYLESS_CIPHER, Cipher
from stream.core.stage import Stage
from stream.core.state import Table
from stream.profiling.inference import infer_profile

SAMPLE_HITS = 20_000
MIN_SAMPLE_HITS = 200
INITIAL_SAMPLE_AGES_S = (HOUR, 6 * HOUR, DAY)
"""The initial sample ends at the first of these ages at which it reveals the host or has
`MIN_SAMPLE_HITS`.
"""
GROWTH_FACTOR = 8
"""The profile is updated when the hit count has doubled or, once samples are large, has grown by
this factor.
"""
MAX_UPDATE_INTERVAL_HITS = 2_000_000
_EVENT_TIME_DTYPE = np.dtype([("event_time", "<i8")])


class _ProfilerState(Struct, forbid_unknown_fields=True):
    profile: SiteProfile | None = None
    first_event_time: int = MIN_WATERMARK
    initial_age_index: int = 0
    """The index of the next age in `INITIAL_SAMPLE_AGES_S`."""
    hit_count: int = 0
    due_count: int = SAMPLE_HITS
    """The `hit_count` at which the current sample is complete."""
    due_time: int | None = None
    """The end of the second in which `hit_count` reached `due_count`."""


class SiteProfiler(Stage):
    """Samples the hits of one site, and publishes a `SiteProfile` after each sample."""

    def __init__(self, settings: Settings, site: str, cipher: Cipher = KEYLESS_CIPHER) -> None:
        super().__init__()
        self._site, self._cipher = site, cipher
        self._timeout_s = settings.timeout_s
        configured = (hosts for hosts in settings.site if hosts[0] == site)
        self._initial_hosts = next(configured, (site,) if site else ())
        self._state = self.declare_value("progress", _ProfilerState())
        self._sample: Table[int, PackedHits] = self.declare_table("sample", PackedHits)
        self.watermark = MIN_WATERMARK
        """The event time up to which every profile has been published."""

    def process(self, hits: Hits, watermark: int) -> list[SiteProfile]:
        """Consume `hits`, which are all the new hits before `watermark` in order, and return the
        profiles whose samples are complete.
        """
        progress = self._state.edit()
        if len(hits) and not progress.first_event_time:
            progress.first_event_time = int(hits.rows["event_time"][0])
        published = []
        while (due_time := self._find_due_time(progress, hits)) is not None:
            if due_time > watermark:
                break
            count = hits.count_before(due_time)
            self._add_to_sample(progress, hits[:count])
            hits = hits[count:]
            if profile := self._complete_sample(progress, due_time):
                published.append(profile)
        self._add_to_sample(progress, hits)
        if watermark == MAX_WATERMARK and not progress.profile:
            published.append(self._build_profile(progress, MIN_WATERMARK))
        is_published = progress.profile is not None or watermark == MAX_WATERMARK
        self.watermark = watermark if is_published else MIN_WATERMARK
        return published

    @property
    def skippable_hit_count(self) -> int:
        """The number of upcoming hits that precede the next sample, and are only counted."""
        progress = self._state.value
        return max(progress.due_count - SAMPLE_HITS - progress.hit_count, 0)

    def skip_hits(self, event_times: Int64Array, watermark: int) -> list[SiteProfile]:
        """Act as `process` for hits of which only the sorted `event_times` are known.

        Raise `ValueError` if there are more than `skippable_hit_count` of them.
        """
        if len(event_times) > self.skippable_hit_count:
            raise ValueError(
                f"cannot skip {len(event_times)} hits: "
                f"skippable_hit_count is {self.skippable_hit_count}"
            )
        return self.process(Hits(event_times.view(_EVENT_TIME_DTYPE), []), watermark)

    def _find_due_time(self, progress: _ProfilerState, hits: Hits) -> int | None:
        """Return the event time at which the current sample ends, or None if `hits` do not
        determine it.
        """
        remaining_count = progress.due_count - progress.hit_count
        if progress.due_time is None and 0 < remaining_count <= len(hits):
            progress.due_time = int(hits.rows["event_time"][remaining_count - 1]) + 1
        if progress.profile or not progress.first_event_time:
            return progress.due_time
        return min(
            progress.first_event_time + INITIAL_SAMPLE_AGES_S[progress.initial_age_index],
            progress.due_time or MAX_WATERMARK,
        )

    def _add_to_sample(self, progress: _ProfilerState, hits: Hits) -> None:
        """Count `hits`, and store those among the `SAMPLE_HITS` before `progress.due_count`."""
        start = max(progress.due_count - SAMPLE_HITS - progress.hit_count, 0)
        sampled = hits[start : max(progress.due_count - progress.hit_count, 0)]
        if len(sampled):
            self._sample.put(progress.hit_count + start, self._cipher.pack_hits(sampled.compact()))
        progress.hit_count += len(hits)

    def _complete_sample(self, progress: _ProfilerState, event_time: int) -> SiteProfile | None:
        """Return the profile of the sample that ends at `event_time`, and schedule the next sample.

        Return None if the initial sample is extended instead.
        """
        is_initial = progress.profile is None
        profile = self._build_profile(progress, MIN_WATERMARK if is_initial else event_time)
        if is_initial and not profile.hosts and progress.hit_count < MIN_SAMPLE_HITS:
            progress.initial_age_index += 1
            if progress.initial_age_index < len(INITIAL_SAMPLE_AGES_S):
                return None
        progress.profile, progress.due_time = profile, None
        growth = GROWTH_FACTOR if progress.hit_count >= SAMPLE_HITS // 2 else 2
        hits_per_week = max(
            progress.hit_count * WEEK // max(event_time - progress.first_event_time, 1), SAMPLE_HITS
        )
        step = min((growth - 1) * progress.hit_count, hits_per_week, MAX_UPDATE_INTERVAL_HITS)
        progress.due_count = progress.hit_count + max(step, MIN_SAMPLE_HITS)
        if progress.due_count > SAMPLE_HITS:
            for key in list(self._sample):
                self._sample.remove(key)
        return profile

    def _build_profile(self, progress: _ProfilerState, effective_time: int) -> SiteProfile:
        """Return the profile of the stored sample, valid from `effective_time`."""
        profile = progress.profile or SiteProfile(hosts=self._initial_hosts)
        parts = [self._cipher.unpack_hits(part) for part in self._sample.values()]
        sample = Hits.join(parts) if parts else EMPTY_HITS
        if len(sample):
            profile = infer_profile(sample, profile, self._timeout_s, has_site_key=bool(self._site))
        return structs.replace(profile, effective_time=effective_time)
