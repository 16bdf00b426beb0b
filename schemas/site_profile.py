"""What is learned about an entire site, for stages that see only some of its visitors."""

from msgspec import Struct

from schemas.display_model import DisplayModel
from schemas.times import MIN_WATERMARK


class NavigationModel(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How the site's visitors navigate. The defaults apply when the sample is too small."""

    repeat_is_click: bool = False
    """Whether a repeated request is more often a second click on the same link than a reload."""
    revalidation_is_click: bool = False
    """Like `repeat_is_click`, for a request with status 304."""
    earlier_repeat_is_click: bool = False
    """Like `repeat_is_click`, for a repeat of the page before the last."""
    has_dwell_time: bool = False
    """Whether few clicks come within seconds of the previous page."""
    max_backtrack_depth: int = 20
    """The most steps that path completion infers. A longer path is treated as a jump."""
    popular_links: dict[str, tuple[str, ...]] = {}
    """For each high-traffic page, the only link targets to which `repeat_is_click` applies."""


class ForwardingProxies(Struct, frozen=True, forbid_unknown_fields=True):
    """Hashes of the unlisted peers whose forwarded addresses are accepted, at three widths."""

    blocks: tuple[int, ...] = ()
    networks: tuple[int, ...] = ()
    addresses: tuple[int, ...] = ()

    @property
    def levels(self) -> tuple[tuple[int, ...], ...]:
        return self.blocks, self.networks, self.addresses


class SiteProfile(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The properties of a site that the profiler infers from a sample of its hits."""

    effective_time: int = MIN_WATERMARK
    """The event time from which this profile applies."""
    hosts: tuple[str, ...] = ()
    """The site's own hosts as they appear in referrers, the primary one first."""
    referrers_logged: bool = False
    origin_only_referrers: bool = False
    """Whether a Referrer-Policy reduces the site's own referrers to ``/``."""
    cached_asset: str | None = None
    """An asset that a browser downloads once, so that a second download implies a
    second browser.
    """
    subresource_patterns: tuple[str, ...] = ()
    """Patterns of paths that look like pages, but that pages load without a click."""
    displayed_paths: tuple[str, ...] = ()
    """Paths that look like API calls, but that browsers display."""
    navigation: NavigationModel = NavigationModel()
    proxy_address_hashes: tuple[int, ...] = ()
    """Hashes of the proxy addresses that the log holds instead of the visitors' addresses."""
    forwarding_proxies: ForwardingProxies = ForwardingProxies()
    lacks_client_addresses: bool = False
    """Whether most lines have no client address at all."""
    beacon_paths: tuple[str, ...] = ()
    """Paths that a page requests once each time it is displayed, also from the browser's cache."""
    automatic_post_shapes: tuple[str, ...] = ()
    """Shapes of the paths to which pages post on load or on a timer, which is not an action."""
    display: DisplayModel = DisplayModel()

    @property
    def is_behind_proxy(self) -> bool:
        return bool(self.proxy_address_hashes)
