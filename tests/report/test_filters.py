"""The owner's questions in Chromium, with figures checked against DuckDB on the Parquet export."""

import json
import re
from datetime import timedelta

import duckdb
import pytest

from schemas.times import DAY
from tests.support.commands import run_clicksift
from tests.support.reports import open_view
from tests.support.traffic import make_line

pytestmark = pytest.mark.xdist_group("browser")

AI_AGENT = "Mozilla/5.0 (compatible; GPTBot/1.2; +https://openai.com/gptbot)"
SIMULATION = (
    *("--shape", "catalog", "--pages", 300, "--rate", 25, "--duration", "14d"),
    *("--start", "2023-11-15T00:00", "--no-assets", "--no-robots", "--response-times"),
    *("--change", "fail:target=post,status=404,start=8d"),
    *("--change", "slow:target=checkout,seconds=8,start=0s"),
)
SELECTIONS = {
    "": "true",
    "device=iPhone&device=Android": "device IN ('iPhone', 'Android')",
    "since=2023-11-20&until=2023-11-26T12:30&channel=search": (
        "start >= '2023-11-20' AND start < '2023-11-26 12:30' AND channel = 'search'"
    ),
    "since=7d&entry=/": "start > (SELECT max(\"at\") FROM views) - INTERVAL 7 DAY AND entry = '/'",
}


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("filters")
    run_clicksift("simulate", *SIMULATION, "--out", directory / "people.log")
    paths = ["/cart"] * 7 + ["/"] * 2 + ["/private-token", "/robots.txt"]
    lines = [make_line(DAY + n, path, agent=AI_AGENT) for n, path in enumerate(paths)]
    (directory / "robots.log").write_text("".join(lines))
    logs = directory.glob("*.log")
    run_clicksift("analyze", *logs, "--parquet", "--out", directory / "results")
    return directory / "results"


@pytest.fixture(scope="module")
def query_rows(output_directory):
    with duckdb.connect() as database:
        database.execute("SET TimeZone = 'UTC'")
        for table in ("sessions", "views", "requests"):
            database.read_parquet(str(output_directory / f"{table}.parquet")).create(table)
        yield lambda query: database.execute(query).fetchall()


@pytest.fixture
def tab(open_report, output_directory):
    return open_report((output_directory / "report.html").as_uri())


def parse_counts(texts):
    return [int(re.match(r"[\d,]+", text)[0].replace(",", "")) for text in texts]


def get_card(tab, title):
    return tab.locator(".card", has=tab.get_by_role("heading", name=title, exact=True))


def read_table(card, *titles):
    """Return the counts in the columns `titles`, by the name of each row."""
    names = card.locator("td:first-child").evaluate_all(
        "cells => cells.map(cell => cell.firstChild.textContent)"
    )
    columns = [card.locator(f"td[data-label='{title}']").all_inner_texts() for title in titles]
    assert names
    return dict(zip(names, zip(*map(parse_counts, columns), strict=True), strict=True))


def read_totals(tab):
    return tuple(parse_counts(tab.locator(".totals .value").all_inner_texts()[:2]))


def show_fragment(tab, fragment):
    tab.evaluate(
        "hash => new Promise(resolve => { onhashchange = resolve; location.hash = hash })", fragment
    )


def build_funnel_query(steps):
    """Return a query for the sessions that view the pages `steps` in order."""
    query = "SELECT id AS session_id, 0 AS position FROM sessions"
    for step in steps:
        query = f"""SELECT session_id, min(v.position) AS position FROM ({query}) previous
            JOIN views v USING (session_id) WHERE page = '{step}' AND v.position > previous.position
            GROUP BY ALL"""
    return f"SELECT session_id FROM ({query})"


@pytest.mark.parametrize(("fragment", "condition"), SELECTIONS.items())
def test_filtered_figures_equal_those_of_duckdb(tab, query_rows, fragment, condition):
    selected = f"(SELECT * FROM sessions WHERE {condition})"
    show_fragment(tab, f"view=overview&{fragment}")
    assert [read_totals(tab)] == query_rows(f"SELECT count(*), sum(views) FROM {selected}")

    show_fragment(tab, f"view=pages&level=page&{fragment}")
    rows = query_rows(
        f"""SELECT page, count(*), count_if(position = 1), count_if(position = s.views)
        FROM views v JOIN {selected} s ON id = session_id GROUP BY page"""
    )
    shown = read_table(get_card(tab, "Pages"), "Views", "Entries", "Exits")
    named = {page: counts for page, counts in shown.items() if page.startswith("/")}
    assert len(named) > 10
    assert named.items() <= {row[0]: row[1:] for row in rows}.items()

    show_fragment(tab, f"view=journeys&steps=/cart&steps=/checkout&{fragment}")
    reached = [f"id IN ({build_funnel_query(['/cart', '/checkout'][:n])})" for n in range(3)]
    expected = query_rows(f"SELECT {', '.join(f'count_if({c})' for c in reached)} FROM {selected}")
    assert [tuple(parse_counts(tab.locator(".funnel b").all_inner_texts()))] == expected
    rows = query_rows(f"SELECT device, count(*), count_if({reached[2]}) FROM {selected} GROUP BY 1")
    shown = read_table(get_card(tab, "Conversion by device"), "Sessions", "Completed")
    assert shown == {row[0]: row[1:] for row in rows}

    show_fragment(tab, f"view=errors&{fragment}")
    shown = read_table(get_card(tab, "Errors"), "Sessions", "People", "Requests")
    assert [row for name, row in shown.items() if name.startswith("404 /blog/")] == query_rows(
        f"""SELECT count(DISTINCT id), count(DISTINCT visitor), count(*) FROM requests
        JOIN {selected} ON id = session_id WHERE is_error AND route LIKE '/blog/%'"""
    )


