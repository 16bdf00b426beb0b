"""The stage that restores or masks the candidate tokens that the parser encrypted.

A candidate becomes ``{id}`` unless one of these shows that it is public:

- `MIN_VISITORS` visitors have viewed it.
- Its directory is a catalog: visitors reach its values by links, and often share them.
- It is spelled somewhat like a name, and its directory does not hold mostly random text.

The evidence comes from closed sessions, and applies to sessions from the same slide on. It applies
to clicks and requests by their event times, so that a retraction has the name of what it retracts.
"""

import re
from collections.abc import Iterator
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from schemas.batches import Slides
from schemas.times import MAX_WATERMARK, MIN_WATERMARK
from stream.core.cache import MemoCache
from stream.core.cipher import Cipher
from stream.core.stage import Stage
from stream.core.state import Table
from stream.parsing.enrichment.randomness import score_name_likelihood
from stream.parsing.enrichment.tokens import ENCRYPTED_TOKEN, decrypt_token, is_secret_directory
from stream.routes.token_editor import MASK, SlidesEditor, flag_tokens, has_tokens

MIN_VISITORS = 3
MIN_NAME_SCORE, MIN_WORD_SCORE = 4, 7
"""The score of a name-like candidate. Random letters resemble a word more often than other text."""
MIN_RANDOM_VALUES, MIN_RANDOM_FRACTION = 3, 0.8
MIN_SHARED_VALUES, MIN_SHARED_FRACTION = 20, 0.08
"""A catalog has this many values with a second visitor, which are this fraction of all."""
MIN_LINKED_FRACTION = 0.3
"""This fraction of a catalog's views follow another view. Links in messages start a session."""
MAX_VALUES = 100_000
"""When the values and directories exceed this, the least recently viewed half is evicted."""
_NUMBER = re.compile(r"\d+")


class _ValueEvidence(Struct, array_like=True, forbid_unknown_fields=True):
    last_serial: int
    """The serial number of its latest view."""
    visitors: list[int]
    public_time: int = MAX_WATERMARK


class _DirectoryEvidence(Struct, array_like=True, forbid_unknown_fields=True):
    last_serial: int = 0
    value_count: int = 0
    random_count: int = 0
    shared_count: int = 0
    view_count: int = 0
    linked_count: int = 0
    random_time: int = MAX_WATERMARK
    """The time from which it is known to hold mostly random text."""
    catalog_time: int = MAX_WATERMARK


class _Token(NamedTuple):
    key: int
    directory: str
    """The path before it, without numbers."""
    text: str
    is_name_like: bool


