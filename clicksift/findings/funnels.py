"""Findings on the discovered funnels, and on the segments that convert differently in them."""

from collections.abc import Iterator

import numpy as np

from clicksift.findings.finding import Finding, describe_period, format_percent
from clicksift.findings.segments import find_segment_contrasts
from schemas.arrays import Int64Array
from schemas.patterns import DiscoveredFunnel
from stream.insights.funnels import find_reaching_sessions
from stream.insights.session_table import SessionTable

MIN_CONVERSION_DIFFERENCE = 0.02
MIN_LOSS = 0.25


def loses_sessions(funnel: DiscoveredFunnel) -> bool:
    """Return whether at least `MIN_LOSS` of the sessions that start `funnel` do not finish it."""
    return funnel.sessions[-1] <= (1 - MIN_LOSS) * funnel.sessions[0]


def describe_funnel(funnel: DiscoveredFunnel) -> Finding:
    """Return the counts of `funnel`, and the step that loses the largest share of sessions."""
    steps, counts, weakest = funnel.steps, funnel.sessions, funnel.find_weakest_step()
    chain = " → ".join(f"{step} ({count:,})" for step, count in zip(steps, counts, strict=True))
    text = f"Sessions that reach each step in order: {chain}. "
    conversion = format_percent(counts[weakest], counts[weakest - 1])
    if len(steps) > 2:
        text += (
            f"{format_percent(counts[-1], counts[0])} reach the end. The weakest step is from "
            f"{steps[weakest - 1]} to {steps[weakest]}, with a conversion of {conversion}."
        )
    else:
        text += f"The conversion is {conversion}."
    advice = f"Check what keeps visitors of {steps[weakest - 1]} from going on."
    return Finding("Funnel", text, steps, advice, counts[weakest - 1] - counts[weakest])


def find_conversion_gaps(table: SessionTable, funnel: DiscoveredFunnel) -> Iterator[Finding]:
    """Yield the segments whose conversion in all of `funnel` differs most from the others'."""
    reached = find_reaching_sessions(table, funnel.steps)
    is_converted = np.isin(reached[0], reached[-1])
    for phrase, contrast, sessions in find_segment_contrasts(
        table, reached[0], is_converted, MIN_CONVERSION_DIFFERENCE
    ):
        text = (
            f"Of {table.format_count(contrast.trials)} sessions {phrase} that reach "
            f"{funnel.steps[0]}, {format_percent(contrast.rate)} go on through the funnel to "
            f"{funnel.steps[-1]}, against {format_percent(contrast.other_rate)} of the others."
        )
        if contrast.excess > 0:
            title, advice = "A segment that converts better", "More such visitors may pay off."
        else:
            step = _find_lagging_step(reached, sessions)
            text += f" They fall behind most from {funnel.steps[step - 1]} to {funnel.steps[step]}."
            title, advice = "A segment that converts worse", "Try that step as those visitors do."
        text += describe_period(table, sessions)
        at_stake = round(abs(contrast.excess) * table.stride)
        yield Finding(title, text, (funnel.steps[0], funnel.steps[-1]), advice, at_stake)


def _find_lagging_step(reached: list[Int64Array], segment_sessions: Int64Array) -> int:
    """Return the index of the step at which `segment_sessions` lose most relative to the rest."""
    own = np.array([np.isin(sessions, segment_sessions).sum() for sessions in reached])
    odds = (own + 1) / (np.array([*map(len, reached)]) - own + 1)
    return int((odds[1:] / odds[:-1]).argmin()) + 1
