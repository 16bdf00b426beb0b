"""Kernels that discover a MiDAS pattern tree in packed records, or count a given tree.

A pattern is extended by a *step*: an item and an arc, encoded as ``2 * item + arc``. A tuple arc
(0) leads to a later position in the same visit, and a sequence arc (1) to a later visit (MiDAS
3.2.2). A packed itemset record is one sorted visit, so the same search finds itemsets.

The *projection* of a pattern lists, in ascending order, the first position at which the pattern can
end in each visit. Projections are allocated in one pool that is used as a stack, so nothing
recurses. Expanding a node takes time linear in the length of its records, however often a page
repeats.

Where few distinct items follow a node in many of its records, the search builds one bitmap of those
records per item, and counts the node's entire subtree on the bitmaps, a 64-bit word at a time. One
bit represents a position of a sequence record, or an entire itemset record. Only the item of a
frequent sibling can extend a node.
"""

from typing import Any, NamedTuple

import numpy as np

from schemas.arrays import Int64Array, UInt32Array, UInt64Array
from stream.jit.decorators import jit_inline, jit_no_alloc
from stream.mining.packing import PackedRecords

SEQUENCE_ARC = 1
ROOT = 0

PARENT, STEP, COUNT, LENGTH, _BEGIN, _END, _BITMAP, _NEXT_PENDING = range(8)
"""The columns of a node. Pending nodes form a stack through `_NEXT_PENDING`. A pending node has
either a projection from `_BEGIN` to `_END` in the pool, or its item's bitmap in `_BITMAP`, its
first sibling in `_BEGIN` and the word count of its parent's masks in `_END`.
"""
_NODE_COLUMN_COUNT = 8
INITIAL_NODE_CAPACITY = 2**18
_GROWTH_FACTOR = 4
"""A kernel that exhausts the node array or the pool is rerun with this multiple of its capacity."""
_OUT_OF_CAPACITY = -1
_NO_NODE = 2**32 - 1
_DISCARD_INDEX = 0
"""The pool index that absorbs the positions of steps that are not expanded."""

_BITS_PER_WORD = 63
"""The usable bits of a bitmap word. The most significant bit holds the carry."""
_CARRY_BIT = np.uint64(_BITS_PER_WORD)
_ONE = np.uint64(1)
_ALL_BITS = np.uint64(2**_BITS_PER_WORD - 1)
_VISIT_ENDS_ROW, _RECORD_ENDS_ROW, _WORD_INDICES_ROW, _MATCHES_ROW, _FIRST_ITEM_ROW = range(1, 6)
"""The rows of `words`. Row 0 absorbs discarded bits. The item bitmaps are followed by the masks of
one node of each length.
"""
_MASK_ROW_COUNT = 3
"""The rows of a node's masks: the indices of its non-zero words, then for each arc the bits of
those words that the arc can reach.
"""
MAX_WORDS = 2**22
WORDS_PER_POSITION = 2.0
"""The bitmap words that may be scanned for each projection position that bitmaps avoid.

It is deliberately low: an unnecessary projection costs one level of the tree, whereas unnecessary
bitmaps cost the entire subtree.
"""


class _StepCounters(NamedTuple):
    """Scratch arrays that describe the steps which can follow one pattern.

    The first four are indexed by step, and are all zero between nodes.
    """

    record_counts: UInt32Array
    """The number of records in which the step follows the pattern."""
    visit_counts: UInt32Array
    """The number of visits in which it does, which is the length of the child's projection."""
    last_visit_end: UInt32Array
    """The end of the last visit in which the step was counted."""
    cursor: UInt32Array
    """The pool index for the step's next position, or the offset of its item's bitmap."""
    steps: UInt32Array
    """The distinct steps, in order of first occurrence."""
    match_steps: UInt32Array
    """The step of each match. A match is the first occurrence of a step in a visit."""
    match_positions: UInt32Array
    """The position of each match."""


class _SearchLimits(NamedTuple):
    max_length: int
    budget: int
    fail_over_budget: bool
    words_per_position: float


