from random import Random

import numpy as np
import pytest

from schemas.batches import Activity
from schemas.settings.alerts import AlertSettings
from schemas.settings.pipeline import Settings
from stream.alerting import link_rates, link_selection, string_table
from stream.alerting.detector import DriftDetector
from stream.alerting.parameter import Parameter
from stream.alerting.rate_tests import RateTests
from stream.alerting.statistics.baseline import BLOCK_S
from stream.core.slides import SlideAssigner
from stream.core.stage import Stage
from tests.alerting.shop import generate_batches
from tests.support.state_store import InMemoryStateStore


def configure_page_churn(visitor):
    visitor.is_robot = visitor.rng.random() < 0.05
    visitor.is_logged = not 12 <= visitor.hour < 14
    visitor.links["/about"] = {f"/p/{visitor.rng.randrange(30)}": 0.9}
    visitor.links["/reviews"] = {f"/user/{visitor.rng.random()}": 0.9}
    if visitor.hour > 28 and visitor.device == "iPhone":
        visitor.links["/cart"]["/checkout"] = 0.0


def test_alerts_are_independent_of_batching_restarts_and_garbage_collection(monkeypatch):
    for name, limit in {"MAX_PAGES": 16, "MAX_LINKS": 32}.items():
        monkeypatch.setattr(link_selection, name, limit)
    monkeypatch.setattr(link_rates, "HISTORY_CLICKS", 3000)
    all_batches = list(generate_batches(36, configure_page_churn, 200, 0, batch_s=300))

    def run_batches(get_batch_count, should_restart):
        slide_assigner = SlideAssigner(Settings())
        detector = DriftDetector(Settings())
        saved = InMemoryStateStore()
        alerts, consumed = [], 0
        while part := all_batches[consumed : (consumed := consumed + get_batch_count())]:
            activity, watermark = Activity.join([each for each, _ in part]), part[-1][1]
            alerts += detector.process(slide_assigner.process(activity, watermark), watermark)
            detector = (
                saved.restart_stage(detector, DriftDetector(Settings()))
                if should_restart()
                else detector
            )
        return alerts, detector.get_status(), detector.build_charts()

    expected, rng = run_batches(lambda: len(all_batches), bool), Random(0)
    assert {alert.segment for alert in expected[0]} == {None, "device=iPhone"}
    monkeypatch.setattr(string_table, "MIN_SLACK", 0)
    monkeypatch.setattr(string_table, "SLACK_RATIO", 0)
    assert run_batches(lambda: rng.choice([1, 2, 20]), lambda: rng.random() < 0.2) == expected


@pytest.mark.parametrize("seed", range(5))
def test_cached_prediction_equals_a_recomputed_one(seed):
    rng, stage = Random(seed), Stage()
    rates = RateTests(stage, "link", AlertSettings(), 1)
    for step in range(150):
        trials = rng.choice([0, 40, 5000])
        rates.add(Parameter("link", (f"/{step}",)), rng.random() * trials, trials, 5)
        parameter = rng.choice(list(rates.slots))
        if (action := rng.randrange(4)) == 0:
            rates.remove([parameter])
        elif action == 1:
            rates.baselines.shift_level(rates.slots[parameter], 30, 100)
        elif action == 2:
            rates.advance_block(start := step * 3 * BLOCK_S, start + 1)
            counts = [[rng.randrange(50), 50] for _ in range(rates.width)]
            rates.add_counts(start, start + 1, np.array(counts, float).T.copy())
        rates.save()
        restored = RateTests(other := Stage(), "link", AlertSettings(), 1)
        other.restore(stage.take_changes(full=True))
        restored.load()
        assert np.array_equal(rates.prediction, restored.prediction)
