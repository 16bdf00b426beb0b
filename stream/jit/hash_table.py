"""A hash table from int64 keys to non-zero int64 values, for kernels.

It uses open addressing with linear probing. A table is an array of `BUCKET_DTYPE` whose length is
a power of two. Kernels cannot allocate, so Python reserves capacity before they insert.

To index strings, use a hash of the string as the key and its location as the value. If the value
found belongs to another string, look up `derive_next_key(key)`. Such a table must not delete keys.
"""

import numpy as np

from schemas.arrays import RowArray
from stream.jit.decorators import jit_inline, jit_no_alloc

BUCKET_DTYPE = np.dtype([("key", "i8"), ("value", "i8")])
NOT_FOUND = 0
"""The value of an empty bucket, and the result for an absent key."""
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_ONE, _HALF_BITS = np.uint64(1), np.uint64(32)
_SIGN_BIT = -(2**63)


def create_hash_table(max_keys: int) -> RowArray:
    """Return an empty table that is at most half full with `max_keys` keys."""
    return np.zeros(2 << max(int(max_keys) - 1, 0).bit_length(), BUCKET_DTYPE)


def grow_hash_table(table: RowArray, max_keys: int) -> RowArray:
    """Return `table` if it has capacity for `max_keys` keys, and otherwise a larger copy."""
    if 2 * max_keys <= len(table):
        return table
    larger = create_hash_table(max_keys)
    _rehash(table, larger)
    return larger


@jit_inline
def get_capacity(table: RowArray) -> int:
    """Return the number of keys that `table` may hold."""
    return len(table) >> 1


@jit_inline
def _hash_key(table: RowArray, key: int) -> np.uint64:
    """Return the first bucket to probe for `key`. Unsigned indices skip numba's wraparound."""
    return (np.uint64(key) * _HASH_MULTIPLIER >> _HALF_BITS) & np.uint64(len(table) - 1)


@jit_inline
def _find_bucket(table: RowArray, key: int) -> np.uint64:
    """Return the bucket that holds `key`, or else the empty bucket in which to insert it."""
    bucket = _hash_key(table, key)
    while table[bucket]["value"] != NOT_FOUND and table[bucket]["key"] != key:
        bucket = (bucket + _ONE) & np.uint64(len(table) - 1)
    return bucket


@jit_inline
def find_value(table: RowArray, key: int) -> int:
    """Return the value of `key`, or `NOT_FOUND`."""
    return int(table[_find_bucket(table, key)]["value"])


@jit_inline
def insert_key(table: RowArray, key: int, value: int) -> None:
    """Set the value of `key`, replacing any previous one. `value` must not be 0."""
    bucket = table[_find_bucket(table, key)]
    bucket["key"], bucket["value"] = key, value


@jit_inline
def delete_key(table: RowArray, key: int) -> None:
    """Remove `key` if present. Later buckets shift back, so that no probe stops at the gap."""
    gap, mask = _find_bucket(table, key), np.uint64(len(table) - 1)
    bucket = (gap + _ONE) & mask
    while table[bucket]["value"] != NOT_FOUND:
        if (bucket - _hash_key(table, table[bucket]["key"])) & mask >= (bucket - gap) & mask:
            table[gap], gap = table[bucket], bucket
        bucket = (bucket + _ONE) & mask
    table[gap]["value"] = NOT_FOUND


@jit_inline
def derive_next_key(key: int) -> int:
    """Return the key to try for a string whose `key` is taken by another. It is negative."""
    return (key + 1) | _SIGN_BIT


@jit_no_alloc
def _rehash(source: RowArray, target: RowArray) -> None:
    for bucket in range(len(source)):
        if source[bucket]["value"] != NOT_FOUND:
            insert_key(target, source[bucket]["key"], source[bucket]["value"])