def search_tree(
    packed: PackedRecords,
    record_count: int,
    item_count: int,
    min_count: int,
    max_length: int,
    budget: int,
    fail_over_budget: bool,
) -> tuple[UInt32Array, int]:
    """Search `packed` for frequent patterns, and return their nodes and the applied threshold.

    The threshold is the lowest count from `min_count` up at which at most `budget` nodes are
    frequent. The result holds every node that reaches it, and some that do not, parents first. If
    `fail_over_budget` is true, the search stops as soon as the threshold has to rise. Each of the
    `item_count` items must occur in one of the `record_count` records of `packed`.
    """
    effective_max_length = min(
        max_length, int(np.diff(packed.bounds[: record_count + 1]).max(initial=1))
    )
    limits = _SearchLimits(effective_max_length, budget, fail_over_budget, WORDS_PER_POSITION)
    words = np.empty(MAX_WORDS, np.uint64)
    node_capacity = INITIAL_NODE_CAPACITY
    pool_factor = _GROWTH_FACTOR
    while True:
        nodes = np.empty(_NODE_COLUMN_COUNT * node_capacity, np.uint32)
        count_histogram = np.zeros(record_count + 1, np.uint32)
        nodes[:_NODE_COLUMN_COUNT] = ROOT, 0, min_count, 0, 1, 1 + record_count, 0, _NO_NODE
        counters, pool = _allocate_workspace(packed, record_count, item_count, pool_factor)
        node_count, applied_min_count = _search_kernel(
            packed, counters, pool, words, nodes, count_histogram, min_count, limits
        )
        if applied_min_count != _OUT_OF_CAPACITY:
            return nodes.reshape(-1, _NODE_COLUMN_COUNT)[:node_count], applied_min_count
        if node_count > node_capacity:
            node_capacity *= _GROWTH_FACTOR
        else:
            pool_factor *= _GROWTH_FACTOR


def count_tree(
    packed: PackedRecords,
    record_count: int,
    item_count: int,
    steps: Int64Array,
    first_child: Int64Array,
) -> Int64Array:
    """Return the number of records that contain the pattern of each node, and 0 for the root.

    `steps[n]` is the step that leads to node `n`, and its children are the nodes from
    `first_child[n]` up to `first_child[n + 1]`.
    """
    counts, stack = np.zeros(len(steps), np.int64), np.empty((len(steps), 3), np.int64)
    pool_factor = _GROWTH_FACTOR
    while True:
        stack[0] = ROOT, 1, 1 + record_count
        counters, pool = _allocate_workspace(packed, record_count, item_count, pool_factor)
        if _count_kernel(packed, counters, pool, steps, first_child, counts, stack):
            return counts
        pool_factor *= _GROWTH_FACTOR


def _allocate_workspace(
    packed: PackedRecords, record_count: int, item_count: int, pool_factor: int
) -> tuple[_StepCounters, UInt32Array]:
    """Return zeroed counters, and a pool that starts with the root's projection.

    The pool has `pool_factor` entries for each position of `packed`.
    """
    by_step = np.zeros((5, 2 * item_count + 1), np.uint32)
    position_count = int(packed.bounds[record_count]) + 1
    matches = np.empty((2, 2 * position_count), np.uint32)
    pool = np.empty(pool_factor * position_count, np.uint32)
    pool[1 : 1 + record_count] = packed.bounds[:record_count]
    return _StepCounters(*by_step, *matches), pool


