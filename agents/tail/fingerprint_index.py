"""Finds the known logs that begin like a file, without comparing it with all of them."""

from collections.abc import Sequence

INDEXED_FINGERPRINT_COUNT = 6
"""More lines than any header has, since all files of a series share their header."""

type Fingerprints = Sequence[tuple[int, int]]


class FingerprintIndex:
    """Maps the digests of the first line ends of logs to their keys."""

    def __init__(self) -> None:
        self._digests: dict[int, tuple[int, ...]] = {}
        self._keys_by_last_digest: dict[int, list[int]] = {}
        self._key_by_inner_digest: dict[int, int] = {}

    def put(self, key: int, fingerprints: Fingerprints) -> None:
        """Index the log `key`, or update it."""
        self.discard(key)
        *inner_digests, last_digest = self._digests[key] = _get_digests(fingerprints)
        self._keys_by_last_digest.setdefault(last_digest, []).append(key)
        self._key_by_inner_digest |= dict.fromkeys(inner_digests, key)

    def discard(self, key: int) -> None:
        if digests := self._digests.pop(key, None):
            self._keys_by_last_digest[digests[-1]].remove(key)
            if not self._keys_by_last_digest[digests[-1]]:
                del self._keys_by_last_digest[digests[-1]]
            for digest in digests[:-1]:
                if self._key_by_inner_digest.get(digest) == key:
                    del self._key_by_inner_digest[digest]

    def find_keys(self, fingerprints: Fingerprints) -> list[int]:
        """Return the logs whose indexed lines begin `fingerprints`, and one that these begin.

        A log of which only a header is known matches every file, so longer ones come first.
        """
        digests = _get_digests(fingerprints)
        keys = [key for digest in digests for key in self._keys_by_last_digest.get(digest, ())]
        if digests[-1] in self._key_by_inner_digest:
            keys.append(self._key_by_inner_digest[digests[-1]])
        return keys[::-1]


def _get_digests(fingerprints: Fingerprints) -> tuple[int, ...]:
    return tuple(digest for _, digest in fingerprints[:INDEXED_FINGERPRINT_COUNT])
