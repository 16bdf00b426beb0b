"""Selects sessions by their start time and their segment."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from schemas.batches import Sessions
from schemas.times import MAX_WATERMARK, MIN_WATERMARK
from stream.routes.router import Router


class SessionSelection(NamedTuple):
    """The sessions that start in the half-open range from `since` to `until`, in some segments."""

    since: int = MIN_WATERMARK
    until: int = MAX_WATERMARK
    values_by_dimension: Mapping[str, frozenset[str]] = {}
    """A session must have one of the values of each dimension. They are case-folded."""

    def filter_batches(self, batches: Iterable[Sessions], router: Router) -> Iterator[Sessions]:
        """Yield the selected sessions of `batches`. An entry may also be given as its route."""
        for batch in filter(None, batches):
            is_selected = (batch.start_times >= self.since) & (batch.start_times < self.until)
            for dimension, values in self.values_by_dimension.items():
                codes = batch.rows[dimension]
                matching_codes = [
                    code
                    for code in np.unique(codes[is_selected]).tolist()
                    if (value := batch.dictionary[code]).casefold() in values
                    or (dimension == "entry" and router.routes[value].casefold() in values)
                ]
                is_selected &= np.isin(codes, matching_codes)
            if is_selected.any():
                yield batch[np.flatnonzero(is_selected)]
