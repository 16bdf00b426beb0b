"""A sample of hits as columns grouped by client, with look-ups of a client's earlier hits.

Clients are ordered by their first hit. Equal strings have equal dictionary codes.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from schemas.arrays import BoolArray, Int64Array
from schemas.hits import HitFlag, Hits, LineOutcome
from schemas.times import MIN_WATERMARK
from stream.jit.decorators import jit_no_alloc
from stream.parsing.enrichment.urls import get_site_key

OFF_SITE_CODE, EMPTY_CODE, HOME_CODE = range(3)
"""The dictionary codes of an off-site referrer, of the empty string, and of ``/``."""
NO_HIT = -1


@dataclass(frozen=True)
class HitsByClient:
    """Hit columns, sorted by client and then by time. Its length is the number of clients.

    `target`, `host` (the referrer's host) and `referrer` (the referrer's page) hold codes into
    `dictionary`.
    """

    dictionary: list[str]
    is_client_start: BoolArray
    """Whether each hit is the first of its client."""
    event_time: Int64Array
    kind: Int64Array
    status: Int64Array
    flags: Int64Array
    address_hash: Int64Array
    network_hash: Int64Array
    user_agent_hash: Int64Array
    target: Int64Array
    host: Int64Array
    referrer: Int64Array

    @classmethod
    def from_hits(cls, sample: Hits) -> Self:
        """Group `sample`, which is in time order, by client."""
        _, first_indices, clients = np.unique(
            sample.rows["client_hash"], return_index=True, return_inverse=True
        )
        client_starts = first_indices[clients]
        order = np.sort(client_starts * len(sample) + np.arange(len(sample))) % len(sample)
        rows = sample[order].rows
        codes = {"": EMPTY_CODE, "/": HOME_CODE}
        code_map = np.array(
            [codes.setdefault(string, len(codes) + 1) for string in sample.dictionary]
        )
        return cls(
            ["", *codes],
            client_starts[order] == order,
            event_time=rows["event_time"].astype(np.int64),
            kind=rows["kind"].astype(np.int64),
            status=rows["status"].astype(np.int64),
            flags=rows["flags"].astype(np.int64),
            address_hash=rows["address_hash"].astype(np.int64),
            network_hash=rows["network_hash"].astype(np.int64),
            user_agent_hash=rows["user_agent_hash"].astype(np.int64),
            target=code_map.take(rows["target"]),
            host=code_map.take(rows["referrer_host"]),
            referrer=code_map.take(rows["referrer_page"]),
        )

    def __len__(self) -> int:
        return len(self.first_indices)

    @cached_property
    def first_indices(self) -> Int64Array:
        """The index of each client's first hit."""
        return np.flatnonzero(self.is_client_start)

    @cached_property
    def client_index(self) -> Int64Array:
        """The index of each hit's client."""
        return np.cumsum(self.is_client_start) - 1

    @cached_property
    def is_page(self) -> BoolArray:
        return np.equal(self.kind, LineOutcome.PAGE.value)

    @cached_property
    def is_asset(self) -> BoolArray:
        return np.equal(self.kind, LineOutcome.ASSET.value)

    @cached_property
    def is_referred(self) -> BoolArray:
        return np.not_equal(self.referrer, OFF_SITE_CODE)

    @cached_property
    def is_from_page(self) -> BoolArray:
        """Whether each hit's referrer is a page of the site. A stylesheet or script referrer is on
        the site, but has `EMPTY_CODE`.
        """
        return self.referrer > EMPTY_CODE

    @cached_property
    def previous_page(self) -> Int64Array:
        """For each hit, the index of the same client's previous page request, or `NO_HIT`."""
        return self.find_previous(self.is_page)

    def mask_external_referrers(self, hosts: tuple[str, ...]) -> Self:
        """Return a copy in which referrers on hosts other than `hosts` are `OFF_SITE_CODE`."""
        keys = set(map(get_site_key, hosts))
        is_own_host = np.zeros(len(self.dictionary), np.bool_)
        for host in np.flatnonzero(self.count_codes(self.host)).tolist():
            is_own_host[host] = get_site_key(self.dictionary[host]) in keys
        return replace(
            self, referrer=np.where(is_own_host[self.host], self.referrer, OFF_SITE_CODE)
        )

    def select_clients(self, client_mask: BoolArray) -> Self:
        """Return the hits of the clients for which `client_mask` is true."""
        if client_mask.all():
            return self
        hit_mask = client_mask[self.client_index]
        columns = [field.name for field in fields(self)[1:]]
        return replace(self, **{name: getattr(self, name)[hit_mask] for name in columns})

    def find_clients_with(self, hit_mask: BoolArray) -> BoolArray:
        """Return, for each client, whether `hit_mask` is true for any of its hits."""
        return np.logical_or.reduceat(hit_mask, self.first_indices)

    def has_initial_flag(self, flag: HitFlag) -> BoolArray:
        """Return, for each client, whether its first hit has `flag`."""
        return (self.flags[self.first_indices] & flag.value).astype(np.bool_)

    def decode_strings(self, codes: Int64Array) -> list[str]:
        return [self.dictionary[code] for code in codes.tolist()]

    def count_codes(self, codes: Int64Array) -> Int64Array:
        """Return the number of occurrences in `codes` of every dictionary code."""
        return np.bincount(codes, minlength=len(self.dictionary))

    def find_previous(self, candidate_mask: BoolArray) -> Int64Array:
        """For each hit `i`, return the largest index `j < i` of the same client for which
        `candidate_mask[j]` is true, or `NO_HIT`.
        """
        constant_keys = np.zeros(len(candidate_mask), np.int64)
        return self.find_previous_match(candidate_mask, constant_keys, constant_keys)

    def find_previous_match(
        self, candidate_mask: BoolArray, candidate_keys: Int64Array, query_keys: Int64Array
    ) -> Int64Array:
        """For each hit `i`, return the largest index `j < i` of the same client for which
        `candidate_mask[j]` is true and `candidate_keys[j] == query_keys[i]`, or `NO_HIT`.
        """
        match_indices = np.empty(len(candidate_mask), np.int64)
        _scan_previous_matches(
            self.is_client_start,
            candidate_mask,
            candidate_keys,
            query_keys,
            np.full(len(self.dictionary), NO_HIT),
            match_indices,
        )
        return match_indices

    def compute_elapsed_s(self, earlier_indices: Int64Array) -> Int64Array:
        """For each hit `i`, return the seconds since hit `earlier_indices[i]`, or since
        `MIN_WATERMARK` if that is `NO_HIT`.
        """
        return self.event_time - np.where(
            earlier_indices == NO_HIT, MIN_WATERMARK, self.event_time[earlier_indices]
        )


