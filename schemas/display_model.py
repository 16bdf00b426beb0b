"""What a site's log shows about the pages that are on its visitors' screens."""

from enum import IntEnum

from msgspec import Struct


class ViewLikelihood(IntEnum):
    """Whether a fetched page was displayed, if no later request names it as its referrer."""

    PREFETCH = 0
    """No, and the time of the fetch says nothing about when the page may be opened."""
    UNLIKELY = 1
    LIKELY_IF_LAST = 2
    """Yes, unless the next request shows that the visitor is still on the page that fetched it."""
    LIKELY = 3


class DisplayModel(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How page views and document requests differ. By default they are the same."""

    has_soft_navigation: bool = False
    """Whether requests often name a page whose document the client did not request."""
    has_cached_entries: bool = False
    """Whether visits often begin that way, as when a CDN serves the HTML."""
    prefetches_pages: bool = False
    """Whether scripts request linked documents in advance, without a logged header that says so."""
    view_likelihoods: dict[str, ViewLikelihood] = {}
    """By the section of the fetched page, as `stream.profiling.displays.get_section` returns it."""
    poll_intervals_s: dict[str, int] = {}
    """The period of each path shape that open pages request on a timer."""
    origin_only_shapes: tuple[str, ...] = ()
    """Shapes of the pages whose own Referrer-Policy reduces their referrer to ``/``."""
