"""The driver of `watch`, stepped manually on a fake clock."""

import sqlite3

import pytest

from schemas.errors import UserError
from schemas.hits import LineOutcome
from schemas.settings.pipeline import Settings
from schemas.times import DAY, HOUR, MINUTE
from tests.support.traffic import (
    HOST,
    START_TIME,
    make_line,
    make_visit,
    make_visits,
    run_pipeline,
    sort_by_time,
)
from tests.support.watch import SETTINGS, open_harness


@pytest.fixture
def harness(tmp_path):
    with open_harness(tmp_path) as harness:
        yield harness


def test_sessions_close_while_the_log_is_idle(harness):
    harness.write_and_poll(make_visit(0, ["/", "/a", "/b"]))
    harness.advance_clock(29 * MINUTE)
    assert harness.get_paths() == []
    harness.advance_clock(HOUR)
    assert harness.get_paths() == ["/ /a /b"]


def test_a_log_delivered_in_bursts_loses_no_line_and_splits_no_session(harness):
    lines = make_visit(0, [f"/{n}" for n in range(12)], interval_s=5 * MINUTE)
    for start in range(0, 12, 4):
        harness.write_and_poll(lines[start : start + 4])
        harness.advance_clock(20 * MINUTE)
    harness.advance_clock(2 * HOUR)
    assert harness.get_paths() == [" ".join(f"/{n}" for n in range(12))]


def test_lines_that_resume_behind_the_watermark_still_count(harness):
    harness.write_and_poll(make_visit(0, ["/", "/a", "/b"]))
    harness.advance_clock(5 * HOUR)
    for text in make_visit(100, ["/x", "/y", "/z"], client=2):
        harness.write_and_poll([text])
    harness.advance_clock(6 * HOUR)
    assert harness.get_paths() == ["/ /a /b", "/x /y /z"]
    assert harness.count_lines(LineOutcome.LATE) == 0


def test_lines_within_and_beyond_the_lateness_bound_are_reordered(harness):
    for text in [
        *make_visit(0, ["/", "/a", "/b"]),
        make_line(90, "/d", "/c"),
        make_line(60, "/c", "/b"),
    ]:
        harness.write_and_poll([text])
    harness.write_and_poll([make_line(-5, "/late")])
    harness.advance_clock(2 * HOUR)
    assert harness.get_paths() == ["/late / /a /b /c /d"]
    assert harness.count_lines(LineOutcome.LATE) == 0


def test_one_outlier_timestamp_closes_no_session(harness):
    lines = make_visit(0, ["/", "/a", "/b", "/c", "/d"])
    for text in [*lines[:3], make_line(900 * DAY, "/wild", client=2), *lines[3:]]:
        harness.write_and_poll([text])
        harness.advance_clock(2 * MINUTE)
    harness.advance_clock(2 * HOUR)
    assert harness.get_paths() == ["/wild", "/ /a /b /c /d"]


def test_a_clock_that_is_years_ahead_for_a_while_stops_nothing(harness):
    harness.write_and_poll(make_visit(0, ["/", "/a", "/b"]))
    harness.write_and_poll(make_visit(900 * DAY, ["/wild"] * 50, client=2))
    harness.write_and_poll(make_visit(MINUTE, ["/c", "/d", "/e"], client=3))
    harness.advance_clock(2 * HOUR)
    assert harness.get_paths() == ["/ /a /b", "/c /d /e", " ".join(["/wild"] * 50)]


@pytest.mark.parametrize(("gap_days", "lines"), [(100, 3), (50, 1003)])
def test_a_long_gap_is_accepted_for_current_timestamps_or_many_lines(harness, gap_days, lines):
    harness.write_and_poll(make_visit(0, ["/", "/a", "/b"]))
    harness.write_and_poll(
        [make_line(gap_days * DAY, "/later", client=2 + n) for n in range(lines)]
    )
    harness.advance_clock(2 * HOUR)
    assert harness.get_paths()[-lines:] == ["/later"] * lines


def test_an_outlier_timestamp_does_not_empty_the_last_window(harness):
    harness.write_and_poll([*sort_by_time(make_visits()), make_line(900 * DAY, "/wild", client=2)])
    harness.driver.write_checkpoint()
    harness.driver.pipeline.finish_input()
    (site,) = harness.driver.pipeline.get_overview().sites
    assert site.analytics.miner.mine_patterns().itemsets.records >= 30


def test_a_visitor_on_two_servers_has_one_session(harness):
    lines = make_visit(0, [f"/{n}" for n in range(40)], interval_s=3 * MINUTE)
    harness.write_and_poll(lines[::2], "one.log", delay_s=0)
    harness.write_and_poll(lines[1::2], "two.log")
    harness.advance_clock(2 * HOUR)
    assert harness.get_paths() == [" ".join(f"/{n}" for n in range(40))]


