from collections import Counter, defaultdict
from itertools import pairwise
from random import Random

import pytest
from msgspec import structs

from stream.aggregates import usage
from stream.aggregates.usage import UsageAggregator, UsageTotals
from tests.support.random_records import make_random_session
from tests.support.slides import SlideRecord, build_slides
from tests.support.state_store import InMemoryStateStore


def count_usage_naively(sessions):
    """Return the counts and the set of all visitors, for each table and key."""
    tables, view_count = [defaultdict(lambda: (Counter(), set())) for _ in range(3)], 0
    pages, steps, broken_links = tables

    def add_counts(entry, visitor, **counts):
        entry[0].update(counts)
        entry[1].update([] if visitor is None else [visitor])

    for session in sessions:
        views, visitor = session.views, session.visitor
        bounced = len({view.page for view in views}) == 1
        add_counts(pages[views[0].page], visitor, count=1, entries=1, bounces=bounced)
        add_counts(pages[views[-1].page], None, exits=1)
        for previous_view, view in pairwise(views):
            reloaded, link = view.page == previous_view.page, view.linked_from
            add_counts(
                pages[view.page], visitor, count=1, inferred=view.is_inferred, reloads=reloaded
            )
            add_counts(
                pages[previous_view.page],
                None,
                backtracks=view.is_inferred and not previous_view.is_inferred,
            )
            if (origin := link or previous_view.page) != view.page:
                transition_counts = {
                    "clicks": bool(link),
                    "unlinked": view.is_inferred or view.is_external_return,
                }
                add_counts(
                    steps[f"{origin} {view.page}"], link and visitor, count=1, **transition_counts
                )
        for link in session.broken_links:
            add_counts(broken_links[f"{link.page} {link.target} {link.status}"], visitor, count=1)
        previous_count, view_count = view_count, view_count + len(views)
        for table in (
            tables
            if view_count // usage.TRIM_INTERVAL_VIEWS > previous_count // usage.TRIM_INTERVAL_VIEWS
            else ()
        ):
            if len(table) > usage.MAX_KEYS:
                ranked = sorted(table, key=lambda key, table=table: (table[key][0]["count"], key))
                for key in ranked[: -usage.MAX_KEYS // 2]:
                    del table[key]
    return tables


@pytest.mark.parametrize("seed", range(40))
def test_counts_equal_the_oracle_for_any_batching(monkeypatch, seed):
    rng = Random(seed)
    monkeypatch.setattr(usage, "MAX_KEYS", rng.choice([4, 20, 1000]))
    monkeypatch.setattr(usage, "TRIM_INTERVAL_VIEWS", rng.choice([1, 7, 50]))
    sessions = [
        make_random_session(rng, event_time, visitor_count=4) for event_time in range(1000, 1060)
    ]
    for session in sessions:
        session.views[0] = structs.replace(session.views[0], is_inferred=False)
    stage, saved, offset = UsageAggregator(), InMemoryStateStore(), 0
    while offset < len(sessions):
        batch = sessions[offset : (offset := offset + rng.choice([0, 1, 4, 30]))]
        stage.process(build_slides([SlideRecord(0, 1, batch, [])]), 0)
        stage = saved.restart_stage(stage, UsageAggregator()) if rng.random() < 0.5 else stage
    views = [view for session in sessions for view in session.views]
    times, inferred = [view.event_time for view in views], sum(view.is_inferred for view in views)
    assert stage.totals == UsageTotals(len(sessions), len(views), inferred, min(times), max(times))
    for table, expected in zip(stage.copy_tables()[:3], count_usage_naively(sessions), strict=True):
        assert table.keys() == expected.keys()
        for key, (counts, visitors) in expected.items():
            actual = structs.asdict(table[key])
            assert len(visitors.intersection(actual.pop("visitors"))) == min(len(visitors), 3)
            assert table[key].has_min_visitors() == (len(visitors) >= 3)
            assert Counter(actual) == counts
