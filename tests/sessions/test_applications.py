from bench.application_recorder import record_application
from bench.applications import score_application


def test_vite_application_in_chromium_on_nginx(tmp_path):
    score = score_application(
        tmp_path, record_application("vite", tmp_path, 3, step_count=6, seed=1)
    )
    assert score.traced_count >= 15
    assert score.sessions >= 0.9
    assert min(score.recall, score.precision) >= 0.95
