"""The top-level settings. Users write a field that ends in ``_s`` as a duration, without it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from schemas.settings.alerts import AlertSettings
from schemas.settings.analysis import AnalysisSettings
from schemas.settings.kafka import KafkaSettings
from schemas.settings.queries import PositiveFraction
from schemas.sitemap import SiteMap
from schemas.times import DAY, HOUR, MINUTE

type SessionMethod = Literal["auto", "id", "referrer", "timeout"]
type Seconds = Annotated[int, Meta(ge=1, le=3660 * DAY)]


class PathRule(Struct, frozen=True, forbid_unknown_fields=True):
    """Rewrites the paths that the regular expression `match` fully matches, or sets their kind."""

    match: str
    rewrite: str = ""
    kind: Literal["page", "asset", "api"] | None = None


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The settings of one pipeline. docs/settings.md describes each."""

    site: tuple[tuple[str, ...], ...] = ()
    """The hosts of each site, its name first."""
    site_map: SiteMap = {}
    exclude: tuple[str, ...] = ()
    page_keys: tuple[str, ...] = ()
    id_keys: tuple[str, ...] = ()
    keep_robots: bool = False
    keep_staff: bool = False
    log_format: tuple[str, ...] = ()
    timezone: str = "UTC"
    trusted_proxies: tuple[str, ...] = ()
    path_rules: tuple[PathRule, ...] = ()
    routes: tuple[Annotated[str, Meta(pattern=r"^/\S*$")], ...] = ()
    """The pinned routes, which take precedence over learned ones."""
    learn_routes: bool = True

    sessions: SessionMethod = "auto"
    timeout_s: Seconds = 30 * MINUTE
    lateness_s: Seconds = MINUTE
    retention_s: Seconds = 30 * DAY

    window_s: Seconds = HOUR
    slide_s: Seconds = 5 * MINUTE
    history_s: Seconds = 30 * DAY
    min_support: PositiveFraction = 0.01
    min_sessions: Annotated[int, Meta(ge=1, le=1_000_000)] = 500
    pattern_budget: Annotated[int, Meta(ge=1, le=1_000_000)] = 2_000

    analysis: AnalysisSettings = field(default_factory=AnalysisSettings)
    kafka: KafkaSettings = field(default_factory=KafkaSettings)
    alerts: AlertSettings = field(default_factory=AlertSettings)
