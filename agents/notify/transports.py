"""Sends one notification, over HTTP or through Apprise. No error message contains the URL."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

import aiohttp
from msgspec import json
lazy import apprise

from agents.notify.messages import Notification, build_text_message

TIMEOUT = aiohttp.ClientTimeout(total=10)
# The message itself is invalid, so a retry would only block the entries after it.
PERMANENT_FAILURE_STATUSES = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
_APPRISE_TYPES = {"critical": "failure", "warning": "warning", "info": "info"}

# Apprise's log records can contain a URL's secrets.
logging.getLogger("apprise").propagate = False
logging.getLogger("apprise").addHandler(logging.NullHandler())


class DeliveryError(Exception):
    """A notification was not accepted. Unless `is_permanent`, retry after `retry_after_s`."""

    def __init__(
        self, reason: str, retry_after_s: float = 0, *, is_permanent: bool = False
    ) -> None:
        super().__init__(reason)
        self.retry_after_s, self.is_permanent = retry_after_s, is_permanent


async def post_json(
    build_message: Callable[[Notification], Any], url: str, notification: Notification
) -> None:
    """POST `build_message(notification)` to `url`, or raise `DeliveryError`."""
    body, headers = json.encode(build_message(notification)), {"Content-Type": "application/json"}
    try:
        async with (
            aiohttp.ClientSession(timeout=TIMEOUT, trust_env=True) as session,
            session.post(url, data=body, headers=headers, allow_redirects=False) as response,
        ):
            status, retry_after = response.status, response.headers.get("Retry-After", "")
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise DeliveryError(type(error).__name__) from None
    if status >= HTTPStatus.MULTIPLE_CHOICES:
        raise DeliveryError(
            f"HTTP {status}",
            _parse_retry_after(retry_after, notification.now),
            is_permanent=status in PERMANENT_FAILURE_STATUSES,
        )


def _parse_retry_after(value: str, now: int) -> float:
    """Return the delay in the header `value`, which is seconds or an HTTP date, or else 0."""
    with suppress(ValueError, OverflowError):
        return (
            int(value[:9]) if value.isdecimal() else parsedate_to_datetime(value).timestamp() - now
        )
    return 0


def is_apprise_url(url: str) -> bool:
    return apprise.Apprise.instantiate(url) is not None


async def send_with_apprise(url: str, notification: Notification) -> None:
    """Send `notification` to the service of the Apprise `url`, or raise `DeliveryError`."""
    alert, (title, body) = notification.alert, build_text_message(notification)
    if url.lower().startswith("pagerduty://"):
        # With a shared key, the resolved alert closes the incident that the firing one opened.
        parameters = urlencode({"action": "map", "dedup": f"{notification.site}/{alert.id}"})
        url += ("&" if "?" in url else "?") + parameters
    notify_type = _APPRISE_TYPES[alert.severity] if alert.state == "firing" else "success"
    services = apprise.Apprise(
        url, asset=apprise.AppriseAsset(app_id="Clicksift", app_desc="Clicksift")
    )
    if not await asyncio.to_thread(services.notify, body, title, notify_type, "text"):
        raise DeliveryError("the service could not be reached, or refused the message")
