"""Writes sessions, views and requests as typed Parquet tables. It needs the ``parquet`` extra."""

from collections.abc import Iterable
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from clicksift.results.session_encoder import format_session_ids
from schemas.arrays import IntegerArray
from schemas.batches import NAVIGATION_TYPES, Sessions, get_navigation_codes
from schemas.errors import UserError
from schemas.hits import HttpMethod
from schemas.requests import MIN_ERROR_STATUS, RequestKind
from schemas.segments import DIMENSIONS


def check_available() -> None:
    if not find_spec("pyarrow"):
        raise UserError(
            "--parquet needs pyarrow; install Clicksift with its extra, as '.[parquet]'"
        )


def write_tables(directory: Path, batches: Iterable[tuple[str, Sessions]]) -> None:
    """Write one file for each table to `directory`. `batches` holds site names and sessions."""
    with ExitStack() as stack:
        writers = {
            name: stack.enter_context(pq.ParquetWriter(directory / f"{name}.parquet", table.schema))
            for name, table in _build_tables("", Sessions()).items()
        }
        for site, sessions in batches:
            for name, table in _build_tables(site, sessions).items():
                writers[name].write_table(table)


def _build_tables(site: str, sessions: Sessions) -> dict[str, pa.Table]:
    rows, views, requests = sessions.rows, sessions.views, sessions.requests
    strings = pa.array([string or None for string in sessions.dictionary], pa.string())
    id_list = format_session_ids(sessions)
    ids = pa.array(id_list, pa.string())
    view_sessions = np.arange(len(rows)).repeat(rows["view_count"])

    def decode_codes(codes: IntegerArray) -> pa.StringArray:
        return strings.take(np.ascontiguousarray(codes))

    def convert_times(times: IntegerArray) -> pa.TimestampArray:
        return pa.array(np.ascontiguousarray(times), pa.timestamp("s", "UTC"))

    def build_table(row_count: int, **columns: object) -> pa.Table:
        return pa.table({"site": pa.array([site] * row_count, pa.string()), **columns})

    return {
        "sessions": build_table(
            len(rows),
            id=ids,
            visitor=pa.array([text.partition("-")[0] for text in id_list], pa.string()),
            start=convert_times(sessions.start_times),
            end=convert_times(sessions.end_times),
            views=rows["view_count"].copy(),
            over_limit=rows["is_over_limit"].copy(),
            **{dimension: decode_codes(rows[dimension]) for dimension in DIMENSIONS},
        ),
        "views": build_table(
            len(views),
            session_id=ids.take(view_sessions),
            position=np.arange(len(views)) - sessions.view_offsets[view_sessions] + 1,
            at=convert_times(views["event_time"]),
            page=decode_codes(views["page"]),
            route=decode_codes(views["route"]),
            linked_from=decode_codes(views["linked_from"]),
            navigation=pa.array(NAVIGATION_TYPES).take(get_navigation_codes(views)),
            inferred=views["is_inferred"].copy(),
        ),
        "requests": build_table(
            len(requests),
            session_id=ids.take(requests["session_index"].copy()),
            at=convert_times(requests["event_time"]),
            method=pa.array([HttpMethod(m).name for m in requests["method"].tolist()], pa.string()),
            route=decode_codes(requests["route"]),
            linked_from=decode_codes(requests["linked_from"]),
            status=requests["status"].astype(np.int32),
            is_action=requests["kind"] == RequestKind.ACTION,
            is_error=requests["status"] >= MIN_ERROR_STATUS,
        ),
    }
