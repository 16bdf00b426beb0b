from bench.browser import measure_accuracy, record_visits


def test_real_chromium_on_real_nginx(tmp_path):
    people = record_visits(tmp_path, "no-cache", sessions=4, steps=10, seed=1)
    result = measure_accuracy(tmp_path, people, include_beacons=True)
    assert result.detectable_count >= 5
    assert result.sessions >= 0.9
    assert result.recall >= 0.93
    assert result.precision >= 0.95
