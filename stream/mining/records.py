"""Records encoded as one flat array of page codes, the input format of the miners.

Every record ends with `RECORD_END`, and `VISIT_END` separates the visits of a sequence record.
Records and visits may be empty, and an itemset record may repeat a page.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from typing import NamedTuple, cast

import numpy as np

from schemas.arrays import Int32Array
from schemas.patterns import PatternKind

VISIT_END = -1
RECORD_END = -2
SKIPPED = -3
"""The token of a page that must not appear in any pattern."""

type Visits = Sequence[Sequence[str]]
type Token = str | int
"""A page name, `VISIT_END` or `RECORD_END`."""

SEPARATOR_CODES: Mapping[Token, int] = {VISIT_END: VISIT_END, RECORD_END: RECORD_END}


class EncodedRecords(NamedTuple):
    """Dictionary-encoded itemset or sequence records."""

    kind: PatternKind
    names: Sequence[str]
    """The page name of each code."""
    tokens: Int32Array

    @property
    def record_count(self) -> int:
        return int(np.count_nonzero(self.tokens == RECORD_END))


def encode_itemsets(sessions: Iterable[Iterable[str]]) -> EncodedRecords:
    """Encode each collection of pages in `sessions` as one itemset record."""
    return encode_records("itemset", flatten_groups(sessions, RECORD_END))


def encode_sequences(visitors: Iterable[Visits]) -> EncodedRecords:
    """Encode each list of visits in `visitors` as one sequence record."""
    tokens: list[Token] = []
    for visits in visitors:
        for visit in visits:
            tokens += visit
            tokens.append(VISIT_END)
        tokens.append(RECORD_END)
    return encode_records("sequence", tokens)


def flatten_groups(groups: Iterable[Iterable[str]], separator: int) -> list[Token]:
    """Return the pages of all `groups`, with `separator` after each group."""
    tokens: list[Token] = []
    for pages in groups:
        tokens += pages
        tokens.append(separator)
    return tokens


def encode_records(kind: PatternKind, tokens: Iterable[Token]) -> EncodedRecords:
    """Encode `tokens`, assigning page codes in order of first occurrence."""
    codes = create_code_map()
    array = encode_tokens(tokens, codes)
    return EncodedRecords(kind, get_page_names(codes), array)


def create_code_map(separators: Mapping[Token, int] = SEPARATOR_CODES) -> Mapping[Token, int]:
    """Return a mapping that gives each new token the next page code. It includes `separators`."""
    return defaultdict(count().__next__, separators)


def rename_pages(
    records: EncodedRecords, get_new_name: Callable[[str], str | None]
) -> EncodedRecords:
    """Return `records` with each page renamed by `get_new_name`, or skipped if that gives None."""
    codes: dict[str, int] = {}
    new_codes = [
        SKIPPED if name is None else codes.setdefault(name, len(codes))
        for name in map(get_new_name, records.names)
    ]
    # The special tokens are negative, so they index their own values from the end.
    tokens = np.array([*new_codes, SKIPPED, RECORD_END, VISIT_END], np.int32)[records.tokens]
    return EncodedRecords(records.kind, list(codes), tokens)


def encode_tokens(tokens: Iterable[Token], codes: Mapping[Token, int]) -> Int32Array:
    """Return `codes[token]` for each of `tokens`."""
    return np.fromiter(map(codes.__getitem__, tokens), np.int32)


def get_page_names(codes: Mapping[Token, int]) -> list[str]:
    """Return the page names of `codes` in order of code, which must be the insertion order."""
    return cast("list[str]", [token for token, code in codes.items() if code >= 0])
