"""Runs the analytics stages on sessions that tests specify directly."""

import tempfile
from pathlib import Path

from msgspec import structs

from clicksift.config import load_settings
from clicksift.results.collection import collect_results
from clicksift.results.source import ResultSource
from schemas.batches import Activity
from schemas.segments import Segment
from schemas.sessions import Session, View
from schemas.site_profile import SiteProfile
from schemas.sitemap import SiteMapLink, build_text_entry
from schemas.stats import LineStats, SessionizerStats
from schemas.times import MAX_WATERMARK
from stream.pipeline.results import PipelineOverview, SiteOverview
from stream.pipeline.site_analytics import SiteAnalytics

T0 = 1_700_000_100


def parse_settings(text="", **flags):
    """Return the settings of the TOML `text` and the command-line `flags`."""
    with tempfile.TemporaryDirectory() as directory:
        (file := Path(directory, "settings.toml")).write_text(text)
        return load_settings(file, flags)


def make_session(visitor, path, offset_s=0, source="direct", broken_links=(), **dimensions):
    """Return a session that starts `offset_s` after `T0`.

    In `path`, ``a:60`` views /a for 60 seconds, ``a*`` is a cached view and ``!a`` is a typed URL.
    """
    views, event_time = [], T0 + offset_s
    for step in path.split():
        name, _, seconds = step.partition(":")
        is_click = views and name == name.strip("!*")
        page = "/" + name.strip("!*/")
        views.append(View(page, event_time, "*" in name, views[-1].page if is_click else None))
        event_time += int(seconds or 30)
    segment = structs.replace(Segment("Mac", "Safari", source, views[0].page), **dimensions)
    return Session(visitor, offset_s, T0 + offset_s + 1800, segment, views, tuple(broken_links))


def make_sessions(*groups):
    """Return `count` sessions, each of a different visitor, for every (count, path) in `groups`."""
    paths = [path for count, path in groups for _ in range(count)]
    return [make_session(visitor, path, visitor) for visitor, path in enumerate(paths)]


def make_overview(analytics, settings):
    stats = SessionizerStats(SiteProfile(hosts=("shop.example",)), LineStats(), False, 0)
    return PipelineOverview(
        settings, LineStats(), [SiteOverview.from_analytics("", stats, analytics)]
    )


def compute_results(sessions, settings=None):
    settings = settings or parse_settings()
    analytics = SiteAnalytics(settings, mine_windows=False)
    closed_sessions = analytics.process(Activity.from_records(sessions), MAX_WATERMARK).sessions
    return collect_results(
        ResultSource(
            make_overview(analytics, settings), lambda key: [], lambda key: [closed_sessions]
        )
    )


def compute_site_results(sessions, settings=None):
    return compute_results(sessions, settings).sites[0]


def make_links(*targets, words=0, form=None):
    forms = [SiteMapLink({"top": form}, "post")] if form else []
    return [
        *(SiteMapLink({"top": target}) for target in targets),
        *forms,
        build_text_entry(["word"] * words),
    ]