@pytest.mark.parametrize("concurrent_event", ["rotation", "another server", "an error log"])
def test_lines_written_while_the_reader_is_stalled_are_not_overtaken(harness, concurrent_event):
    lines = make_visit(0, [f"/{n}" for n in range(60)], interval_s=3 * MINUTE)
    harness.append_lines(lines[:5], "other.log")
    harness.write_and_poll(lines[5:10])
    harness.append_lines(lines[10:40])
    if concurrent_event == "rotation":
        (harness.directory / "access.log").rename(harness.directory / "access.log.1")
    if concurrent_event == "an error log":
        harness.append_lines(["Dear diary\n"], "error.log")
    harness.append_lines(
        lines[40:], "other.log" if concurrent_event == "another server" else "access.log"
    )
    harness.advance_clock(3 * HOUR)
    harness.advance_clock(2 * HOUR)
    assert harness.get_paths() == [" ".join(f"/{n}" for n in range(60))]


def test_a_log_that_was_just_written_is_still_waited_for_after_a_restart(tmp_path):
    lines = make_visit(0, [f"/{n}" for n in range(60)], interval_s=3 * MINUTE)
    with open_harness(tmp_path) as first:
        first.append_lines(lines[:5], "one.log")
        first.write_and_poll(lines[5:10], "two.log")
        first.driver.write_checkpoint()
    with open_harness(tmp_path) as second:
        second.write_and_poll(lines[40:], "two.log")
        second.driver.write_checkpoint()
        second.write_and_poll(lines[10:40], "one.log")
        second.advance_clock(2 * HOUR)
        assert second.get_paths() == [" ".join(f"/{n}" for n in range(60))]


def test_a_log_that_grows_constantly_does_not_hold_back_the_others(harness, monkeypatch):
    def read_and_grow(*arguments, read=harness.driver.tailer.read):
        lines = read(*arguments)
        harness.append_lines(["Dear diary\n"], "error.log")
        return lines

    monkeypatch.setattr(harness.driver.tailer, "read", read_and_grow)
    harness.write_and_poll(make_visit(0, ["/", "/a", "/b"]))
    harness.advance_clock(2 * HOUR)
    assert harness.get_paths() == ["/ /a /b"]


def test_a_log_that_has_stopped_does_not_hold_back_the_others(harness):
    harness.write_and_poll(make_visit(0, ["/", "/a", "/b"]), "dead.log")
    for minute in range(2, 120):
        harness.write_and_poll([make_line(minute * MINUTE, "/", client=minute)], delay_s=MINUTE / 2)
    assert "/ /a /b" in harness.get_paths()


def test_what_was_not_checkpointed_is_read_again(tmp_path):
    with open_harness(tmp_path) as first:
        first.write_and_poll(make_visit(0, ["/", "/a", "/b"]))
        first.write_and_poll(make_visit(60, ["/c"]), delay_s=0)
        assert first.count_lines(LineOutcome.PAGE) == 4
    with open_harness(tmp_path) as second:
        assert second.count_lines(LineOutcome.PAGE) == 3
        second.advance_clock(1)
        second.advance_clock(2 * HOUR)
        assert second.get_paths() == ["/ /a /b /c"]


def test_sessions_are_dropped_after_the_retention_in_event_time(tmp_path):
    with open_harness(tmp_path, Settings(site=((HOST,),), retention_s=7 * DAY)) as harness:
        for day in range(10):
            harness.write_and_poll(sort_by_time(make_visit(day * DAY, [f"/{day}", "/a", "/b"])))
        assert [path.split()[0] for path in harness.get_paths()] == [
            f"/{day}" for day in range(2, 9)
        ]


def test_times_far_in_the_future_drop_no_stored_session(tmp_path):
    with open_harness(tmp_path) as harness:
        harness.write_and_poll(sort_by_time(make_visit(99 * DAY, ["/kept", "/a", "/b"])))
        harness.write_and_poll(make_visit(900 * DAY, ["/ahead"] * 1010, client=2))
        harness.advance_clock(HOUR)
        harness.driver.write_checkpoint()
        assert harness.get_paths()[0] == "/kept /a /b"


def test_a_second_process_on_the_same_state_is_refused(harness):
    with (
        pytest.raises(UserError, match="another clicksift is using"),
        open_harness(harness.directory),
    ):
        pass


def test_a_different_key_or_slide_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("CLICKSIFT_SECRET", "first secret")
    with open_harness(tmp_path) as harness:
        harness.driver.write_checkpoint()
    assert b"first secret" not in (tmp_path / "state" / "clicksift.sqlite").read_bytes()
    other = Settings(site=SETTINGS.site, slide_s=60)
    with pytest.raises(UserError, match="another --slide"), open_harness(tmp_path, other):
        pass
    monkeypatch.setenv("CLICKSIFT_SECRET", "second secret")
    with pytest.raises(UserError, match="another CLICKSIFT_SECRET"), open_harness(tmp_path):
        pass


