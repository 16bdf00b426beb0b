"""Discovers funnels: the ordered steps that nearly all sessions take on their way to a goal.

A goal is an action, a page that is named like one, or the end of a chain of steps with high
conversion. Its funnel consists of its dominators: the steps that precede it in most of the
sessions that reach it. A step is *reached* if it follows the previous one by any path.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from schemas.arrays import Int64Array
from schemas.batches import Sessions, coalesce_batches
from schemas.patterns import DiscoveredFunnel
from schemas.requests import split_action
from stream.insights.contrasts import MIN_VISITORS, compute_poisson_z_score, is_significant
from stream.insights.session_table import SessionTable, Steps
from stream.routes.goal_names import FINAL_NAME, GOAL_NAME, MINOR_NAME

MAX_FUNNELS, MAX_STEPS, MAX_GOALS = 3, 8, 40
MIN_GOAL_SUPPORT = 0.001
MIN_START_SESSIONS = 50
MIN_DOMINANCE = 0.8
"""The fraction of the sessions that reach a goal in which each earlier step precedes it."""
MIN_CHAIN_STEPS, MIN_CHAIN_CONVERSION = 4, 0.4
"""A goal without a conventional name ends this many steps, the last two at this conversion."""
HOME_PAGE = "/"


def discover_funnels(table: SessionTable) -> list[DiscoveredFunnel]:
    """Return the main funnels of `table`. Their counts are those of its rows."""
    first_steps = table.steps.keep_first_occurrences()
    session_counts = np.bincount(first_steps.item)
    candidates = []
    goals = _list_goals(table, first_steps, session_counts)
    for goal in goals:
        items = _find_dominators(first_steps, goal, len(table))
        if len(items) > 2 and table.get_name(items[0]) == HOME_PAGE:
            del items[0]
        steps = tuple(map(table.get_name, items[-MAX_STEPS:]))
        reached = find_reaching_sessions(table, steps)
        funnel = DiscoveredFunnel(steps, tuple(map(len, reached)))
        if (
            _is_funnel(funnel)
            and table.count_visitors(reached[-1]) >= MIN_VISITORS
            and _is_order_significant(table, funnel, len(goals))
        ):
            candidates.append(funnel)
    funnels: list[DiscoveredFunnel] = []
    for funnel in sorted(candidates, key=_get_rank_key):
        listed_steps = {step for other in funnels for step in other.steps}
        if listed_steps.isdisjoint(funnel.steps[1:]):
            funnels.append(funnel)
    return funnels[:MAX_FUNNELS]


def find_reaching_sessions(table: SessionTable, step_names: Sequence[str]) -> list[Int64Array]:
    """Return, for each of `step_names`, the sessions that take it after all the earlier ones."""
    steps = table.steps
    positions = np.full(len(table), -1)
    reached = []
    for name in step_names:
        rows = np.flatnonzero(steps.item == table.strings.get(name, -1))
        rows = rows[rows > positions[steps.session[rows]]]
        sessions, first_indices = np.unique(steps.session[rows], return_index=True)
        positions[:] = len(steps.item)
        positions[sessions] = rows[first_indices]
        reached.append(sessions)
    return reached


def recount_funnels(
    funnels: list[DiscoveredFunnel], table: SessionTable, batches: Iterable[Sessions]
) -> list[DiscoveredFunnel]:
    """Return `funnels` with their exact counts in `batches`, of which `table` is a sample."""
    totals = [np.zeros(len(funnel.steps), np.int64) for funnel in funnels]
    for batch in coalesce_batches(batches if funnels else ()):
        batch_table = SessionTable(batch, table.router)
        for funnel, counts in zip(funnels, totals, strict=True):
            counts += [*map(len, find_reaching_sessions(batch_table, funnel.steps))]
    return [
        DiscoveredFunnel(funnel.steps, tuple(counts.tolist()))
        for funnel, counts in zip(funnels, totals, strict=True)
    ]


def _get_goal_priority(name: str) -> int:
    """Return 3 for the name of a confirmation, 2 for that of a goal, 1 for an action, else 0."""
    method, path = split_action(name)
    return 3 if FINAL_NAME.search(path) else 2 if GOAL_NAME.search(path) else int(bool(method))


def _get_rank_key(funnel: DiscoveredFunnel) -> tuple[object, ...]:
    """Sort so that a funnel precedes its own prefixes, and a purchase a minor action."""
    has_goal_name = any(_get_goal_priority(step) > 1 for step in funnel.steps[1:])
    is_confirmed = _get_goal_priority(funnel.steps[-1]) == 3
    return -is_confirmed, -has_goal_name, -len(funnel.steps), -funnel.sessions[-1], funnel.steps


def _list_goals(table: SessionTable, first_steps: Steps, session_counts: Int64Array) -> list[int]:
    """Return the frequent items that are named like goals, or follow mostly one other item."""
    min_count = max(MIN_VISITORS, MIN_GOAL_SUPPORT * len(table))
    item_count = len(session_counts)
    has_previous = first_steps.session[1:] == first_steps.session[:-1]
    pairs = (first_steps.item[1:] * item_count + first_steps.item[:-1])[has_previous]
    pairs, pair_counts = np.unique(pairs, return_counts=True)
    targets = pairs // item_count
    chained = set(targets[pair_counts >= MIN_DOMINANCE * session_counts[targets]].tolist())
    goals = sorted(
        (-priority, -session_counts[code], name, code)
        for code in np.flatnonzero(session_counts >= min_count).tolist()
        if (priority := _get_goal_priority(name := table.get_name(code))) or code in chained
        if not MINOR_NAME.search(name)
    )
    return [code for *_, code in goals[:MAX_GOALS]]


def _find_dominators(first_steps: Steps, goal: int, session_count: int) -> list[int]:
    """Return the items that usually precede `goal`, in their usual order, and then `goal`."""
    goal_rows = np.flatnonzero(first_steps.item == goal)
    goal_positions = np.full(session_count, -1)
    goal_positions[first_steps.session[goal_rows]] = goal_rows
    distances = goal_positions[first_steps.session] - np.arange(len(first_steps.item))
    items, distances = first_steps.item[distances > 0], distances[distances > 0]
    counts, distance_sums = np.bincount(items), np.bincount(items, distances)
    dominators = np.flatnonzero(counts >= MIN_DOMINANCE * len(goal_rows)).tolist()
    return [*sorted(dominators, key=lambda item: -distance_sums[item] / counts[item]), goal]


def _is_funnel(funnel: DiscoveredFunnel) -> bool:
    """Return whether `funnel` has several steps, loses sessions, and ends in a goal."""
    counts = funnel.sessions
    if len(counts) < 2 or counts[0] < MIN_START_SESSIONS or counts[-1] == counts[0]:
        return False
    is_chain = len(counts) >= MIN_CHAIN_STEPS and all(
        later >= MIN_CHAIN_CONVERSION * earlier for earlier, later in pairwise(counts[-3:])
    )
    return is_chain or _get_goal_priority(funnel.steps[-1]) > 0


def _is_order_significant(table: SessionTable, funnel: DiscoveredFunnel, test_count: int) -> bool:
    """Return whether the goal follows the previous step directly more often than other steps do.

    In a random walk that starts at the home page, that page dominates every other.
    """
    steps = table.steps
    previous, goal = (table.strings[name] for name in funnel.steps[-2:])
    is_move = (steps.session[1:] == steps.session[:-1]) & (steps.item[1:] != steps.item[:-1])
    sources, targets = steps.item[:-1][is_move], steps.item[1:][is_move]
    is_from_previous, is_to_goal = sources == previous, targets == goal
    count = int(np.count_nonzero(is_from_previous & is_to_goal))
    expected = float(is_to_goal.sum() * is_from_previous.sum() / max((sources != goal).sum(), 1))
    is_only_move = count >= MIN_DOMINANCE * max(is_from_previous.sum(), is_to_goal.sum())
    return is_only_move or (
        count > expected and is_significant(compute_poisson_z_score(count, expected), test_count)
    )
