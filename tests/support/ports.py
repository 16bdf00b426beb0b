"""Allocates loopback ports for servers that are about to start."""

import socket

LOOPBACK = "127.0.0.1"


def reserve_port():
    """Return a port that the OS will not allocate again for a minute.

    A server takes seconds to bind it, so a closed connection is left on it in TIME_WAIT. That does
    not hinder a server that sets SO_REUSEADDR.
    """
    with (
        socket.create_server((LOOPBACK, 0)) as server,
        socket.create_connection(server.getsockname()),
    ):
        server.accept()[0].close()
        return server.getsockname()[1]
