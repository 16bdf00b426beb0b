"""Encrypts text from a log that must be stored before it is known to be public.

The encryption is deterministic (AES-SIV, RFC 5297), so equal texts stay equal. Its key derives from
the visitor key.
"""

from functools import cached_property
from hashlib import blake2b

import numpy as np
lazy from cryptography.exceptions import InvalidTag
lazy from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from schemas.hits import Hits, PackedHits

_ENCRYPTED_PREFIX = "\0"
"""It starts an encrypted string of stored hits. No page or host contains it."""


class Cipher:
    def __init__(self, secret: bytes) -> None:
        self._key = blake2b(secret, digest_size=32, person=b"cipher").digest()

    @cached_property
    def _aes(self) -> AESSIV:
        return AESSIV(self._key)

    def encrypt_text(self, text: str) -> bytes:
        return self._aes.encrypt(text.encode(), None)

    def decrypt_text(self, data: bytes) -> str | None:
        """Return the text of `data`, or None if it was not encrypted with this key."""
        try:
            return self._aes.decrypt(data, None).decode()
        except InvalidTag:
            return None

    def pack_hits(self, hits: Hits) -> PackedHits:
        """Return `hits` for storage, with the referrers that may be other sites' encrypted.

        Those are the referring pages that no hit requests, and the hosts that are addresses.
        """
        rows, dictionary = hits.rows, hits.dictionary.copy()
        is_private = np.zeros(len(dictionary), np.bool_)
        is_private[rows["referrer_page"]] = True
        is_private[rows["target"]] = False
        for code in np.unique(rows["referrer_host"]).tolist():
            is_private[code] |= dictionary[code][-1:] in "0123456789]"
        for code in is_private.nonzero()[0].tolist():
            if len(text := dictionary[code]) > 1:
                dictionary[code] = _ENCRYPTED_PREFIX + self.encrypt_text(text).hex()
        return PackedHits(rows.tobytes(), dictionary)

    def unpack_hits(self, packed: PackedHits) -> Hits:
        """Reverse `pack_hits`. A referrer that another key encrypted becomes empty."""
        dictionary = [
            self.decrypt_text(bytes.fromhex(text[1:])) or ""
            if text.startswith(_ENCRYPTED_PREFIX)
            else text
            for text in packed.dictionary
        ]
        return Hits.unpack(PackedHits(packed.rows, dictionary))


KEYLESS_CIPHER = Cipher(b"")
"""For a stage whose state is never stored."""
