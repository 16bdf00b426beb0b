import signal
import subprocess
import sys

import pytest

from clicksift.simulator import START, Scenario, SimulatedLog
from clicksift.simulator.live import LiveLogWriter
from schemas.times import HOUR, MINUTE
from tests.support.commands import run_clicksift
from tests.support.servers import wait_until

SCENARIO = Scenario(duration_s=HOUR)


def test_lines_are_written_at_their_event_time(tmp_path):
    path, full_text = tmp_path / "access.log", "".join(SimulatedLog(SCENARIO).generate_blocks())
    writer = LiveLogWriter(SimulatedLog(SCENARIO), path)
    writer.write_until(START + 30 * MINUTE)
    early = path.read_text()
    assert full_text.startswith(early)
    assert "2025:00:29" in early
    assert "2025:00:30" not in early
    writer.write_until(START + 9 * HOUR)
    assert writer.has_ended
    assert path.read_text() == full_text


def test_two_bounded_files_hold_the_latest_lines(tmp_path):
    LiveLogWriter(SimulatedLog(SCENARIO), tmp_path / "access.log", 50_000).write_until(
        START + 9 * HOUR
    )
    new, old = sorted(tmp_path.iterdir())
    assert max(new.stat().st_size, old.stat().st_size) < 110_000
    assert "".join(SimulatedLog(SCENARIO).generate_blocks()).endswith(
        old.read_text() + new.read_text()
    )


def test_the_command_writes_history_and_stops_cleanly(tmp_path):
    path = tmp_path / "access.log"
    options = ["simulate", "--live", "--history", "2h", "--out", path]
    with subprocess.Popen([sys.executable, "-m", "clicksift", *options]) as process:
        try:
            wait_until(lambda: path.exists() and path.stat().st_size)
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--live"], "needs --out"), (["--history", "1d"], "needs --live")],
)
def test_incompatible_options_are_rejected(options, message):
    assert message in run_clicksift("simulate", *options, check=False).stderr