@jit_no_alloc
def _search_kernel(
    packed: PackedRecords,
    counters: _StepCounters,
    pool: UInt32Array,
    words: UInt64Array,
    nodes: UInt32Array,
    count_histogram: UInt32Array,
    min_count: int,
    limits: _SearchLimits,
) -> tuple[int, int]:
    """Fill `nodes` depth first, and return the node count and the applied minimum count.

    `pool` holds the projections of pending nodes, `words` the bitmaps and masks of the current
    subtree, and `nodes` one row of `_NODE_COLUMN_COUNT` values per node. `count_histogram[c]` is
    the number of nodes with count `c`. If `nodes` or `pool` is too small, return the number of
    nodes needed and `_OUT_OF_CAPACITY`.
    """
    # Adding `zero` makes an unsigned value signed, so each callee compiles for one type only.
    zero: Any = np.int64(0)
    node_count = zero + 1
    frequent_count = zero
    next_node = zero + ROOT
    width = zero
    masks_offset = zero
    # Once the threshold has excluded a node, `frequent_count` is less than `node_count - 1`.
    while next_node != _NO_NODE and not (
        limits.fail_over_budget and frequent_count < node_count - 1
    ):
        node, row = next_node, next_node * _NODE_COLUMN_COUNT
        next_node = nodes[row + _NEXT_PENDING]
        top = zero + nodes[row + _END]
        length = nodes[row + LENGTH]
        if nodes[row + COUNT] < min_count:
            continue
        first_child, match_count, can_extend = node_count, zero, length + 1 < limits.max_length
        bitmap, arc, step_count = zero + nodes[row + _BITMAP], nodes[row + STEP] % 2, zero
        parent_masks = masks_offset + _MASK_ROW_COUNT * (length - 1) * width
        if not bitmap:
            projection = pool[nodes[row + _BEGIN] : top]
            step_count, match_count = _count_steps(packed, counters, projection)
            steps = counters.steps[: step_count * can_extend]
            width = _choose_bitmap_width(
                packed, counters, projection, steps, match_count, min_count, limits
            )
            if width:
                masks_offset = _build_bitmaps(
                    packed, counters, projection, steps, match_count, min_count, words, width
                )
                parent_masks = _WORD_INDICES_ROW * width
                arc = zero
                top = width
                bitmap = _MATCHES_ROW * width
        if width:
            node_masks = words[masks_offset + _MASK_ROW_COUNT * length * width :]
            top = _build_masks(
                words, parent_masks, arc, top, bitmap, node_masks, width, packed.as_sets
            )
            if nodes[row + _BITMAP]:
                step_count = _count_steps_in_bitmaps(
                    words, node_masks, top, width, packed, counters, nodes, row, node_count
                )
        if (node_count + step_count) * _NODE_COLUMN_COUNT > len(nodes):
            return node_count + step_count, _OUT_OF_CAPACITY
        for index in range(step_count):
            # The last items are the most frequent: expand them first, to raise the threshold early.
            step = 2 * index + SEQUENCE_ARC if node == ROOT else counters.steps[index]
            count = counters.record_counts[step]
            if count < min_count:
                continue
            child = node_count * _NODE_COLUMN_COUNT
            nodes[child + PARENT], nodes[child + STEP] = node, step
            nodes[child + COUNT], nodes[child + LENGTH] = count, length + 1
            nodes[child + _BEGIN], nodes[child + _BITMAP] = first_child, counters.cursor[step]
            if can_extend and not width:
                nodes[child + _BEGIN] = counters.cursor[step] = top
                top += counters.visit_counts[step]
            nodes[child + _END], nodes[child + _NEXT_PENDING] = top, next_node
            next_node = node_count if can_extend else next_node
            node_count, frequent_count = node_count + 1, frequent_count + 1
            count_histogram[count] += 1
        frequent_count, min_count = _raise_threshold(
            limits.budget, count_histogram, frequent_count, min_count
        )
        if top > len(pool):
            return node_count, _OUT_OF_CAPACITY
        _write_projections(
            counters, pool, step_count, match_count * ((top > nodes[row + _END]) & (width == 0))
        )
    return node_count, min_count


@jit_inline
def _raise_threshold(
    budget: int, count_histogram: UInt32Array, frequent_count: int, min_count: int
) -> tuple[int, int]:
    """Raise `min_count` until `frequent_count` is at most `budget`, and return both."""
    while frequent_count > budget:
        frequent_count -= count_histogram[min_count]
        min_count += 1
    return frequent_count, min_count


@jit_no_alloc
def _count_kernel(
    packed: PackedRecords,
    counters: _StepCounters,
    pool: UInt32Array,
    steps: Int64Array,
    first_child: Int64Array,
    counts: Int64Array,
    stack: Int64Array,
) -> bool:
    """Write the count of each node to `counts`, and return whether `pool` was large enough.

    Each row of `stack` holds a pending node, and the start and end of its projection in `pool`.
    """
    stack_size = 1
    while stack_size:
        stack_size -= 1
        node, begin, top = stack[stack_size, 0], stack[stack_size, 1], stack[stack_size, 2]
        step_count, match_count = _count_steps(packed, counters, pool[begin:top])
        for child in range(first_child[node], first_child[node + 1]):
            step = steps[child]
            counts[child] = counters.record_counts[step]
            if counts[child] and first_child[child] < first_child[child + 1]:
                stack[stack_size, 1] = counters.cursor[step] = top
                top += counters.visit_counts[step]
                stack[stack_size, 0], stack[stack_size, 2] = child, top
                stack_size += 1
        if top > len(pool):
            return False
        _write_projections(counters, pool, step_count, match_count)
    return True


