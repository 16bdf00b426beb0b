import pytest

from bench.accuracy import compute_accuracy, read_json_lines
from tests.support.commands import run_clicksift


@pytest.mark.parametrize("traffic", [["--shape", "medium"], ["--shape", "sparse", "--cookies"]])
def test_simulated_sessions_and_cached_views_are_found(tmp_path, traffic):
    files = "--out", "log", "--truth", "truth.jsonl"
    run_clicksift("simulate", *files, "--duration", "12h", "--seed", 7, *traffic, cwd=tmp_path)
    run_clicksift("analyze", "log", "--out", "out", cwd=tmp_path)
    result = compute_accuracy(
        read_json_lines(tmp_path / "truth.jsonl"), read_json_lines(tmp_path / "out/sessions.jsonl")
    )
    assert result.sessions >= 0.95
    assert result.recall >= 0.95
    assert result.precision >= 0.95
    assert result.views == pytest.approx(1, abs=0.01)
