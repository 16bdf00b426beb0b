"""The drift detector and the outbox."""

import re
from typing import Any

from stream.migrations.migration import DecodedTables, Migration

DETECTOR_TABLE_NAMES = {
    "silence": "outage_state",
    "names": "strings",
    "incidents": "rate_changes",
    "strangers": "candidate_counts",
    "link_sheets": "link_arrays",
    "pattern_sheets": "pattern_arrays",
    "click_older": "click_downsampled",
    "session_older": "session_downsampled",
    "open_steps": "pending_steps",
    "chosen_at": "pattern_selection_time",
    "learned_since": "learning_window_start",
}
PROGRESS_FIELDS = {"clock": "event_time", "tick_s": "batch_duration_s"}
LINK_SELECTION_FIELDS = {"segment": "next_segment_time", "dropped": "max_evicted_successes"}
OUTAGE_STATE_FIELDS = {
    "clock": "event_time",
    "heard": "last_activity_time",
    "rate": "visit_rate",
    "expected": "expected_visits",
    "returned": "recovery_time",
    "outages": None,
}
INCIDENT_FIELDS = {
    "lead": "primary_parameter",
    "during": "incident_counts",
    "offset": "segment_offset",
    "silent": "is_muted",
    "recurring": "is_recurring",
    "to_new_page": None,
    "recovery": "recovery_counts",
    "recovery_since": "recovery_start_time",
    "likelihood": "recovery_cusum",
    "ended": "end_time",
    "accepted": "is_new_baseline",
    "points": "chart_points",
}
_SESSION_COUNT_TEXT = re.compile(r" \(about [\d,]+ sessions so far\)")


def register_steps(migration: Migration) -> None:
    for table, new_table in DETECTOR_TABLE_NAMES.items():
        migration.rename_table("monitor", table, new_table)
    for prefix in ("link", "pattern"):
        migration.merge_rows("monitor", f"{prefix}_marks", f"{prefix}_progress", PROGRESS_FIELDS)
        migration.rename_keys("monitor", f"{prefix}_sheets", {"now": "current"})
    migration.merge_rows("monitor", "link_choices", "link_selection", LINK_SELECTION_FIELDS)
    migration.rename_fields("OutageState", OUTAGE_STATE_FIELDS)
    migration.rename_fields("Incident", INCIDENT_FIELDS)
    migration.rename_table("outbox", "letters", "entries")
    migration.rewrite_tables("monitor", ["incidents", "conflicts", "silence"], _build_incidents)


def _build_incidents(tables: DecodedTables) -> None:
    """Give the correlator an incident for each alert, so that none is announced again."""
    changes = [change for _, change in sorted(tables["incidents"].items())]
    incidents = [
        _build_incident(change["alert"], change.get("end_time", 0))
        for change in changes
        if not change.get("is_muted")
    ]
    incidents += [_build_incident(alert, 0) for _, alert in sorted(tables["conflicts"].items())]
    outages = [state["firing"] for state in tables["silence"].values() if state.get("firing")]
    incidents += [_build_incident(alert | {"severity": "critical"}, 0) for alert in outages]
    tables["correlated_incidents"] = dict(enumerate(incidents, 1))
    tables["conflicts"] = {key: {"alert": alert} for key, alert in tables["conflicts"].items()}


def _build_incident(alert: dict[str, Any], end_time: int) -> dict[str, Any]:
    text = _SESSION_COUNT_TEXT.sub("", alert["text"])
    current = alert | {"state": "resolved", "at": end_time} if end_time else alert
    member = {"anomaly": {"alert": current | {"text": text}}, "firing_text": text}
    return {"alert": current, "first_alert": alert, "members": [member]}