@jit_inline
def _count_steps(
    packed: PackedRecords, counters: _StepCounters, projection: UInt32Array
) -> tuple[Any, Any]:
    """Count into `counters` the steps that follow the positions in `projection`.

    Return the number of distinct steps and the number of matches.
    """
    items, visit_end, record_of, bounds, as_sets = packed
    record_counts, visit_counts, last_visit_end, _, steps, match_steps, match_positions = counters
    step_count, match_count, previous_record = np.uint64(0), np.uint64(0), -1
    for prefix_end in projection:
        prefix_visit_end = visit_end[prefix_end]
        if as_sets and projection[0]:
            # Below the root, whose projection starts at 0, a set has no repeats or later visits.
            for position in range(prefix_end + _ONE, np.uint64(prefix_visit_end)):
                step = np.uint32(2 * items[position])
                steps[step_count] = step
                match_steps[match_count] = step
                match_positions[match_count] = position
                step_count = step_count + np.uint64(record_counts[step] == 0)
                match_count = match_count + _ONE
                record_counts[step] += 1
            continue
        record = record_of[prefix_end]
        record_begin = bounds[record]
        # A record's first position covers all later visits, so the others scan only their own.
        stop = prefix_visit_end if record == previous_record else bounds[record + 1]
        previous_record = record
        for position in range(prefix_end + _ONE, np.uint64(stop)):
            step = np.uint32(2 * items[position] + (position >= prefix_visit_end))
            end = visit_end[position]
            last, last_visit_end[step] = last_visit_end[step], end
            record_counts[step] += last <= record_begin
            visit_counts[step] += last != end
            steps[step_count] = step
            match_steps[match_count] = step
            match_positions[match_count] = position
            step_count = step_count + np.uint64(last == 0)
            match_count = match_count + np.uint64(last != end)
    if as_sets and step_count and projection[0]:
        for step in steps[:step_count]:
            visit_counts[step] = record_counts[step]
    return np.int64(step_count), np.int64(match_count)


@jit_inline
def _write_projections(
    counters: _StepCounters, pool: UInt32Array, step_count: int, match_count: int
) -> None:
    """Write the projection of each step that has a cursor to `pool`, and clear `counters`."""
    record_counts, visit_counts, last_visit_end, cursor, steps, match_steps, match_positions = (
        counters
    )
    for index in range(match_count):
        step = match_steps[index]
        pool_index = cursor[step]
        pool[pool_index] = match_positions[index]
        cursor[step] = pool_index + (pool_index != _DISCARD_INDEX)
    for step in steps[:step_count]:
        record_counts[step] = visit_counts[step] = last_visit_end[step] = 0
        cursor[step] = cursor[step ^ 1] = 0


@jit_inline
def _choose_bitmap_width(
    packed: PackedRecords,
    counters: _StepCounters,
    projection: UInt32Array,
    steps: UInt32Array,
    match_count: int,
    min_count: int,
    limits: _SearchLimits,
) -> int:
    """Return the words per bitmap for `projection`, or 0 if projecting again is cheaper.

    `counters` must hold the result of `_count_steps` for `projection`.
    """
    frequent_count = projected_count = 0
    for step in steps:
        frequent_count += counters.record_counts[step] >= min_count
        projected_count += counters.visit_counts[step] * (counters.record_counts[step] >= min_count)
    if not frequent_count:
        return 0
    bit_count = len(projection)
    for index in range(0 if packed.as_sets else len(projection)):
        for item in packed.items[projection[index] + 1 : _find_scan_end(packed, projection, index)]:
            bit_count += (counters.record_counts[2 * item] >= min_count) | (
                counters.record_counts[2 * item + 1] >= min_count
            )
    width = bit_count // _BITS_PER_WORD + 1
    row_count = _FIRST_ITEM_ROW + frequent_count + _MASK_ROW_COUNT * limits.max_length
    scanned_count = match_count if match_count > bit_count else bit_count
    avoided_positions = projected_count * (scanned_count / len(projection))
    scanned_words = frequent_count * frequent_count * width
    is_cheaper = scanned_words <= limits.words_per_position * avoided_positions
    return width * ((row_count * width <= MAX_WORDS) & is_cheaper)


