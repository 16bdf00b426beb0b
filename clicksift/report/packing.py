"""Compresses integer columns and JSON values into strings that `script/dataset.js` inflates."""

import zlib
from base64 import b64encode

import numpy as np
from msgspec import json

from schemas.arrays import BoolArray, IntegerArray

COLUMN_LEVEL, TEXT_LEVEL = 2, 5


def pack_column(values: IntegerArray | BoolArray) -> str:
    """Pack `values`, each in [0, 2**32), as a byte count and that many little-endian planes."""
    width = max((int(values.max(initial=0)).bit_length() + 7) // 8, 1)
    planes = values.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :width].T
    return b64encode(zlib.compress(bytes([width]) + planes.tobytes(), COLUMN_LEVEL)).decode()


def pack_json(value: object) -> str:
    return b64encode(zlib.compress(json.encode(value), TEXT_LEVEL)).decode()
