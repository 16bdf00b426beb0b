"""Runs a generator in a forked process, for commands that would otherwise use one core."""

import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from multiprocessing.connection import Connection, Pipe

from agents.files import STANDARD_INPUT
from schemas.errors import UserError

MIN_FORK_BYTES = 1 << 20
"""The input size from which a forked process saves more time than it costs."""


def can_fork() -> bool:
    """Return whether a second core is usable. Only on Linux is forking safe and this known."""
    # A child could inherit a lock that another thread holds, and then deadlock.
    is_single_threaded = len(sys._current_frames()) == 1
    return is_single_threaded and sys.platform == "linux" and (os.process_cpu_count() or 1) > 1


def should_fork(file_sizes: Mapping[str, int]) -> bool:
    return can_fork() and (
        STANDARD_INPUT in file_sizes or sum(file_sizes.values()) >= MIN_FORK_BYTES
    )


@contextmanager
def iterate_in_fork[T](produce: Callable[[], Iterable[T]]) -> Iterator[Iterator[T]]:
    """Run `produce()` in a forked process, and yield an iterator over its items.

    The child runs ahead of the iterator, which re-raises its exception. It is killed on exit.
    """
    read_end, write_end = Pipe(duplex=False)
    if not (child_pid := os.fork()):
        try:
            read_end.close()
            _send_items(produce, write_end)
        finally:
            os._exit(0)
    write_end.close()
    try:
        yield _receive_items(read_end)
    finally:
        read_end.close()
        os.kill(child_pid, signal.SIGKILL)
        os.waitpid(child_pid, 0)


def _send_items[T](produce: Callable[[], Iterable[T]], write_end: Connection) -> None:
    try:
        for item in produce():
            write_end.send([item])
        write_end.send([])
    except Exception as error:
        write_end.send(error)


def _receive_items[T](read_end: Connection) -> Iterator[T]:
    while True:
        try:
            message = read_end.recv()
        except EOFError:
            raise UserError("the child process was killed; it may be out of memory") from None
        if isinstance(message, Exception):
            raise message
        if not message:
            return
        yield message[0]
