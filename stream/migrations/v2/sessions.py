"""Version 2 of hits, site profiles and the sessionizer's state."""

from typing import Any

import numpy as np

from stream.migrations.migration import Migration
from stream.migrations.rows import convert_rows

_PREFIX = [("head", "V32"), ("address_hash", "<u4"), ("tail", "V16")]
"""The hit columns from the event time to the referring page, which do not change."""
_SUFFIX = [("status", "<u2"), ("kind", "u1"), ("flags", "<u2")]
_V1_HIT_DTYPE = np.dtype([*_PREFIX, ("platform", "<i4"), *_SUFFIX])
_ADDED = [("method", "u1"), ("network_hash", "<u4"), ("response_time_ms", "<i4")]
_STRINGS = [(name, "<i4") for name in ("device", "browser", "browser_version", "tags")]
_V2_HIT_DTYPE = np.dtype([*_PREFIX, *_STRINGS, *_SUFFIX, *_ADDED, ("forwarded_hashes", "V16")])
_POST_FLAG, _UNKNOWN_RESPONSE_TIME = 1, -1
_ROBOT = 5

_STEP_COUNT_FIELDS = {
    "number": "step_number",
    "after": "previous_item",
    "chances": "trial_count",
    "taken": "success_count",
}
_NAVIGATION_MODEL_FIELDS = {
    "click_again": "repeat_is_click",
    "click_again_not_modified": "revalidation_is_click",
    "click_again_after_two": "earlier_repeat_is_click",
    "take_time": "has_dwell_time",
    "longest_way_back": "max_backtrack_depth",
    "favourites": "popular_links",
}
_SITE_PROFILE_FIELDS: dict[str, str | None] = {
    "effective": "effective_time",
    "paths_cut": "origin_only_referrers",
    **dict.fromkeys(("assets_logged", "bare_pages", "public", "modern_protocol", "fleets")),
    "fetched": "subresource_patterns",
    "displayed": "displayed_paths",
    "habits": "navigation",
    "proxies": "proxy_address_hashes",
    "signals": "beacon_paths",
}
_SESSIONIZER_STATS_FIELDS = {
    "facts": "profile",
    "open_visits": "open_visit_count",
    "shared_requests": "proxied_request_count",
}


def register_steps(migration: Migration) -> None:
    migration.transform_record("PackedHits", _split_platforms)
    migration.rename_table("sessionizer", "facts", "profiles")
    migration.rename_table("sessionizer", "corrections", "outcome_corrections")
    migration.rename_table("sessionizer", "robots", "robot_line_counts")
    migration.rewrite_tables("sessionizer", ["tallies"], _convert_id_flag)
    migration.merge_rows(
        "sessionizer",
        "tallies",
        "totals",
        {"ids": "has_seen_ids", "shared": "proxied_request_count"},
    )
    migration.rename_fields("StepCount", _STEP_COUNT_FIELDS)
    migration.rename_fields("NavigationModel", _NAVIGATION_MODEL_FIELDS)
    migration.rename_fields("SiteProfile", _SITE_PROFILE_FIELDS)
    migration.rename_fields("SessionizerStats", _SESSIONIZER_STATS_FIELDS)


def _convert_id_flag(tables: dict[str, dict[Any, Any]]) -> None:
    if "ids" in tables["tallies"]:
        tables["tallies"]["ids"] = True


def _split_platforms(packed_hits: list[Any]) -> list[Any]:
    """Replace the column `platform`, such as "Mac Safari", by `device` and `browser`.

    In the trace of a declared robot, `platform` is the robot's name, which moves to `browser`.
    """
    data, dictionary = packed_hits
    rows = np.frombuffer(data, _V1_HIT_DTYPE)
    devices, browsers = rows["platform"].copy(), rows["platform"].copy()
    is_robot = rows["kind"] == _ROBOT
    new_codes = {string: code for code, string in enumerate(dictionary)}

    def encode_string(string: str) -> int:
        if string not in new_codes:
            new_codes[string] = len(dictionary)
            dictionary.append(string)
        return new_codes[string]

    for code in np.unique(rows["platform"][~is_robot]).tolist():
        device, _, browser = dictionary[code].partition(" ")
        has_platform = (rows["platform"] == code) & ~is_robot
        devices[has_platform], browsers[has_platform] = map(encode_string, (device, browser))
    devices[is_robot] = empty_code = encode_string("")
    data = convert_rows(
        data,
        _V1_HIT_DTYPE,
        _V2_HIT_DTYPE,
        device=devices,
        browser=browsers,
        browser_version=empty_code,
        tags=empty_code,
        method=rows["flags"] & _POST_FLAG,  # GET is 0 and POST is 1
        network_hash=rows["address_hash"],  # the address is not stored
        response_time_ms=_UNKNOWN_RESPONSE_TIME,
    )
    return [data, dictionary]
