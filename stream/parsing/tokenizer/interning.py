"""Assign a code to each distinct combination of field values, so that each is processed once.

Keys are compared byte for byte. The hash function is NH (Black et al., "UMAC", 1999) with a secret
seed, so that a client cannot craft requests whose hashes collide.
"""

from collections.abc import Sequence
from functools import lru_cache
from hashlib import shake_128

import numpy as np

from schemas.arrays import ByteArray, Int32Array, Int64Array, RowArray, UInt64Array
from stream.jit.decorators import jit_inline, jit_no_alloc
from stream.jit.hash_table import (
    NOT_FOUND,
    create_hash_table,
    derive_next_key,
    find_value,
    get_capacity,
    grow_hash_table,
    insert_key,
)
from stream.jit.simd import VECTOR_BYTES, compare_bytes
from stream.parsing.tokenizer.fields import START, STOP

# Entries are contiguous in one array of words, followed by one SIMD vector of padding. An entry is
# a code and then a key: the tags, and the size and bytes of each field. A hash table maps the hash
# of each key to its entry's offset, which is never 0.
FIRST_ENTRY = 1
VECTOR_WORDS = VECTOR_BYTES // 8
INITIAL_WORDS = 1 << 10
INITIAL_KEYS = 1 << 6
GROWTH_FACTOR = 4

# Indices into `usage`: the offset past the last entry, and the number of entries.
END, COUNT = range(2)

SALT_COUNT = 1 << 13
HALF_BITS, LOW_HALF_MASK = np.uint64(32), np.uint64(0xFFFFFFFF)
ALL_BITS = ~np.uint64(0)
NO_TAGS = np.empty((0, 0), np.int64)


class FieldInterner:
    """Assigns consecutive codes to keys in order of first appearance, across blocks."""

    def __init__(self, fields: Sequence[int], seed: int) -> None:
        self._fields, self._salts = np.array(fields, np.int64), _derive_salts(seed)
        self._entries = np.empty(INITIAL_WORDS, np.int64)
        self._table = create_hash_table(INITIAL_KEYS)
        self._usage = np.array([FIRST_ENTRY, 0])

    @property
    def byte_count(self) -> int:
        return int(self._usage[END]) * self._entries.itemsize + self._table.nbytes

    def intern_keys(
        self,
        data: ByteArray,
        words: UInt64Array,
        spans: Int32Array,
        lines: Int64Array,
        tags: Int64Array = NO_TAGS,
    ) -> tuple[Int64Array, Int64Array]:
        """Return the code of each line's key, and the indices into `lines` of the new keys.

        The key of ``lines[i]`` is its values of this interner's fields and column `i` of `tags`.
        """
        codes, first_rows = np.empty(len(lines), np.int64), np.empty(len(lines), np.int64)
        previous_count, row = self._usage.item(COUNT), 0
        while True:
            row = _intern_lines(
                data, words, spans, self._fields, lines, tags, self._salts, self._entries,
                self._table, self._usage, row, previous_count, codes, first_rows,
            )  # fmt: skip
            if row == len(lines):
                return codes, first_rows[: self._usage.item(COUNT) - previous_count]
            self._grow_storage()

    def _grow_storage(self) -> None:
        """Enlarge the hash table if it is full, and otherwise the array of entries."""
        end, count = self._usage.tolist()
        if (table := grow_hash_table(self._table, count + 1)) is not self._table:
            self._table = table
        else:
            entries = np.empty(GROWTH_FACTOR * len(self._entries), np.int64)
            entries[:end] = self._entries[:end]
            self._entries = entries


@lru_cache(4)
def _derive_salts(seed: int) -> UInt64Array:
    return np.frombuffer(shake_128(b"%d" % seed).digest(8 * SALT_COUNT), np.uint64)


