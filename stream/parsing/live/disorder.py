"""Estimates how far behind a source's latest event time its page requests still arrive."""

import numpy as np
from msgspec import Struct

from schemas.arrays import Int64Array
from schemas.times import HOUR

BUCKET_LIMITS_S = np.ceil(2 ** np.arange(0, 13.6, 0.25)).astype(np.int64)
"""Four buckets per doubling, up to about three hours. Nothing waits for older lines."""
HALF_LIFE_S = 6 * HOUR
TOLERATED_SHARE = 0.002
TOLERATED_COUNT = 5
"""The watermark does not wait for this share or number of requests, whichever is larger."""


class DisorderHistogram(Struct, array_like=True, forbid_unknown_fields=True):
    """Requests by their delay, with weights that decay in event time."""

    event_time: int = 0
    total_weight: float = 0.0
    weights: list[float] = []
    """The weight in each of `BUCKET_LIMITS_S`. It is empty until a request is delayed."""
    disorder_s: int = 0
    """The delay that covers all but the tolerated requests, or 0 if `lateness` does."""

    def add_delays(self, delays_s: Int64Array, event_time: int, lateness_s: int) -> None:
        """Add requests that arrived `delays_s` behind the source, which is now at `event_time`."""
        decay = 0.5 ** (max(event_time - self.event_time, 0) / HALF_LIFE_S)
        self.event_time = event_time
        self.total_weight = self.total_weight * decay + len(delays_s)
        delays_s = delays_s[(delays_s > lateness_s) & (delays_s <= BUCKET_LIMITS_S[-1])]
        if not (self.weights or len(delays_s)):
            return
        counts = np.bincount(BUCKET_LIMITS_S.searchsorted(delays_s), minlength=len(BUCKET_LIMITS_S))
        weights = counts + decay * np.array(self.weights or 0.0)
        tolerated_weight = max(TOLERATED_SHARE * self.total_weight, TOLERATED_COUNT)
        needed_limits_s = BUCKET_LIMITS_S[weights[::-1].cumsum()[::-1] > tolerated_weight]
        self.disorder_s = int(needed_limits_s.max(initial=0))
        self.weights = weights.tolist() if weights.sum() >= 0.5 else []
