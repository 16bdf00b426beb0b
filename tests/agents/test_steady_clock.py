from agents.steady_clock import SteadyClock
from schemas.times import DAY, HOUR


def test_a_large_step_is_followed_only_once_it_has_lasted():
    elapsed_s = error_s = 0
    clock = SteadyClock(lambda: 1000 + elapsed_s + error_s, lambda: elapsed_s)
    errors_s = []
    for elapsed_s, error_s in [(1, 5), (2, 20 * DAY), (60, 0), (61, DAY), (2 * HOUR, DAY)]:  # noqa: B007
        errors_s.append(clock() - 1000 - elapsed_s)
    assert errors_s == [5, 5, 0, 0, DAY]
