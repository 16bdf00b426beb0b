"""Builds the API's `sample`: some of a dataset's sessions as plain JSON."""

from typing import Any

import numpy as np
from msgspec import Raw, json

from clicksift.report.dataset import Dataset, StepFlag
from clicksift.results.time_column import format_rfc3339_column
from schemas.batches import concatenate_ranges, split_at_offsets

MAX_SESSIONS, MAX_SESSION_VIEWS, MAX_LATER_VISITS = 10_000, 100, 3
RARE_VALUE = "other"


def build_sample(dataset: Dataset, scale: float) -> dict[str, Any]:
    """Return evenly spaced sessions of `dataset`, at most the fraction `scale` of the limit."""
    columns, names = dataset.columns, dataset.names
    session_count, max_sessions = len(columns["step_count"]), round(MAX_SESSIONS * scale)
    stride = -(-session_count // max(max_sessions, 1)) or 1
    chains = np.empty(
        (1 + MAX_LATER_VISITS, len(range(0, session_count, stride)[:max_sessions])), int
    )
    chains[0] = np.arange(chains.shape[1]) * stride
    next_visits = np.full(session_count + 1, session_count)
    returning = np.flatnonzero(columns["previous_visit"])
    next_visits[returning - columns["previous_visit"][returning]] = returning
    for depth in range(MAX_LATER_VISITS):
        chains[depth + 1] = next_visits[chains[depth]]

    view_rows = np.flatnonzero(columns["step_flags"] != StepFlag.ACTION.value)
    view_offsets = view_rows.searchsorted(np.append(0, columns["step_count"].cumsum()))
    needed = np.unique(chains[chains < session_count])
    view_counts = np.diff(view_offsets)[needed]
    sizes = view_counts.clip(max=MAX_SESSION_VIEWS)
    rows, bounds = (
        view_rows[concatenate_ranges(view_offsets[needed], sizes)],
        np.append(0, sizes.cumsum()),
    )
    used_codes, items = np.unique(columns["step_item"][rows], return_inverse=True)
    is_named = np.array([names[code] is not None for code in used_codes.tolist()], np.bool_)
    pages, dwell_times, inferred = (
        split_at_offsets(tuple(column.tolist()), bounds)
        for column in (
            (is_named.cumsum() * is_named)[items],
            columns["step_dwell_s"][rows],
            columns["step_flags"][rows] & StepFlag.INFERRED.value,
        )
    )
    starts = format_rfc3339_column(dataset.start_time + columns["start_delta"].cumsum()[chains[0]])
    sessions = [
        # Retaining this many small lists would trigger garbage collection.
        Raw(
            json.encode(
                (
                    start.decode(),
                    names[device],
                    names[source] or RARE_VALUE,
                    pages[index],
                    dwell_times[index][:-1],
                    [position for position, flag in enumerate(inferred[index]) if flag],
                    [pages[visit] for visit in later if visit < len(needed)],
                    view_counts.item(index) > MAX_SESSION_VIEWS,
                )
            )
        )
        for start, device, source, (index, *later) in zip(
            starts.tolist(),
            columns["device"][chains[0]].tolist(),
            columns["source"][chains[0]].tolist(),
            needed.searchsorted(chains).T.tolist(),
            strict=True,
        )
    ]
    return {
        "stride": round(dataset.weight * stride),
        "pages": [None, *(names[code] for code in used_codes[is_named].tolist())],
        "sessions": sessions,
    }
