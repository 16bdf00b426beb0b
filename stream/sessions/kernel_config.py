"""Packs the settings and the site profile into one row that the session kernels can read."""

import numpy as np

from schemas.arrays import RowArray
from schemas.settings.pipeline import Settings
from schemas.site_profile import SiteProfile

MAX_VISIT_REQUESTS = 1000
"""A page request that finds this many in its visit closes the visit and opens another."""


def build_kernel_config(settings: Settings, profile: SiteProfile) -> RowArray:
    """Return a one-row array with the values of `settings` and `profile` that kernels use."""
    navigation = profile.navigation
    values = {
        "expiry_delay_s": settings.timeout_s + 1,
        "max_requests": MAX_VISIT_REQUESTS,
        "follow_new_ids": settings.sessions == "auto",
        "referrers_logged": profile.referrers_logged,
        "repeat_is_click": navigation.repeat_is_click,
        "revalidation_is_click": navigation.revalidation_is_click,
        "earlier_repeat_is_click": navigation.earlier_repeat_is_click,
        "has_dwell_time": navigation.has_dwell_time,
        "max_backtrack_depth": navigation.max_backtrack_depth,
        "has_soft_navigation": profile.display.has_soft_navigation,
        "has_cached_entries": profile.display.has_cached_entries,
        "prefetches_pages": profile.display.prefetches_pages,
    }
    return np.array([tuple(values.values())], [(name, "i8") for name in values])
