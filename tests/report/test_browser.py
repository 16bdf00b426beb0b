"""The report in Chromium. The `open_report` fixture fails on console errors and foreign
requests.
"""

from dataclasses import replace

import pytest
from msgspec import structs

from clicksift.findings import Finding, format_percent
from clicksift.report.document import encode_document
from clicksift.report.html import render_html
from clicksift.simulator import START, LogGap
from schemas.alerts import ChartPoint
from schemas.settings.analysis import AnalysisSettings
from schemas.times import HOUR
from tests.support.ports import reserve_port
from tests.support.reports import analyze_log, open_view, run_server_command, write_report
from tests.support.traffic import HOST, make_line, make_visit, simulate_log, sort_by_time

pytestmark = pytest.mark.xdist_group("browser")

VIEWS = (
    *("Overview", "Incidents", "Pages", "Segments", "Journeys", "Paths"),
    *("Patterns", "Site graph", "Errors", "Robots", "Lines"),
)
GAP = LogGap(start=START + 12 * HOUR, end=START + 14 * HOUR)
MARKUP = "<img/src=x/onerror=alert(1)>"


@pytest.fixture(scope="module")
def shop_results():
    analysis = AnalysisSettings(journeys={"Buy": "* ; /cart ; * ; /checkout ; *"})
    results = analyze_log(simulate_log(1, 16, 200, (GAP,)), analysis=analysis)
    (site,) = results.sites
    chart = [ChartPoint(START + n * HOUR, 20 * (n != 13), 21, 12, 30) for n in range(8, 16)]
    charts = {alert.id: chart for alert in site.alerts}
    return replace(results, sites=[replace(site, charts=charts)])


def get_tooltips(tab):
    """The text of the tooltip of the first few items of each chart."""
    return tab.evaluate("""() => [...document.querySelectorAll(".chart")].flatMap((element) =>
        [0, 1, 2].map((dataIndex) => {
            const tip = { type: "showTip", seriesIndex: 0, dataIndex };
            echarts.getInstanceByDom(element).dispatchAction(tip);
            return element.querySelector(".tooltip")?.textContent;
        })).join()""")


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
def test_every_view_shows_its_data_and_fits(open_report, shop_results, tmp_path, width, scheme):
    tab, site = (
        open_report(write_report(shop_results, tmp_path), width, color_scheme=scheme),
        shop_results.sites[0],
    )
    assert tab.get_attribute("html", "data-theme") == scheme
    expected = {
        "Overview": (site.findings[-1].text, "sessions"),
        "Incidents": (site.alerts[-1].text, "Expected 21 (12 to 30)"),
        "Paths": ("Commonest paths", "sessions"),
        "Journeys": (f"{site.funnels[0].steps[-1].visitors:,}", ""),
        "Patterns": ("/checkout", ""),
        "Site graph": (site.unlinked_pairs[0].text, "views"),
        "Pages": (f"{site.pages[0].exits:,}", "page view"),
        "Segments": ("google.com", ""),
        "Errors": ("no response times", ""),
        "Robots": ("Googlebot", ""),
        "Lines": ("Googlebot", ""),
    }
    for view in VIEWS:
        text, tooltip = expected[view]
        assert text in open_view(tab, view), view
        assert tooltip in get_tooltips(tab), view
        assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth"), view


def test_paths_start_or_end_at_any_page(open_report, shop_results, tmp_path):
    tab = open_report(write_report(shop_results, tmp_path))
    open_view(tab, "Paths")
    tab.select_option("[aria-label=Page]", "/checkout")
    assert tab.inner_text(".ranking .name") == "/checkout → POST /checkout/pay → /thanks"
    assert tab.locator(".chart path[fill='#e0900b']").count(), "inferred steps are marked"
    tab.click("text=Ending at")
    assert tab.inner_text(".ranking .name").endswith("/cart → /checkout")
    tab.reload()
    assert tab.input_value("[aria-label=Page]") == "/checkout"
    tab.go_back()
    assert tab.inner_text(".ranking .name") == "/checkout → POST /checkout/pay → /thanks"


