"""Installs the programs that the benchmarks compare with, outside the source tree."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "clicksift"


def install_packages(*requirements: str, without_dependencies: bool = True) -> None:
    """Install the pinned `requirements` into the cache, and add them to `sys.path`."""
    for requirement in requirements:
        directory = CACHE_DIRECTORY / f"{requirement}-{sys.implementation.cache_tag}"
        if not directory.exists():
            pip = sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"
            subprocess.run(
                [*pip, *["--no-deps"] * without_dependencies, "--target", directory, requirement],
                check=True,
            )
        sys.path.append(str(directory))


def install_program(name: str) -> str:
    """Return the command for `name`, installing its Debian package if it is not on the PATH."""
    if path := shutil.which(name):
        return path
    if not shutil.which("apt-get"):
        sys.exit(f"install {name}, and run this again")
    as_root = [] if os.geteuid() == 0 else ["sudo"]
    install = "apt-get", "install", "-qq", "-y", "--no-install-recommends", name
    subprocess.run([*as_root, *install], check=True, stdout=subprocess.DEVNULL)
    return name
