"""Infers how a site is served from a sample of hits. Each function infers one profile field.

If the sample is too small to decide, a function returns `previous`, the field's current value.
"""

import re

import numpy as np

from schemas.hits import HitFlag, LineOutcome
from stream.profiling.hits_by_client import HOME_CODE, NO_HIT, HitsByClient

MIN_CLIENTS = 5
MIN_REFERRED_CLIENTS = 10
MIN_CLICKS = 30
HTTP_OK = 200
PAGE, ASSET, API = int(LineOutcome.PAGE), int(LineOutcome.ASSET), int(LineOutcome.API)
OLD_PROTOCOL, ROBOTS_TXT = int(HitFlag.OLD_PROTOCOL), int(HitFlag.ROBOTS_TXT)
_DIGITS = re.compile(r"\d+")


def get_path_shape(path: str) -> str:
    """Return `path` with each run of digits replaced by ``0``."""
    return _DIGITS.sub("0", path)


def has_origin_only_referrers(hits: HitsByClient, previous: bool) -> bool:
    """Return whether same-site referrers are ``/`` even when the visitor is on another page."""
    current_page = np.where(
        hits.previous_page == NO_HIT, HOME_CODE, hits.target[hits.previous_page]
    )
    # Assets weigh more: a click with referrer "/" may follow the back button, but an asset cannot.
    weights = np.where(hits.is_asset, 5, 1) * (hits.is_referred & (current_page != HOME_CODE))
    without_path = int(weights @ (hits.referrer == HOME_CODE))
    with_path = int(weights.sum()) - without_path
    return with_path < 0.05 * without_path if with_path or without_path >= 10 else previous


def logs_referrers(hits: HitsByClient) -> bool:
    """Return whether more clients send a same-site referrer than forged ones would explain.

    That is a tenth of those with several hits or, so that a swarm cannot hide them, a far smaller
    share that is at least `MIN_REFERRED_CLIENTS`.
    """
    is_referred = hits.find_clients_with(hits.is_referred)
    has_occasion = is_referred | hits.find_clients_with(~hits.is_client_start)
    referred_count, client_count = int(is_referred.sum()), int(has_occasion.sum())
    return referred_count > min(0.1 * client_count, max(MIN_REFERRED_CLIENTS, 0.005 * client_count))


def find_cached_asset(hits: HitsByClient, previous: str | None) -> str | None:
    """Return the asset that the most clients download, if at least a third of them do and later
    clicks almost never download it again. Otherwise return None.
    """
    is_download = hits.is_asset & (hits.status == HTTP_OK)
    click_count = np.count_nonzero(
        hits.is_page & hits.is_referred & (hits.find_previous(is_download) != NO_HIT)
    )
    if click_count < MIN_CLICKS:
        return previous
    is_repeat = hits.find_previous_match(is_download, hits.target, hits.target) != NO_HIT
    downloader_counts = hits.count_codes(hits.target[is_download & ~is_repeat])
    max_downloaders = downloader_counts.max()
    asset = min(
        np.flatnonzero(downloader_counts == max_downloaders).tolist(),
        key=hits.dictionary.__getitem__,
    )
    follows_click = (hits.previous_page != NO_HIT) & hits.is_referred[hits.previous_page]
    repeat_count = np.count_nonzero(
        is_download & is_repeat & follows_click & (hits.target == asset)
    )
    is_cached = repeat_count <= 0.02 * click_count and 3 * max_downloaders >= len(hits)
    return hits.dictionary[asset] if is_cached else None