def test_patterns_are_filtered_sorted_and_opened_by_keyboard(open_report, shop_results, tmp_path):
    tab = open_report(write_report(shop_results, tmp_path))
    tab.locator("nav a", has_text="Patterns").press("Enter")
    tab.locator("input").press_sequentially('"/thanks"')
    tab.keyboard.press("Tab")
    tab.keyboard.press("Enter")
    assert tab.inner_text("[aria-sort=descending]") == "Sessions"
    assert all("/thanks" in name for name in tab.locator(".disclosure").all_inner_texts())
    for key in ["Tab"] * 5 + ["Enter"]:
        tab.keyboard.press(key)
    itemsets = shop_results.sites[0].patterns.itemsets.patterns
    count = max(p.count for p in itemsets if "/thanks" in p.pages and len(p.pages) > 1)
    assert f"Found in {count:,} sessions" in tab.inner_text(".detail")
    assert tab.locator(".detail .examples li").count() == 5
    assert "sessions" in get_tooltips(tab)


def test_a_sequence_is_found_across_visits_and_only_in_order(open_report, tmp_path):
    visits = [(0, ["/a", "/b"], n) for n in range(6)] + [(0, ["/b", "/a"], n) for n in range(6, 9)]
    visits += [(2 * HOUR, ["/c"], n) for n in (0, 1, 2, 3, 6)]
    log = sort_by_time(
        [
            text
            for event_time, pages, n in visits
            for text in make_visit(event_time, pages, client=n)
        ]
    )
    tab = open_report(write_report(analyze_log(log), tmp_path))
    open_view(tab, "Patterns")
    tab.click("text=Used in order")
    tab.get_by_role("button", name="/a → /b and in a later visit /c").click()
    assert "Found in 4 sessions" in tab.inner_text(".detail")


def test_markup_in_a_url_referrer_or_agent_stays_text(open_report, tmp_path):
    pages = [f"/{MARKUP}", "/</script><!--", "/{a|b}{c}"]
    log = [text for n in range(40) for text in make_visit(n, pages, client=n)]
    for n in range(50, 60):
        log.append(make_line(n, pages[0], f"https://{MARKUP.replace('/', '')}/", client=n))
        log.append(make_line(n, "/", client=99, agent=f"{MARKUP}bot"))
    results = analyze_log(sort_by_time(log), site=((HOST,),))
    # The parser may clean such names itself. The page must not rely on that.
    results.robot_counts.append((MARKUP, 1))
    sessions = results.sites[0].table.sessions
    sessions.dictionary[sessions.rows["source"][-1]] = f"from{MARKUP}"
    tab, texts_by_view = open_report(write_report(results, tmp_path)), {}
    for view in VIEWS:
        texts_by_view[view] = open_view(tab, view), get_tooltips(tab)
        assert not tab.locator("img").count()
    assert MARKUP in texts_by_view["Lines"][0]
    assert f"from{MARKUP}" in texts_by_view["Segments"][0]
    assert all(MARKUP in texts_by_view[view][1] for view in ("Paths", "Site graph"))
    assert all(pages[2] in texts_by_view[view][0] for view in ("Paths", "Site graph"))


@pytest.mark.parametrize(
    ("log", "explanation"),
    [
        (make_visit(0, ["/", "/a"]), "No pattern in 1 session"),
        ([make_line(0, "/", agent="Googlebot/2.1")], "add --keep-robots"),
    ],
)
def test_a_tiny_log_explains_itself(open_report, tmp_path, log, explanation):
    tab = open_report(write_report(analyze_log(log), tmp_path))
    texts = [open_view(tab, view) for view in VIEWS]
    assert explanation in texts[0]
    assert all(len(text) > 50 and "NaN" not in text and "undefined" not in text for text in texts)


def test_each_site_has_its_own_views_and_warning(open_report, shop_results, tmp_path):
    (other,) = analyze_log(make_visit(0, ["/", "/other"])).sites
    sites = [
        *shop_results.sites,
        replace(other, warning="A proxy hides them. Set `trusted_proxies`."),
    ]
    tab = open_report(write_report(replace(shop_results, sites=sites), tmp_path))
    assert not tab.locator("[role=alert]").count()
    tab.select_option("[aria-label=Site]", other.name)
    assert "A proxy hides them." in tab.inner_text("[role=alert]")
    assert "/other" in open_view(tab, "Pages")
    assert tab.locator("[role=alert]").count() == 1


def test_an_incident_of_another_site_is_announced_and_linked(open_report, shop_results, tmp_path):
    (shop,) = shop_results.sites
    alerts = [structs.replace(shop.alerts[0], id=f"i{n}", at=START - n) for n in range(9)]
    surge = structs.replace(alerts[0], severity="info", text="Traffic rose.")
    sites = [replace(shop, alerts=[surge]), replace(shop, name="other.example", alerts=alerts)]
    url = write_report(replace(shop_results, sites=sites), tmp_path)
    text = open_report(url).inner_text("main")
    assert "other.example has 9 firing incidents" in text
    assert "traffic or content changed" in text and "Traffic rose." in text
    tab = open_report(f"{url}#site=other.example&view=incidents&incident=i8")
    assert tab.locator(".linked .chart").count() == 1
    assert tab.evaluate("scrollY") > 800
    assert 0 <= tab.locator(".linked").bounding_box()["y"] < 800


