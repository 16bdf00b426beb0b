"""Cache functions of log fields, so that Python code runs only for values not seen before.

No result depends on the contents of a cache. Its owner bounds it by `byte_count`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from schemas.arrays import Int32Array, Int64Array, IntegerArray, RowArray
from schemas.strings import StringTable
from stream.jit.decorators import jit_no_alloc
from stream.parsing.formats.tokenized_block import TokenizedBlock
from stream.parsing.tokenizer.block import EncodedColumn
from stream.parsing.tokenizer.interning import FieldInterner
from stream.parsing.tokenizer.log_field import LogField

UNASSIGNED = -1


class FieldCache:
    """A memoized function of some fields of a line, applied to many lines at a time."""

    def __init__(
        self,
        fields: Sequence[LogField],
        function: Callable[..., tuple[int, ...]],
        dtype: np.dtype[Any],
    ) -> None:
        """`function` takes a line's `fields` and then its tags, and returns a row of `dtype`."""
        self._fields, self._function, self._dtype = fields, function, dtype
        self._results_by_dialect: dict[object, _CachedResults] = {}
        """Formats with the same fields and the same escaping share their results."""
        self.byte_count = 0

    def __call__(
        self, block: TokenizedBlock, lines: Int64Array, *tags: Int32Array | int
    ) -> RowArray:
        """Return the function's result for each of `lines` of `block`.

        Each of `tags` is an additional argument: an integer per line, or one for all lines.
        """
        present = block.fields.intersection(self._fields)
        if not (results := self._results_by_dialect.get(dialect := (present, block.spec.escapes))):
            results = self._results_by_dialect[dialect] = _CachedResults(
                FieldInterner(sorted(present), block.seed), self._dtype
            )
        tag_rows = np.empty((len(tags), len(lines)), np.int64)
        for index, tag in enumerate(tags):
            tag_rows[index] = tag
        codes, new_indices = results.interner.intern_keys(
            block.lines.data, block.lines.words, block.spans, lines, tag_rows
        )
        if len(new_indices):
            examples = lines[new_indices]
            values = [block.get_values(field, examples) for field in self._fields]
            results.extend(
                list(map(self._function, *values, *tag_rows.take(new_indices, axis=1).tolist()))
            )
            self.byte_count = sum(
                cached.interner.byte_count + cached.rows.nbytes
                for cached in self._results_by_dialect.values()
            )
        return results.rows.take(codes)


class _CachedResults:
    """The result row of each interned key, indexed by its code."""

    def __init__(self, interner: FieldInterner, dtype: np.dtype[Any]) -> None:
        self.interner, self.rows, self._count = interner, np.empty(0, dtype), 0

    def extend(self, rows: list[tuple[int, ...]]) -> None:
        start, self._count = self._count, self._count + len(rows)
        if self._count > len(self.rows):
            self.rows, old = np.empty(2 * self._count, self.rows.dtype), self.rows
            self.rows[:start] = old[:start]
        self.rows[start : self._count] = rows


class CachedStrings(StringTable[str]):
    """The strings that cached results refer to by code. The empty string is 0."""

    def __init__(self) -> None:
        super().__init__([""])
        self._new_codes = np.empty(0, np.int32)

    def get_column(self, codes: IntegerArray) -> EncodedColumn[str]:
        """Return the strings at `codes` as a column, re-encoded in order of first appearance.

        Unlike `compact_codes`, this takes time in proportion to `codes`, not to the table's size.
        """
        if len(self._new_codes) < len(self):
            self._new_codes = np.full(2 * len(self), UNASSIGNED, np.int32)
        codes = codes.astype(np.int64)
        used = np.empty(len(codes), np.int64)
        count = _reencode_codes(codes, self._new_codes, used)
        return EncodedColumn(codes, self.decode_strings(used[:count]))


@jit_no_alloc
def _reencode_codes(codes: Int64Array, new_codes: Int32Array, used: Int64Array) -> int:
    """Replace `codes` by their indices in `used`, which receives the distinct codes in order.

    Return the number of distinct codes. `new_codes` is scratch space, all `UNASSIGNED` before and
    after.
    """
    count = 0
    for row in range(len(codes)):
        code = np.uint64(codes[row])
        if new_codes[code] == UNASSIGNED:
            new_codes[code], used[count] = count, code
            count += 1
        codes[row] = new_codes[code]
    for index in range(count):
        new_codes[used[index]] = UNASSIGNED
    return count