@jit_inline
def _find_scan_end(packed: PackedRecords, projection: UInt32Array, index: int) -> Any:
    """Return `projection[index + 1]` if it is in the same record, or else the record's end."""
    end = packed.bounds[packed.record[projection[index]] + 1]
    if index + 1 < len(projection) and projection[index + 1] < end:
        return projection[index + 1]
    return end


@jit_inline
def _build_bitmaps(
    packed: PackedRecords,
    counters: _StepCounters,
    projection: UInt32Array,
    steps: UInt32Array,
    match_count: int,
    min_count: int,
    words: UInt64Array,
    width: int,
) -> int:
    """Build in `words` a bitmap of `width` words for the item of each frequent step.

    Set the step's cursor to the offset of its bitmap, and return the offset after the last one.
    """
    end = _FIRST_ITEM_ROW * width
    for step in steps:
        if counters.record_counts[step] >= min_count and not counters.cursor[step]:
            counters.cursor[step] = counters.cursor[step ^ 1] = end
            end += width
    for word in range(end):
        words[word] = 0
    for word in range(width):
        words[_WORD_INDICES_ROW * width + word] = word
    if packed.as_sets:
        _build_itemset_bitmaps(packed.visit_end, counters, match_count, words, width)
    else:
        _build_sequence_bitmaps(packed, counters.cursor, projection, words, width)
    return end


@jit_inline
def _build_itemset_bitmaps(
    visit_end: UInt32Array,
    counters: _StepCounters,
    match_count: int,
    words: UInt64Array,
    width: int,
) -> None:
    """Assign one bit to each record that has a match, and set it in its items' bitmaps."""
    bit_index, previous_record = np.uint64(0), visit_end[0]
    for index in range(match_count):
        record = visit_end[counters.match_positions[index]]
        bit_index, previous_record = bit_index + np.uint64(record != previous_record), record
        words[counters.cursor[counters.match_steps[index]] + bit_index // _CARRY_BIT] |= (
            _ONE << bit_index % _CARRY_BIT
        )
    for word in range(width):
        words[_MATCHES_ROW * width + word] = _ALL_BITS


@jit_inline
def _build_sequence_bitmaps(
    packed: PackedRecords,
    cursor: UInt32Array,
    projection: UInt32Array,
    words: UInt64Array,
    width: int,
) -> None:
    """Assign one bit to each position in `projection`, and to each later item with a bitmap.

    `cursor[2 * item]` is the offset of the item's bitmap in `words`, or 0 if it has none.
    """
    items, visit_end, record_of, _, _ = packed
    visit_ends, record_ends = words[_VISIT_ENDS_ROW * width :], words[_RECORD_ENDS_ROW * width :]
    matches = words[_MATCHES_ROW * width :]
    word = np.uint64(0)
    bit = _ONE
    previous_position = projection[0]
    for index in range(len(projection)):
        for position in range(projection[index], _find_scan_end(packed, projection, index)):
            bitmap, is_match = cursor[np.uint32(2 * items[position])], position == projection[index]
            if is_match or bitmap:
                visit_ends[word] |= bit * np.uint64(position >= visit_end[previous_position])
                record_ends[word] |= bit * np.uint64(
                    record_of[position] != record_of[previous_position]
                )
                bit, previous_position = bit << _ONE, position
                if bit > _ALL_BITS:
                    word, bit = word + _ONE, _ONE
                matches[word] |= bit * np.uint64(is_match)
                words[bitmap + word] |= bit
    visit_ends[word] |= bit
    record_ends[word] |= bit


