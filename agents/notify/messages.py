"""The message that each type of receiver gets for an alert."""

import re
from html import escape
from typing import Any, NamedTuple
from urllib.parse import urlencode

from schemas.alerts import Alert, build_alert_record
from schemas.times import MINUTE, format_rfc3339

RESEND_INTERVAL_S = MINUTE
LEASE_S = 5 * RESEND_INTERVAL_S
"""Alertmanager resolves an alert that is not resent within this time."""
MAX_SLACK_TEXT_LENGTH = 2900

_ACTIVE_SYNTAX = re.compile(r"(?<=[@<`])|(?<=\])(?=\()|(?<=:)(?=//)")
"""The positions inside a mention, a tag, a code span, a Markdown link or a URL."""
_ZERO_WIDTH_SPACE = "\u200b"


class Notification(NamedTuple):
    """An alert of `site`, as it is sent at the wall-clock time `now`."""

    site: str
    alert: Alert
    now: int
    public_url: str = ""
    """The address at which users open the live report, or ""."""

    @property
    def incident_url(self) -> str:
        fragment = urlencode({"site": self.site, "view": "incidents", "incident": self.alert.id})
        return self.public_url and f"{self.public_url}#{fragment}"

    @property
    def text(self) -> str:
        """The alert's text, followed by any evidence that it does not already contain."""
        text = self.alert.text
        return " ".join([text, *(e.text for e in self.alert.evidence if e.text not in text)])


def build_webhook_message(notification: Notification) -> Any:
    record = build_alert_record(notification.site, notification.alert)
    return record | ({"url": notification.incident_url} if notification.public_url else {})


def build_slack_message(notification: Notification) -> Any:
    """Return a plain-text message, so that a page name cannot become a mention, link or markup."""
    text = f"[{notification.alert.state.upper()}] {notification.site}: {notification.text}"
    text = escape(text, quote=False)[:MAX_SLACK_TEXT_LENGTH]
    blocks: list[Any] = [
        {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}
    ]
    if url := notification.incident_url:
        link = f"<{escape(url, quote=False)}|Open the incident>"
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": link}})
    formatting_options = {
        "mrkdwn": False,
        "parse": "none",
        "unfurl_links": False,
        "unfurl_media": False,
    }
    return {"text": text, "blocks": blocks, **formatting_options}


def build_alertmanager_message(notification: Notification) -> Any:
    """Return a list of one alert, identified by its labels.

    Alertmanager compares `endsAt` with its own clock, so that is derived from the wall clock.
    """
    site, alert, now, _ = notification
    annotations = {
        "summary": notification.text,
        "pages": " ".join(alert.pages),
        "parameter": alert.parameter,
        "segment": alert.segment or "",
        "baseline": f"{alert.baseline:.4g}",
        "observed": f"{alert.observed:.4g}",
    }
    name = f"Clicksift{alert.kind.title()}"
    return [
        {
            "labels": {"alertname": name, "site": site, "id": alert.id, "severity": alert.severity},
            "annotations": annotations,
            "startsAt": format_rfc3339(min(alert.onset or alert.at, now - 1)),
            "endsAt": format_rfc3339(now + LEASE_S if alert.state == "firing" else now),
            "generatorURL": notification.incident_url,
        }
    ]


def build_text_message(notification: Notification) -> tuple[str, str]:
    """Return a title and a body in which no text from a log can become a mention or a link."""
    alert = notification.alert
    status = alert.severity if alert.state == "firing" else alert.state
    body = _ACTIVE_SYNTAX.sub(_ZERO_WIDTH_SPACE, notification.text)
    return f"[{status.upper()}] {notification.site}", f"{body}\n{notification.incident_url}".strip()
