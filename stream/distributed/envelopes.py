"""Extracts the log line from a record written by Filebeat, Vector, Fluent Bit or another program.

A JSON object with a string in ``message`` or ``log`` is an envelope. Any other record is the line
itself, which may be a JSON log. No record raises an error, and none yields more than one line.
"""

from collections.abc import Callable
from typing import Any

from msgspec import DecodeError, Struct, json

from schemas.kafka.messages import RelayedLine
from stream.parsing.tokenizer.lines import MAX_LINE_BYTES

MAX_NAME_CHARACTERS = 200
_BINARY_FIRST_BYTES = bytes([*range(0x80, 0xA0), 0xDC, 0xDD, 0xDE, 0xDF, 0])
"""How msgpack maps and arrays, and schema registry records, begin. No UTF-8 line does."""


class _Envelope(Struct, gc=False):
    message: Any = None
    log: Any = None
    """Fluent Bit's line, or Filebeat's ``{"file": {"path": ...}, "offset": ...}``."""
    file: Any = None
    path: Any = None
    offset: Any = None
    host: Any = None
    hostname: Any = None


_ENVELOPE_DECODER = json.Decoder(_Envelope)
_EMPTY_ENVELOPE = _Envelope()


def extract_line(
    offset: int, value: bytes | None, hash_bytes: Callable[[bytes], int]
) -> RelayedLine:
    """Return the line in `value`, the record at `offset`, hashed with `hash_bytes`."""
    if value is None or (value and value[0] in _BINARY_FIRST_BYTES):
        return RelayedLine(offset, "", "", 0, None)
    envelope = _decode_envelope(value)
    text = envelope.message if isinstance(envelope.message, str) else envelope.log
    if not isinstance(text, str):
        return RelayedLine(offset, "", "", 0, _normalize_line(value))
    line = _normalize_line(text.encode())
    file = _select_name(_get_nested(envelope.log, "file", "path"), envelope.file, envelope.path)
    host = _select_name(_get_nested(envelope.host, "name"), envelope.host, envelope.hostname)
    byte_offset = (
        envelope.offset if envelope.offset is not None else _get_nested(envelope.log, "offset")
    )
    if not file or not isinstance(byte_offset, int):
        return RelayedLine(offset, file, host, 0, line)
    # Byte offsets repeat after a rotation, so the hash includes the line.
    dedup_hash = hash_bytes(f"{host}\0{file}\0{byte_offset}\0".encode() + line)
    return RelayedLine(offset, file, host, dedup_hash, line)


def _decode_envelope(value: bytes) -> _Envelope:
    if not value.startswith(b"{"):
        return _EMPTY_ENVELOPE
    try:
        return _ENVELOPE_DECODER.decode(value)
    except DecodeError, UnicodeDecodeError, RecursionError:
        return _EMPTY_ENVELOPE


def _normalize_line(text: bytes) -> bytes:
    """Return `text` without line breaks, truncated to one byte more than `MAX_LINE_BYTES`."""
    return text.rstrip(b"\r\n")[: MAX_LINE_BYTES + 1].replace(b"\n", b" ")


def _get_nested(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _select_name(*candidates: Any) -> str:
    """Return the last `MAX_NAME_CHARACTERS` of the first candidate that is a string, or ""."""
    for name in candidates:
        if isinstance(name, str):
            return name[-MAX_NAME_CHARACTERS:]
    return ""
