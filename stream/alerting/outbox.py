"""The outbox of undelivered alerts, saved in the same checkpoint as the stages that raised them.

Each receiver gets each alert at least once, in order. Alerts are held until the logs have been read
to their end, so that an incident that a backlog shows to be long resolved is not sent.
"""

from collections.abc import Sequence

from msgspec import Struct

from schemas.alerts import Alert
from schemas.times import HOUR
from stream.core.stage import Stage
from stream.core.state import Table

STALE_INCIDENT_S = HOUR
MAX_OUTBOX_ENTRIES = 10_000
"""Beyond this many entries, the oldest are dropped undelivered."""


class OutboxEntry(Struct, array_like=True, forbid_unknown_fields=True):
    site: str
    alert: Alert
    receivers: list[str]
    """The names of the receivers that have not acknowledged the alert."""
    is_held: bool = True

    @property
    def incident_key(self) -> str:
        return f"{self.site} {self.alert.id}"


class Outbox(Stage):
    """A bounded queue of alerts for the named `receivers`, oldest first."""

    def __init__(self, receivers: Sequence[str]) -> None:
        super().__init__()
        self._receivers = receivers
        self._entries = self.declare_log("entries", OutboxEntry, MAX_OUTBOX_ENTRIES)
        self._firing: Table[str, OutboxEntry] = self.declare_table("firing", OutboxEntry)

    def add(self, site: str, alerts: Sequence[Alert]) -> None:
        """Queue `alerts` of `site` for every receiver, held until the next `release_held`."""
        for alert in alerts if self._receivers else ():
            self._entries.append(OutboxEntry(site, alert, list(self._receivers)))

    def release_held(self, event_time: int, wall_clock_time: int, *, after_backlog: bool) -> bool:
        """Make the held entries deliverable, and return whether there were any.

        Call it when the logs have been read to their end, at `event_time`. Entries of incidents
        that were resolved over `STALE_INCIDENT_S` ago and never announced are dropped. That age is
        measured from `event_time`, or if `after_backlog` from `wall_clock_time` if that is later.
        """
        now = max(event_time, wall_clock_time) if after_backlog else event_time
        held = {key: entry for key, entry in self._entries.items() if entry.is_held}
        stale_incidents = {
            entry.incident_key
            for entry in held.values()
            if entry.alert.state == "resolved" and entry.alert.at < now - STALE_INCIDENT_S
        }
        for key, entry in held.items():
            if entry.incident_key in stale_incidents and entry.incident_key not in self._firing:
                self._entries.remove(key)
                continue
            entry.is_held = False
            self._entries.mark_dirty(key)
            if entry.alert.state == "firing":
                self._firing.put(entry.incident_key, entry)
            elif entry.incident_key in self._firing:
                self._firing.remove(entry.incident_key)
        return bool(held)

    def get_pending(self, receiver: str) -> list[tuple[int, OutboxEntry]]:
        """Return the released entries that `receiver` has not acknowledged, with their keys."""
        return [
            (key, entry)
            for key, entry in self._entries.items()
            if receiver in entry.receivers and not entry.is_held
        ]

    def get_firing(self) -> list[OutboxEntry]:
        """Return the released entries of the incidents that are not resolved."""
        return list(self._firing.values())

    def mark_delivered(self, receiver: str, key: int) -> None:
        """Record that `receiver` got entry `key`, and remove the entry once all receivers have."""
        if (entry := self._entries.get(key)) and receiver in entry.receivers:
            entry.receivers.remove(receiver)
            self._entries.mark_dirty(key)
            if not entry.receivers:
                self._entries.remove(key)
