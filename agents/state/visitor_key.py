"""The secret key of the visitor hashes."""

import os
import secrets

SECRET_VARIABLE = "CLICKSIFT_SECRET"


def read_secret_from_environment() -> bytes | None:
    return os.fsencode(os.environ.get(SECRET_VARIABLE, "")) or None


def generate_secret() -> bytes:
    return secrets.token_bytes(32)
