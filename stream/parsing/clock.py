"""The event-time clock of one log, which neither outliers nor a wrong system clock can advance.

Slides that the watermark has closed cannot reopen, so the clock is slow to move forward:

1. A step of up to `MAX_STEP_S` needs three consecutive lines, or one if it is within `lateness_s`.
2. A longer jump needs as many consecutive lines as have supported the time that it leaves. Until
   then it is pending, and one line at the old time cancels it.
3. The wall clock is independent evidence. A jump to about the present needs three lines, and a line
   whose timestamp is the file's modification time needs no others.
4. Timestamps that jump into the future are wrong, and are shifted back to continue from the clock.

The clock moves back once more consecutive lines contradict it than have supported it.
"""

from schemas.arrays import Int64Array
from schemas.times import DAY, HOUR, MINUTE
from stream.jit.decorators import jit_inline, jit_no_alloc

# Indices into a clock's state:
# - NOW: the clock's time. LAST and BEFORE_LAST: the times of the two previous lines.
# - SUPPORT: the number of on-time lines since the last jump, up to MAX_SUPPORT.
# - BEHIND_RUN and AHEAD_RUN: the numbers of consecutive lines over MAX_STEP_S from NOW.
# - PENDING: the target of an unconfirmed jump. HIGH: the latest well-supported value of NOW.
# - OFFSET: the seconds that are currently subtracted from future timestamps.
# - IS_ANCHORED: whether NOW was shortly before the wall clock at the end of the last block.
NOW, LAST, BEFORE_LAST, SUPPORT, BEHIND_RUN, AHEAD_RUN = range(6)
PENDING, HIGH, OFFSET, IS_ANCHORED = range(6, 10)
STATE_SIZE = 10
NO_TIME = 0
MAX_STEP_S = 10 * MINUTE
"""A gap of this length raises no alert. It is also the tolerated skew from the wall clock."""
FAR_JUMP_S = 31 * DAY
MAX_ZONE_ERROR_S = 26 * HOUR
"""The largest difference between two time zones."""
MAX_ANCHOR_DELAY_S = 2 * HOUR
MIN_SUPPORT, HIGH_SUPPORT, MAX_SUPPORT = 3, 100, 1000


def get_end_time(state: list[int]) -> int:
    """Return the event time at which the input of the clock `state` ends, if no line follows."""
    return max(state[NOW], state[PENDING], state[HIGH])


@jit_no_alloc
def advance_clock(
    state: Int64Array, event_times: Int64Array, lateness_s: int, wall_time: int, modified_time: int
) -> tuple[int, int, int, int]:
    """Update the clock's `state` with each of `event_times`, and correct future ones in place.

    `wall_time` and the file's `modified_time` are `NO_TIME` if the log is not live. Return the
    first, earliest and latest time, and the number of corrections. `NO_TIME` entries are skipped.
    """
    first = earliest = latest = NO_TIME
    corrected_count = 0
    for line in range(len(event_times)):
        event_time = event_times[line]
        if event_time == NO_TIME:
            continue
        if wall_time:
            _update_offset(state, event_time, wall_time)
            corrected_count += state[OFFSET] != 0
            event_time = event_times[line] = event_time - state[OFFSET]
        if first == NO_TIME:
            first = earliest = event_time
        earliest, latest = min(earliest, event_time), max(latest, event_time)
        is_current = abs(event_time - modified_time) <= lateness_s
        if event_time < state[NOW] - max(MAX_STEP_S, lateness_s):
            state[BEHIND_RUN], state[AHEAD_RUN], state[PENDING] = state[BEHIND_RUN] + 1, 0, NO_TIME
            if state[BEHIND_RUN] > state[SUPPORT]:
                state[NOW], state[SUPPORT], state[BEHIND_RUN] = event_time, 0, 0
        elif is_current or event_time <= state[NOW] + lateness_s:
            _confirm_time(state, event_time)
        elif event_time <= state[NOW] + MAX_STEP_S:
            _confirm_time(state, min(event_time, state[LAST], state[BEFORE_LAST]))
        else:
            _support_jump(state, event_time, wall_time)
        state[LAST], state[BEFORE_LAST] = event_time, state[LAST]
    state[IS_ANCHORED] = -MAX_STEP_S <= wall_time - state[NOW] <= MAX_ANCHOR_DELAY_S
    return first, earliest, latest, corrected_count


@jit_inline
def _confirm_time(state: Int64Array, event_time: int) -> None:
    state[NOW] = max(state[NOW], event_time)
    state[SUPPORT] = min(state[SUPPORT] + 1, MAX_SUPPORT)
    state[BEHIND_RUN], state[AHEAD_RUN], state[PENDING] = 0, 0, NO_TIME
    if state[SUPPORT] >= HIGH_SUPPORT:
        state[HIGH] = max(state[HIGH], state[NOW])


@jit_inline
def _support_jump(state: Int64Array, event_time: int, wall_time: int) -> None:
    """Count a line that is over `MAX_STEP_S` ahead, and accept the jump if that is enough."""
    now, agreed_time = state[NOW], min(event_time, state[LAST], state[BEFORE_LAST])
    state[BEHIND_RUN], state[AHEAD_RUN] = 0, state[AHEAD_RUN] + 1
    if agreed_time <= now + MAX_STEP_S:
        state[NOW] = max(now, agreed_time)
        return
    required_count = state[SUPPORT] if state[SUPPORT] > MIN_SUPPORT else 0
    is_far = 0 < now < event_time - FAR_JUMP_S
    if now and abs(event_time - wall_time) <= MAX_ZONE_ERROR_S:
        required_count = 0
    elif is_far or (not now and 0 < wall_time < event_time - MAX_STEP_S):
        required_count = MAX_SUPPORT
    if state[AHEAD_RUN] >= required_count:
        state[HIGH], state[SUPPORT] = max(state[HIGH], now), max(state[AHEAD_RUN], MIN_SUPPORT) - 1
        _confirm_time(state, agreed_time)
    elif not is_far:
        state[PENDING] = agreed_time


@jit_inline
def _update_offset(state: Int64Array, event_time: int, wall_time: int) -> None:
    """Set `state[OFFSET]` to the correction of `event_time`.

    A log that is steadily ahead, as one in a wrong time zone is, needs no correction.
    """
    now, max_time = state[NOW] or state[LAST], wall_time + MAX_STEP_S
    if event_time <= max_time:
        state[OFFSET] = 0
    elif state[OFFSET]:
        corrected_time = event_time - state[OFFSET]
        if not now - HOUR <= corrected_time <= max(max_time, now + MAX_STEP_S):
            state[OFFSET] = event_time - now
    elif now <= max_time and event_time > now + MAX_STEP_S:
        is_wrong = state[IS_ANCHORED] or event_time > wall_time + MAX_ZONE_ERROR_S
        state[OFFSET] = event_time - (now or wall_time) if is_wrong else 0
