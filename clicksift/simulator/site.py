"""The pages and links of a simulated site, and visitors' behaviour on each page.

A simulation never modifies its site.
"""

from bisect import bisect
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import accumulate
from typing import NamedTuple

HOST = "www.example.com"
HOME = "/"


class WeightedChoice[T]:
    """A discrete distribution over weighted options."""

    __slots__ = ("_bounds", "options")

    def __init__(self, weighted: Iterable[tuple[T, float]] = ()) -> None:
        pairs = list(weighted)
        self.options = [option for option, _ in pairs]
        sums = list(accumulate(weight for _, weight in pairs))
        self._bounds = [partial / sums[-1] for partial in sums[:-1]]

    def choose_option(self, uniform: float) -> T:
        """Return the option that corresponds to `uniform`, a random number in [0, 1)."""
        return self.options[bisect(self._bounds, uniform)]


def assign_zipf_weights[T](options: list[T], total: float) -> list[tuple[T, float]]:
    """Divide the weight `total` among `options`, in inverse proportion to their rank."""
    harmonic = sum(1 / rank for rank in range(1, len(options) + 1))
    return [(option, total / harmonic / rank) for rank, option in enumerate(options, 1)]


class SimulatedAction(NamedTuple):
    """A POST request that a page sends."""

    kind: str
    path: str
    is_fetch: bool = False
    """Whether a script sends it and the visitor stays on the page. A form post redirects."""


type PageResolver = Callable[[int, float], SimulatedPage]
type WeightedPages = list[tuple[SimulatedPage, float]]


@dataclass(slots=True, eq=False)
class SimulatedPage:
    path: str
    index: int
    kind: str
    is_media: bool
    """Whether visitors come to read it. They only pass through the other, auxiliary pages."""
    exit_probability: float
    """The probability of leaving the site from this page."""
    back_probability: float
    """The probability that a visitor who stays presses the back button."""
    links: WeightedChoice[SimulatedPage] = field(default_factory=WeightedChoice, repr=False)
    form: str | None = None
    """The linked page that is reached by posting a form."""
    action: SimulatedAction | None = None
    """The request that the form sends."""
    association: PlantedAssociation | None = field(default=None, repr=False)
    resolve: PageResolver | None = field(default=None, repr=False)
    """Set on a placeholder, such as a promotion or a per-order page. It returns the concrete page
    for an event time and a random number in [0, 1).
    """


@dataclass(slots=True, eq=False)
class PlantedAssociation:
    """Of the visitors who view `first`, the share `confidence` then navigate to `second`."""

    first: SimulatedPage
    second: SimulatedPage
    confidence: float
    distance: dict[SimulatedPage, int] = field(repr=False)
    """The number of clicks to `second`, from each page that can reach it."""


@dataclass(slots=True, eq=False)
class SimulatedSite:
    shape: str
    pages: dict[str, SimulatedPage]
    landings: WeightedChoice[SimulatedPage]
    """The pages to which links from other sites lead."""
    associations: list[PlantedAssociation]
    is_long_tail: bool = False
    """Whether it has versioned bundles and the audience with all seven channels."""
    path_prefixes: WeightedChoice[str] | None = None
    """The language prefixes, one of which precedes each path of a person's visits."""


class PageFactory:
    """Creates pages from the behaviour and the URL template of each kind."""

    def __init__(
        self, kinds: Mapping[str, tuple[bool, float, float]], templates: Mapping[str, str]
    ) -> None:
        self._kinds, self._templates = kinds, templates
        self.pages: list[SimulatedPage] = []

    def add_page(self, kind: str, **fields: object) -> SimulatedPage:
        path = self._templates[kind].format_map(fields)
        self.pages.append(SimulatedPage(path, len(self.pages), kind, *self._kinds[kind]))
        return self.pages[-1]

    def add_form(self, page: SimulatedPage, action_kind: str, target: SimulatedPage) -> None:
        """Make the link from `page` to `target` a form that sends the action `action_kind`."""
        page.form = target.path
        page.action = SimulatedAction(action_kind, self._templates[action_kind])


def set_links(page: SimulatedPage, *links: tuple[SimulatedPage, float]) -> None:
    page.links = WeightedChoice(pair for pair in links if pair[0] is not page)


def make_dynamic_link(kind: str, resolve: PageResolver) -> SimulatedPage:
    """Return a placeholder for the pages of `kind` that `resolve` returns."""
    return SimulatedPage("", 0, kind, False, 0, 0, resolve=resolve)


def matches_selector(selector: str, kind: str, path: str) -> bool:
    """Return whether `selector` is `kind`, `path`, or a glob with ``*`` that matches `path`."""
    return selector in (kind, path) or ("*" in selector and fnmatchcase(path, selector))


def has_link(source: SimulatedPage, target: SimulatedPage) -> bool:
    return target in source.links.options


def plant_associations(
    pages: list[SimulatedPage], pairs: list[tuple[SimulatedPage, SimulatedPage, float]]
) -> list[PlantedAssociation]:
    """Plant an association for each (first, second, confidence) in `pairs`. Its routes use links,
    never forms.
    """
    sources = defaultdict(list)
    for page in pages:
        for target in page.links.options:
            if target.path != page.form:
                sources[target].append(page)
    planted = []
    for first, second, confidence in pairs:
        distance, queue = {second: 0}, deque([second])
        while queue:
            page = queue.popleft()
            for source in sources[page]:
                if source not in distance:
                    distance[source] = distance[page] + 1
                    queue.append(source)
        first.association = PlantedAssociation(first, second, confidence, distance)
        planted.append(first.association)
    return planted
