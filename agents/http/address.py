"""The listen address of the HTTP server, and the names under which users reach it."""

import os
from collections.abc import Collection
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import urlsplit

from schemas.errors import UserError

LOOPBACK = "127.0.0.1"
PUBLIC_URL_VARIABLE, ALLOWED_HOSTS_VARIABLE = "CLICKSIFT_PUBLIC_URL", "CLICKSIFT_ALLOWED_HOSTS"


class ListenAddress(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, listen: str) -> ListenAddress:
        """Parse the value of `--listen`, HOST:PORT. An empty host means loopback."""
        host, _, port = listen.strip().rpartition(":")
        if not (port.isascii() and port.isdigit() and int(port[:9]) < 1 << 16):
            raise UserError(f"--listen: {listen!r} is not HOST:PORT, such as {LOOPBACK}:9477")
        return cls(host.strip("[]") or LOOPBACK, int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def load_public_url() -> str:
    """Return the address at which users open the live report, or "" if it is not set."""
    url = os.environ.get(PUBLIC_URL_VARIABLE, "").strip().partition("#")[0]
    if url and not is_http_url(url):
        raise UserError(f"{PUBLIC_URL_VARIABLE} is not an http:// or https:// address")
    return url


def load_allowed_hosts(listen_host: str) -> set[str]:
    """Return the host names under which the report is served, besides local ones."""
    listed = os.environ.get(ALLOWED_HOSTS_VARIABLE, "").replace(",", " ").split()
    return set(map(_get_host_name, [listen_host, load_public_url(), *listed]))


def is_allowed_host(host_header: str, allowed_hosts: Collection[str]) -> bool:
    """Return whether `host_header` is an IP address, a local name or one of `allowed_hosts`.

    Any other name could be a stranger's that resolves to this server: DNS rebinding.
    """
    name = _get_host_name(host_header)
    try:
        ip_address(name)
    except ValueError:
        is_local = name in ("", "localhost") or name.endswith(".localhost")
        return is_local or name in allowed_hosts or "*" in allowed_hosts
    return True


def _get_host_name(text: str) -> str:
    """Return the lower-case host of a URL or of HOST:PORT."""
    authority = text.rpartition("://")[2].partition("/")[0]
    host = authority[1:].partition("]")[0] if authority[:1] == "[" else authority.partition(":")[0]
    return host.lower().removesuffix(".")
