"""Sends the entries of an outbox to one receiver, with exponential backoff after failures."""

import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from agents.notify.messages import RESEND_INTERVAL_S
from agents.notify.receivers import Receiver
from agents.notify.transports import DeliveryError
from stream.alerting.outbox import Outbox, OutboxEntry

INITIAL_BACKOFF_S, MAX_BACKOFF_S = 1, 60
MAX_RETRY_AFTER_S = 3600

type OutboxExecutor = Callable[[Callable[[], Any]], Awaitable[Any]]
"""Runs a function in a context that may access the outbox."""

log = logging.getLogger("clicksift")


async def call_directly(function: Callable[[], Any]) -> Any:
    return function()


class AlertSender:
    """Delivers `outbox` to `receiver`. Every access to `outbox` goes through `call`."""

    def __init__(
        self,
        receiver: Receiver,
        outbox: Outbox,
        call: OutboxExecutor = call_directly,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.receiver = receiver
        self.failure_count = 0
        self.outbox = outbox
        self._call = call
        self._clock = clock
        self._backoff_s = 0
        self._next_attempt_time = self._next_resend_time = 0.0

    async def send_pending(self) -> int:
        """Send the pending entries, unless backing off. Return how many were acknowledged."""
        name, sent_count = self.receiver.name, 0
        if self._clock() < self._next_attempt_time:
            return sent_count
        for key, entry in await self._call(partial(self.outbox.get_pending, name)):
            if not await self._send_entry(entry):
                return sent_count
            await self._call(partial(self.outbox.mark_delivered, name, key))
            sent_count += 1
        if self.receiver.needs_resends and self._clock() >= self._next_resend_time:
            for entry in await self._call(self.outbox.get_firing):
                if not await self._send_entry(entry):
                    return sent_count
            self._next_resend_time = self._clock() + RESEND_INTERVAL_S
        return sent_count

    async def _send_entry(self, entry: OutboxEntry) -> bool:
        """Send `entry` if its severity suffices. Return False if it must be retried."""
        if not self.receiver.accepts_alert(entry.alert):
            return True
        try:
            await self.receiver.send_alert(entry.site, entry.alert, int(self._clock()))
        except DeliveryError as error:
            if not error.is_permanent:
                return self._schedule_retry(str(error), error.retry_after_s)
            self.failure_count += 1
            log.error(
                "The %s receiver rejected alert %s with %s",
                self.receiver.name,
                entry.alert.id,
                error,
            )
        self._backoff_s = 0
        return True

    def _schedule_retry(self, reason: str, retry_after_s: float) -> bool:
        """Record a failure, delay the next attempt, and return False."""
        if not self._backoff_s:
            log.warning(
                "The %s receiver failed (%s); its alerts will be retried",
                self.receiver.name,
                reason,
            )
        self.failure_count += 1
        self._backoff_s = min(2 * self._backoff_s or INITIAL_BACKOFF_S, MAX_BACKOFF_S)
        self._next_attempt_time = self._clock() + max(
            self._backoff_s, min(retry_after_s, MAX_RETRY_AFTER_S)
        )
        return False
