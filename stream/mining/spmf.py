"""Parses plain or SPMF text into encoded records in one pass.

As in the SPMF format, ``-1`` ends a visit and ``-2`` ends a record. A line feed also ends a record
that is still open. Page codes are assigned in order of first occurrence.
"""

from typing import NamedTuple

import numpy as np

from schemas.arrays import ByteArray, Int32Array, Int64Array, RowArray
from schemas.patterns import PatternKind
from stream.jit.decorators import jit_inline, jit_no_alloc
from stream.jit.hash_table import (
    NOT_FOUND,
    create_hash_table,
    derive_next_key,
    find_value,
    insert_key,
)
from stream.mining.records import RECORD_END, SKIPPED, VISIT_END, EncodedRecords

INITIAL_TABLE_BITS = 16
_SPACE, _LINE_FEED = b" \n"
_HASH_BASE, _MAX_COLLISION_FREE_BYTES = np.uint64(257), 7
"""A word's key is its bytes as digits in this base. Keys of words up to this length are unique."""
_ONE = np.uint64(1)
_TABLE_FULL = -1
_SEPARATOR_WORDS = b"-1 -2\n"


class _WordTable(NamedTuple):
    """The distinct words, indexed from 1, and the token of each."""

    hash_table: RowArray
    """Maps a word's key to its index."""
    tokens: Int32Array
    ends: Int64Array
    """The offset in `word_bytes` after each word and its trailing space."""
    word_bytes: ByteArray


def parse_records(text: bytes, kind: PatternKind) -> EncodedRecords:
    """Parse `text` into records of `kind`.

    `text` must be UTF-8 without NUL bytes, separate its words with spaces, and end with a line
    feed.
    """
    tokens, bits = np.empty(len(text) + len(_SEPARATOR_WORDS), np.int32), INITIAL_TABLE_BITS
    while True:
        table = _create_word_table(bits, len(tokens))
        separator_count, _ = _tokenize_text(
            np.frombuffer(_SEPARATOR_WORDS, np.uint8), table, 0, tokens
        )
        table.tokens[1 : 1 + separator_count] = (
            VISIT_END if kind == "sequence" else SKIPPED,
            RECORD_END,
        )
        word_count, token_count = _tokenize_text(
            np.frombuffer(text, np.uint8), table, separator_count, tokens
        )
        if word_count != _TABLE_FULL:
            word_bytes = table.word_bytes[len(_SEPARATOR_WORDS) : table.ends[word_count]]
            names = word_bytes.tobytes().decode().split(" ")
            return EncodedRecords(kind, names[:-1], tokens[:token_count])
        bits += 3


def _create_word_table(bits: int, byte_capacity: int) -> _WordTable:
    word_capacity = 1 << bits - 1
    return _WordTable(
        create_hash_table(word_capacity),
        np.arange(-3, word_capacity - 3, dtype=np.int32),
        np.zeros(word_capacity, np.int64),
        np.empty(byte_capacity, np.uint8),
    )


@jit_no_alloc
def _tokenize_text(
    text: ByteArray, table: _WordTable, word_count: int, tokens: Int32Array
) -> tuple[int, int]:
    """Write the token of each word of `text` to `tokens`, adding new words to `table`.

    `word_count` is the number of words already in `table`. Return the new word count, or
    `_TABLE_FULL`, and the number of tokens written.
    """
    start, token_count, key, token = 0, np.uint64(0), np.uint64(0), RECORD_END
    for position in range(len(text)):
        byte = text[np.uint64(position)]
        if byte > _SPACE or (byte != _SPACE and byte != _LINE_FEED):
            key = key * _HASH_BASE + np.uint64(byte)
            continue
        if position > start:
            table_key, word = _find_word(table, int(np.int64(key)), text, start, position)
            if word == NOT_FOUND:
                word = word_count = word_count + 1
                if word == len(table.tokens):
                    return _TABLE_FULL, 0
                insert_key(table.hash_table, table_key, word)
                _store_word(table, word, text, start, position)
            token = tokens[token_count] = table.tokens[np.uint64(word)]
            token_count += _ONE
        ends_record = (byte == _LINE_FEED) & (token != RECORD_END)
        tokens[token_count] = RECORD_END
        token_count += np.uint64(ends_record)
        start, key, token = position + 1, np.uint64(0), RECORD_END if ends_record else token
    return word_count, int(np.int64(token_count))


@jit_inline
def _find_word(
    table: _WordTable, key: int, text: ByteArray, start: int, stop: int
) -> tuple[int, int]:
    """Return the key and index of the word `text[start:stop]`, or a free key and `NOT_FOUND`."""
    if stop - start <= _MAX_COLLISION_FREE_BYTES:
        return key, find_value(table.hash_table, key)
    # Derived keys are negative, so a long word never takes the key of a short one.
    while True:
        key = derive_next_key(key)
        word = find_value(table.hash_table, key)
        if word == NOT_FOUND or _is_same_word(table, word, text, start, stop):
            return key, word


@jit_inline
def _is_same_word(table: _WordTable, word: int, text: ByteArray, start: int, stop: int) -> bool:
    """Return whether the word at index `word` of `table` equals `text[start:stop]`."""
    begin = table.ends[np.uint64(word - 1)]
    if table.ends[np.uint64(word)] - 1 - begin != stop - start:
        return False
    is_equal = True
    for offset in range(stop - start):
        is_equal &= table.word_bytes[np.uint64(begin + offset)] == text[np.uint64(start + offset)]
    return is_equal


@jit_inline
def _store_word(table: _WordTable, word: int, text: ByteArray, start: int, stop: int) -> None:
    """Append `text[start:stop]` and a space to `table.word_bytes` as entry `word`."""
    end = table.ends[word - 1]
    for position in range(start, stop):
        table.word_bytes[end] = text[position]
        end += 1
    table.word_bytes[end], table.ends[word] = _SPACE, end + 1
