"""Converts encoded records to the engine's memory layout, replacing page codes with items.

A packed record is a sentinel position followed by the record's items. The sentinel is a visit of
its own, at which the empty pattern ends. An itemset record is one visit of distinct items in
ascending order. The arrays are longer than the records, and their remainder is uninitialised.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from schemas.arrays import Int32Array, UInt32Array
from stream.jit.decorators import jit_inline, jit_no_alloc
from stream.mining.records import RECORD_END, SKIPPED, EncodedRecords


class PackedRecords(NamedTuple):
    """Records as arrays by position. They are unsigned, so kernels skip negative-index checks."""

    items: UInt32Array
    """The item at each position."""
    visit_end: UInt32Array
    """For each position, the first position after its visit."""
    record: UInt32Array
    """For each position, the index of its record."""
    bounds: UInt32Array
    """The first position of each record, followed by the end of the last record."""
    as_sets: bool
    """Whether the records are itemsets."""


def count_page_records(tokens: Int32Array, page_count: int) -> Int32Array:
    """Return, for each of the `page_count` page codes, the number of records that contain it."""
    counts = np.zeros(page_count, np.int32)
    _count_page_records(tokens, counts, np.zeros(page_count, np.int32))
    return counts


def pack_records(records: EncodedRecords, item_of: Int32Array) -> tuple[PackedRecords, int]:
    """Pack the `records` that have at least one item, and return them with their number.

    `item_of[code]` is the item of a page code, or `SKIPPED`.
    """
    items, visit_end, record, bounds = np.empty((4, len(records.tokens) + 1), np.uint32)
    bounds[0] = 0
    packed = PackedRecords(items, visit_end, record, bounds, records.kind == "itemset")
    first_common_item = int(item_of.max(initial=0)) - 63
    return packed, int(_pack_tokens(records.tokens, item_of, first_common_item, packed))


@jit_no_alloc
def _count_page_records(tokens: Int32Array, counts: Int32Array, last_record: Int32Array) -> None:
    """Add to `counts[code]` each record of `tokens` that has the code. `last_record` is scratch."""
    record = 1
    for token in tokens:
        if token >= 0:
            counts[token] += last_record[token] != record
            last_record[token] = record
        elif token == RECORD_END:
            record += 1


@jit_no_alloc
def _pack_tokens(
    tokens: Int32Array, item_of: Int32Array, first_common_item: int, packed: PackedRecords
) -> np.int64:
    """Fill `packed` from `tokens` mapped through `item_of`, and return the record count."""
    items, visit_end, record, bounds, as_sets = packed
    record_count = np.int64(0)
    record_begin = np.int64(0)
    visit_begin = np.int64(1)
    end = np.int64(1)
    for token in tokens:
        if token >= 0:
            items[end] = item_of[token]
            end += item_of[token] != SKIPPED
        elif token != SKIPPED:
            if as_sets:
                end = _sort_unique(items, visit_begin, end, first_common_item)
            for position in range(visit_begin, end):
                visit_end[position], record[position] = end, record_count
            if token == RECORD_END and end > record_begin + 1:
                items[record_begin] = 0
                visit_end[record_begin] = record_begin + 1
                record[record_begin] = record_count
                bounds[record_count + 1] = end
                record_count, record_begin, end = record_count + 1, end, end + 1
            visit_begin = end
    return record_count


@jit_inline
def _sort_unique(
    items: UInt32Array, begin: np.int64, end: np.int64, first_common_item: int
) -> np.int64:
    """Sort `items[begin:end]` in place, remove duplicates, and return the new end.

    The 64 most frequent items, from `first_common_item` up, are sorted by setting bits of one word.
    The others are sorted by Shell sort.
    """
    bits, rare_end = np.uint64(0), begin
    for item in items[begin:end]:
        bits |= np.uint64(item >= first_common_item) << np.uint64((item - first_common_item) & 63)
        items[rare_end] = item
        rare_end += item < first_common_item
    gap = rare_end - begin
    while gap > 1:
        gap = gap // 3 + 1 if gap > 16 else np.int64(1)
        for unsorted in range(begin + gap, rare_end):
            item, position = items[unsorted], np.int64(unsorted)
            while position >= begin + gap and items[position - gap] > item:
                items[position] = items[position - gap]
                position -= gap
            items[position] = item
    unique_end = begin
    for source in range(begin, rare_end):
        if unique_end == begin or items[source] != items[unique_end - 1]:
            items[unique_end] = items[source]
            unique_end += 1
    while bits:
        items[unique_end] = first_common_item + np.int64(trailing_zeros(bits))
        bits, unique_end = bits & (bits - np.uint64(1)), unique_end + 1
    return unique_end
