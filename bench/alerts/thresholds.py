"""The usual alternative: fixed Prometheus alerting rules on the error ratio and the request rate.

With ``requests`` as a counter of log lines, the rules are evaluated each minute, with ``for: 2m``::

    sum(rate(requests{status=~"5.."}[5m])) / sum(rate(requests[5m])) > 0.05
    sum(rate(requests{status=~"4.."}[5m])) / sum(rate(requests[5m])) > 0.05
    sum(rate(requests[10m])) < 0.5 * sum(rate(requests[10m] offset 1w))
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from schemas.times import MINUTE, WEEK

MAX_ERROR_RATIO, ERROR_MINUTES = 0.05, 5
MIN_TRAFFIC_RATIO, TRAFFIC_MINUTES = 0.5, 10
FOR_MINUTES = 2

type MinuteCounts = tuple[int, int, int]
"""The number of all, 4xx and 5xx responses."""


def count_responses(lines: bytes) -> MinuteCounts:
    return lines.count(b"\n"), lines.count(b' HTTP/1.1" 4'), lines.count(b' HTTP/1.1" 5')


def evaluate_rules(start_time: int, counts: Sequence[MinuteCounts]) -> Iterator[tuple[int, str]]:
    """Yield the time and name of each rule that starts firing, given `counts` by minute."""
    totals, client_errors, server_errors = (
        list(accumulate(column, initial=0)) for column in zip(*counts, strict=True)
    )
    active_minutes = dict.fromkeys(("4xx", "5xx", "traffic"), 0)
    for end in range(TRAFFIC_MINUTES, len(totals)):
        max_errors = MAX_ERROR_RATIO * (totals[end] - totals[end - ERROR_MINUTES])
        past_end = end - WEEK // MINUTE
        conditions = {
            "4xx": client_errors[end] - client_errors[end - ERROR_MINUTES] > max_errors,
            "5xx": server_errors[end] - server_errors[end - ERROR_MINUTES] > max_errors,
            "traffic": past_end >= TRAFFIC_MINUTES
            and totals[end] - totals[end - TRAFFIC_MINUTES]
            < MIN_TRAFFIC_RATIO * (totals[past_end] - totals[past_end - TRAFFIC_MINUTES]),
        }
        for name, is_active in conditions.items():
            active_minutes[name] = active_minutes[name] + 1 if is_active else 0
            if active_minutes[name] == FOR_MINUTES + 1:
                yield start_time + end * MINUTE, name
