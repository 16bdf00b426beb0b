from schemas.settings.pipeline import Settings
from schemas.times import DAY, MAX_WATERMARK
from stream.aggregates import response_times
from tests.support.traffic import filter_audience, make_line


def test_a_day_has_a_limited_number_of_routes_and_old_days_are_evicted(monkeypatch):
    monkeypatch.setattr(response_times, "MAX_ROUTES_PER_DAY", 2)
    monkeypatch.setattr(response_times, "MAX_DAYS", 1)
    slide_s = Settings().slide_s
    requests = [(0, "/old", 1, 200), (DAY, "/z", 1.024, 200), (DAY, "/z", 9, 500)]
    requests += [(DAY + slide_s, page, 0.064, 200) for page in ("/c", "/b", "/a", "/z")]
    lines = [
        make_line(offset_s, page, client=client, status=status).replace("\n", f" rt={seconds}\n")
        for client, (offset_s, page, seconds, status) in enumerate(requests)
    ]
    aggregator = response_times.ResponseTimeAggregator()
    aggregator.process(filter_audience(lines, keep_robots=True), MAX_WATERMARK)
    counts = {route: histogram.counts for _, route, histogram in aggregator.iter_histograms()}
    assert counts == {"/z": {40: 1, 24: 1}, "/a": {24: 1}, "": {24: 2}}
