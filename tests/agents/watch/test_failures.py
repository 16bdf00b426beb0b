"""Failures of the input and of the state directory are reported, and lose no line silently."""

import shutil

import pytest

from schemas.errors import UserError
from schemas.hits import LineOutcome
from schemas.settings.pipeline import Settings
from schemas.times import HOUR, MINUTE
from tests.support.traffic import make_visit, run_pipeline, simulate_log
from tests.support.watch import SETTINGS, open_harness

VISIT = make_visit(0, ["/", "/a", "/b"])


def test_a_deleted_state_directory_is_an_error(tmp_path):
    with open_harness(tmp_path) as harness:
        harness.write_and_poll(VISIT)
        shutil.rmtree(tmp_path / "state")
        with pytest.raises(UserError, match="was deleted"):
            harness.advance_clock(1)


@pytest.mark.parametrize(
    ("pattern", "text"),
    [("*.log", "No file matches"), (".", "No file is in"), ("access.log", "does not exist")],
)
def test_a_missing_log_is_noticed_once_until_it_appears(tmp_path, caplog, pattern, text):
    with open_harness(tmp_path, patterns=[pattern]) as harness:
        harness.advance_clock(1)
        assert text in harness.get_notices()["missing"]
        harness.write_and_poll(VISIT, delay_s=10)
        assert not harness.get_notices()
        (tmp_path / "access.log").unlink()
        harness.advance_clock(1)
        assert not harness.get_notices(), "a rotation may be in progress"
        for _ in range(3):
            harness.advance_clock(10)
        assert text in harness.get_notices()["missing"]
    assert caplog.text.count(text) == 2


@pytest.mark.parametrize("is_junk_first", [False, True])
def test_a_junk_line_in_an_empty_log_is_only_a_notice(tmp_path, is_junk_first):
    with open_harness(tmp_path) as harness:
        harness.write_and_poll(["Dear diary\n"] * is_junk_first)
        harness.write_and_poll(["Dear diary\n"] * 50, delay_s=5)
        assert "unknown format" in harness.get_notices()["unparseable"]
        harness.write_and_poll(VISIT, delay_s=5)
        assert harness.count_lines(LineOutcome.PAGE) == 3
        assert not harness.get_notices()


@pytest.mark.parametrize("is_rebuilt", [True, False])
def test_an_older_log_that_is_added_at_a_restart_counts(tmp_path, is_rebuilt):
    """All is read again in order, unless that would lose the lines of a deleted log."""
    lines = simulate_log(1, 4, 600, cookies=False).splitlines(keepends=True)
    parts = {
        "access.log.1": lines[:-6000],
        "other.log": lines[-6000:-5990],
        "access.log": lines[-5990:],
    }
    for name, part in parts.items():
        (tmp_path / name).write_bytes(b"".join(part))
    for pattern in ("*.log", "*.log*"):
        with open_harness(tmp_path, Settings(), [pattern], now=2_000_000_000) as harness:
            harness.driver.read_to_end()
            if pattern == "*.log*":
                sessions, alerts = harness.finish_and_get_output()
                outcomes = harness.driver.pipeline.get_overview().get_line_stats().outcomes
        if not is_rebuilt:
            (tmp_path / "other.log").unlink(missing_ok=True)
    expected = run_pipeline(b"".join(lines))
    assert sum(outcomes.values()) == len(lines)
    assert len(sessions) == pytest.approx(len(expected.sessions), rel=0 if is_rebuilt else 0.02)
    assert alerts == expected.alerts == []
    if is_rebuilt:
        assert [s.views for s in sessions] == [s.views for s in expected.sessions]


def test_a_source_whose_clock_is_ahead_does_not_close_the_sessions_of_another(tmp_path):
    with open_harness(tmp_path) as harness:
        offset_s = harness.now - 1_700_000_000
        harness.write_and_poll(
            make_visit(offset_s + 5 * HOUR, ["/x"] * 1100, interval_s=0), "x.log"
        )
        for line in make_visit(offset_s, ["/", "/a", "/b"], client=2, interval_s=10 * MINUTE):
            harness.write_and_poll([line], delay_s=0)
            for _ in range(2):
                harness.advance_clock(5 * MINUTE)
        assert "hours ahead of this machine's clock" in harness.get_notices()["clock"]
        assert harness.driver.watermark <= harness.now


def test_a_log_that_a_first_run_rejects_is_read_again_with_a_corrected_format(tmp_path):
    with open_harness(tmp_path) as harness, pytest.raises(UserError, match="unknown format"):
        harness.write_and_poll(["1700000000|192.0.2.1|/a|200\n"] * 10)
    settings = Settings(site=SETTINGS.site, log_format=("$msec|$remote_addr|$uri|$status",))
    with open_harness(tmp_path, settings) as harness:
        harness.advance_clock(1)
        assert harness.count_lines(LineOutcome.PAGE) == 10
