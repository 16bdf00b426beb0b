"""Chapter 5's episodes and chapter 9's units, on the thesis's own log."""

import json
from statistics import fmean

import pytest
from msgspec import structs

from schemas.batches import Sessions
from schemas.settings.queries import EpisodeSettings
from stream.aggregates import dwell_time
from stream.aggregates.dwell_time import DwellTimeAggregator
from stream.aggregates.page_types import PageTypeClassifier
from stream.mining.query_records import QueryRecordEncoder
from stream.mining.records import RECORD_END, VISIT_END
from stream.mining.session_records import SessionSource
from stream.sessions.episodes import compute_cut_off, compute_reference_lengths, split_into_episodes
from stream.site.site_map_index import SiteMapIndex
from tests.support import thesis
from tests.support.analytics import (
    compute_site_results,
    make_session,
    make_sessions,
    parse_settings,
)
from tests.support.slides import SlideRecord, build_slides, split_slides
from tests.support.traffic import run_pipeline

QUERY = '[[analysis.queries]]\nname = "q"\n'


@pytest.fixture(scope="module")
def thesis_example(tmp_path_factory):
    (file := tmp_path_factory.mktemp("thesis") / "map.json").write_text(
        json.dumps(thesis.build_site_map())
    )
    flags = {"site": thesis.SITE, "site_map": file, "sessions": "referrer", "keep_robots": True}
    settings = parse_settings(QUERY, **flags)
    sessions = run_pipeline([thesis.build_frames_log()], **structs.asdict(settings)).sessions
    first, third, second = sorted(sessions, key=lambda item: item.start_time)
    return [first, second, third], flags


def format_episodes(episodes):
    def format_view(view):
        return "-".join(file[1:].removesuffix(".html") for file in view.files or [view.page])

    return " / ".join(" ".join(map(format_view, episode)) for episode in episodes)


@pytest.mark.parametrize(
    ("method", "figure_5_12", "figure_5_13"),
    [
        (
            "page-type",
            "1-A 1-C H / 1-C I / 1-A 1-B 2-F 2-G 2-F 4-F1 / 2-F 2-G 5-G3 / 1-A D",
            "H I / 4-F1 5-G3 / D",
        ),
        (
            "reference-length",
            "1-A 1-C / H 1-C I / 1-A 1-B 2-F / 2-G 2-F 4-F1 / 2-F 2-G 5-G3 / 1-A D",
            "1-C I / 2-F 4-F1 5-G3 / D",
        ),
        (
            "maximal-forward",
            "1-A 1-C H / 1-C I / 1-A 1-B 2-F 2-G / 2-F 4-F1 / 2-F 2-G 5-G3 / 1-A D",
            "H I / 2-G 4-F1 5-G3 / D",
        ),
    ],
)
def test_figures_5_12_and_5_13(thesis_example, method, figure_5_12, figure_5_13):
    sessions, flags = thesis_example
    types = PageTypeClassifier({}, SiteMapIndex(parse_settings(**flags).site_map), {}, {})
    for keep, figure in (("auxiliary-media", figure_5_12), ("media-only", figure_5_13)):
        options = EpisodeSettings(method=method, keep=keep, auxiliary_share=0.75)
        assert (
            format_episodes(
                e for item in sessions for e in split_into_episodes(item, options, types.is_media)
            )
            == figure
        )


def test_the_three_cut_offs(thesis_example):
    sessions, _ = thesis_example
    mean = fmean(length for item in sessions for length in compute_reference_lengths(item.views))
    assert mean == sessions[1].mean_dwell_time_s == pytest.approx(30.92, abs=0.005)
    assert [round(compute_cut_off(mean, share), 1) for share in (0.6, 0.68, 0.75)] == [
        28.3,
        35.2,
        42.9,
    ]


@pytest.mark.parametrize(
    ("options", "path", "expected"),
    [
        ({"method": "time-window", "window_s": 60}, "a b c d:100 e", "a b c / d / e"),
        ({"method": "maximal-forward"}, "a b c b* a* d", "a b c / a d"),
        ({"method": "maximal-forward"}, "a a b b a*", "a b"),
        ({"method": "page-type"}, "a m b m c", "a m / b m"),
        ({"method": "page-type", "keep": "media-only"}, "a b", ""),
    ],
)
def test_edge_cases_of_each_method(options, path, expected):
    assert (
        format_episodes(
            split_into_episodes(make_session(1, path), EpisodeSettings(**options), "/m".__eq__)
        )
        == expected
    )


def test_mean_dwell_time_adapts_to_recent_views(monkeypatch):
    monkeypatch.setattr(dwell_time, "DECAY_VIEWS", 20)
    slides = [SlideRecord(0, 1, make_sessions((50, path)), []) for path in ("a:10 b", "a:100 b")]
    early, late = (
        slide.sessions[0].mean_dwell_time_s
        for slide in split_slides(DwellTimeAggregator().process(build_slides(slides), 0))
    )
    assert early == 10
    assert 95 < late <= 100


@pytest.mark.parametrize(
    ("setting", "items"),
    [
        ("", "A C H I"),
        ('unit = "view"', "1+A 1+C H I"),
        ('unit = "file"', "1 A C H I"),
        ('frame = "left"', "1"),
    ],
)
def test_items_are_pages_views_files_or_one_frame(thesis_example, setting, items):
    sessions, flags = thesis_example
    settings, sample = (
        parse_settings(QUERY + setting, **flags),
        SessionSource.from_batches(lambda: [Sessions.from_records(sessions[:1])]),
    )
    itemiser = QueryRecordEncoder(settings.analysis.queries[0], settings, bool)
    for records in (itemiser.encode_itemsets(sample), itemiser.encode_sequences(sample)[0]):
        assert " ".join(records.names).replace(".html", "").replace("/", "") == items
    assert records.tokens.tolist() == [*range(len(items.split())), VISIT_END, RECORD_END]


def test_episodes_are_the_miners_input():
    sessions = make_sessions((3, "hub:2 a:90 hub:2 b"))
    options = QUERY + 'min_length = 2\nmax_length = 2\nepisodes.method = "reference-length"\n'

    def run_query(extra_settings):
        (result,) = compute_site_results(
            sessions, parse_settings(options + extra_settings)
        ).query_results
        return (
            result.unit,
            result.mined.records,
            {p.format_notation() for p in result.mined.patterns},
        )

    assert run_query('kind = "itemsets"') == ("episodes", 6, {"/a + /hub", "/b + /hub"})
    assert run_query('episodes.keep = "media-only"') == ("visitors", 3, {"/a | /b"})
    assert {"/hub | /a", "/a , /b"} <= run_query("")[2]
