"""Response times: log-normal around each request's median, with a heavy tail and a load factor
that varies from hour to hour.
"""

from functools import lru_cache
from random import Random

from clicksift.simulator.requests import SimulatedRequest
from schemas.times import HOUR

REQUEST_SIGMA, HOUR_SIGMA = 0.4, 0.1
OUTLIER_RATE, OUTLIER_FACTOR = 0.01, 8
FACTOR_BITS = 12
"""``2 ** FACTOR_BITS`` factors are drawn in advance."""


class ResponseTimes:
    """Has its own random stream, so a log with response times has the same requests as without."""

    def __init__(self, seed: int) -> None:
        rng = Random(f"response times {seed}")
        self._seed, self._random_bits = seed, rng.getrandbits
        self._endings = _LineEndings()
        self._factors = [
            rng.lognormvariate(0, REQUEST_SIGMA)
            * (OUTLIER_FACTOR if rng.random() < OUTLIER_RATE else 1)
            for _ in range(1 << FACTOR_BITS)
        ]

    def draw_endings(self, requests: list[SimulatedRequest]) -> list[str]:
        """Return the ``rt=`` field and the newline of each of one visit's `requests`."""
        factors, bits, endings = self._factors, self._random_bits, self._endings
        scale = _draw_load_factor(self._seed, requests[0][0] // HOUR) * 1000
        return [
            endings[int(request[4] * scale * factors[bits(FACTOR_BITS)])] for request in requests
        ]


class _LineEndings(dict[int, str]):
    """Maps a response time in milliseconds to the end of its line."""

    def __missing__(self, response_ms: int) -> str:
        ending = self[response_ms] = f" rt={response_ms / 1000:.3f}\n"
        return ending


@lru_cache(maxsize=16)
def _draw_load_factor(seed: int, hour_index: int) -> float:
    return Random(f"load {seed} {hour_index}").lognormvariate(0, HOUR_SIGMA)