@jit_no_alloc
def _scan_previous_matches(
    is_client_start: BoolArray,
    candidate_mask: BoolArray,
    candidate_keys: Int64Array,
    query_keys: Int64Array,
    latest_by_key: Int64Array,
    match_indices: Int64Array,
) -> None:
    """Write the result of `HitsByClient.find_previous_match` to `match_indices`.

    `latest_by_key` is scratch space, initially `NO_HIT`: the latest candidate hit with each key.
    The other arrays have one element per hit.
    """
    client_start = 0
    for hit in range(len(is_client_start)):
        if is_client_start[hit]:
            client_start = hit
        previous = latest_by_key[query_keys[hit]]
        match_indices[hit] = previous if previous >= client_start else NO_HIT
        if candidate_mask[hit]:
            latest_by_key[candidate_keys[hit]] = hit


def list_by_first_occurrence(values: Int64Array) -> Int64Array:
    """Return the distinct `values` in order of first occurrence."""
    return values[np.sort(np.unique(values, return_index=True)[1])]


def rank_by_frequency(values: Int64Array) -> Int64Array:
    """Return the distinct `values` by descending count, with ties in order of first occurrence."""
    distinct, first_indices, counts = np.unique(values, return_index=True, return_counts=True)
    return distinct[np.lexsort((first_indices, -counts))]
