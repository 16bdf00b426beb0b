"""The notices on a live source's delivery and timestamps."""

from collections.abc import Iterator

from schemas.input_status import Notice, NoticeKind, SourceStatus
from schemas.times import DAY, HOUR, MINUTE, format_time
from stream.parsing.clock import MAX_STEP_S
from stream.parsing.live.sources import SourceState

MIN_NOTICED_LAG_S = 2 * MINUTE


def iter_source_notices(state: SourceState, status: SourceStatus) -> Iterator[Notice]:
    name = status.name
    if state.error_message:
        yield Notice(NoticeKind.UNPARSEABLE, name, state.error_message)
    if state.corrected_time > max(state.event_time - DAY, 0):
        text = (
            f"{name} had timestamps in the future at {format_time(state.corrected_time)}. They "
            "were shifted back to follow the lines before them. Check its server's clock."
        )
        yield Notice(NoticeKind.CLOCK, name, text)
    elif state.lead_s > MAX_STEP_S:
        text = (
            f"The timestamps of {name} are {_describe_duration(state.lead_s)} ahead of this "
            "machine's clock. Check both clocks, and set `timezone` if the log has no zone."
        )
        yield Notice(NoticeKind.CLOCK, name, text)
    if status.lag_s >= MIN_NOTICED_LAG_S:
        causes = [
            template.format(_describe_duration(duration_s))
            for template, duration_s in (
                ("about every {}", status.interval_s),
                ("up to {} out of order", status.disorder_s),
            )
            if duration_s
        ]
        text = (
            f"{name} arrives {' and '.join(causes)}, so results and alerts lag by up to "
            f"{_describe_duration(status.lag_s)}."
        )
        yield Notice(NoticeKind.LAG, name, text)


def build_duplicate_notice(kept_name: str, duplicate_name: str) -> Notice:
    text = f"{duplicate_name} holds the same requests as {kept_name}, so each is counted once."
    return Notice(NoticeKind.DUPLICATE, " ".join(sorted((kept_name, duplicate_name))), text)


def _describe_duration(duration_s: int) -> str:
    """Return `duration_s` rounded, in the largest unit of which it is at least two."""
    units = (DAY, "days"), (HOUR, "hours"), (MINUTE, "minutes")
    unit_s, name = next((unit for unit in units if duration_s >= 2 * unit[0]), (1, "seconds"))
    return f"{round(duration_s / unit_s):,} {name}"
