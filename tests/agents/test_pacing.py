import pytest

from agents.pacing import DutyCycleTimer


class FakeClock:
    now = 1000.0

    def __call__(self):
        return self.now


@pytest.mark.parametrize(("duration_s", "pause_s"), [(0, 2), (1, 3), (100, 10)])
def test_the_pause_is_proportional_to_the_run_within_its_limits(duration_s, pause_s):
    timer = DutyCycleTimer(clock := FakeClock(), duty_cycle=0.25, min_pause_s=2, max_pause_s=10)
    assert timer.is_due()
    with timer.measure_run():
        clock.now += duration_s
    clock.now += pause_s - 0.5
    assert not timer.is_due()
    clock.now += 0.5
    assert timer.is_due()


def test_a_clock_that_is_set_back_does_not_delay_the_task():
    timer = DutyCycleTimer(clock := FakeClock(), duty_cycle=0.25, min_pause_s=2)
    with timer.measure_run():
        pass
    clock.now -= 500
    assert timer.is_due()
