"""Finds the requests that pages make automatically, to correct request kinds guessed from paths."""

import re
from collections.abc import Container, Sequence

import numpy as np

from schemas.arrays import BoolArray, Int64Array
from schemas.hits import HitFlag
from schemas.times import MIN_WATERMARK
from stream.jit.decorators import jit_no_alloc
from stream.profiling.hits_by_client import (
    NO_HIT,
    HitsByClient,
    list_by_first_occurrence,
    rank_by_frequency,
)
from stream.profiling.serving import API, ASSET, HTTP_OK, MIN_CLIENTS, PAGE, get_path_shape

PAGE_LOAD_S = 2
"""A page requests its subresources within this many seconds."""
MAX_PATHS = 500
MIN_ASSET_DIRECTORY_LOADS = 3
MIN_LOADS, MIN_RETURNS = 10, 2
NO_SHAPE = -1
NO_BODY = int(HitFlag.NO_BODY)
_ASSET_WORDS = r"(?:images?|img|logo|thumb\w*|photos?|static|js|css|fonts?|media)"
ASSET_WORD = re.compile(rf"\b{_ASSET_WORDS}\b")
_ASSET_DIRECTORY = re.compile(rf"/{_ASSET_WORDS}/")
_WILDCARD = "*"


def get_path_shapes(path: str) -> tuple[str, ...]:
    """Return the shape of `path`, and a wildcard for its directory if that is named like
    ``/image/``.
    """
    shape = get_path_shape(path)
    directory = _ASSET_DIRECTORY.match(path)
    return (shape, directory[0] + _WILDCARD) if directory else (shape,)


