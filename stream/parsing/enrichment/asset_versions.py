"""The versions of scripts and stylesheets, from which deploys are detected.

Normalization drops a version in the query and masks a long hash in the path. The parser therefore
adds a *mark*, a short checksum of either, to the name: ``/app.js?v=7`` is ``/app{v:1d2c}.js``.
"""

import re
from zlib import crc32

SCRIPT_PATH = re.compile(r"\.(?:m?js|css)$", re.I)
VERSION_KEYS = ("v", "ver", "version", "id")
VERSION_PLACEHOLDER = "{version}"
_QUERY_VERSION = re.compile(rf"[?&](?:{'|'.join(VERSION_KEYS)})=([^&#]+)".encode(), re.I)
_MARK = re.compile(r"\{v:[0-9a-f]{4}\}")
_PATH_VERSION = re.compile(
    # A content hash in hexadecimal, or in base 32 to 64 at the end of the file's name.
    r"(?<![a-zA-Z0-9])(?=[a-f]*\d)[0-9a-f]{6,}(?![a-zA-Z0-9])"
    r"|(?<=[./_-])(?=[a-z_-]{0,7}[A-Z0-9])(?![A-Z]?[a-z_-]+\d?\.)[\w-]{8}(?=\.(?:min\.)?\w+$)"
    # A release number, a numbered directory, or a masked token.
    r"|(?<![a-zA-Z0-9])v?\d+(?:\.\d+){1,3}(?![a-zA-Z0-9])|(?<=/)(?:v|version)\d+(?=/)|\{id\}"
)


def add_version_mark(name: str, url: bytes) -> str:
    """Return the asset's normalized `name`, with a mark if it lacks a version that `url` has."""
    if not (extension := SCRIPT_PATH.search(name)):
        return name
    versions = _QUERY_VERSION.findall(url) + [url.partition(b"?")[0]] * ("{id}" in name)
    if not versions:
        return name
    checksum = crc32(b" ".join(versions)) & 0xFFFF
    return f"{name[: extension.start()]}{{v:{checksum:04x}}}{extension[0]}"


def remove_version_mark(name: str) -> str:
    return _MARK.sub("", name)


def split_version(name: str) -> tuple[str, bool]:
    """Return `name` with a placeholder for each version in its path, and whether it has any."""
    generic_name = _PATH_VERSION.sub(VERSION_PLACEHOLDER, remove_version_mark(name))
    return generic_name, generic_name != name
