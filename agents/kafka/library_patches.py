"""Every use of a private API of aiokafka or Faust. Review this file when upgrading either.

An attribute that a new version has removed raises `AttributeError`, even if it is only assigned.
"""

import asyncio
import math
from collections.abc import Callable, Coroutine
from typing import Any


def set_existing_attribute(target: object, name: str, value: object) -> None:
    """Set the attribute `name` of `target`, or raise `AttributeError` if it does not exist."""
    if not hasattr(target, name):
        raise AttributeError(
            f"{type(target).__name__} has no attribute {name!r}; "
            "install the aiokafka and faust-streaming versions in constraints.txt"
        )
    setattr(target, name, value)


def disable_batch_expiry(producer: Any) -> None:
    """Keep a write that has outlasted a long outage from expiring during the leader election."""
    set_existing_attribute(producer._message_accumulator, "_batch_ttl", math.inf)


async def close_producer(producer: Any) -> None:
    """Close the connections of `producer`, and abandon its pending writes.

    `producer.stop()` waits for those writes, which never complete while the broker is down.
    """
    set_existing_attribute(producer, "_closed", True)
    await producer.client.close()


async def stop_consumer(consumer: Any) -> None:
    """Stop `consumer` and close its connections.

    `consumer.stop()` cancels its fetches. If one was waiting to retry, it raises `CancelledError`
    in the caller and leaves the connections open.
    """
    await asyncio.gather(consumer.stop(), return_exceptions=True)
    await consumer._client.close()


def redirect_crashes(app: Any, on_crash: Callable[[BaseException], None]) -> None:
    """Pass `on_crash` the error of the Faust `app`, or of any of its services, that crashes."""

    async def report_crash(reason: BaseException) -> None:
        on_crash(reason)

    set_existing_attribute(app, "crash", report_crash)
    set_existing_attribute(app, "_crash", on_crash)


def disable_table_directories(app: Any) -> None:
    """Keep the Faust `app` from creating directories for tables in the working directory."""
    set_existing_attribute(app, "_create_directories", lambda: None)


async def call_in_consumer_thread(
    app: Any, function: Callable[[Any], Coroutine[Any, Any, object]]
) -> None:
    """Await `function(consumer)` on the thread of the aiokafka consumer of `app`, if it has one."""
    thread = app.consumer._thread
    if thread._consumer is not None:
        future = asyncio.run_coroutine_threadsafe(function(thread._consumer), thread.thread_loop)
        await asyncio.wrap_future(future)
