"""The state file of each format version still works. golden_state.py records a new version."""

import json
import lzma
from contextlib import closing

import pytest

from agents.state.database import DATABASE_FILE_NAME
from agents.state.resume import load_settings
from agents.state.store import open_store
from agents.state.visitor_key import SECRET_VARIABLE
from agents.watch.driver import WatchDriver
from clicksift.cli import app
from schemas.times import HOUR
from tests.contract import golden_state
from tests.contract.table_checks import GOLDEN_VERSIONS
from tests.support.commands import parse_json_lines


def export_results(directory):
    app(
        ["export", "--state", str(directory), "--out", str(directory / "out")],
        standalone_mode=False,
    )
    files = (
        directory / "out" / name for name in ("summary.json", "sessions.jsonl", "alerts.jsonl")
    )
    summary, sessions, alerts = (path.read_text() for path in files)
    paths = [[view["page"] for view in session["views"]] for session in parse_json_lines(sessions)]
    return (
        json.loads(summary)["lines"],
        paths,
        [[a["id"], a["state"]] for a in parse_json_lines(alerts)],
    )


@pytest.mark.parametrize("version", GOLDEN_VERSIONS)
def test_a_stopped_watch_is_exported_and_resumes(version, tmp_path, monkeypatch):
    monkeypatch.delenv(SECRET_VARIABLE, raising=False)
    manifest = json.loads((golden_state.GOLDEN_DIRECTORY / f"{version}.json").read_text())
    dump = (golden_state.GOLDEN_DIRECTORY / f"{version}.sqlite.xz").read_bytes()
    (tmp_path / DATABASE_FILE_NAME).write_bytes(lzma.decompress(dump))

    lines, paths, alerts = export_results(tmp_path)
    assert lines == manifest["lines"]
    assert len(paths) > manifest["closed_sessions"] > 0
    assert golden_state.VISIT_PAGES[:2] in paths
    assert alerts[: len(manifest["alerts"])] == manifest["alerts"]

    (tmp_path / "visit.log").write_text("".join(golden_state.VISIT_LINES))
    now = [golden_state.STOP_TIME]
    with open_store(tmp_path, write=True) as store:
        logs = [str(tmp_path / "*.log")]
        driver = WatchDriver(logs, load_settings(store), store, ["webhook"], lambda: now[0])
        pending = [
            [entry.alert.id, entry.alert.state] for _, entry in driver.outbox.get_pending("webhook")
        ]
        assert pending == manifest["alerts"]
        firing = [
            site.analytics.detector.get_status().firing
            for site in driver.pipeline.get_overview().sites
        ]
        assert any("/checkout" in alert.pages for alerts in firing for alert in alerts)
        with closing(driver.tailer):
            driver.read_to_end()
            now[0] += 2 * HOUR
            driver.run_step()

    lines, later_paths, _ = export_results(tmp_path)
    assert lines == manifest["lines"] + len(golden_state.VISIT_LINES) // 2
    assert golden_state.VISIT_PAGES in later_paths
    assert golden_state.VISIT_PAGES[:2] not in later_paths
    assert len(later_paths) == len(paths)
