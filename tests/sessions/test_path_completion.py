import json
import random

import pytest

from schemas.settings.pipeline import Settings
from schemas.site_profile import NavigationModel, SiteProfile
from schemas.sitemap import SiteMapLink
from schemas.times import MAX_WATERMARK
from stream.sessions import path_completion, session_builder
from stream.sessions.sessionizer import Sessionizer
from tests.support import thesis
from tests.support.commands import parse_json_lines, run_clicksift
from tests.support.traffic import (
    HOST,
    START_TIME,
    make_line,
    make_visit,
    parse_hits,
    run_pipeline,
    sort_by_time,
)

SITE = ((HOST,),)


def analyze_thesis_log(directory, log):
    (directory / "log").write_text(log)
    (directory / "map.json").write_text(json.dumps(thesis.build_site_map()))
    flags = "--site", thesis.SITE, "--sessions", "referrer", "--keep-robots"
    run_clicksift("analyze", "log", *flags, "--site-map", "map.json", "--out", "out", cwd=directory)
    sessions = parse_json_lines((directory / "out" / "sessions.jsonl").read_text())
    return [session["views"] for session in sorted(sessions, key=lambda session: session["start"])]


def format_view(view):
    return (
        "-".join(file[1:-5] for file in view.get("files", [view["page"]])) + "*" * view["inferred"]
    )


def test_the_thesis_example_gives_figure_5_10(tmp_path):
    first, third, second = analyze_thesis_log(tmp_path, thesis.build_frames_log())
    assert [" ".join(map(format_view, views)) for views in (first, second, third)] == [
        "1-A 1-C H 1-C* I",
        "1-A 1-B 2-F 2-G 2-F* 4-F1 2-F* 2-G* 5-G3",
        "1-A D",
    ]
    assert [view["at"][11:] for view in second if view["inferred"]] == [
        "21:07:47Z",
        "21:09:55Z",
        "21:09:57Z",
    ]


def test_a_frame_served_from_the_cache_is_still_in_its_view(tmp_path):
    lines = thesis.build_frames_log().splitlines(keepends=True)
    log = "".join(text for text in lines if "GET /4.html" not in text)
    assert "4-F1" in map(format_view, analyze_thesis_log(tmp_path, log)[2])


def make_requests(*steps, interval_s=20, **options):
    return [
        make_line(n * interval_s, page, referrer, **options)
        for n, (page, referrer) in enumerate(steps)
    ]


def build_views(steps, navigation):
    profile = SiteProfile(hosts=(HOST,), navigation=navigation)
    (session,) = (
        Sessionizer(Settings())
        .process(parse_hits(make_requests(*steps)), [profile], MAX_WATERMARK)
        .sessions
    )
    return session.views


def test_a_redirect_is_no_view_and_hides_no_step():
    lines = [make_line(0, "/"), make_line(9, "/old", "/", status=301), make_line(9, "/new", "/")]
    assert run_pipeline(lines, site=SITE).paths == ["/ /new"]


def test_a_reload_infers_nothing():
    assert run_pipeline(make_requests(("/", "-"), ("/a", "/"), ("/a", "/")), site=SITE).paths == [
        "/ /a /a"
    ]


def test_going_back_to_a_page_that_may_not_be_cached_infers_nothing():
    lines = make_requests(("/", "-"), ("/a", "/"), ("/b", "/a"), ("/a", "/"), ("/c", "/a"))
    assert run_pipeline(lines, site=SITE).paths == ["/ /a /b /a /c"]


def test_a_repeat_is_a_second_click_on_a_site_where_entry_pages_never_repeat():
    steps = ("/list", "-"), ("/a", "/list"), ("/a", "/list")
    lines = [text for client in range(60) for text in make_requests(*steps, client=client)]
    assert set(run_pipeline(sort_by_time(lines)).paths) == {"/list /a /list* /a"}


def test_two_links_opened_at_once_infer_nothing_on_a_site_with_dwell_time():
    background = [
        text for client in range(2, 50) for text in make_visit(0, ["/x", "/y"], client=client)
    ]
    tabs = [make_line(50, "/"), make_line(70, "/a", "/"), make_line(71, "/b", "/")]
    assert run_pipeline(sort_by_time(background + tabs)).paths[-1] == "/ /a /b"


def test_a_referrer_that_the_session_never_showed_infers_nothing():
    assert run_pipeline(make_requests(("/", "-"), ("/a", "/elsewhere")), site=SITE).paths == [
        "/ /a"
    ]


def test_origin_only_referrers_infer_nothing():
    pages = ["/", "/a", "/b", "/c"]
    lines = [make_line(0, "/")]
    for step, page in enumerate(pages[1:], 1):
        lines += [make_line(20 * step, page, "/"), make_line(20 * step, f"{page}.png", "/")]
    result = run_pipeline(lines)
    assert result.stats.profile.origin_only_referrers
    assert result.paths == ["/ /a /b /c"]


def test_inferred_views_never_come_before_the_view_that_was_left():
    lines = [*make_visit(0, ["/", "/a", "/b", "/c"]), make_line(61, "/d", "/")]
    (session,) = run_pipeline(lines, site=SITE).sessions
    assert [view.event_time - START_TIME for view in session.views] == [
        0,
        20,
        40,
        60,
        60,
        60,
        60,
        61,
    ]


@pytest.mark.parametrize("seed", range(200))
def test_completion_recovers_any_walk_of_new_links_and_the_back_button(seed):
    rng = random.Random(seed)
    stack, expected, requests = ["/0"], [("/0", False)], [("/0", "-")]
    for step in range(1, 18):
        while len(stack) > 1 and rng.random() < 0.4:
            stack.pop()
            expected.append((stack[-1], True))
        requests.append((f"/{step}", stack[-1]))
        stack.append(f"/{step}")
        expected.append((stack[-1], False))
    assert [
        (view.page, view.is_inferred) for view in build_views(requests, NavigationModel())
    ] == expected


