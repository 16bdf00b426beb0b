import numpy as np
import pytest

from schemas.settings.pipeline import Settings
from stream.core.reorder import sort_hits
from stream.profiling import profiler
from stream.profiling.profiler import SiteProfiler
from tests.profiling.synthetic_site import SiteTraits, generate_log
from tests.support.traffic import parse_hits


def test_skipping_hits_gives_the_profiles_of_processing_them(monkeypatch):
    monkeypatch.setattr(profiler, "SAMPLE_HITS", 200)
    monkeypatch.setattr(profiler, "INITIAL_SAMPLE_AGES_S", (60,))
    hits = sort_hits(parse_hits(generate_log(SiteTraits(), seed=0)))
    end = int(hits.rows["event_time"][-1]) + 1
    expected = SiteProfiler(Settings(), "").process(hits, end)

    stage, profiles, skipped_count = SiteProfiler(Settings(), ""), [], 0
    for watermark in (np.unique(hits.rows["event_time"]) + 1).tolist():
        count = hits.count_before(watermark)
        batch, hits = hits[:count], hits[count:]
        if profiles and count <= stage.skippable_hit_count:
            profiles += stage.skip_hits(batch.rows["event_time"].copy(), watermark)
            skipped_count += count
        else:
            profiles += stage.process(batch, watermark)

    assert profiles == expected
    assert len(profiles) > 1 and skipped_count > 1000


def test_hits_of_the_sample_cannot_be_skipped():
    with pytest.raises(ValueError, match="skippable_hit_count is 0"):
        SiteProfiler(Settings(), "").skip_hits(np.array([1000]), 1001)
