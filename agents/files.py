"""Opens plain and compressed input files, members of zip archives, and standard input."""

import lzma
import sys
import zlib
from collections.abc import Iterator
from compression.zstd import ZstdError
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, cast
from zipfile import BadZipFile, ZipFile

from isal.igzip_lib import IsalError
from xopen import xopen

from schemas.errors import UserError

STANDARD_INPUT = "-"
MAX_OPEN_ARCHIVES = 16
_ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
_READ_ERRORS: tuple[Any, ...] = (
    BadZipFile,
    EOFError,
    OSError,
    IsalError,
    ZstdError,
    lzma.LZMAError,
    zlib.error,
)


class UnreadableFileError(UserError):
    """A file that is not a log, or that cannot be read to its end."""


class CorruptFileError(UnreadableFileError):
    """A file that is corrupt or truncated."""


class DecompressingReader:
    """Reads the content of a plain, gzip, bzip2, xz or zstd file."""

    def __init__(self, raw: BinaryIO, name: str) -> None:
        self.name = name
        self.raw = raw
        with self._explain_errors():
            self._content = xopen(raw, "rb", threads=0)

    @property
    def is_compressed(self) -> bool:
        return self._content is not self.raw

    def read(self, size: int = -1) -> bytes:
        with self._explain_errors():
            return self._content.read(size)

    @contextmanager
    def _explain_errors(self) -> Iterator[None]:
        try:
            yield
        except _READ_ERRORS as error:
            raise CorruptFileError(f"{self.name} is damaged or cut short: {error}") from error


@contextmanager
def open_input(name: str) -> Iterator[DecompressingReader]:
    """Yield a reader of the file `name`, or of standard input for ``-``."""
    if name == STANDARD_INPUT:
        yield DecompressingReader(sys.stdin.buffer, "standard input")
    else:
        with _open_file_or_member(name) as raw:
            yield DecompressingReader(raw, name)


def is_zip_archive(path: Path) -> bool:
    with path.open("rb", buffering=0) as file:
        return file.read(len(_ZIP_SIGNATURES[0])) in _ZIP_SIGNATURES


def open_archive(name: str) -> ZipFile:
    try:
        return ZipFile(name)
    except (BadZipFile, NotImplementedError, ValueError) as error:
        raise CorruptFileError(f"{name} is a damaged or truncated zip archive: {error}") from error


@lru_cache(MAX_OPEN_ARCHIVES)
def _get_open_archive(name: str, _modified_ns: int) -> ZipFile:
    """Keep an archive open, because opening it takes time in proportion to its member count."""
    return open_archive(name)


def _open_file_or_member(name: str) -> BinaryIO:
    """Open the file `name`, or the member of a zip archive if it is ``ARCHIVE/MEMBER``."""
    try:
        return Path(name).open("rb")
    except NotADirectoryError:
        prefixes = (name[:index] for index, character in enumerate(name) if character == "/")
        archive_name = next(prefix for prefix in prefixes if Path(prefix).is_file())
        if not is_zip_archive(Path(archive_name)):
            raise
    archive = _get_open_archive(archive_name, Path(archive_name).stat().st_mtime_ns)
    try:
        return cast(BinaryIO, archive.open(name[len(archive_name) + 1 :]))
    except (BadZipFile, KeyError, RuntimeError) as error:
        reason = "it is encrypted" if "password" in str(error) else error
        raise UnreadableFileError(f"{name} cannot be extracted: {reason}") from error