@jit_inline
def _fill_to_end(start_bits: Any, end_bits: Any, carry: Any) -> tuple[Any, Any]:
    """Return the bits after each of `start_bits` up to the next of `end_bits`, and the carry out.

    An addition propagates its carry through exactly those bits.
    """
    inner_bits = end_bits ^ _ALL_BITS
    total = inner_bits + (start_bits & inner_bits) + carry
    return (total ^ inner_bits ^ (start_bits & inner_bits)) & _ALL_BITS, total >> _CARRY_BIT


@jit_inline
def _build_masks(
    words: UInt64Array,
    parent_masks: int,
    arc: int,
    parent_word_count: int,
    bitmap: int,
    node_masks: UInt64Array,
    width: int,
    as_sets: bool,
) -> int:
    """Derive `node_masks` from the parent's masks, which start at `words[parent_masks]`.

    The node extends its parent by `arc` and by the item whose bitmap starts at `words[bitmap]`.
    Return the number of non-zero words in the new masks.
    """
    visit_ends, record_ends = words[_VISIT_ENDS_ROW * width :], words[_RECORD_ENDS_ROW * width :]
    word_indices = words[parent_masks:]
    allowed = words[parent_masks + (1 + arc) * width :]
    item_bits = words[bitmap:]
    same_visit, later_visit = node_masks[width:], node_masks[2 * width :]
    visit_carry = record_carry = word_count = np.uint64(0)
    for index in range(parent_word_count):
        word = word_indices[index]
        same = later = matches = allowed[index] & item_bits[word]
        if not as_sets:
            same, visit_carry = _fill_to_end(matches, visit_ends[word], visit_carry)
            matched_visit_ends = (matches | same) & visit_ends[word]
            later, record_carry = _fill_to_end(matched_visit_ends, record_ends[word], record_carry)
        node_masks[word_count], same_visit[word_count], later_visit[word_count] = word, same, later
        word_count += np.uint64((same | later) != 0)
    return np.int64(word_count)  # type: ignore[return-value]


@jit_inline
def _count_steps_in_bitmaps(
    words: UInt64Array,
    node_masks: UInt64Array,
    word_count: int,
    width: int,
    packed: PackedRecords,
    counters: _StepCounters,
    nodes: UInt32Array,
    row: int,
    node_count: int,
) -> int:
    """Count the steps that follow the node at `nodes[row]`, whose masks are `node_masks`.

    This is `_count_steps` on bitmaps. Only the items of the node's siblings are tried. Return the
    number of distinct steps.
    """
    record_ends = words[_RECORD_ENDS_ROW * width :]
    last_step = nodes[row + STEP]
    as_sets = packed.as_sets
    step_count = 0
    first_sibling = nodes[row + _BEGIN] * _NODE_COLUMN_COUNT
    for sibling in range(first_sibling, node_count * _NODE_COLUMN_COUNT, _NODE_COLUMN_COUNT):
        if nodes[sibling + PARENT] != nodes[row + PARENT]:
            break
        step, bitmap = nodes[sibling + STEP], nodes[sibling + _BITMAP]
        same_visit = step > last_step if as_sets else step % 2 == last_step % 2
        for arc in range(0 if same_visit else 1, 1 if as_sets else 1 + step % 2):
            counters.steps[step_count] = child = step - step % 2 + arc
            mask = node_masks[(1 + arc) * width :]
            counters.record_counts[child] = _count_matching_records(
                node_masks[:word_count], mask, words[bitmap:], record_ends, as_sets
            )
            counters.cursor[child] = bitmap
            step_count += 1
    return step_count


@jit_inline
def _count_matching_records(
    word_indices: UInt64Array,
    mask: UInt64Array,
    bitmap: UInt64Array,
    record_ends: UInt64Array,
    as_sets: bool,
) -> int:
    """Return the number of records that have a bit set in both `mask` and `bitmap`.

    `mask[i]` corresponds to word `word_indices[i]` of `bitmap` and of `record_ends`.
    """
    count, carry = 0, np.uint64(0)
    for index in range(len(word_indices)):
        matches = mask[index] & bitmap[word_indices[index]]
        if not as_sets:
            later, carry = _fill_to_end(matches, record_ends[word_indices[index]], carry)
            matches = (matches | later) & record_ends[word_indices[index]]
        # The compiler reduces this loop to one population count instruction.
        while matches:
            matches &= matches - _ONE
            count += 1
    return count