def make_beacon_visit(steps, client):
    """Return views 20 s apart, each with a beacon. A step without a referrer is a cached view."""
    lines = []
    for n, (page, *referrer) in enumerate(steps):
        lines += [make_line(client + 20 * n, page, source, client=client) for source in referrer]
        lines.append(make_line(client + 20 * n, "/api/me", page, client=client))
    return lines


def run_on_beacon_site(lines):
    """Return the path of `lines` on a site whose other visitors send beacons."""
    steps = ("/x", "-"), ("/y", "/x"), ("/x",), ("/z", "/x")
    others = [text for client in range(2, 30) for text in make_beacon_visit(steps, client)]
    return run_pipeline(sort_by_time(others + lines)).paths[0]


@pytest.mark.parametrize(
    ("steps", "path"),
    [
        ([("/", "-"), ("/a", "/"), ("/",), ("/a", "/")], "/ /a /* /a"),
        ([("/", "-"), ("/a", "/"), ("/a", "/")], "/ /a /a"),
        ([("/", "-"), ("/a", "/"), ("/",), ("/a",), ("/b", "/a")], "/ /a /* /a* /b"),
        ([("/", "-"), ("/a", "/"), ("/b", "/a"), ("/",), ("/c", "/")], "/ /a /b /* /c"),
        ([("/", "-"), ("/kept",), ("/a", "/kept"), ("/kept",)], "/ /kept* /a /kept*"),
    ],
)
def test_cached_view_is_detected_by_its_beacon(steps, path):
    assert run_on_beacon_site(make_beacon_visit(steps, client=1)) == path


def test_backtrack_without_beacons_is_still_completed():
    steps = ("/", "-"), ("/a", "/"), ("/b", "/a"), ("/c", "/")
    assert run_on_beacon_site(make_beacon_visit(steps, client=1)) == "/ /a /b /a* /* /c"


def test_a_tab_that_polls_in_the_background_is_no_view():
    lines = []
    for n in range(30):
        polls = [
            (offset_s, page)
            for offset_s in range(0, 90, 10)
            for page in ["/", "/a"][: 1 + (offset_s >= 20)]
        ]
        lines += make_visit(n, ["/", "/a"], client=n)
        lines += [make_line(n + offset_s, "/api/me", page, client=n) for offset_s, page in polls]
    assert set(run_pipeline(sort_by_time(lines)).paths) == {"/ /a"}


def test_an_earlier_page_that_is_revalidated_was_clicked_again():
    lines = [*make_visit(0, ["/", "/a", "/b"]), make_line(80, "/a", "/", status=304)]
    assert run_pipeline(lines, site=SITE).paths == ["/ /a /b /a* /* /a"]


def test_an_earlier_page_was_clicked_again_where_going_back_makes_no_request():
    steps = ("/x", "-"), ("/y", "/x"), ("/z", "/y"), ("/v", "/y"), ("/w", "/x")
    others = [text for client in range(2, 30) for text in make_requests(*steps, client=client)]
    again = make_requests(("/", "-"), ("/a", "/"), ("/b", "/a"), ("/a", "/"))
    assert run_pipeline(sort_by_time(again + others)).paths[0] == "/ /a /b /a* /* /a"


@pytest.mark.parametrize(
    ("sent_again", "path"), [(True, "/a /cart /a* /cart"), (False, "/a /cart /cart")]
)
def test_a_form_that_is_sent_again_is_no_reload(sent_again, path):
    post = [
        make_line(offset_s, "/add", "/a", method="POST", status=303)
        for offset_s in (20, 40)[: 1 + sent_again]
    ]
    lines = post + make_requests(("/a", "-"), ("/cart", "/a"), ("/cart", "/a"))
    assert run_pipeline(sort_by_time(lines), site=SITE).paths == [path]


@pytest.mark.parametrize(("page", "inferred"), [("/popular", 1), ("/rare", 0)])
def test_only_a_popular_link_is_taken_to_be_clicked_again(page, inferred):
    navigation = NavigationModel(repeat_is_click=True, popular_links={"/": ("/popular",)})
    steps = ("/", "-"), (page, "/"), (page, "/")
    assert sum(view.is_inferred for view in build_views(steps, navigation)) == inferred


def test_backtrack_is_a_jump_where_going_back_makes_a_request():
    steps = ("/x", "-"), ("/y", "/x"), ("/x", "-"), ("/z", "/x")
    others = [text for client in range(2, 30) for text in make_requests(*steps, client=client)]
    jump = make_requests(("/", "-"), ("/a", "/"), ("/b", "/a"), ("/c", "/"))
    assert run_pipeline(sort_by_time(jump + others)).paths[0] == "/ /a /b /* /c"


def test_kernel_resumes_a_framed_session_without_restarting_it(monkeypatch):
    steps = [(f"/{n}", f"/{n - 1}" if n else "-") for n in range(6)]
    site_map = {"/menu": [SiteMapLink({"main": page}) for page, _ in steps]}
    view_counts = []

    def record_view_count(*arguments):
        pending_index = path_completion.build_page_views(*arguments)
        view_counts.append(arguments[-2]["view_count"].item())
        return pending_index

    monkeypatch.setattr(session_builder, "build_page_views", record_view_count)
    stage = Sessionizer(Settings(site_map=site_map))
    stage.process(parse_hits(make_requests(*steps)), [SiteProfile(hosts=(HOST,))], MAX_WATERMARK)
    assert view_counts == list(range(len(steps) + 1))
