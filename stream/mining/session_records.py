"""How sessions become mining records, and the thresholds for frequent patterns.

Window mining and batch mining share these definitions, so they agree on the same sessions.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from fractions import Fraction
from itertools import chain
from math import ceil
from typing import Any, NamedTuple, Self

import numpy as np

from schemas.batches import Sessions
from schemas.segments import DIMENSION_BY_QUERY_FIELD
from schemas.sessions import Session
from schemas.settings.pipeline import Settings
from schemas.settings.templates import SEGMENT_FIELDS
from stream.mining.records import EncodedRecords
from stream.mining.tree import MiningResult, discover_patterns
from stream.sessions.visit_pages import extract_visit_codes

MAX_LENGTH = 5
"""The maximum pages per pattern. Without it, a few long identical sessions exhaust the budget."""

MAX_HISTORY_VISITS = 20
MAX_HISTORY_PAGES = 200

_MIN_COUNT_FLOOR, _SMALL_INPUT_MIN_COUNT_FLOOR = 3, 2
_SMALL_INPUT_RECORD_COUNT = 30


class SessionSource(NamedTuple):
    """The sessions of a window or of a complete input. Each reader can be called repeatedly."""

    read_sessions: Callable[[], Iterable[Session]]
    read_history_sessions: Callable[[], Iterable[tuple[Session, int]]]
    """Returns those sessions and their visitors' earlier ones, each with the page count of its
    visit. One visitor's sessions are in order of close time.
    """

    @classmethod
    def from_batches(cls, read_batches: Callable[[], Iterable[Sessions]]) -> Self:
        """Return the source of the complete input that `read_batches` returns."""

        def read_history_sessions() -> Iterable[tuple[Session, int]]:
            for batch in read_batches():
                yield from zip(batch, np.diff(extract_visit_codes(batch)[1]).tolist(), strict=True)

        return cls(lambda: chain.from_iterable(read_batches()), read_history_sessions)


def get_itemset_pages(session: Session) -> list[str]:
    """Return the page of every view of `session`, including inferred views."""
    return [view.page for view in session.views]


def get_field_items(session: Session, fields: Container[str]) -> list[str]:
    """Return the items for `fields` that start a visit, such as ``referrer=direct``.

    A field without a value, as the campaign of most visits, gives no item.
    """
    return [
        f"{field}={value}"
        for field in SEGMENT_FIELDS
        if field in fields and (value := getattr(session.segment, DIMENSION_BY_QUERY_FIELD[field]))
    ]


def count_expired_visits(
    close_times: Sequence[int], page_counts: Sequence[int], settings: Settings
) -> int:
    """Return how many of a visitor's oldest visits are no longer part of their history.

    `close_times` and `page_counts` have one entry per visit, oldest first.
    """
    first, page_count = 0, sum(page_counts)
    while first < len(page_counts) - 1 and not is_in_history(
        len(page_counts) - first, page_count, close_times[-1] - close_times[first], settings
    ):
        first, page_count = first + 1, page_count - page_counts[first]
    return first


def is_in_history(visit_count: Any, page_count: Any, age_s: Any, settings: Settings) -> Any:
    """Return whether a visit is part of its visitor's history. Accepts scalars or arrays.

    `visit_count` and `page_count` run from this visit to the latest, inclusive, and `age_s` is the
    time between the close of this visit and that of the latest.
    """
    within_limits = (visit_count <= MAX_HISTORY_VISITS) & (page_count <= MAX_HISTORY_PAGES)
    return within_limits & (age_s <= settings.history_s)


def convert_support_to_count(support: float, record_count: int) -> int:
    """Return the lowest count that has `support`, read as a decimal: 0.07 of 100 is 7, not 8."""
    return ceil(Fraction(repr(support)) * record_count)


def compute_min_count(record_count: int, settings: Settings) -> int:
    """Return the count that a frequent pattern needs: `settings.min_support`, with a floor."""
    floor = (
        _SMALL_INPUT_MIN_COUNT_FLOOR
        if record_count < _SMALL_INPUT_RECORD_COUNT
        else _MIN_COUNT_FLOOR
    )
    return max(convert_support_to_count(settings.min_support, record_count), floor)


def mine_frequent_patterns(records: EncodedRecords, settings: Settings) -> MiningResult:
    """Mine `records` with the support threshold and pattern budget of `settings`."""
    return discover_patterns(
        records,
        compute_min_count(records.record_count, settings),
        settings.pattern_budget,
        MAX_LENGTH,
    )
