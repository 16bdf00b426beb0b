"""The keyed hash that pseudonymizes addresses and ids."""

from hashlib import blake2b


class KeyedHasher:
    """Hashes bytes with a secret key to a positive 64-bit integer."""

    def __init__(self, secret: bytes) -> None:
        self._keyed_state = blake2b(key=blake2b(secret, digest_size=32).digest(), digest_size=8)

    def __call__(self, value: bytes) -> int:
        state = self._keyed_state.copy()
        state.update(value)
        return int.from_bytes(state.digest()) >> 1 or 1
