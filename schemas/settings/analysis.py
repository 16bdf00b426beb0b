"""The ``[analysis]`` table of the settings file. It is fully validated on construction."""

from collections.abc import Collection, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from importlib.util import find_spec
from typing import Annotated

from msgspec import Meta, field

from schemas.patterns import ClusterMethod, PageType
from schemas.settings.queries import (
    Fraction,
    Name,
    PositiveFraction,
    Query,
    QueryField,
    SettingsSection,
)
from schemas.settings.templates import (
    PLACEHOLDER,
    WILDCARD,
    NavigationTemplate,
    get_item_field,
    is_action,
    parse_template,
)

MAX_QUERIES = MAX_JOURNEYS = 20
type Concepts = dict[str, tuple[str, ...]]
"""The members of each concept: values, which may hold ``*``, and other concepts."""


class ContentSettings(SettingsSection, frozen=True, kw_only=True):
    """How to group pages by their text (thesis 4.2.2)."""

    groups: Annotated[int, Meta(ge=0, le=200)] = 0
    labels: dict[Name, tuple[str, ...]] = field(default_factory=dict)
    terms: Annotated[int, Meta(ge=2, le=100_000)] = 500

    def __post_init__(self) -> None:
        if self.groups and self.labels:
            raise ValueError("give either a number of `groups` or `labels`")
        if 1 in (self.groups, len(self.labels)):
            raise ValueError("it takes two or more groups to tell pages apart")
        if self.is_enabled:
            _require_module("sklearn")

    @property
    def is_enabled(self) -> bool:
        return bool(self.groups or self.labels)


class ClusterSettings(SettingsSection, frozen=True, kw_only=True):
    """How to cluster pages by their use. The defaults are those of thesis 9.3.1."""

    methods: tuple[ClusterMethod, ...] = ()
    pages: tuple[str, ...] = ()
    min_support: PositiveFraction = 0.003
    cutoff: Annotated[float, Meta(ge=0, le=100)] = 0.5
    connectivity: Fraction = 0.01
    overlap: PositiveFraction = 0.6
    count: Annotated[int, Meta(ge=1, le=200)] = 20

    def __post_init__(self) -> None:
        for method in self.methods:
            _require_module("mtkahypar" if method == "hypergraph" else "sklearn")


class AnalysisSettings(SettingsSection, frozen=True, kw_only=True):
    queries: tuple[Query, ...] = ()
    journeys: dict[Name, str | tuple[str, ...]] = field(default_factory=dict)
    concepts: dict[QueryField, Concepts] = field(default_factory=dict)
    campaign_key: Name = "utm_campaign"
    page_types: dict[PageType, tuple[str, ...]] = field(default_factory=dict)
    content: ContentSettings = ContentSettings()
    clusters: ClusterSettings = ClusterSettings()

    def __post_init__(self) -> None:
        if len(self.queries) > MAX_QUERIES or len(self.journeys) > MAX_JOURNEYS:
            raise ValueError(f"there may be {MAX_QUERIES} queries and {MAX_JOURNEYS} journeys")
        if len({query.name for query in self.queries}) < len(self.queries):
            raise ValueError("two queries have the same name")
        for concepts in self.concepts.values():
            _check_acyclic(concepts)
        for name in self.journeys:
            try:
                _check_journey(self.parse_templates([name]))
            except ValueError as error:
                raise ValueError(f"journey {name!r}: {error}") from None
        for query in self.queries:
            try:
                self._check_query(query)
            except ValueError as error:
                raise ValueError(f"query {query.name!r}: {error}") from None

    @property
    def needs_sessions(self) -> bool:
        """Whether a window must retain complete sessions."""
        return bool(self.queries or self.clusters.methods)

    def parse_templates(self, sources: Iterable[str]) -> list[NavigationTemplate]:
        """Parse each of `sources`. The name of a journey expands to that journey's templates."""
        expanded = (self.journeys.get(text, text) for text in sources)
        return [
            parse_template(text)
            for texts in expanded
            for text in ((texts,) if isinstance(texts, str) else texts)
        ]

    def get_journey_fields(self) -> set[str]:
        """Return the fields, other than the page, that the journeys refer to."""
        templates = self.parse_templates(self.journeys)
        return {
            name
            for template in templates
            for name in map(get_item_field, template.elements)
            if name
        }

    def _check_query(self, query: Query) -> None:
        """Raise ValueError if the templates or cut-offs of `query` conflict with other settings."""
        templates = self.parse_templates(query.templates)
        generalised = any(cut_off.field == "page" for cut_off in query.generalise)
        _check_pages(templates, self.concepts.get("page", {}) if generalised else ())
        for template in templates:
            for name in filter(None, map(get_item_field, template.elements)):
                if name not in query.fields:
                    raise ValueError(f"a template names {name}, so add it to `fields`")
            item_count = sum(element != WILDCARD for element in template.elements)
            if item_count > query.max_length and not template.is_negated:
                raise ValueError(f"a template has {item_count} items, so raise `max_length`")
        for cut_off in query.generalise:
            if cut_off.field not in ("page", "referrer", *self.concepts):
                raise ValueError(f"to generalise, give [analysis.concepts.{cut_off.field}]")


def _check_journey(templates: list[NavigationTemplate]) -> None:
    positive = [template for template in templates if not template.is_negated]
    if len(positive) != 1 or set(positive[0].elements) == {WILDCARD}:
        raise ValueError("it needs exactly one template without ^, with at least one step")
    _check_pages(templates, ())


def _check_pages(templates: list[NavigationTemplate], concepts: Collection[str]) -> None:
    """Raise ValueError for an element that is no path, action, wildcard, field or concept."""
    for element in (element for template in templates for element in template.elements):
        is_known = element == PLACEHOLDER or get_item_field(element) or element in concepts
        if not (is_known or is_action(element) or element.startswith(("/", WILDCARD))):
            raise ValueError(f"{element!r} is no page; a page starts with /, an action with POST /")


def _check_acyclic(concepts: Mapping[str, tuple[str, ...]]) -> None:
    graph = {name: set(members) - {name} for name, members in concepts.items()}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        raise ValueError(f"the concept {error.args[1][0]!r} contains itself") from None


def _require_module(module: str) -> None:
    if find_spec(module) is None:
        raise ValueError("this needs the extra `clusters`; install clicksift[clusters]")
