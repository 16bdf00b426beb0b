"""`RowTable` against a dict, under random changes, checkpoints and restarts."""

from random import Random

import numpy as np
import pytest
from msgspec import msgpack

from stream.audience.row_table import ROW_HEADER, RowTable, delete_row, get_or_create_row
from stream.jit.decorators import jit_no_alloc

DTYPE = np.dtype(ROW_HEADER)


@jit_no_alloc
def apply_change(arrays, key, event_time):
    if event_time:
        get_or_create_row(arrays, key).updated_at = event_time
    else:
        delete_row(arrays, key)


@pytest.mark.parametrize("seed", range(3))
def test_checkpoints_restore_the_live_rows(seed):
    rng, table, expected, stored = Random(seed), RowTable(DTYPE), {}, {}
    for event_time in range(1, 4000):
        key, is_deletion = rng.randrange(60), rng.random() < 0.4
        table.reserve(1)
        apply_change(table.arrays, key, 0 if is_deletion else event_time)
        expected.pop(key, None)
        if not is_deletion:
            expected[key] = event_time
        table.evict_oldest(40)
        expected = dict(list(expected.items())[-30:]) if len(expected) > 40 else expected
        if rng.random() < 0.02:
            stored |= dict(table.take_changes(full=False))
            if rng.random() < 0.5:
                table = RowTable(DTYPE)
                table.restore([(0, msgpack.decode(value)) for value in stored.values() if value])
            rows = table.arrays.rows
            assert dict(rows[["key", "updated_at"]][rows["is_live"]].tolist()) == expected
