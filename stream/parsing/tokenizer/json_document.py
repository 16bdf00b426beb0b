"""Rewrite a JSON array of objects, or a sequence of indented objects, as one object per line."""

import re

import numpy as np

from schemas.arrays import ByteArray, Int64Array
from stream.jit.decorators import jit_no_alloc

DOCUMENT_START = re.compile(rb'\A(?:\xef\xbb\xbf)?\s*+(?:\[\s*+\{|\{[ \t\r]*+\n)\s*+"')
# Indices into the state between two chunks.
DEPTH, IS_IN_STRING, IS_ESCAPED = range(3)
QUOTE, BACKSLASH, SPACE, LINE_FEED, COMMA = b'"\\ \n,'
OPENING_BRACE, CLOSING_BRACE, OPENING_BRACKET, CLOSING_BRACKET = b"{}[]"


class JsonDocumentFlattener:
    """Converts a document chunk by chunk, in constant memory."""

    def __init__(self) -> None:
        self._state = np.zeros(3, np.int64)

    def flatten_chunk(self, chunk: bytes) -> bytes:
        """Return the output for `chunk`, the next bytes of the document."""
        output = np.empty(2 * len(chunk), np.uint8)
        return output[: _flatten(np.frombuffer(chunk, np.uint8), self._state, output)].tobytes()


@jit_no_alloc
def _flatten(data: ByteArray, state: Int64Array, output: ByteArray) -> int:
    """Copy `data` to `output` without whitespace or the outer array. Return the output's size."""
    depth, is_in_string, is_escaped = state[DEPTH], state[IS_IN_STRING] > 0, state[IS_ESCAPED] > 0
    size = 0
    for index in range(len(data)):
        byte = data[index]
        output[size] = byte
        if is_in_string:
            is_in_string = is_escaped or byte != QUOTE
            is_escaped = byte == BACKSLASH and not is_escaped
            size += 1
        elif byte > SPACE and (depth or byte not in (OPENING_BRACKET, CLOSING_BRACKET, COMMA)):
            is_in_string = byte == QUOTE
            depth += byte == OPENING_BRACE
            size += 1
            if byte == CLOSING_BRACE and depth:
                depth -= 1
                output[size] = LINE_FEED
                size += depth == 0
    state[DEPTH], state[IS_IN_STRING], state[IS_ESCAPED] = depth, is_in_string, is_escaped
    return size
