"""Bounds what one network contributes to the sample from which a site's profile is inferred."""

import numpy as np

from schemas.arrays import BoolArray, IntegerArray
from schemas.hits import HitFlag, Hits

MIN_NETWORKS = 30
"""A sample with fewer networks is of a site that serves only a few, and is kept whole."""
MIN_CLIENT_LIMIT, MIN_HIT_LIMIT, MAX_SHARE = 4, 500, 0.05


def limit_networks(sample: Hits) -> Hits:
    """Return `sample` without the later clients and hits of each network that exceeds its share.

    A share is relative to the median network times their number, which one network cannot raise.
    Private addresses and CDN edges stand for many networks, and are exempt.
    """
    rows = sample.rows
    is_exempt = rows["flags"] & int(HitFlag.PRIVATE | HitFlag.PROXIED) != 0
    if len(np.unique(rows["network_hash"][~is_exempt])) < MIN_NETWORKS:
        return sample
    _, first_indices, clients = np.unique(rows["client_hash"], True, True)
    order = first_indices.argsort()
    is_kept_client = np.empty(len(order), np.bool_)
    is_kept_client[order] = _select_first(
        rows["network_hash"][first_indices[order]], MIN_CLIENT_LIMIT
    )
    is_kept = is_kept_client[clients] & _select_first(rows["network_hash"], MIN_HIT_LIMIT)
    is_kept |= is_exempt
    return sample if is_kept.all() else sample[np.flatnonzero(is_kept)]


def _select_first(networks: IntegerArray, min_limit: int) -> BoolArray:
    """Return whether each element of `networks` is among the allowed first ones of its network."""
    order = networks.argsort(kind="stable")
    _, starts, counts = np.unique(networks[order], return_index=True, return_counts=True)
    ranks = np.empty(len(networks), np.int64)
    ranks[order] = np.arange(len(networks)) - starts.repeat(counts)
    typical_count = np.median(counts)
    return ranks < max(min_limit, 2 * typical_count, MAX_SHARE * typical_count * len(counts))
