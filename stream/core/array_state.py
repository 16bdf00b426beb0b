"""Stage state in named 2-D arrays of a common width. Only modified arrays are saved."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from stream.core.state import Table

WIDTH_INCREMENT = 64


class ArrayState(dict[str, NDArray[Any]]):
    """A dict of arrays. To modify an array, obtain it from `get_writable`."""

    def __init__(self, table: Table[str, bytes]) -> None:
        super().__init__()
        self._table = table
        self._dirty_names: dict[str, None] = {}
        self.width = 0

    def declare_array(self, name: str, row_count: int, dtype: DTypeLike) -> None:
        self[name] = np.zeros((row_count, self.width), dtype)

    def get_writable(self, name: str) -> NDArray[Any]:
        """Return the array `name`, and mark it as modified."""
        self._dirty_names[name] = None
        return self[name]

    def ensure_width(self, min_width: int) -> None:
        """Pad every array with zeros to at least `min_width` columns."""
        if min_width > self.width:
            self.width = min_width + -min_width % WIDTH_INCREMENT
            for name, array in self.items():
                self[name] = np.zeros((len(array), self.width), array.dtype)
                self[name][:, : array.shape[1]] = array

    def clear_columns(self, columns: list[int]) -> None:
        indices = np.array(columns)
        for name, array in self.items():
            if np.count_nonzero(array.take(indices, 1).view(np.uint8)):
                self.get_writable(name)[:, indices] = 0

    def save(self) -> None:
        """Write the modified arrays to the table."""
        for name in self._dirty_names:
            self._table.put(name, self[name].tobytes())
        self._dirty_names = {}

    def load(self, width: int) -> None:
        """Load the saved arrays, padding those that are narrower than `width` with zeros."""
        self.ensure_width(width)
        for name, data in self._table.items():
            if data:
                array = np.frombuffer(data, self[name].dtype).reshape(len(self[name]), -1)
                self[name][:, : array.shape[1]] = array
