import pytest

from tests.support.traffic import make_line, make_visit, make_visits, run_pipeline, sort_by_time

PAGES = [f"/{n}" for n in range(15)]
ROBOT_CASES = [
    ("read robots.txt", [make_line(0, "/robots.txt"), *make_visit(5, ["/", "/a"])]),
    ("probed for weak spots", [make_line(0, "/"), make_line(5, "/xmlrpc.php", method="POST")]),
    ("probed for weak spots", [make_line(0, "/"), make_line(5, "/.env", status=404)]),
    (
        "probed for weak spots",
        [make_line(0, "/wp-login.php"), make_line(1, "/wp-login.php", method="POST")],
    ),
    ("the server calling itself", [make_line(0, "/", address="127.0.0.1")]),
    ("no assets, and HTTP/1.0", make_visit(0, ["/", "/a"], protocol="HTTP/1.0")),
    (
        "no assets, and was refused access",
        [make_line(0, "/"), make_line(9, "/admin", "/", status=403)],
    ),
    ("no assets, and only login pages", make_visit(0, ["/user/login", "/user/register"])),
    ("no assets, and no referrers", [make_line(30 * n, f"/{n}") for n in range(6)]),
    ("no assets, and too fast to read", make_visit(0, PAGES, interval_s=1)),
    ("no assets, where even a full cache loads some", make_visit(0, PAGES[:5])),
]


@pytest.mark.parametrize(("reason", "robot"), ROBOT_CASES)
def test_robot_with_a_browser_user_agent_is_removed_with_a_reason(reason, robot):
    lines = sort_by_time(make_visits() + robot)
    result = run_pipeline(lines)
    assert result.robots == {f"posing as a browser: {reason}": len(robot)}
    assert result.outcomes == {"page": 90, "asset": 90, "robot": len(robot)}
    assert len(result.sessions) == 30
    assert len(run_pipeline(lines, keep_robots=True).sessions) == 31


@pytest.mark.parametrize(
    "person",
    [
        pytest.param(make_visit(0, ["/", "/a", "/b"]), id="full cache"),
        pytest.param(
            [
                make_line(0, "/wp-login.php"),
                *(make_line(0, f"/{n}.css", "/wp-login.php") for n in range(3)),
            ],
            id="the owner logs in",
        ),
        pytest.param(make_visit(0, ["/"], assets=True, address="10.0.0.7"), id="a colleague"),
        pytest.param(make_visit(0, PAGES, interval_s=1, assets=True), id="in a hurry"),
    ],
)
def test_person_is_not_classified_as_a_robot(person):
    assert len(run_pipeline(sort_by_time(make_visits() + person)).sessions) == 31


def test_a_long_visit_without_assets_is_kept_where_only_entry_pages_load_them():
    styles = [make_line(n, "/site.css", "/", client=n) for n in range(100, 130)]
    result = run_pipeline(sort_by_time(make_visits(assets=False) + styles + make_visit(0, PAGES)))
    assert not result.robots


@pytest.mark.parametrize("protocol", ["HTTP/1.0", "HTTP/1.1"])
def test_a_site_whose_assets_come_from_a_cdn_keeps_its_people(protocol):
    icons = [make_line(n, "/favicon.ico", "/0", client=n) for n in range(100, 115)]
    refused = [make_line(141, "/admin", "/2", client=120, status=403)]
    people = (
        make_visits(PAGES, assets=False, protocol=protocol)
        + make_visit(0, ["/login"])
        + icons
        + refused
    )
    result = run_pipeline(sort_by_time(people))
    assert len(result.sessions) == 31
    assert not result.robots


def test_a_site_whose_assets_come_from_a_cdn_still_loses_its_scrapers():
    result = run_pipeline(
        sort_by_time(make_visits(assets=False) + make_visit(0, PAGES, interval_s=1))
    )
    assert result.robots == {"posing as a browser: no assets, and too fast to read": 15}


OLD_AGENT = "Mozilla/5.0 (Windows NT 5.1; rv:6.0.2) Gecko/20100101 Firefox/6.0.2"
BOTNET_LINES = [make_line(n, "/", client=n, agent=OLD_AGENT) for n in range(20)]


def test_an_agent_that_loads_no_asset_from_any_of_many_addresses_is_a_robots():
    assert run_pipeline(sort_by_time(make_visits() + BOTNET_LINES)).robots == {
        "posing as a browser: no assets, like all the others with its agent": 20
    }


def test_one_member_that_loads_assets_does_not_clear_the_others():
    browser = make_visit(0, ["/", "/a", "/b"], client=50, assets=True, agent=OLD_AGENT)
    result = run_pipeline(sort_by_time(make_visits() + browser + BOTNET_LINES))
    assert len(result.sessions) == 31