def find_subresource_shapes(
    hits: HitsByClient, polled_shapes: Container[str], previous: tuple[str, ...]
) -> tuple[str, ...]:
    """Return the shapes of page-like paths that are never a referrer, and that load together with
    a page or are among `polled_shapes`.

    Shapes in `previous` are retained unless `hits` show them to be pages.
    """
    loads_assets = hits.find_clients_with(hits.is_asset)
    is_click = hits.is_page & hits.is_from_page & (hits.referrer != hits.target)
    is_click &= loads_assets[hits.client_index] | ~loads_assets.any()
    shapes = _ShapeIndex(hits, np.append(hits.target[is_click], hits.referrer))
    indices, shape = shapes.expand_codes(hits.target[is_click])
    hit_indices = np.flatnonzero(is_click)[indices]
    # Lazily loaded images arrive in bursts that share a referrer.
    in_burst = (
        hits.compute_elapsed_s(hits.find_previous_match(is_click, hits.referrer, hits.referrer))
        <= PAGE_LOAD_S
    )
    is_automatic = _find_hits_during_load(hits)[hit_indices] | (
        in_burst[hit_indices] & shapes.is_directory[shape]
    )
    request_counts = shapes.count_ids(shape)
    automatic_counts = shapes.count_ids(shape[is_automatic])
    pairs = np.sort(shape * len(hits) + hits.client_index[hit_indices])
    client_counts = shapes.count_ids(pairs[np.diff(pairs, prepend=-1) != 0] // len(hits))
    is_page_shape = (request_counts > 0) & (
        shapes.count_matching_codes(hits.referrer) > 0.02 * request_counts
    )
    # Timing is uninformative on a site where real pages also follow each other immediately.
    is_timing_informative = (
        automatic_counts[is_page_shape].sum() < 0.3 * request_counts[is_page_shape].sum()
    )
    has_support = (client_counts >= MIN_CLIENTS) | (request_counts >= 2 * MIN_CLIENTS)
    is_subresource = np.where(
        shapes.is_directory,
        automatic_counts >= np.maximum(0.5 * request_counts, MIN_ASSET_DIRECTORY_LOADS),
        has_support & (automatic_counts >= 0.7 * request_counts),
    )
    is_subresource &= is_timing_informative
    is_subresource |= np.array([name in polled_shapes for name in shapes.names], np.bool_)
    detected = rank_by_frequency(shape[(is_subresource & ~is_page_shape)[shape]])
    refuted = {shapes.names[page] for page in np.flatnonzero(is_page_shape).tolist()}
    retained = [name for name in previous if name not in refuted]
    return _merge_paths([shapes.names[shape_id] for shape_id in detected.tolist()], retained)


class _ShapeIndex:
    """Assigns ids to the `get_path_shapes` of the strings with the given dictionary codes."""

    def __init__(self, hits: HitsByClient, codes: Int64Array) -> None:
        shape_ids: dict[str, int] = {}
        self._path_shape_ids, self._directory_shape_ids = np.full(
            (2, len(hits.dictionary)), NO_SHAPE
        )
        for code in np.flatnonzero(hits.count_codes(codes)).tolist():
            path_shape, *directory = get_path_shapes(hits.dictionary[code])
            self._path_shape_ids[code] = shape_ids.setdefault(path_shape, len(shape_ids))
            if directory:
                self._directory_shape_ids[code] = shape_ids.setdefault(directory[0], len(shape_ids))
        self.names = list(shape_ids)
        self.is_directory = np.array([name.endswith(_WILDCARD) for name in shape_ids], np.bool_)

    def expand_codes(self, codes: Int64Array) -> tuple[Int64Array, Int64Array]:
        """Return an index into `codes` and a shape id, as two arrays, for every shape of every
        code.
        """
        shape_ids = np.stack(
            (self._path_shape_ids[codes], self._directory_shape_ids[codes]), axis=1
        ).ravel()
        indices = np.flatnonzero(shape_ids != NO_SHAPE)
        return indices // 2, shape_ids[indices]

    def count_matching_codes(self, codes: Int64Array) -> Int64Array:
        """Return, for each shape id, how many of `codes` have that shape."""
        path_ids, directory_ids = self._path_shape_ids[codes], self._directory_shape_ids[codes]
        return self.count_ids(path_ids) + self.count_ids(
            directory_ids[(directory_ids != NO_SHAPE) & (directory_ids != path_ids)]
        )

    def count_ids(self, shape_ids: Int64Array) -> Int64Array:
        return np.bincount(shape_ids, minlength=len(self.names))


def _find_hits_during_load(hits: HitsByClient) -> BoolArray:
    """Return, for each hit, whether its referring page was still loading."""
    is_during_load = np.empty_like(hits.is_client_start)
    last_load_hit = np.full(len(hits.dictionary), NO_HIT)
    _scan_page_loads(
        hits.is_client_start,
        hits.event_time,
        hits.kind,
        hits.target,
        hits.referrer,
        last_load_hit,
        is_during_load,
    )
    return is_during_load


@jit_no_alloc
def _scan_page_loads(
    is_client_start: BoolArray,
    event_time: Int64Array,
    kind: Int64Array,
    target: Int64Array,
    referrer: Int64Array,
    last_load_hit: Int64Array,
    is_during_load: BoolArray,
) -> None:
    """Set `is_during_load[i]` if hit `i` is within `PAGE_LOAD_S` of its referrer's last load
    activity.

    `last_load_hit` is scratch space, initially `NO_HIT`: for each page code, the last hit that
    showed the page to be loading. The other arrays are columns of `HitsByClient`.
    """
    client_start = 0
    for hit in range(len(is_client_start)):
        if is_client_start[hit]:
            client_start = hit
        previous = last_load_hit[referrer[hit]]
        is_during_load[hit] = (
            event_time[hit] - (event_time[previous] if previous >= client_start else MIN_WATERMARK)
            <= PAGE_LOAD_S
        )
        if kind[hit] == PAGE:
            last_load_hit[target[hit]] = hit
        if kind[hit] == ASSET or is_during_load[hit]:
            last_load_hit[referrer[hit]] = hit


def find_displayed_paths(hits: HitsByClient, previous: tuple[str, ...]) -> tuple[str, ...]:
    """Return the form targets and API-like paths that later appear as referrers, as only pages do,
    together with `previous`.
    """
    path, referrer = hits.target, hits.referrer
    is_call = (hits.kind == API) & (hits.status == HTTP_OK) & (hits.flags & NO_BODY == 0)
    is_call &= (path != referrer) & (hits.find_previous_match(hits.is_page, path, path) == NO_HIT)
    is_referred_by_call = (path != referrer) & (
        hits.find_previous_match(is_call, path, referrer) != NO_HIT
    )
    called = path[is_call & (hits.find_previous_match(is_call, path, path) == NO_HIT)]
    viewed = referrer[
        is_referred_by_call
        & (hits.find_previous_match(is_referred_by_call, referrer, referrer) == NO_HIT)
    ]
    is_displayed = hits.count_codes(viewed) >= np.maximum(2, hits.count_codes(called) / 4)
    return _merge_paths(
        hits.decode_strings(list_by_first_occurrence(called[is_displayed[called]])), previous
    )


def find_beacon_paths(hits: HitsByClient, previous: tuple[str, ...]) -> tuple[str, ...]:
    """Return the paths that a page requests once each time it is displayed, even from the cache.

    A request that repeats, or is made when the visitor interacts or leaves, can come from a
    background tab, so it is not a beacon. Paths in `previous` are retained unless `hits` refute
    them.
    """
    path, page = hits.target, hits.previous_page
    is_call = ~hits.is_page & (hits.kind <= API) & hits.is_from_page & (page != NO_HIT)
    is_during_load = hits.compute_elapsed_s(page) <= PAGE_LOAD_S
    last_call = hits.find_previous_match(is_call, path, path)
    is_repeat = last_call > page
    same_caller = np.where(is_repeat, hits.referrer[last_call], path[page]) == hits.referrer
    loaded = path[is_call & same_caller & is_during_load & ~is_repeat]
    load_counts = hits.count_codes(loaded)
    # A late call from another page means that the visitor went back to it through the cache.
    return_counts = hits.count_codes(path[is_call & ~same_caller & ~is_during_load])
    other_counts = hits.count_codes(path[is_call]) - load_counts - return_counts
    page_count = np.count_nonzero(hits.is_page & hits.is_from_page)
    is_beacon = (load_counts >= max(MIN_LOADS, page_count / 4)) & (return_counts >= MIN_RETURNS)
    is_beacon &= other_counts <= 0.1 * load_counts
    refuted = set(hits.decode_strings(np.flatnonzero(other_counts > 0.2 * load_counts)))
    detected = hits.decode_strings(rank_by_frequency(loaded[is_beacon[loaded]]))
    return _merge_paths(detected, [beacon for beacon in previous if beacon not in refuted])


def _merge_paths(detected: list[str], retained: Sequence[str]) -> tuple[str, ...]:
    """Return the first `MAX_PATHS` distinct paths of `detected` and then `retained`, sorted."""
    return tuple(sorted(list(dict.fromkeys([*detected, *retained]))[:MAX_PATHS]))
