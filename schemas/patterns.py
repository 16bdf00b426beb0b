"""Mining results, as stages pass them on and as ``patterns.jsonl`` stores them."""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType

PatternKind = Literal["itemset", "sequence"]
PatternLevel = Literal["page", "route"]
PruningMode = Literal["none", "associative", "partial", "full"]
type PageType = Literal["head", "media", "navigation", "look-up", "data-entry"]
type ClusterMethod = Literal["hypergraph", "concept"]


class AssociationRule(Struct, frozen=True, gc=False):
    """The fraction of sessions with `given` that contain the rest of the itemset (thesis 6.3)."""

    given: str
    confidence: float


class Pattern(Struct, frozen=True, kw_only=True, gc=False):
    """A frequent itemset of sessions, or a MiDAS sequence of visitors."""

    site: str | UnsetType = UNSET
    query: str | UnsetType = UNSET
    """The name of the query that found it, if one did."""
    kind: PatternKind
    level: PatternLevel = "page"
    """Whether `pages` holds pages or routes."""
    pages: tuple[str, ...]
    """Sorted for an itemset, in order for a sequence."""
    visits: tuple[tuple[str, ...], ...] | UnsetType = UNSET
    """A sequence's pages, visit by visit."""
    count: int
    support: float
    confidence: float
    """For an itemset, that of its best rule; for a sequence, its count divided by its prefix's; for
    a single page, its support.
    """
    interest: float
    """The support divided by the product of the pages' individual supports (thesis 6.2)."""
    surprise: float = 0.0
    rules: tuple[AssociationRule, ...] | UnsetType = UNSET

    def format_notation(self) -> str:
        """Return a sequence in MiDAS notation, or an itemset's pages joined by ``+``."""
        if self.visits:
            return " , ".join(" | ".join(visit) for visit in self.visits)
        return " + ".join(self.pages)


class FrequentPatterns(Struct, frozen=True):
    """Every frequent pattern of one type, and the effective minimum count."""

    records: int
    """The number of sessions (itemsets) or visitors (sequences) that were mined."""
    min_count: int
    budget_reached: bool
    """Whether `min_count` was raised above the configured value to respect the pattern budget."""
    patterns: list[Pattern]


class WindowPatterns(Struct, frozen=True):
    """The patterns of a window, or of an entire input."""

    start: int
    end: int
    itemsets: FrequentPatterns
    sequences: FrequentPatterns

    def list_patterns(self) -> list[Pattern]:
        return self.itemsets.patterns + self.sequences.patterns


class QueryResult(Struct, frozen=True):
    """The patterns that a query found, in descending order of count."""

    query: str
    unit: Literal["visitors", "sessions", "episodes"]
    """What one mined record represents."""
    mined: FrequentPatterns


class FunnelStep(Struct, frozen=True):
    """The counts of one step of a journey."""

    item: str
    visitors: int
    """The number of visitors whose history reaches this step."""
    chances: int
    """The number of sessions in which a visitor could have taken this step."""
    taken: int
    """The number of those sessions in which the step was taken."""


class Funnel(Struct, frozen=True):
    """A journey, counted step by step."""

    journey: str
    visitors: int
    """The number of all visitors, whether or not they started the journey."""
    steps: list[FunnelStep]
    completed: int
    """The number of visitors whose history matches the entire template."""


class PageCluster(Struct, frozen=True, kw_only=True):
    """Pages that are used together, compared with the content hierarchy (thesis 7.3.3)."""

    method: ClusterMethod
    pages: tuple[str, ...]
    categories: dict[str, tuple[str, ...]]
    """Its pages by category, in descending order of crossing sessions. A page may have
    no category.
    """
    sessions: int
    """The number of sessions that view two or more of its pages."""
    crossing: int
    """The number of sessions that view its pages in two or more categories."""
    surprise: float
    by_chance: float = 0.0
    """The expected value of `crossing` if its categories were viewed independently."""


class PageSummary(Struct, frozen=True, kw_only=True):
    """The usage statistics and classification of one page."""

    page: str
    views: int
    entries: int
    bounces: int
    exits: int
    mean_s: float | None
    """Its mean reference length in seconds, or None if that is not measured."""
    designed: tuple[PageType, ...]
    """Its types according to the site map or the settings (thesis Table 4.1)."""
    used: tuple[PageType, ...]
    """Its types according to visitor behaviour."""
    group: str | None
    """Its content group."""


class PageTransition(Struct, frozen=True):
    """How often visitors navigated from `page` to `target`."""

    page: str
    target: str
    count: int
    clicks: int


class DiscoveredFunnel(Struct, frozen=True, forbid_unknown_fields=True):
    """The routes and actions that lead to a goal, with the sessions that reach each in order."""

    steps: tuple[str, ...]
    sessions: tuple[int, ...]

    def find_weakest_step(self) -> int:
        """Return the index of the step that the smallest share of the previous step reaches."""
        counts = self.sessions
        return min(range(1, len(counts)), key=lambda i: counts[i] / max(counts[i - 1], 1))
