from copy import deepcopy
from random import Random

from schemas.batches import Activity
from stream.pipeline.site_analytics import SiteAnalytics
from tests.support.analytics import parse_settings
from tests.support.random_records import make_random_session

SETTINGS_TOML = """
[analysis.page_types]
media = ["/a"]
[analysis.journeys]
any = "* ; ? ; *"
"""


def test_later_input_does_not_modify_a_snapshot():
    rng, analytics = Random(0), SiteAnalytics(parse_settings(SETTINGS_TOML), mine_windows=True)

    def process_sessions(start):
        times = range(start, start + 50)
        sessions = [make_random_session(rng, event_time, visitor_count=4) for event_time in times]
        analytics.process(Activity.from_records(sessions), start + 10_000)

    process_sessions(10_000)
    snapshot = analytics.take_snapshot()
    expected = deepcopy(snapshot)
    process_sessions(20_000)
    later = analytics.take_snapshot()

    assert snapshot == expected
    assert (snapshot.totals.sessions, later.totals.sessions) == (50, 100)
    for field in ("usage", "dwell_times", "timeline", "funnels"):
        assert getattr(later, field) != getattr(snapshot, field), field
