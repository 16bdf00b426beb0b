"""The low-priority subprocess that builds the live report's JSON from checkpoints.

It reads a `ReportSource` from each line of standard input, and exits at its end. Each response is a
line with a status and a length, then that many bytes: the JSON after ``+``, or an error message
after ``-``.
"""

import gc
import logging
import os
import signal
import sys
from contextlib import ExitStack, suppress
from functools import cache

from msgspec import json

from clicksift.report.document import encode_document
from clicksift.report.live import BUILD_TIMEOUT_S, KafkaReportSource, ReportSource
from clicksift.report.loaders import KafkaLoader, StateDirectoryLoader
from clicksift.results.collection import collect_results
from schemas.errors import UserError

NICENESS = 5


def main() -> None:
    os.nice(NICENESS)
    gc.disable()
    logging.disable(logging.WARNING)  # Errors are shown in the report, not in the parent's log.
    responses, sys.stdout = sys.stdout.buffer, sys.stderr
    with suppress(BrokenPipeError):
        for line in sys.stdin.buffer:
            # If the parent was killed, only this ends a wait for an unreachable broker.
            signal.alarm(BUILD_TIMEOUT_S)
            try:
                status, body = b"+", build_document(line)
            except (UserError, OSError) as error:
                _get_loader.cache_clear()  # It may have read only a part of the new sessions.
                status, body = b"-", str(error).encode(errors="replace")
            signal.alarm(0)
            responses.write(b"%s%d\n%s" % (status, len(body), body))
            responses.flush()
            gc.collect()
    os._exit(0)  # If the parent has exited, flushing the pipe would only print an error.


@cache
def _get_loader(request: bytes) -> KafkaLoader | StateDirectoryLoader:
    source = json.decode(request, type=ReportSource)
    if isinstance(source, KafkaReportSource):
        return KafkaLoader(source)
    return StateDirectoryLoader(source)


def build_document(request: bytes) -> bytes:
    """Return the report's JSON for `request`, an encoded `ReportSource`."""
    with ExitStack() as stack:
        results = collect_results(_get_loader(request).load_source(stack))
    return encode_document(results)


if __name__ == "__main__":
    main()