@jit_inline
def _matches_entry(
    data: ByteArray, spans: Int32Array, fields: Int64Array, line: np.uint64, tags: Int64Array,
    row: np.uint64, entries: Int64Array, entry: int,
) -> bool:  # fmt: skip
    """Return whether the key at `entry` equals ``tags[:, row]`` and the `fields` of `line`."""
    offset = entry + 1
    for tag in range(len(tags)):
        if entries[np.uint64(offset)] != tags[tag, row]:
            return False
        offset += 1
    for field_index in range(len(fields)):
        field = np.uint64(fields[field_index])
        start = spans[field, line, START] + 0
        size = spans[field, line, STOP] - start
        if entries[np.uint64(offset)] != size:
            return False
        offset += 1
        while size > VECTOR_BYTES:
            if compare_bytes(data, start, entries, offset):
                return False
            start, size, offset = start + VECTOR_BYTES, size - VECTOR_BYTES, offset + VECTOR_WORDS
        if size and compare_bytes(data, start, entries, offset) & ((1 << size) - 1):
            return False
        offset += (size + 7) >> 3
    return True


@jit_inline
def _write_word(
    entries: Int64Array, salts: UInt64Array, entry: int, offset: int, word: np.int64
) -> np.uint64:
    """Write `word` to ``entries[offset]``, and return its term of the NH sum for `entry`."""
    entries[np.uint64(offset)] = word
    salted: np.uint64 = np.uint64(word) + salts[np.uint64((offset - entry) & (SALT_COUNT - 1))]
    return (salted & LOW_HALF_MASK) * (salted >> HALF_BITS)


@jit_inline
def _write_key(
    words: UInt64Array, spans: Int32Array, fields: Int64Array, line: np.uint64, tags: Int64Array,
    row: np.uint64, salts: UInt64Array, entries: Int64Array, entry: int,
) -> tuple[int, int]:  # fmt: skip
    """Write the key of `line` to the unused `entry`. Return the entry's end and the key's hash.

    The end is 0 if `entries` is too small.
    """
    offset, key_hash, capacity = entry + 1, np.uint64(0), len(entries) - VECTOR_WORDS
    if offset + len(tags) > capacity:
        return 0, 0
    for tag in range(len(tags)):
        key_hash += _write_word(entries, salts, entry, offset, tags[tag, row])
        offset += 1
    for field_index in range(len(fields)):
        field = np.uint64(fields[field_index])
        start, stop = spans[field, line, START] + 0, spans[field, line, STOP] + 0
        if offset + 2 + ((stop - start) >> 3) > capacity:
            return 0, 0
        key_hash += _write_word(entries, salts, entry, offset, stop - start)
        offset += 1
        while start < stop:
            word = words[np.uint64(start)]
            if stop - start < 8:
                word &= ALL_BITS >> np.uint64(64 - 8 * (stop - start))
            key_hash += _write_word(entries, salts, entry, offset, np.int64(word))
            start, offset = start + 8, offset + 1
    return offset, int(np.int64(key_hash ^ (key_hash >> HALF_BITS)))


@jit_no_alloc
def _intern_lines(
    data: ByteArray, words: UInt64Array, spans: Int32Array, fields: Int64Array, lines: Int64Array,
    tags: Int64Array, salts: UInt64Array, entries: Int64Array, table: RowArray, usage: Int64Array,
    start: int, previous_count: int, codes: Int64Array, first_rows: Int64Array,
) -> int:  # fmt: skip
    """Write the `codes` of ``lines[start:]``, inserting new keys into `entries` and `table`.

    ``first_rows[code - previous_count]`` receives the index into `lines` of each new key. Return
    the index of the first line for which `entries` or `table` has no capacity, or ``len(lines)``.
    """
    entry = NOT_FOUND
    for index in range(start, len(lines)):
        row = np.uint64(index)
        line = np.uint64(lines[row])
        # Adjacent lines often have the same key, which then needs no hashing.
        if not (entry and _matches_entry(data, spans, fields, line, tags, row, entries, entry)):
            new_entry = usage[END]
            end, key_hash = _write_key(
                words, spans, fields, line, tags, row, salts, entries, new_entry
            )
            if not end:
                return index
            while True:
                entry = find_value(table, key_hash)
                if not entry or _matches_entry(
                    data, spans, fields, line, tags, row, entries, entry
                ):
                    break
                key_hash = derive_next_key(key_hash)
            if entry == NOT_FOUND:
                code, entry = usage[COUNT], new_entry
                if code == get_capacity(table):
                    return index
                insert_key(table, key_hash, entry)
                entries[entry], first_rows[code - previous_count] = code, index
                usage[END], usage[COUNT] = end, code + 1
        codes[row] = entries[np.uint64(entry)]
    return len(lines)