def test_nothing_is_saved_after_a_checkpoint_has_failed(tmp_path):
    with open_harness(tmp_path) as first:
        first.write_and_poll(make_visit(0, ["/", "/a", "/b"]))
        database = first.driver.store._database
        database.execute("PRAGMA max_page_count = 1")
        with pytest.raises(sqlite3.OperationalError, match="full"):
            first.write_and_poll(
                make_visit(60, [f"/{n}" for n in range(500)], interval_s=1, client=2)
            )
        database.execute("PRAGMA max_page_count = 100000")
        with pytest.raises(sqlite3.OperationalError, match="full"):
            first.driver.write_checkpoint()  # As the service does after delivering an alert.
    with open_harness(tmp_path) as second:
        assert second.count_lines(LineOutcome.PAGE) == 3
        second.advance_clock(1)
        assert second.count_lines(LineOutcome.PAGE) == 503


def test_advancing_the_watermark_in_strides_gives_the_same_sessions(tmp_path, monkeypatch):
    monkeypatch.setattr("stream.pipeline.strides.STRIDE_LOAD", 10)
    monkeypatch.setattr("agents.watch.driver.MIN_CHECKPOINT_INTERVAL_S", 0)
    monkeypatch.setattr("stream.profiling.profiler.INITIAL_SAMPLE_AGES_S", (1,))
    lines = sort_by_time(make_visits(count=100, assets=False))
    with open_harness(tmp_path) as harness:
        harness.write_and_poll(lines)
        harness.advance_clock(2 * MINUTE)
        open_visits, checkpoint = [], harness.driver.write_checkpoint

        def record_and_checkpoint():
            open_visits.append(
                harness.driver.pipeline.get_overview().sites[0].stats.open_visit_count
            )
            checkpoint()

        harness.driver.write_checkpoint = record_and_checkpoint
        harness.advance_clock(DAY)
        assert harness.get_paths() == run_pipeline(lines).paths
    assert len(set(open_visits)) > 5


def test_lines_appended_during_a_poll_wait_for_the_next(harness):
    harness.write_and_poll(make_visit(0, ["/"]))
    with (harness.directory / "access.log").open("a", buffering=1) as log:
        log.write(make_line(1, "/a"))
        assert harness.driver.run_step()
        log.write(make_line(2, "/b"))
        assert not harness.driver.run_step()
    assert harness.count_lines(LineOutcome.PAGE) == 2
    harness.advance_clock(0)
    assert harness.count_lines(LineOutcome.PAGE) == 3


@pytest.mark.parametrize("is_complete", [False, True])
def test_a_multi_part_checkpoint_is_atomic(tmp_path, monkeypatch, is_complete):
    monkeypatch.setattr("agents.state.store.KEYS_PER_PART", 10)
    monkeypatch.setattr("stream.profiling.profiler.INITIAL_SAMPLE_AGES_S", (1,))
    first, rest = (
        make_visit(0, ["/", "/a", "/b"]),
        sort_by_time(make_visits(count=100, assets=False)),
    )
    with open_harness(tmp_path) as harness:
        harness.write_and_poll(first)
        harness.write_and_poll(rest)
        for _ in range(20 * is_complete):
            harness.advance_clock(0)
    with open_harness(tmp_path) as harness:
        assert harness.count_lines(LineOutcome.PAGE) == 3 + 300 * is_complete
        harness.advance_clock(1)
        harness.advance_clock(2 * HOUR)
        assert harness.get_paths() == run_pipeline(first + rest).paths


def test_lines_count_at_once_while_their_hits_are_buffered_until_a_checkpoint(tmp_path):
    lines = sort_by_time(make_visits(count=20, assets=False))
    with open_harness(tmp_path) as harness:
        harness.write_and_poll(lines[:1])
        for count, text in enumerate(lines[1:], 2):
            harness.write_and_poll([text], delay_s=0)
            assert harness.count_lines(LineOutcome.PAGE) == count
        assert harness.driver.pipeline.count_buffered_hits() == 1
        harness.driver.write_checkpoint()
    with open_harness(tmp_path) as harness:
        harness.advance_clock(1)
        harness.advance_clock(2 * HOUR)
        assert harness.get_paths() == run_pipeline(lines).paths


def test_hits_do_not_wait_for_a_clock_that_was_set_back(harness):
    harness.write_and_poll(make_visit(0, ["/", "/a", "/b"]))
    harness.now -= DAY
    harness.write_and_poll(make_visit(2 * HOUR, ["/x", "/y", "/z"], client=2))
    assert harness.driver.watermark > START_TIME + HOUR
