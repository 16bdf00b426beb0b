"""The stage that counts journeys: named templates matched against visitor histories.

A visitor is counted once, at the steps that their current history reaches: when the history
changes, the old one is subtracted from the counts and the new one is added. A visitor who matches a
negated template reaches no step. A visitor who was evicted (see `HistoryStore`) stays counted, and
counts as a new visitor on returning.

For drift detection, each session is also a trial of every step that it could take: either the
previous step was taken in that session, or the visitor had stopped at the previous step and the
template allows a later visit.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from msgspec import Struct

from schemas.batches import Slides
from schemas.patterns import Funnel, FunnelStep
from schemas.sessions import Session, StepCount, View
from schemas.settings.pipeline import Settings
from schemas.settings.templates import SAME_VISIT, WILDCARD, NavigationTemplate
from schemas.times import MAX_WATERMARK
from stream.core.stage import Stage
from stream.core.state import Table
from stream.mining.actions import insert_actions
from stream.mining.histories import HistoryStore, VisitorHistory
from stream.mining.session_records import get_field_items
from stream.mining.templates import START_STATE, TemplateMatcher, attach_route
from stream.sessions.visit_pages import select_visit_views

MAX_VISITORS = 250_000


class JourneyProgress(NamedTuple):
    """How far one visitor's history has advanced through a journey."""

    reached_step_count: int
    is_complete: bool
    eligible_steps: list[int]
    """The zero-based steps that the latest visit could take."""
    taken_steps: list[int]


class JourneyMatcher:
    """Matches histories against one journey.

    Its steps are the elements of its first positive template, other than wildcards.
    """

    def __init__(self, templates: list[NavigationTemplate]) -> None:
        self.templates = templates
        self.matcher = TemplateMatcher(templates)
        _, elements, separators = next(
            template for template in templates if not template.is_negated
        )
        indices = [index for index, element in enumerate(elements) if element != WILDCARD]
        self.items = [elements[index] for index in indices]
        self._step_bits = [START_STATE << 1 + index for index in indices]
        self._allows_later_visit = [
            set(separators[before:index]) != {SAME_VISIT}
            for before, index in zip([0, *indices], indices, strict=False)
        ]

    def compute_progress(self, visits: Iterable[Sequence[str]]) -> JourneyProgress:
        """Return the progress of the history `visits`, oldest visit first."""
        state, earlier_matches, latest_matches = START_STATE, 0, 0
        for visit in visits:
            earlier_matches |= latest_matches
            state, latest_matches = self.matcher.consume_visit(state, visit)
        if self.matcher.is_rejecting(state):
            return JourneyProgress(0, False, [], [])
        previous_step_count = self._count_matched_steps(earlier_matches)
        reached_step_count = self._count_matched_steps(earlier_matches | latest_matches)
        eligible_steps = [
            step
            for step in range(min(reached_step_count + 1, len(self._step_bits)))
            if not step
            or latest_matches & self._step_bits[step - 1]
            or (step == previous_step_count and self._allows_later_visit[step])
        ]
        taken_steps = [step for step in eligible_steps if latest_matches & self._step_bits[step]]
        return JourneyProgress(
            reached_step_count, self.matcher.is_accepting(state), eligible_steps, taken_steps
        )

    def _count_matched_steps(self, matched_bits: int) -> int:
        return sum(bool(matched_bits & bit) for bit in self._step_bits)


class _JourneyCounts(Struct, forbid_unknown_fields=True):
    """The cumulative counts of one journey. Each list of counts is indexed by step."""

    templates: list[NavigationTemplate]
    """The definition of the journey."""
    first_serial: int
    """The serial number of the first session that was counted under `templates`."""
    step_visitors: list[int]
    """The visitors whose history reaches each step."""
    step_trials: list[int]
    """The sessions that could take each step."""
    step_successes: list[int]
    """The sessions that took each step."""
    visitor_count: int = 0
    completed_count: int = 0

    def add_visitor(self, progress: JourneyProgress, sign: int) -> None:
        """Add (`sign` 1) or subtract (`sign` -1) one visitor with `progress`."""
        self.visitor_count += sign
        self.completed_count += sign * progress.is_complete
        for step in range(progress.reached_step_count):
            self.step_visitors[step] += sign


