import pytest

from schemas.settings.pipeline import Settings
from schemas.site_profile import SiteProfile
from schemas.times import MAX_WATERMARK
from stream.sessions import kernel_config, sessionizer, visit_store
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
GOOGLE = "https://www.google.com/"


@pytest.mark.parametrize("method", ["auto", "id", "referrer", "timeout"])
@pytest.mark.parametrize(("gap", "paths"), [(1800, ["/ /a"]), (1801, ["/", "/a"])])
def test_a_gap_longer_than_the_timeout_ends_a_session(method, gap, paths):
    assert (
        run_pipeline(make_visit(0, ["/", "/a"], interval_s=gap), site=SITE, sessions=method).paths
        == paths
    )


def test_background_calls_do_not_keep_a_session_open():
    polls = [make_line(offset_s, "/api/poll", "/") for offset_s in range(60, 3600, 60)]
    assert run_pipeline(
        [make_line(0, "/"), *polls, make_line(3600, "/a", "/")], site=SITE
    ).paths == ["/", "/a"]


def test_each_agent_at_an_address_is_another_visitor():
    lines = make_visit(0, ["/", "/a"]) + make_visit(
        1, ["/", "/b"], agent="Mozilla/5.0 (iPhone) Safari/604.1"
    )
    assert run_pipeline(sort_by_time(lines)).paths == ["/ /a", "/ /b"]


@pytest.mark.parametrize("referrer", ["-", GOOGLE, "https://pay.example/done"])
def test_only_the_thesis_heuristic_splits_a_visit_that_comes_back_from_outside(referrer):
    lines = [*make_visit(0, ["/", "/a"]), make_line(60, "/b", referrer), make_line(80, "/c", "/b")]
    assert run_pipeline(lines, site=SITE).paths == ["/ /a /b /c"]
    assert run_pipeline(lines, site=SITE, sessions="referrer").paths == ["/ /a", "/b /c"]


def test_auto_splits_two_concurrent_people_at_one_address():
    lines = sort_by_time(make_visit(0, ["/", "/a", "/b"]) + make_visit(10, ["/x", "/y", "/z"]))
    assert run_pipeline(lines, site=SITE).paths == ["/ /a /b", "/x /y /z"]
    assert len(run_pipeline(lines, site=SITE, sessions="timeout").paths) == 1


def test_auto_does_not_split_at_a_reload_of_the_entry_page():
    lines = [
        *make_visit(0, ["/", "/a"]),
        make_line(40, "/", status=304),
        make_line(60, "/b", "/a"),
        make_line(80, "/c", "/"),
    ]
    assert len(run_pipeline(lines, site=SITE).sessions) == 1


def test_auto_splits_two_people_by_their_cold_caches():
    def make_first_visit(offset_s, client):
        entry, *rest = make_visit(offset_s, ["/", "/a"], client=client)
        return [entry, make_line(offset_s, "/site.css", "/", client=client), *rest]

    background = [text for client in range(2, 50) for text in make_first_visit(client, client)]
    assert (
        run_pipeline(
            sort_by_time(background + make_first_visit(100, 1) + make_first_visit(200, 1))
        ).paths
        == ["/ /a"] * 50
    )


@pytest.mark.parametrize("method", ["auto", "id"])
class TestIds:
    def test_a_cookie_follows_a_visitor_to_another_address(self, method):
        lines = [
            make_line(0, "/", cookie="-"),
            make_line(0, "/site.css", "/", cookie="theme=dark; uid=A1"),
            make_line(20, "/a", "/", client=2, cookie="uid=A1"),
        ]
        assert run_pipeline(lines, site=SITE, sessions=method).paths == ["/ /a"]

    def test_cookies_separate_people_who_share_an_address_and_user_agent(self, method):
        lines = [
            make_line(0, "/", cookie="-"),
            make_line(5, "/x", cookie="-"),
            make_line(20, "/a", "/", cookie="PHPSESSID=one"),
            make_line(25, "/y", "/x", cookie="PHPSESSID=two"),
        ]
        result = run_pipeline(lines, site=SITE, sessions=method)
        assert result.paths == ["/ /a", "/x /y"]
        assert len({session.visitor for session in result.sessions}) == 2
        assert result.outcomes == {"page": 4}

    @pytest.mark.parametrize(
        "url_format",
        ["{};jsessionid=K7", "{}?PHPSESSID=K7&x=1", "/(S(K7)){}", "{}?sid=" + "k" * 20],
    )
    def test_an_embedded_id_joins_requests_and_leaves_the_page_name(self, method, url_format):
        lines = [
            make_line(0, "/"),
            make_line(20, url_format.format("/a"), "/"),
            make_line(40, url_format.format("/b"), url_format.format("/a"), client=2),
            make_line(60, "/c", url_format.format("/b"), client=2),
        ]
        assert run_pipeline(lines, site=SITE, sessions=method).paths == ["/ /a /b /c"]

    def test_a_cookie_names_the_same_visitor_in_a_later_visit(self, method):
        lines = [
            make_line(0, "/", cookie="uid=A1"),
            make_line(9000, "/", client=2, cookie="uid=A1"),
        ]
        first, second = run_pipeline(lines, sessions=method).sessions
        assert first.visitor == second.visitor


def test_auto_follows_an_id_that_changes_at_login():
    lines = [
        make_line(0, "/login", cookie="sessionid=old"),
        make_line(9, "/me", "/login", cookie="sessionid=new"),
    ]
    assert run_pipeline(lines, site=SITE).paths == ["/login /me"]


def test_a_story_number_is_not_taken_for_an_id():
    assert (
        len(
            run_pipeline(
                [make_line(0, "/story?sid=5"), make_line(1, "/story?sid=5", client=2)]
            ).sessions
        )
        == 2
    )


def test_visit_over_the_request_limit_is_split_and_loses_no_view(monkeypatch):
    monkeypatch.setattr(kernel_config, "MAX_VISIT_REQUESTS", 4)
    result = run_pipeline(make_visit(0, [f"/{number}" for number in range(10)]), site=SITE)
    assert [len(session.views) for session in result.sessions] == [4, 4, 2]


def test_past_the_cap_on_open_visits_the_oldest_close_early(monkeypatch):
    monkeypatch.setattr(visit_store, "MAX_OPEN_VISITS", 3)
    lines = [make_line(client, "/", client=client, cookie=f"uid={client}") for client in range(6)]
    later = [make_line(10 + n, "/a", "/", client=n, cookie=f"uid={n}") for n in (0, 2, 3, 5)]
    stage, profiles = sessionizer.Sessionizer(Settings()), [SiteProfile(hosts=(HOST,))]
    closed = stage.process(parse_hits(lines), profiles, START_TIME + 6).sessions
    assert sorted(session.start_time - START_TIME for session in closed) == [0, 1, 2]
    closed = stage.process(parse_hits(later), [], MAX_WATERMARK).sessions
    paths = {
        session.start_time - START_TIME: [view.page for view in session.views] for session in closed
    }
    assert paths == {3: ["/", "/a"], 4: ["/"], 5: ["/", "/a"], 10: ["/a"], 12: ["/a"]}
