"""Lists the files that a command names, including those in directories and zip archives."""

import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from agents.files import STANDARD_INPUT, is_zip_archive, open_archive
from schemas.errors import UserError

_MACOS_METADATA = "__MACOSX"


def get_file_sizes(names: Sequence[str]) -> dict[str, int]:
    """Return the size in bytes of each file in or under `names`, listing each inode once.

    A member of a zip archive is named ``ARCHIVE/MEMBER``, which `open_input` accepts.
    """
    sizes: dict[str, int] = {}
    seen_inodes = set()
    for argument in names:
        is_directory = argument != STANDARD_INPUT and Path(argument).is_dir()
        paths = list(_walk_directory(Path(argument))) if is_directory else [argument]
        if not paths:
            raise UserError(f"{argument} is a directory without files")
        for name in paths:
            status = os.fstat(0) if name == STANDARD_INPUT else Path(name).stat()
            if (inode := (status.st_dev, status.st_ino)) not in seen_inodes:
                seen_inodes.add(inode)
                is_file = name != STANDARD_INPUT and stat.S_ISREG(status.st_mode)
                is_archive = is_file and is_zip_archive(Path(name))
                sizes |= _list_members(name) if is_archive else {name: status.st_size}
    return sizes


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == _MACOS_METADATA


def _walk_directory(directory: Path) -> Iterator[str]:
    """Yield the regular files under `directory` in sorted order, except the hidden ones."""

    def raise_error(error: OSError) -> None:
        raise error

    for parent, subdirectories, names in directory.walk(on_error=raise_error):
        subdirectories[:] = sorted(name for name in subdirectories if not _is_hidden(name))
        paths = (parent / name for name in sorted(names) if not _is_hidden(name))
        yield from (str(path) for path in paths if path.is_file())


def _list_members(archive_name: str) -> dict[str, int]:
    with open_archive(archive_name) as archive:
        sizes = {
            f"{archive_name}/{member.filename}": member.file_size
            for member in archive.infolist()
            if not member.is_dir() and not any(map(_is_hidden, Path(member.filename).parts))
        }
    if not sizes:
        raise UserError(f"{archive_name} is a zip archive without files")
    return sizes
