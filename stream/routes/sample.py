"""The sample of recent views from which routes are inferred."""

from collections import defaultdict
from typing import Self

import numpy as np
from msgspec import Struct

from schemas.arrays import Int64Array, RowArray
from schemas.batches import Sessions, concatenate_ranges
from schemas.requests import MIN_ERROR_STATUS, RequestKind, format_action
from schemas.string_columns import CODE_DTYPE, DictionaryMerger, compact_tables
from stream.routes.siblings import PathUsage

MAX_SESSION_VIEWS = 30
"""Only the first views of a session are sampled, so that one visitor cannot fill the sample."""
SAMPLED_VIEW_DTYPE = np.dtype(
    [("visitor", "<i8"), ("page", CODE_DTYPE), ("previous_page", CODE_DTYPE), ("is_action", "?")]
)


def count_sampled_views(sessions: Sessions) -> Int64Array:
    """Return how many views and actions `ViewSample.from_sessions` takes from each session."""
    action_sessions = _select_actions(sessions)["session_index"]
    return _count_first_views(sessions) + np.bincount(action_sessions, minlength=len(sessions))


def _count_first_views(sessions: Sessions) -> Int64Array:
    return sessions.rows["view_count"].clip(max=MAX_SESSION_VIEWS).astype(np.int64)


def _select_actions(sessions: Sessions) -> RowArray:
    """Return the successful actions among the first requests of each of `sessions`."""
    requests = sessions.requests
    positions = np.arange(len(requests)) - sessions.request_offsets[requests["session_index"]]
    is_action = (requests["kind"] == RequestKind.ACTION) & (requests["status"] < MIN_ERROR_STATUS)
    actions: RowArray = requests[is_action & (positions < MAX_SESSION_VIEWS)]
    return actions


class ViewSample(Struct, array_like=True, forbid_unknown_fields=True):
    """Views and actions in order of their sessions' close, as `SAMPLED_VIEW_DTYPE` rows."""

    data: bytes
    dictionary: list[str]

    @classmethod
    def from_sessions(cls, sessions: Sessions) -> Self:
        counts = _count_first_views(sessions)
        rows = np.zeros(counts.sum(), SAMPLED_VIEW_DTYPE)
        rows["visitor"] = sessions.rows["visitor"].repeat(counts)
        views = sessions.views.take(concatenate_ranges(sessions.view_offsets[:-1], counts))
        rows["page"] = views["page"]
        is_click = ~views["is_inferred"][1:] & (views["page"][1:] != views["page"][:-1])
        rows["previous_page"][1:] = views["page"][:-1] * is_click
        rows["previous_page"][counts.cumsum() - counts] = 0
        actions = _select_actions(sessions)
        action_rows = np.ones(len(actions), SAMPLED_VIEW_DTYPE)
        action_rows["visitor"] = sessions.rows["visitor"][actions["session_index"]]
        action_rows["page"], action_rows["previous_page"] = actions["path"], actions["linked_from"]
        rows = np.insert(rows, counts.cumsum()[actions["session_index"]], action_rows)
        return cls(*compact_tables(sessions.dictionary, rows))

    @classmethod
    def join(cls, samples: list[Self]) -> Self:
        if len(samples) == 1:
            return samples[0]
        merger = DictionaryMerger([sample.dictionary for sample in samples])
        data = merger.concatenate_rows([sample.data for sample in samples], SAMPLED_VIEW_DTYPE)
        return cls(data, merger.dictionary)

    @property
    def rows(self) -> RowArray:
        return np.frombuffer(self.data, SAMPLED_VIEW_DTYPE)

    def take_latest(self, view_count: int) -> Self:
        return type(self)(*compact_tables(self.dictionary, self.rows[-view_count:]))

    def summarize_paths(self) -> list[PathUsage]:
        """Return the usage of each path, in order of path. A visitor counts once for a link."""
        rows, dictionary = self.rows, self.dictionary
        target_counts: dict[int, dict[str, int]] = defaultdict(dict)
        clicks = _select_first_rows(rows[rows["previous_page"] != 0], "previous_page", "page")
        for code, previous_code, is_action in clicks[
            ["page", "previous_page", "is_action"]
        ].tolist():
            target = format_action("POST", dictionary[code]) if is_action else dictionary[code]
            counts = target_counts[previous_code]
            counts[target] = counts.get(target, 0) + 1
        views = _select_first_rows(rows, "page")
        codes, first_indices, visitor_counts = np.unique(
            views["page"], return_index=True, return_counts=True
        )
        visitors = views["visitor"][first_indices]
        is_page = np.isin(codes, rows["page"][~rows["is_action"]])
        columns = (column.tolist() for column in (codes, visitor_counts, visitors, is_page))
        return sorted(
            PathUsage(dictionary[code], count, visitor, target_counts[code], is_viewed)
            for code, count, visitor, is_viewed in zip(*columns, strict=True)
        )


def _select_first_rows(rows: RowArray, *columns: str) -> RowArray:
    """Return each visitor's first row with each combination of values in `columns`, in order."""
    keys = np.array([rows[column] for column in ("visitor", *columns)])
    order = np.lexsort(keys)
    is_first = np.ones(len(rows), np.bool_)
    is_first[order[1:]] = np.diff(keys[:, order]).any(axis=0)
    return rows[is_first]
