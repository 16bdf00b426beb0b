"""Replaces the encrypted tokens in every string column of a batch of slides."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from schemas.arrays import BoolArray, Int64Array, RowArray
from schemas.batches import Clicks, Slides
from schemas.requests import Requests
from schemas.string_columns import view_code_columns
from schemas.strings import StringTable
from stream.parsing.enrichment.tokens import ENCRYPTED_TOKEN, ENCRYPTED_TOKEN_PREFIX

MASK = "{id}"

type StringResolver = Callable[[str], tuple[str, int, int]]
"""Returns a string decrypted, and the half-open time range in which it is masked instead."""


def has_tokens(slides: Slides) -> bool:
    batches = slides.sessions, slides.clicks, slides.requests
    return any(ENCRYPTED_TOKEN_PREFIX in "".join(batch.dictionary) for batch in batches)


def flag_tokens(dictionary: Sequence[str]) -> BoolArray:
    """Return whether each string of `dictionary` has an encrypted token."""
    return np.array([ENCRYPTED_TOKEN_PREFIX in string for string in dictionary])


class _TableEditor:
    """A copy of `rows`, whose codes refer to `strings`.

    `offsets` has the first row of each slide and then the end, and `times` the time of each row.
    """

    def __init__(
        self,
        rows: RowArray,
        strings: StringTable[str],
        offsets: Sequence[int] | Int64Array,
        times: Int64Array,
    ) -> None:
        self.data, self._strings = bytearray(rows.tobytes()), strings
        self._columns = view_code_columns(self.data, rows.dtype)
        self._is_token = flag_tokens(strings.strings)[self._columns]
        self._offsets, self._times = offsets, times

    def replace_tokens(self, start: int, end: int, resolve: StringResolver) -> None:
        """Edit the rows of the slides from `start` up to `end`."""
        if not self.data:
            return
        columns, rows = self._is_token[:, self._offsets[start] : self._offsets[end]].nonzero()
        if not len(rows):
            return
        rows += self._offsets[start]
        codes, indices = np.unique(self._columns[columns, rows], return_inverse=True)
        encrypted = self._strings.decode_strings(codes)
        decrypted, *time_range = zip(*map(resolve, encrypted), strict=True)
        masked_from, masked_until = np.array(time_range)[:, indices]
        is_masked = (masked_from <= self._times[rows]) & (self._times[rows] < masked_until)
        # Only the texts that a row uses may enter the dictionary, since it can be stored.
        variants, indices = np.unique(2 * indices + is_masked, return_inverse=True)
        texts = [
            ENCRYPTED_TOKEN.sub(MASK, encrypted[variant // 2])
            if variant % 2
            else decrypted[variant // 2]
            for variant in variants.tolist()
        ]
        self._columns[columns, rows] = self._strings.encode_strings(texts)[indices]


class SlidesEditor:
    """Edits a copy of `slides`. A session's time is the end of its slide."""

    def __init__(self, slides: Slides) -> None:
        self._slides, sessions = slides, slides.sessions
        batches = sessions, slides.clicks, slides.requests
        self._strings = [StringTable(batch.dictionary) for batch in batches]
        session_strings, click_strings, request_strings = self._strings
        slide_ends = np.add(slides.start_times, slides.slide_s)
        self._tables = [
            _TableEditor(rows, session_strings, offsets, slide_ends.repeat(np.diff(offsets)))
            for rows, offsets in (
                (sessions.rows, np.array(slides.session_offsets)),
                (sessions.views, sessions.view_offsets[slides.session_offsets]),
                (sessions.requests, sessions.request_offsets[slides.session_offsets]),
            )
        ] + [
            _TableEditor(rows, strings, offsets, rows["event_time"])
            for rows, strings, offsets in (
                (slides.clicks.rows, click_strings, slides.click_offsets),
                (slides.requests.rows, request_strings, slides.request_offsets),
            )
        ]

    def replace_tokens(self, start: int, end: int, resolve: StringResolver) -> None:
        """Edit the slides from `start` up to `end`."""
        for table in self._tables:
            table.replace_tokens(start, end, resolve)

    def build_slides(self) -> Slides:
        data, view_data, request_data, clicks, requests = (bytes(t.data) for t in self._tables)
        dictionary, click_dictionary, request_dictionary = (s.strings for s in self._strings)
        sessions = structs.replace(
            self._slides.sessions,
            data=data,
            view_data=view_data,
            request_data=request_data,
            dictionary=dictionary,
        )
        return replace(
            self._slides,
            sessions=sessions,
            clicks=Clicks(clicks, click_dictionary),
            requests=Requests(requests, request_dictionary),
        )
