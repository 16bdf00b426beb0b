"""Parsed requests in columnar batches, with no Python object per request."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from typing import Any, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from schemas.arrays import RowArray
from schemas.segments import CLIENT_DIMENSIONS, UNKNOWN_CLIENT_VALUE
from schemas.strings import compact_codes

HIT_SEGMENT_COLUMNS = CLIENT_DIMENSIONS
"""The segment dimensions whose values the parser computes. The sessionizer copies them."""

UNKNOWN_RESPONSE_TIME = -1
"""The `response_time_ms` of a request whose line has no response time."""

HIT_DTYPE = np.dtype(
    [
        ("event_time", "<i8"),
        ("sequence_number", "<i8"),  # the position of its line in its source; breaks ties in time
        ("client_hash", "<i8"),  # a keyed hash of the address and the user agent
        ("identity_hash", "<i8"),  # a keyed hash of a cookie or embedded id, or 0
        ("address_hash", "<u4"),  # a short keyed hash of the address alone
        ("user_agent_hash", "<u4"),  # a short keyed hash of the user agent alone
        ("target", "<i4"),
        ("referrer_host", "<i4"),
        ("referrer_page", "<i4"),
        *((name, "<i4") for name in HIT_SEGMENT_COLUMNS),
        ("tags", "<i4"),  # what the URL's campaign tags and click ids show, or ""
        ("status", "<u2"),
        ("kind", "u1"),  # the request type, a `LineOutcome`
        ("flags", "<u2"),  # `HitFlag` bits
        ("method", "u1"),  # an `HttpMethod`
        ("network_hash", "<u4"),  # a short keyed hash of the address's /24 or /48 network
        ("response_time_ms", "<i4"),  # or `UNKNOWN_RESPONSE_TIME`
        # The same hashes of the client for which an untrusted peer claims to forward, or 0.
        ("forwarded_client_hash", "<i8"),
        ("forwarded_address_hash", "<u4"),
        ("forwarded_network_hash", "<u4"),
    ]
)
CLIENT_HASH_COLUMNS = ("client_hash", "address_hash", "network_hash")
BLOCK_SHIFT = 16
"""The bits of `network_hash` above this depend only on the address's /16 or /32 block."""
HIT_STRING_COLUMNS = ("target", "referrer_host", "referrer_page", *HIT_SEGMENT_COLUMNS, "tags")
"""The columns that hold a code, which is an index into `Hits.dictionary`."""
ROBOT_NAME_COLUMN = "browser"
"""The column that holds the name of a declared robot, in a hit of kind `ROBOT`."""
_OPAQUE_HIT_DTYPE = np.dtype((np.void, HIT_DTYPE.itemsize))
"""A row without fields, which numpy copies as one block instead of field by field."""
_NO_ROWS = np.empty(0, _OPAQUE_HIT_DTYPE)


class LineOutcome(IntEnum):
    """How a line was classified. A hit's request type is one of the first five members."""

    PAGE = 0
    ASSET = 1
    API = 2
    REDIRECT = 3
    ERROR = 4
    ROBOT = 5
    DUPLICATE = 6
    LATE = 7
    IGNORED = 8
    UNPARSED = 9


class HttpMethod(IntEnum):
    """The method of a request. A format without a method field gives `GET`."""

    GET = 0
    POST = 1
    PUT = 2
    PATCH = 3
    DELETE = 4
    HEAD = 5
    OPTIONS = 6
    OTHER = 7


class HitFlag(IntFlag):
    """Boolean attributes of a request."""

    POST = 1
    NO_BODY = 2
    """The response is not displayed: HEAD, OPTIONS and the like, a prefetch or a fetch call."""
    OLD_PROTOCOL = 4
    ROBOTS_TXT = 8
    PROBE = 16
    """The path is one that vulnerability scanners request on every site."""
    PAGE_PATH = 32
    """The path has the form of a page's, regardless of the response status."""
    PROXIED = 64
    """The client address is a CDN edge's, so it represents many unrelated visitors."""
    # 128 is reserved for the sessionizer.
    PRIVATE = 256
    """The client has a private or loopback address: an internal user, or a reverse proxy."""
    PREFETCH = 512
    """A logged header says that the request is speculative, or comes from a prerendered page."""
    PAGE_FETCH = 1024
    """A script or a prefetch requests the document or data of the page `target`."""
    MULTIPLEXED = 2048
    """The protocol is HTTP/2 or later."""
    IMPLAUSIBLE_AGENT = 4096
    """The user agent imitates a browser's, but no browser sends it."""
    RELAYED = 8192
    """A trusted proxy with a public address forwarded the client's address."""
    NO_CLIENT = 16384
    """The line has no client address, or one that is entirely masked."""


class PackedHits(Struct, array_like=True, forbid_unknown_fields=True):
    """The serializable form of `Hits`."""

    rows: bytes
    dictionary: list[str]


@dataclass(frozen=True, slots=True)
class Hits:
    """A batch of one site's hits. It holds no address, cookie or dropped query value."""

    rows: RowArray
    dictionary: list[str]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, selection: slice | NDArray[Any]) -> Self:
        """Return the hits at `selection`, a slice or an array of row indices."""
        rows = self.rows[selection] if isinstance(selection, slice) else self.rows.take(selection)
        return type(self)(rows, self.dictionary)

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        """Concatenate `batches`. Their dictionaries are concatenated too, without deduplication."""
        if len(batches) == 1:
            return batches[0]
        opaque_rows = [batch.rows.view(_OPAQUE_HIT_DTYPE) for batch in batches]
        rows = np.concatenate(opaque_rows or [_NO_ROWS]).view(HIT_DTYPE)
        dictionary: list[str] = []
        offsets = []
        for batch in batches:
            offsets.append(len(dictionary))
            dictionary += batch.dictionary
        shifts = np.array(offsets, np.int32).repeat([len(batch.rows) for batch in batches])
        for column in HIT_STRING_COLUMNS:
            codes = rows[column]
            codes += shifts
        return cls(rows, dictionary)

    def compact(self) -> Self:
        """Return a copy whose dictionary holds only the strings that its rows use."""
        codes = np.array([self.rows[column] for column in HIT_STRING_COLUMNS], np.intp)
        used_codes, new_codes = compact_codes(len(self.dictionary), codes)
        rows = self.rows.view(_OPAQUE_HIT_DTYPE).copy().view(HIT_DTYPE)
        for column, column_codes in zip(HIT_STRING_COLUMNS, new_codes[codes], strict=True):
            rows[column] = column_codes
        return type(self)(rows, list(map(self.dictionary.__getitem__, used_codes.tolist())))

    def decode_column(self, column: str) -> list[str]:
        """Return the string of each row in the dictionary-encoded `column`."""
        return list(map(self.dictionary.__getitem__, self.rows[column].tolist()))

    def has_user_agents(self) -> bool:
        """Return whether any hit has a recognized device or browser."""
        return any(
            self.dictionary[code] != UNKNOWN_CLIENT_VALUE
            for name in ("device", "browser")
            for code in np.flatnonzero(np.bincount(self.rows[name])).tolist()
        )

    def count_before(self, event_time: int) -> int:
        """Return the number of hits earlier than `event_time`. The hits must be sorted by time."""
        return bisect_left(self.rows["event_time"], event_time)

    def pack(self) -> PackedHits:
        return PackedHits(self.rows.tobytes(), self.dictionary)

    @classmethod
    def unpack(cls, packed: PackedHits) -> Self:
        return cls(np.frombuffer(packed.rows, HIT_DTYPE), packed.dictionary)


EMPTY_HITS = Hits(np.empty(0, HIT_DTYPE), [])