def test_one_click_shows_what_changed_since_last_week(tab, query_rows):
    tab.click("text=Compare the last 7 days with the period before")
    assert "Get 404 from /blog/" in get_card(tab, "What differs").inner_text()
    ((end_s,),) = query_rows('SELECT epoch(max("at")) + 1 FROM views')
    week_s = timedelta(weeks=1).total_seconds()
    ((previous_count,),) = query_rows(
        f"""SELECT count(*) FROM sessions
        WHERE epoch(start) >= {end_s - 2 * week_s} AND epoch(start) < {end_s - week_s}"""
    )
    assert tab.inner_text(".totals .versus") == f"vs {previous_count:,}"
    open_view(tab, "Pages")
    assert "/blog/" in get_card(tab, "Falling pages").inner_text()


def test_one_click_shows_which_campaign_converts(tab, query_rows, output_directory):
    assert "Weakest step" in open_view(tab, "Journeys")
    (site,) = json.loads((output_directory / "summary.json").read_text())["sites"]
    counts = parse_counts(tab.locator(".funnel b").all_inner_texts())
    assert counts[1:] == site["funnels"][0]["sessions"]
    shown = read_table(get_card(tab, "Conversion by campaign"), "Sessions", "Completed")
    rows = query_rows("SELECT coalesce(campaign, 'none'), count(*) FROM sessions GROUP BY 1")
    assert {name: row[0] for name, row in shown.items()} == dict(rows)
    assert sum(row[1] for row in shown.values()) == counts[-1]


def test_one_click_selects_mobile_visitors_in_every_view(tab, query_rows):
    tab.click("text=Only mobile")
    ((count,),) = query_rows("SELECT count(*) FROM sessions WHERE device IN ('iPhone', 'Android')")
    assert read_totals(tab)[0] == count
    assert "against all other sessions" in get_card(tab, "What differs").inner_text()
    tab.select_option("[aria-label='Compare with']", "device=Windows")
    for view in ("Paths", "Pages", "Segments", "Journeys", "Patterns", "Site graph", "Errors"):
        text = open_view(tab, view)
        assert f"{count:,} of " in text and "Compared with Windows" in text, view
        assert "NaN" not in text and "undefined" not in text, view


def test_one_click_shows_the_pages_that_fail_or_are_slow(tab):
    open_view(tab, "Errors")
    row = tab.locator("tr", has=tab.locator(".disclosure", has_text="404 /blog/"))
    assert row.locator("[data-label='Mostly linked from']").inner_text().startswith("/")
    slowest = get_card(tab, "Slowest routes").locator("tbody").first
    assert slowest.locator("td").first.inner_text() == "/checkout"
    median = slowest.locator("[data-label=Median]").inner_text()
    assert float(median.removesuffix(" s")) == pytest.approx(8, rel=0.25)


def test_two_clicks_show_what_ai_crawlers_take(tab, query_rows, output_directory):
    open_view(tab, "Robots")
    tab.locator(".card").first.get_by_role("button", name="GPTBot").click()
    ((count,),) = query_rows("SELECT count(*) FROM sessions WHERE source = 'chatgpt.com'")
    assert tab.inner_text("[data-label='Visits referred'] .value") == f"{count:,}"
    assert tab.inner_text("[data-label=Requests]") == "11"
    targets = tab.locator(".detail .ranking").first.inner_text().split("\n")
    assert targets == ["/cart", "7", "/", "2", "other pages", "1"]
    assert "private-token" not in (output_directory / "report.html").read_text()


def test_a_route_opens_its_pages_and_a_funnel_is_built_by_steps(tab):
    show_fragment(tab, "view=pages&level=route")
    route = tab.locator("tr", has=tab.locator(".drill-down")).first.locator(".page").inner_text()
    tab.click(".drill-down")
    pages = get_card(tab, f"Pages of {route}").locator(".page").all_inner_texts()
    assert pages and all(page.startswith(route.partition("{")[0]) for page in pages)
    open_view(tab, "Journeys")
    tab.click("text=Start a new funnel")
    for step in (route, "/cart"):
        tab.select_option("[aria-label='Add a step']", step)
    assert tab.locator(".funnel .page").all_inner_texts() == [route, "/cart"]
    _, viewing, in_cart = parse_counts(tab.locator(".funnel b").all_inner_texts())
    assert f"go on, {viewing - in_cart:,} do not" in tab.locator(".funnel li").nth(1).inner_text()
