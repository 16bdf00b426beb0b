"""Each finding, with a negative case."""

import random

import pytest
from msgspec import structs

from bench.findings import make_noise_sessions, measure_ranks
from clicksift.findings import format_percent
from clicksift.findings.monitored import describe_alerts
from schemas.alerts import Alert
from schemas.hits import HttpMethod
from schemas.requests import RequestKind
from schemas.sessions import SessionRequest
from schemas.times import HOUR
from tests.support.analytics import (
    compute_site_results,
    make_links,
    make_session,
    make_sessions,
    parse_settings,
)


def get_findings(sessions, site_map=None, config_text=""):
    settings = structs.replace(parse_settings(config_text), site_map=site_map or {})
    return {
        finding.title: finding.text for finding in compute_site_results(sessions, settings).findings
    }


BACKGROUND_TRAFFIC = (200, "/")


def test_used_together_but_not_linked():
    title = "Used together, but not linked"
    sessions = make_sessions((20, "a !b"), (20, "b"), (100, "c d"), BACKGROUND_TRAFFIC)
    assert get_findings(sessions)[title].startswith(
        "100% of the sessions that see /a also see /b (20 sessions, 6.0 times chance"
    )
    assert title not in get_findings(sessions, {"/b": make_links("/a")})
    assert title not in get_findings(make_sessions((20, "a x y b"), BACKGROUND_TRAFFIC))


def test_pages_that_meet_only_because_sessions_are_long_are_no_finding():
    rng = random.Random(1)
    long_paths = [" ".join(f"!menu{n}" for n in rng.sample(range(10), 6)) for _ in range(100)]
    sessions = make_sessions((900, "/"), *((1, path) for path in long_paths))
    assert "Used together, but not linked" not in get_findings(sessions)


@pytest.mark.parametrize("seed", range(10))
def test_noise_gives_no_finding(seed):
    assert not get_findings(make_noise_sessions(seed))


def test_a_resubmitted_form_does_not_make_later_pages_look_unlinked():
    logins = [(1, f"login login login user{n} courses") for n in range(30)]
    assert "Used together, but not linked" not in get_findings(
        make_sessions(*logins, BACKGROUND_TRAFFIC)
    )


def test_a_page_with_few_visitors_is_not_reported_for_backtracking():
    staff = [make_session(n % 3, "/ admin /* a", offset_s=4000 * n) for n in range(12)]
    assert "Turning back" not in get_findings([*make_sessions((100, "/ a b")), *staff])


def test_a_resolved_alert_states_its_final_count_of_sessions():
    fields = {"pages": (), "parameter": "", "baseline": 0, "observed": 0, "segment": None}
    alerts = [
        Alert(id="a", state=state, kind="drift", at=0, text=text, sessions=sessions, **fields)
        for state, text, sessions in (
            ("firing", "It fell. About 28 sessions so far.", 28),
            ("resolved", "It is back. About 125 sessions in all.", 125),
        )
    ]
    (finding,) = describe_alerts(alerts)
    assert finding.text.startswith("It fell. About 125 sessions in all. Raised ")


def test_only_the_latest_alerts_become_findings():
    def make_alert(number, kind, state="firing"):
        fields = {"pages": (), "parameter": "", "baseline": 0, "observed": 0, "segment": None}
        return Alert(id=str(number), state=state, kind=kind, at=0, text=f"No {number}", **fields)

    alerts = [make_alert(n, "pipeline" if n % 2 else "drift") for n in range(10)]
    findings = list(describe_alerts([*alerts, make_alert(9, "pipeline", "resolved")]))
    assert [each.text[:4] for each in findings] == ["No 4", "No 6", "No 8", "No 9"]
    assert findings[2].text.endswith("still firing. alerts.jsonl has 2 more.")
    assert findings[3].text.endswith("UTC. alerts.jsonl has 4 more.")


def test_linked_but_not_used_together():
    title, site_map = "Linked, but not used together", {"/a": make_links("/b", "/c")}
    assert get_findings(
        make_sessions((60, "a"), (40, "b"), (40, "a c"), BACKGROUND_TRAFFIC), site_map
    )[title] == (
        "/a links to /b. They are seen in 100 and 40 sessions, but fewer than 4 see both, and none "
        "of the views of the first lead straight to the second."
    )
    assert title not in get_findings(
        make_sessions((30, "a"), (30, "b"), (4, "a b"), BACKGROUND_TRAFFIC), site_map
    )
    menu = {f"/{n}": make_links("/b") for n in range(20)} | site_map
    assert title not in get_findings(make_sessions((30, "a"), (40, "b"), BACKGROUND_TRAFFIC), menu)


def test_a_learned_link_whose_pages_are_used_apart():
    title = "Linked, but used apart"
    assert title not in get_findings(make_sessions((100, "a"), (100, "b"), (4, "a b")))
    assert title not in get_findings(make_sessions((100, "/ a"), (100, "/ b"), (4, "a b")))
    text = get_findings(make_sessions((200, "a x u"), (200, "b y v"), (5, "a b")))[title]
    assert "only 2% of the sessions that see the first also see the second" in text


