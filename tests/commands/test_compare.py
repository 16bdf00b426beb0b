"""``clicksift compare`` on a simulated shop whose third day has a fault."""

import pytest

from clicksift.results.comparison import PeriodFlags
from schemas.errors import UserError
from schemas.times import DAY
from tests.support.commands import parse_json_lines, run_clicksift

DAYS = [f"2025-03-0{day}/2025-03-0{day + 1}" for day in (3, 4, 5)]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("compare")
    options = "--shape", "catalog", "--pages", 500, "--duration", "3d", "--rate", 150, "--no-assets"
    fault = "--change", "fail:target=pay,status=502,share=0.6,start=2d"
    run_clicksift("simulate", *options, *fault, "--out", "log", cwd=directory)
    return directory


def test_a_planted_fault_comes_first_with_its_errors(directory):
    output = run_clicksift("compare", "log", "--current", DAYS[2], "--json", cwd=directory).stdout
    first = parse_json_lines(output)[0]
    assert first["severity"] == "critical"
    text = " ".join([first["text"], *(evidence["text"] for evidence in first["evidence"])])
    assert "POST /checkout/pay answers 502" in text
    assert " fell from " in text


def test_two_ordinary_days_do_not_differ(directory):
    output = run_clicksift("compare", "log", "--baseline", DAYS[0], cwd=directory).stdout
    assert "Current:  2025-03-04 00:00 to 2025-03-05 00:00 UTC" in output
    assert "Nothing differs" in output


def test_a_log_shorter_than_a_week_needs_periods(directory):
    process = run_clicksift("compare", "log", cwd=directory, check=False)
    assert "one of the two periods has no sessions: the log's are from 2025-03-03" in process.stderr


def test_the_default_periods_are_the_last_two_weeks_and_periods_may_not_overlap():
    expected = (6 * DAY, 13 * DAY), (13 * DAY, 20 * DAY)
    assert PeriodFlags.parse(None, None, "UTC").resolve(20 * DAY) == expected
    with pytest.raises(UserError, match="overlap"):
        PeriodFlags.parse("3d/1d", "2d/0s", "UTC").resolve(20 * DAY)
