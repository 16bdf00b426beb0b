"""Ignore the further lines of a request, for formats that write several with one request id."""

from zlib import crc32

import numpy as np

from stream.parsing.formats.reader import TokenizedLines
from stream.parsing.tokenizer.fields import ParseStatus
from stream.parsing.tokenizer.log_field import LogField

MAX_DISTANCE = 256
"""A line repeats a request if its id is among this many preceding ids."""
_NO_ID = crc32(b"")


def drop_repeated_requests(tokenized: TokenizedLines, recent_ids: list[int]) -> list[int]:
    """Move the repeated lines of `tokenized` from its runs to the status `REPEATED`.

    `recent_ids` holds the checksums of the ids before it. Return those for the next block.
    """
    runs = [run for run in tokenized.runs if LogField.REQUEST_ID in run.block.fields]
    if not runs:
        return recent_ids
    parse_statuses = tokenized.lines.parse_statuses
    id_by_line = np.full(len(parse_statuses), _NO_ID)
    for run in runs:
        column = run.block.get_column(LogField.REQUEST_ID, run.rows)
        id_by_line[run.line_indices] = column.map_values(crc32).to_array()
    lines = np.flatnonzero(id_by_line != _NO_ID)
    ids = np.concatenate([np.array(recent_ids, np.int64), id_by_line[lines]])
    order = np.argsort(ids, kind="stable")
    repeats = order[1:][(np.diff(ids[order]) == 0) & (np.diff(order) <= MAX_DISTANCE)]
    parse_statuses[lines[repeats[repeats >= len(recent_ids)] - len(recent_ids)]] = (
        ParseStatus.REPEATED
    )
    tokenized.runs[:] = [
        run._replace(rows=run.rows[is_kept], line_indices=run.line_indices[is_kept])
        for run in tokenized.runs
        if (is_kept := parse_statuses[run.line_indices] == ParseStatus.OK).any()
    ]
    latest_ids: list[int] = ids[-MAX_DISTANCE:].tolist()
    return latest_ids