class TokenFilter(Stage):
    """Replaces each encrypted token of a site's activity with its text or with `MASK`."""

    def __init__(self, cipher: Cipher) -> None:
        super().__init__()
        self._cipher = cipher
        self._values: Table[int, _ValueEvidence] = self.declare_table("values", _ValueEvidence)
        self._directories: Table[str, _DirectoryEvidence] = self.declare_table(
            "directories", _DirectoryEvidence
        )
        self._view_count = self.declare_value("view_count", 0)
        self._tokens = MemoCache(self._parse_tokens)

    def process(self, slides: Slides, watermark: int) -> Slides:
        """Learn from the sessions of `slides`, and return `slides` without encrypted tokens."""
        if not has_tokens(slides):
            return slides
        editor, start = SlidesEditor(slides), 0
        for end in self._learn_until_full(slides.drop_over_limit()):
            editor.replace_tokens(start, end, self._resolve_string)
            self._evict_if_full()
            start = end
        return editor.build_slides()

    def _parse_tokens(self, string: str) -> list[_Token]:
        """Return the tokens of `string`, which is a page or has pages between whitespace."""
        tokens = []
        for match in ENCRYPTED_TOKEN.finditer(string):
            *_, directory = re.split(r"\s", string[: match.start()])
            directory, text = _NUMBER.sub("0", directory), decrypt_token(match[1], self._cipher)
            digest = blake2b((directory + match[1]).encode(), digest_size=7).digest()
            min_score = MIN_WORD_SCORE if text and text.isalpha() else MIN_NAME_SCORE
            is_name_like = bool(text and score_name_likelihood(text) >= min_score)
            is_name_like &= not is_secret_directory(directory)
            tokens.append(_Token(int.from_bytes(digest), directory, text or MASK, is_name_like))
        return tokens

    def _learn_until_full(self, slides: Slides) -> Iterator[int]:
        """Count the views of `slides`. Yield the number of slides counted whenever the tables are
        full after one, and at the end.
        """
        sessions, dictionary = slides.sessions, slides.sessions.dictionary
        is_logged = ~sessions.views["is_inferred"]
        indices = np.flatnonzero(flag_tokens(dictionary)[sessions.views["page"]] & is_logged)
        session_indices = sessions.view_offsets.searchsorted(indices, "right") - 1
        slide_indices = np.searchsorted(slides.session_offsets, session_indices, "right") - 1
        previous_index = 0
        for code, visitor, is_linked, slide_index in zip(
            sessions.views["page"][indices].tolist(),
            sessions.rows["visitor"][session_indices].tolist(),
            (indices > sessions.view_offsets[session_indices]).tolist(),
            slide_indices.tolist(),
            strict=True,
        ):
            if slide_index > previous_index and self._is_full:
                yield previous_index + 1
            previous_index, end_time = slide_index, slides.start_times[slide_index] + slides.slide_s
            for token in self._tokens[dictionary[code]]:
                self._count_view(token, visitor, is_linked, end_time)
        if self._is_full:
            yield previous_index + 1
        yield len(slides)

    def _count_view(self, token: _Token, visitor: int, is_linked: bool, event_time: int) -> None:
        self._view_count.set(serial := self._view_count.value + 1)
        directory = self._directories.get(token.directory) or _DirectoryEvidence()
        self._directories.put(token.directory, directory).last_serial = serial
        if directory.catalog_time < MAX_WATERMARK:
            return
        value = self._values.get(token.key) or _ValueEvidence(serial, [])
        self._values.put(token.key, value).last_serial = serial
        if visitor in value.visitors or value.public_time < MAX_WATERMARK:
            return
        value.visitors.append(visitor)
        directory.view_count += 1
        directory.linked_count += is_linked
        if len(value.visitors) == 1:
            directory.value_count += 1
            directory.random_count += not token.is_name_like
        directory.shared_count += len(value.visitors) == 2
        if len(value.visitors) == MIN_VISITORS:
            value.visitors, value.public_time = [], event_time
        value_count = directory.value_count
        if directory.random_count >= max(MIN_RANDOM_VALUES, MIN_RANDOM_FRACTION * value_count):
            directory.random_time = min(directory.random_time, event_time)
        if (
            directory.shared_count >= max(MIN_SHARED_VALUES, MIN_SHARED_FRACTION * value_count)
            and directory.linked_count >= MIN_LINKED_FRACTION * directory.view_count
        ):
            directory.catalog_time = event_time

    def _resolve_string(self, string: str) -> tuple[str, int, int]:
        """Return `string` decrypted, and the half-open time range in which it is masked instead."""
        masked_from, masked_until, tokens = MAX_WATERMARK, MIN_WATERMARK, self._tokens[string]
        for token in tokens:
            directory = self._directories.get(token.directory) or _DirectoryEvidence()
            value = self._values.get(token.key)
            start = directory.random_time if token.is_name_like else MIN_WATERMARK
            end = min(directory.catalog_time, value.public_time if value else MAX_WATERMARK)
            if start < end:
                masked_from, masked_until = min(masked_from, start), max(masked_until, end)
        texts = (token.text for token in tokens)
        return ENCRYPTED_TOKEN.sub(lambda _: next(texts), string), masked_from, masked_until

    @property
    def _is_full(self) -> bool:
        return len(self._values) + len(self._directories) > MAX_VALUES

    def _evict_if_full(self) -> None:
        if self._is_full:
            tables: tuple[Table[Any, Any], ...] = (self._values, self._directories)
            serials = sorted(entry.last_serial for table in tables for entry in table.values())
            for table in tables:
                min_serial = serials[-MAX_VALUES // 2]
                for key in [key for key, entry in table.items() if entry.last_serial < min_serial]:
                    table.remove(key)