def test_the_main_entry():
    title = "The home page is not the main entry"
    findings = get_findings(make_sessions((83, "a"), (17, "a b"), (21, "/"), (4, "/ b")))
    assert findings[title] == ("80% of sessions start at /a (100), and 20% at the home page.")
    assert list(findings) == [title]
    assert not get_findings(make_sessions((100, "a"), (90, "/")))
    assert not get_findings([make_session(1, "a", offset_s=4000 * n) for n in range(20)])


def test_an_entry_that_bounces_is_not_reported_again_as_its_segment():
    sessions = make_sessions((100, "/"), (100, "/ a"), (100, "/ b"))
    ads = [make_session(900 + n, "offer", 3 * n, channel="paid") for n in range(100)]
    assert get_findings(sessions + ads)["An entry that visitors leave at once"] == (
        "Of 100 sessions that start at /offer, 100% see no other page, against 33% of the others."
    )
    assert "A segment that leaves at once" not in get_findings(sessions + ads)
    ads = [make_session(900 + n, "/", 3 * n, channel="paid") for n in range(100)]
    assert (
        "from advertisements, 100%" in get_findings(sessions + ads)["A segment that leaves at once"]
    )


def test_a_funnel_and_the_segment_that_falls_behind_in_it():
    paths = {"item": 50, "item cart": 10, "item cart checkout": 10, "item cart checkout thanks": 30}
    phones = {"item": 50, "item cart": 45, "item cart checkout": 1, "item cart checkout thanks": 4}
    visits = [("Mac", path) for path, count in paths.items() for _ in range(3 * count)]
    visits += [("iPhone", path) for path, count in phones.items() for _ in range(count)]
    random.Random(0).shuffle(visits)
    findings = get_findings(
        [make_session(n, path, n, device=d) for n, (d, path) in enumerate(visits)]
    )
    assert list(findings) == ["Funnel", "A segment that converts worse"]
    assert "/item (400) → /cart (200) → /checkout (125) → /thanks (94)" in findings["Funnel"]
    assert "weakest step is from /item to /cart, with a conversion of 50%" in findings["Funnel"]
    assert findings["A segment that converts worse"] == (
        "Of 100 sessions on iPhones that reach /item, 4% go on through the funnel to /thanks, "
        "against 30% of the others. They fall behind most from /cart to /checkout."
    )


def test_a_temporary_error_gets_its_dates_and_an_intended_refusal_is_no_finding():
    def fail(session, path, status):
        request = SessionRequest(
            session.start_time, path, path, "/a", status, HttpMethod.GET, RequestKind.PAGE
        )
        return structs.replace(session, requests=(request,))

    sessions = [make_session(n, "a", HOUR * n) for n in range(100)]
    sessions[40:51] = [fail(session, "/gone", 404) for session in sessions[40:51]]
    sessions[60:80] = [fail(session, "/members", 403) for session in sessions[60:80]]
    assert get_findings(sessions) == {
        "Link to an error": "11 sessions (11%) got 404 from /gone. All of them came from /a. "
        "Most were between 2023-11-16 15:15 and 2023-11-16 23:15 UTC."
    }


def test_a_content_page_that_visitors_pass_through():
    title, sessions = (
        "A content page used as a corridor",
        make_sessions((30, "a:4 b:90 c"), (10, "a:90 b")),
    )
    site_map = {"/a": make_links("/b", words=300), "/b": make_links("/c", words=300)}
    assert get_findings(sessions, site_map)[title] == (
        "/a is mostly text, but 75% of its 40 views end within 20 seconds in a move onward, "
        "against 0% on other content pages."
    )
    assert title in get_findings(
        sessions, config_text='[analysis.page_types]\nmedia = ["/a", "/b"]'
    )
    assert title not in get_findings(sessions, site_map | {"/a": make_links("/b", "/c", words=5)})
    assert title not in get_findings(make_sessions((30, "a:4 b:4 c")), site_map)


def test_main_path_and_backtracking():
    sessions = make_sessions((60, "/ a b"), (90, "/ a"), (30, "/ x /* a"), (80, "y z"))
    findings = get_findings(sessions)
    assert findings["Main path"].startswith("Of 180 sessions that reach /, 100% go on to /a.")
    assert findings["Turning back"].startswith("100% of 30 clicks to /x are followed by a return")
    assert "Main path" not in get_findings(make_sessions((20, "a b"), (980, "/")))


def test_a_percentage_near_0_or_100_keeps_a_decimal():
    assert [format_percent(n, 10_000) for n in (0, 1, 50, 9960)] == ["0%", "<0.1%", "0.5%", "99.6%"]


def test_planted_findings_of_each_kind_rank_in_the_top_ten(tmp_path):
    for extra in ("selectolax", "sklearn", "mtkahypar"):
        pytest.importorskip(extra)
    findings = measure_ranks(tmp_path, seed=0, duration_s=14 * HOUR)
    assert len(findings) == 5
    assert all(rank and rank <= 10 for rank in findings.values()), findings