def test_the_theme_scroll_position_and_focus_are_kept(open_report, shop_results, tmp_path):
    tab = open_report(write_report(shop_results, tmp_path), color_scheme="light")
    tab.click(".theme")
    tab.reload()
    open_view(tab, "Pages")
    assert tab.get_attribute("html", "data-theme") == "dark"
    tab.locator("text=Show more").press("Enter")
    assert tab.locator("tbody").nth(20).evaluate("row => row === document.activeElement")
    link = tab.locator("tbody a.page").nth(40)
    link.scroll_into_view_if_needed()
    position = tab.evaluate("scrollY")
    link.click()
    assert tab.evaluate("scrollY") == 0 < position
    tab.go_back()
    assert tab.evaluate("scrollY") == position


def test_names_rates_and_missing_referrers_are_shown_as_they_are(open_report, tmp_path):
    pages = ["/wiki/Go_(game)", "/etc."]
    log = [make_line(n, pages[0], client=n) for n in range(8)]
    log += [make_line(60 + n, pages[1], client=n) for n in range(7)]
    results = analyze_log(log, keep_robots=True)
    results.sites[0].findings[:] = [Finding("Title", "See /wiki/Go_(game), (or /etc.).")]
    tab = open_report(write_report(results, tmp_path))
    assert tab.locator(".findings a.page").all_inner_texts() == pages
    assert tab.locator(".totals .value").nth(2).inner_text() == format_percent(1, 8) == "12%"
    assert "the log has no referrers" in tab.inner_text("main")


def test_a_failing_server_is_reported_and_polling_recovers(open_report, shop_results):
    url, document = f"http://127.0.0.1:{reserve_port()}/", encode_document(shop_results)
    responses = {
        "api": {"status": 503, "content_type": "text/plain", "body": "The state is locked"}
    }

    def prepare_tab(tab):
        tab.clock.install()
        page = render_html(document, live=True)
        tab.route(url, lambda route: route.fulfill(content_type="text/html", body=page))
        tab.route("**/api/**", lambda route: responses and route.fulfill(**responses["api"]))

    tab = open_report(url, prepare=prepare_tab)
    tab.get_by_text("The state is locked").wait_for()
    responses.clear()
    with tab.expect_request("**/api/**"):
        tab.click(".connection")
    tab.clock.run_for(11_000)
    tab.locator(".connection", has_text="No response").wait_for()
    responses["api"] = {"body": document}
    tab.click(".connection")
    tab.locator(".connection", has_text="Live").wait_for()
    assert all("503" in text for text in open_report.problems)
    open_report.problems.clear()


def test_the_live_report_updates_and_keeps_scroll_position_and_focus(open_report, tmp_path):
    def append_visits(clients):
        walks = [
            make_visit(60 * n, ["/", f"/a{n % 25}", "/b"], client=n, assets=True) for n in clients
        ]
        with (tmp_path / "log").open("a") as log:
            log.writelines(sort_by_time([text for lines in walks for text in lines]))

    append_visits([])
    with run_server_command("watch", "log", "--state", "state", cwd=tmp_path) as (_, url):
        tab = open_report(url)
        assert "No line has been read yet" in tab.inner_text("main")
        append_visits(range(100))
        tab.locator("text=Most viewed").wait_for()
        assert all(open_view(tab, view) for view in VIEWS)
        open_view(tab, "Pages")
        tab.fill("input", "/")
        tab.evaluate("scrollTo(0, 300)")
        append_visits(range(110, 160))
        tab.locator("[data-label=Entries]", has_text="150").wait_for()
        view_state = tab.evaluate("[scrollY, document.activeElement.value]")
        assert view_state == [300, "/"]

        # The same server under another name is another origin, which the policy forbids.
        foreign_url = url.replace("127.0.0.1", "localhost") + "healthz"
        fetch_script = "url => fetch(url, {mode: 'no-cors'}).then(() => 'sent', () => 'refused')"
        assert tab.evaluate(fetch_script, foreign_url) == "refused"
        tab.close()
    assert open_report.problems and all(
        "Content Security Policy" in text for text in open_report.problems
    )
    open_report.problems.clear()
