"""Compares how often two items share a session with a null model that keeps session lengths.

Any two pages meet more often than their frequencies predict, because long sessions contain many
pages and bounces contain one. So sessions are stratified by their number of distinct items, as in
the Mantel-Haenszel test, and the items are assumed independent within each stratum.
"""

from typing import NamedTuple

import numpy as np

from schemas.arrays import Int64Array
from stream.insights.session_table import Steps

MAX_STRATUM = 30


class CoOccurrence(NamedTuple):
    """The sessions that contain both of two items, and the number that chance would give."""

    first_count: int
    second_count: int
    sessions: Int64Array
    expected: float
    """An upper estimate: in a session of fixed length, one item makes another less likely."""
    min_expected: float
    """A lower estimate, which also allows for one page that all sessions contain."""


class CoOccurrenceModel:
    """The null model for the sessions of `views`."""

    def __init__(self, views: Steps) -> None:
        self._items = views.keep_first_occurrences()
        self._lengths = np.bincount(self._items.session).clip(max=MAX_STRATUM)
        self._stratum_sizes = np.bincount(self._lengths, minlength=MAX_STRATUM + 1).clip(1)

    def count_pair(self, first: int, second: int) -> CoOccurrence:
        """Return the co-occurrence of the items with the codes `first` and `second`."""
        sessions = [self._items.session[self._items.item == code] for code in (first, second)]
        first_counts, second_counts = (
            np.bincount(self._lengths[indices], minlength=MAX_STRATUM + 1) for indices in sessions
        )
        expected = (first_counts * second_counts / self._stratum_sizes)[2:]
        lengths = np.arange(2, MAX_STRATUM + 1)
        return CoOccurrence(
            len(sessions[0]),
            len(sessions[1]),
            np.intersect1d(sessions[0], sessions[1], assume_unique=True),
            float(expected.sum()),
            float((expected * (lengths - 2) / (lengths - 1)).sum()),
        )
