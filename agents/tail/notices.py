"""The notices on files that are missing, unreadable or lost, and their logging."""

import logging
from collections.abc import Iterable
from pathlib import Path

from agents.tail.position import TailPosition
from agents.tail.standard_input import STANDARD_INPUT_NAME
from schemas.input_status import Notice, NoticeKind
from schemas.times import format_time

INFORMATIONAL_KINDS = frozenset({NoticeKind.LAG, NoticeKind.DUPLICATE})
STANDARD_INPUT_ENDED = Notice(NoticeKind.MISSING, STANDARD_INPUT_NAME, "Standard input has ended.")

log = logging.getLogger("clicksift")


def build_missing_notice(pattern: str, *, is_literal: bool) -> Notice:
    if is_literal:
        text = f"{pattern} does not exist. It will be read if it is created again."
    else:
        relation = "is in" if Path(pattern).is_dir() else "matches"
        text = f"No file {relation} {pattern}. New files will be read as they appear."
    return Notice(NoticeKind.MISSING, pattern, text)


def build_gap_notice(position: TailPosition) -> Notice:
    assert position.signature
    time = format_time(int(position.signature.modified_time))
    loss = (
        f"Any lines that were added to it after {time} are lost"
        if position.is_caught_up
        else f"It was last written at {time}, and its unread lines are lost"
    )
    text = (
        f"A log of {position.source} was deleted, truncated or moved away before it could be "
        f"read again. {loss}. If it was moved, add its new path to the logs."
    )
    return Notice(NoticeKind.GAP, f"{position.source} {position.digest}", text)


def describe_error(path: str, error: Exception) -> str:
    return f"cannot read {path}: {error.strerror}" if isinstance(error, OSError) else str(error)


class NoticeLogger:
    """Logs each notice once, when it appears."""

    def __init__(self) -> None:
        self._logged: set[tuple[NoticeKind, str]] = set()

    def log_new_notices(self, notices: Iterable[Notice]) -> None:
        current = {(notice.kind, notice.subject): notice for notice in notices}
        for key, notice in current.items():
            if key not in self._logged:
                level = logging.INFO if notice.kind in INFORMATIONAL_KINDS else logging.WARNING
                log.log(level, "%s", notice.text)
        self._logged = set(current)
