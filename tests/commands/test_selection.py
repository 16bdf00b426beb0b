"""``--since``, ``--until``, ``--filter`` and ``--parquet``, checked with DuckDB."""

import json
import re
from pathlib import Path

import duckdb
import pytest

from clicksift.selection_flags import parse_selection
from schemas.errors import UserError
from schemas.times import DAY, HOUR
from tests.support.commands import parse_json_lines, run_clicksift

RECIPES = Path(__file__).parents[2] / "docs" / "recipes.md"
MARCH_3 = 1_740_960_000


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("selection")
    options = "--shape", "catalog", "--pages", 500, "--duration", "12h", "--rate", 200
    run_clicksift("simulate", *options, "--out", "log", cwd=directory)
    run_clicksift("analyze", "log", "--parquet", cwd=directory)
    return directory


def query(directory, sql):
    with duckdb.connect(config={"file_search_path": str(directory)}) as database:
        return database.sql(sql).fetchall()


def test_filtered_figures_equal_a_query_of_the_exported_tables(directory):
    filters = "--filter", "device=iphone", "--filter", "Device=Mac", "--filter", "channel=search"
    times = "--since", "2025-03-03T04:00+01:00", "--until", "2025-03-03 10:00"
    run_clicksift("analyze", "log", "--out", "part", *filters, *times, cwd=directory)
    views = """'clicksift-results/views.parquet' v
        JOIN 'clicksift-results/sessions.parquet' s ON s.id = v.session_id
        WHERE device IN ('iPhone', 'Mac') AND channel = 'search'
        AND start >= '2025-03-03 03:00Z' AND start < '2025-03-03 10:00Z'"""
    (site,) = json.loads((directory / "part" / "summary.json").read_text())["sites"]
    (totals,) = query(directory, f"SELECT count(DISTINCT s.id), count(*) FROM {views}")
    assert (site["sessions"], site["page_views"]) == totals
    assert site["itemsets"]["records"] == totals[0] > 100
    view_counts = dict(query(directory, f"SELECT page, count(*) FROM {views} GROUP BY page"))
    assert all(page["views"] == view_counts[page["page"]] for page in site["pages"])
    assert len(parse_json_lines((directory / "part" / "sessions.jsonl").read_text())) == totals[0]


def test_the_parquet_tables_hold_the_sessions_of_the_json_lines(directory):
    sessions = parse_json_lines((directory / "clicksift-results" / "sessions.jsonl").read_text())
    columns = "id", "visitor", "device", "browser_version", "channel", "source", "campaign"
    rows = query(
        directory, f"SELECT {', '.join(columns)} FROM 'clicksift-results/sessions.parquet'"
    )
    assert rows == [tuple(session[name] for name in columns) for session in sessions]
    actions = "SELECT session_id, route FROM 'clicksift-results/requests.parquet' WHERE is_action"
    assert query(directory, actions) == [
        (s["id"], a["route"]) for s in sessions for a in s["actions"]
    ]


def test_the_queries_of_the_recipes_return_rows(directory):
    queries = re.findall(r"```sql\n(.*?)```", RECIPES.read_text(), re.S)
    assert queries
    assert all(query(directory, sql) for sql in queries)


def test_a_filter_without_a_match_lists_the_values(directory):
    process = run_clicksift(
        "analyze", "log", "--filter", "device=mobile", cwd=directory, check=False
    )
    assert process.returncode == 1
    assert "no session matches: the commonest values of device are 'iPhone'" in process.stderr


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2025-03-03", MARCH_3 - HOUR),
        (" 2025-03-03t01:00z", MARCH_3 + HOUR),
        ("2025-03-03 01:00 UTC", MARCH_3 + HOUR),
        ("2 days", MARCH_3 + 5 * DAY),
    ],
)
def test_a_time_is_in_the_sites_zone_or_before_the_end(text, expected):
    assert (
        parse_selection(text, None, (), "Europe/Paris").resolve(MARCH_3 + 7 * DAY).since == expected
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("03/04/2025", None, ()), "--since: '03/04/2025' is not a time"),
        (("1d", "2d", ()), "--since must be earlier than --until"),
        ((None, None, ["country=FR"]), "with one of the dimensions browser, "),
    ],
)
def test_a_wrong_selection_names_its_cause(arguments, message):
    with pytest.raises(UserError, match=message):
        parse_selection(*arguments, "UTC").resolve(MARCH_3)