class JourneyCounter(Stage):
    """Counts the visitors and the trials at each step of every configured journey."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        analysis = settings.analysis
        self._settings, self._fields = settings, analysis.get_journey_fields()
        self._journeys = {
            name: JourneyMatcher(analysis.parse_templates([name])) for name in analysis.journeys
        }
        self._has_routes = any(
            "{" in element
            for journey in self._journeys.values()
            for element in journey.matcher.elements
        )
        self._history_by_visitor: Table[int, VisitorHistory] = self.declare_table(
            "histories", VisitorHistory
        )
        self._counts: Table[str, _JourneyCounts] = self.declare_table("counts", _JourneyCounts)
        self._session_count = self.declare_value("session_count", 0)
        """The number of sessions ever counted, which is the next serial number."""
        self.after_restore()

    def after_restore(self) -> None:
        """Reset the counts of each journey that is new or whose definition has changed."""
        settings = self._settings
        self._histories = HistoryStore(
            self._history_by_visitor, settings, MAX_VISITORS, settings.history_s
        )
        for name in [name for name in self._counts if name not in self._journeys]:
            self._counts.remove(name)
        for name, journey in self._journeys.items():
            if name not in self._counts or self._counts[name].templates != journey.templates:
                zeros = [0] * len(journey.items)
                counts = _JourneyCounts(
                    journey.templates, self._session_count.value, zeros, zeros.copy(), zeros.copy()
                )
                self._counts.put(name, counts)

    def process(self, slides: Slides, watermark: int) -> list[list[StepCount]]:
        """Return the trials of every step for each of `slides`, or [] if there are no journeys."""
        trials = self._count_trials(slides) if self._journeys and slides else []
        if self._history_by_visitor and watermark != MAX_WATERMARK:
            self._histories.evict_expired(watermark - watermark % self._settings.slide_s)
        return trials

    def get_funnels(self) -> list[Funnel]:
        """Return the cumulative counts of every journey."""
        funnels = []
        for name, journey in self._journeys.items():
            counts = self._counts[name]
            columns = counts.step_visitors, counts.step_trials, counts.step_successes
            steps = list(map(FunnelStep, journey.items, *columns, strict=True))
            funnels.append(Funnel(name, counts.visitor_count, steps, counts.completed_count))
        return funnels

    def _count_trials(self, slides: Slides) -> list[list[StepCount]]:
        """Count the sessions of `slides`, and return the trials per step of each slide."""
        sessions = list(slides.sessions)
        return [
            self._process_slide(start, start + slides.slide_s, sessions[begin:end])
            for start, begin, end in slides.iter_session_ranges()
        ]

    def _process_slide(self, start: int, end: int, sessions: list[Session]) -> list[StepCount]:
        """Count the sessions of the slide from `start` to `end`, and return its trials per step."""
        self._histories.evict_expired(start)
        old_funnels = self.get_funnels()
        for session in sessions:
            self._add_session(session, self._list_items(session), end)
        self._histories.evict_expired(end)
        return [
            StepCount(
                new_funnel.journey,
                index + 1,
                new_funnel.steps[index - 1].item if index else None,
                step.item,
                step.chances - old_funnel.steps[index].chances,
                step.taken - old_funnel.steps[index].taken,
            )
            for old_funnel, new_funnel in zip(old_funnels, self.get_funnels(), strict=True)
            for index, step in enumerate(new_funnel.steps)
        ]

    def _list_items(self, session: Session) -> tuple[str, ...]:
        """Return the visit of `session`: its fields, and then its pages and the named actions."""
        views = (
            next(run) for _, run in groupby(select_visit_views(session.views), lambda v: v.page)
        )
        steps = insert_actions(views, session, self._is_named_action)
        return *get_field_items(session, self._fields), *map(self._format_step, steps)

    def _is_named_action(self, action: View) -> bool:
        item = self._format_step(action)
        return any(journey.matcher.names_item(item) for journey in self._journeys.values())

    def _format_step(self, view: View) -> str:
        return attach_route(view.page, view.route) if self._has_routes else view.page

    def _add_session(self, session: Session, items: tuple[str, ...], slide_end: int) -> None:
        """Append the visit `items` to the visitor's history, and update every journey's counts."""
        serial = self._session_count.value
        old_history = self._history_by_visitor.get(session.visitor)
        self._session_count.set(serial + 1)
        self._histories.add_visits(
            [(session.visitor, session.close_time, items, slide_end, ())], serial
        )
        for name, journey in self._journeys.items():
            counts = self._counts[name]
            self._counts.mark_dirty(name)
            if old_history and old_history.serial >= counts.first_serial:
                counts.add_visitor(journey.compute_progress(old_history.visits), -1)
            progress = journey.compute_progress(self._history_by_visitor[session.visitor].visits)
            counts.add_visitor(progress, 1)
            for step in progress.eligible_steps:
                counts.step_trials[step] += 1
            for step in progress.taken_steps:
                counts.step_successes[step] += 1
