"""The result of tokenizing lines with one format."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from schemas.arrays import BoolArray, Int32Array, Int64Array
from stream.parsing.formats.spec import FormatSpec
from stream.parsing.tokenizer.block import EncodedColumn, LineBuffer, encode_spans, slice_spans
from stream.parsing.tokenizer.fields import ABSENT, STOP
from stream.parsing.tokenizer.log_field import LogField


@dataclass(slots=True)
class TokenizedBlock:
    """Lines of one format, split into fields. Only lines with the status `OK` have every field."""

    spec: FormatSpec
    lines: LineBuffer
    fields: frozenset[LogField]
    """The fields that the format has."""
    spans: Int32Array
    """The start and stop offsets in `lines`, by field and row."""
    event_times: Int64Array
    has_zone: BoolArray
    statuses: Int64Array
    """The HTTP status code of each row."""
    response_times_ms: Int32Array
    decoders: Mapping[LogField, Iterable[Callable[[bytes], bytes]]]
    """The functions that undo the format's escaping, by field."""
    seed: int
    """The secret seed for hashing field values."""

    def get_column(self, field: LogField, rows: Int64Array) -> EncodedColumn[bytes]:
        """Return the unescaped `field` of `rows`, dictionary-encoded. A missing field is empty."""
        if field not in self.fields:
            return EncodedColumn(np.zeros(len(rows), np.int64), [b""])
        codes, values = encode_spans(self.lines.buffer, self.spans[field], rows, self.seed)
        return EncodedColumn(codes, self._unescape_values(field, values))

    def get_values(self, field: LogField, rows: Int64Array) -> Sequence[bytes]:
        """Return the unescaped `field` of each of `rows`. A missing field is empty."""
        if field not in self.fields:
            return [b""] * len(rows)
        return self._unescape_values(
            field, slice_spans(self.lines.buffer, self.spans[field].take(rows, axis=0))
        )

    def _unescape_values(self, field: LogField, values: Sequence[bytes]) -> Sequence[bytes]:
        for decode in self.decoders.get(field, ()):
            values = list(map(decode, values))
        return values

    def clear_field(self, field: LogField, rows: Int64Array) -> None:
        """Mark `field` as absent in `rows`."""
        self.spans[field].view(np.int64)[rows, 0] = ABSENT

    def has_field(self, field: LogField, rows: Int64Array) -> BoolArray:
        """Return a mask of the `rows` in which `field` is present, even if it is empty."""
        is_present: BoolArray = self.spans[field, :, STOP][rows] != ABSENT
        return is_present
