"""Converts packed numpy rows from one layout to another."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def convert_rows(
    data: bytes, old_dtype: np.dtype[Any], new_dtype: np.dtype[Any], **columns: ArrayLike
) -> bytes:
    """Return the rows in `data`, which have `old_dtype`, as rows of `new_dtype`.

    A new column takes its values from `columns`, or else from the old column of the same name, or
    else is zero. Both dtypes must be flat, and literals in the migration: the live ones may change.
    """
    old_rows = np.frombuffer(data, old_dtype)
    new_rows = np.zeros(len(old_rows), new_dtype)
    for name in set(old_dtype.names or ()) & set(new_dtype.names or ()):
        new_rows[name] = old_rows[name]
    for name, values in columns.items():
        new_rows[name] = values
    return new_rows.tobytes()
