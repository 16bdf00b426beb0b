"""Type aliases for numpy arrays, named by their element type."""

import numpy as np
from numpy.typing import NDArray

type BoolArray = NDArray[np.bool_]
type ByteArray = NDArray[np.uint8]
type Int32Array = NDArray[np.int32]
type Int64Array = NDArray[np.int64]
type UInt32Array = NDArray[np.uint32]
type UInt64Array = NDArray[np.uint64]
type Float32Array = NDArray[np.float32]
type Float64Array = NDArray[np.float64]

type IntegerArray = NDArray[np.integer]
"""An array of any integer dtype."""

type RowArray = NDArray[np.void]
"""A structured array. Its row type is one of the constants named ``*_DTYPE``."""
