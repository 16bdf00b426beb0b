"""Query settings: an additional mining run, with MiDAS constraints or the thesis's episodes."""

from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct

from schemas.patterns import PatternLevel, PruningMode
from schemas.settings.templates import SEGMENT_FIELDS
from schemas.times import DAY, MINUTE

if TYPE_CHECKING:
    type QueryField = str
else:
    type QueryField = Literal["page", *SEGMENT_FIELDS]
type EpisodeMethod = Literal[
    "none", "page-type", "reference-length", "maximal-forward", "time-window"
]
type Fraction = Annotated[float, Meta(ge=0, le=1)]
type PositiveFraction = Annotated[float, Meta(gt=0, le=1)]
type Name = Annotated[str, Meta(min_length=1, max_length=100)]

MAX_PATTERN_LENGTH = 10
type PatternLength = Annotated[int, Meta(ge=1, le=MAX_PATTERN_LENGTH)]
type GapSeconds = Annotated[int, Meta(ge=0, le=DAY)]


class SettingsSection(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of the settings file."""


class EpisodeSettings(SettingsSection, frozen=True, kw_only=True):
    """How to split sessions into episodes (thesis 5.2 and 8.4.2)."""

    method: EpisodeMethod = "none"
    keep: Literal["auxiliary-media", "media-only"] = "auxiliary-media"
    auxiliary_share: Annotated[float, Meta(gt=0, lt=1)] = 0.7
    window_s: Annotated[int, Meta(ge=1, le=DAY)] = 10 * MINUTE

    def __post_init__(self) -> None:
        if self.keep == "media-only" and self.method in ("none", "time-window"):
            raise ValueError(
                "media-only needs the method page-type, reference-length or maximal-forward"
            )


class TopologyFilter(SettingsSection, frozen=True, kw_only=True):
    """A part of a site (MiDAS 2.2.3): some pages, or the links among them."""

    pages: tuple[str, ...] = ()
    source: Literal["given", "site-map", "referrers"] = "given"
    links: dict[str, tuple[str, ...]] = {}
    min_visitors: Annotated[int, Meta(ge=1, le=1000)] = 3

    def __post_init__(self) -> None:
        if self.links and self.source != "given":
            raise ValueError("give either `links` or a `source` for them")

    @property
    def has_links(self) -> bool:
        return bool(self.links) or self.source != "given"


class ConceptCutOff(SettingsSection, frozen=True, kw_only=True):
    """How far the values of a field are replaced by their concepts (MiDAS 2.2.4)."""

    field: QueryField = "page"
    level: Annotated[int, Meta(ge=0, le=100)] = 0
    absolute: Annotated[int, Meta(ge=0)] = 0
    relative: Fraction = 0.0

    def __post_init__(self) -> None:
        if sum(map(bool, (self.level, self.absolute, self.relative))) != 1:
            raise ValueError("set one of `level`, `absolute` and `relative`")


class Query(SettingsSection, frozen=True, kw_only=True):
    """One ``[[analysis.queries]]`` table. docs/analysis.md describes each setting."""

    name: Name
    kind: Literal["sequences", "itemsets"] = "sequences"
    fields: tuple[QueryField, ...] = ("page",)
    level: PatternLevel = "page"
    unit: Literal["page", "view", "file"] = "page"
    frame: str = ""
    episodes: EpisodeSettings = EpisodeSettings()

    min_support: Fraction = 0.0
    """0 selects the pipeline's `min_support`."""
    min_confidence: Fraction = 0.0
    min_length: PatternLength = 1
    max_length: PatternLength = 5
    min_gap_s: GapSeconds = 0
    max_gap_s: GapSeconds = DAY

    templates: tuple[str, ...] = ()
    include: TopologyFilter = TopologyFilter()
    exclude: TopologyFilter = TopologyFilter()
    generalise: tuple[ConceptCutOff, ...] = ()
    prune: PruningMode = "none"

    def __post_init__(self) -> None:
        generalised = [cut_off.field for cut_off in self.generalise]
        for is_invalid, reason in (
            (not self.fields, "`fields` is empty"),
            (self.min_length > self.max_length, "`min_length` exceeds `max_length`"),
            (self.min_gap_s > self.max_gap_s, "`min_gap` exceeds `max_gap`"),
            (self.frame and self.unit != "page", "give either `unit` or `frame`"),
            (len(set(generalised)) < len(generalised), "`generalise` has a field twice"),
            (
                set(generalised) - set(self.fields),
                "`generalise` has a field that is not in `fields`",
            ),
            (
                self.kind == "itemsets" and (self.templates or self.has_gaps),
                "itemsets have no order, so they take no templates or gaps",
            ),
        ):
            if is_invalid:
                raise ValueError(f"query {self.name!r}: {reason}")

    @property
    def has_gaps(self) -> bool:
        return (self.min_gap_s, self.max_gap_s) != (0, DAY)
