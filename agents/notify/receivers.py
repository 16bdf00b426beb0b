"""Alert receivers, which environment variables configure.

A receiver's URL is a secret: it is never stored, logged or displayed.
"""

import os
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from agents.http.address import is_http_url, load_public_url
from agents.notify import messages, transports
from agents.notify.messages import Notification
from schemas.alerts import SEVERITY_RANKS, Alert, Severity
from schemas.errors import UserError

ALERTMANAGER_PATH = "/api/v2/alerts"
_MESSAGE_BUILDERS = {
    "webhook": messages.build_webhook_message,
    "slack": messages.build_slack_message,
    "alertmanager": messages.build_alertmanager_message,
}
_URL_VARIABLE = re.compile(r"CLICKSIFT_(WEBHOOK|SLACK|ALERTMANAGER|APPRISE(?:_[A-Z0-9_]+)?)_URL")


@dataclass(frozen=True)
class Receiver:
    name: str
    transport: Callable[[Notification], Awaitable[None]] = field(repr=False)
    min_severity: Severity
    public_url: str

    @property
    def needs_resends(self) -> bool:
        return self.name == "alertmanager"

    def accepts_alert(self, alert: Alert) -> bool:
        return SEVERITY_RANKS[alert.severity] >= SEVERITY_RANKS[self.min_severity]

    async def send_alert(self, site: str, alert: Alert, now: int) -> None:
        """Send `alert` at the wall-clock time `now`, or raise `DeliveryError`."""
        await self.transport(Notification(site, alert, now, self.public_url))


def load_receivers() -> list[Receiver]:
    """Return a receiver for each ``CLICKSIFT_<NAME>_URL`` environment variable that is set."""
    receivers = []
    for variable, value in sorted(os.environ.items()):
        if (match := _URL_VARIABLE.fullmatch(variable)) and (url := value.strip()):
            name = match[1].lower()
            transport = _create_transport(name, variable, url)
            receivers.append(Receiver(name, transport, _load_severity(name), load_public_url()))
    return receivers


def _create_transport(
    name: str, variable: str, url: str
) -> Callable[[Notification], Awaitable[None]]:
    if name not in _MESSAGE_BUILDERS:
        if not transports.is_apprise_url(url):
            raise UserError(f"{variable} is not an Apprise URL, such as mailto://... or ntfy://...")
        return partial(transports.send_with_apprise, url)
    if not is_http_url(url):
        raise UserError(f"{variable} is not an http:// or https:// address")
    if name == "alertmanager":
        url = url.rstrip("/").removesuffix(ALERTMANAGER_PATH) + ALERTMANAGER_PATH
    return partial(transports.post_json, _MESSAGE_BUILDERS[name], url)


def _load_severity(name: str) -> Severity:
    """Return the least severity that the receiver `name` gets."""
    variable = f"CLICKSIFT_{name.upper()}_SEVERITY"
    value = os.environ.get(variable, "").strip().lower() or "warning"
    for severity in SEVERITY_RANKS:
        if severity == value:
            return severity
    raise UserError(f"{variable} is {value!r}; it must be info, warning or critical")
