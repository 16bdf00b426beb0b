"""The private attributes that are patched exist in the installed aiokafka and Faust."""

import asyncio
from types import SimpleNamespace

import faust
import pytest
from aiokafka import AIOKafkaProducer

from agents.kafka import library_patches


def test_assignment_to_a_removed_attribute_raises():
    producer = SimpleNamespace(_message_accumulator=SimpleNamespace())
    with pytest.raises(AttributeError, match="_batch_ttl"):
        library_patches.disable_batch_expiry(producer)


def test_producer_has_the_patched_attributes():
    async def patch_unstarted_producer():
        producer = AIOKafkaProducer()
        library_patches.disable_batch_expiry(producer)
        await library_patches.close_producer(producer)

    asyncio.run(patch_unstarted_producer())


def test_crash_of_the_app_or_a_child_service_is_reported():
    crashes, app_error, child_error = [], ValueError("app"), ValueError("child")

    async def crash_unstarted_app():
        app = faust.App("test", loop=asyncio.get_running_loop())
        library_patches.redirect_crashes(app, crashes.append)
        library_patches.disable_table_directories(app)
        await app.crash(app_error)
        await app.add_dependency(faust.Service()).crash(child_error)

    asyncio.run(crash_unstarted_app())
    assert crashes == [app_error, child_error]
