"""Applies a site's `DisplayModel` to hits, for the kernels of `stream.sessions.displays`."""

from zlib import crc32

import numpy as np

from schemas.arrays import RowArray
from schemas.display_model import DisplayModel, ViewLikelihood
from schemas.strings import StringTable
from stream.jit.decorators import jit_no_alloc
from stream.jit.records import KernelRow
from stream.profiling.displays import get_section, remove_trailing_slash
from stream.profiling.serving import get_path_shape
from stream.sessions.dtypes import NONE, PAGE
from stream.sessions.view_events import PAGE_FETCH, PREFETCH

HOME_KEY = crc32(b"/")
_DATA_EXTENSIONS = (".json", ".xml")
_UNKNOWN_LIKELIHOOD = -1
_UNLIKELY, _LIKELY_IF_LAST = int(ViewLikelihood.UNLIKELY), int(ViewLikelihood.LIKELY_IF_LAST)
_ATTRIBUTES_DTYPE = np.dtype(
    [
        ("key", "u4"),
        ("poll_interval_s", "i4"),
        ("likelihood", "i1"),
        ("is_origin_only", "?"),
        ("is_data", "?"),
    ],
    align=True,
)


class DisplayClassifier:
    """Holds the attributes of each path, by its code in `strings`."""

    def __init__(self, model: DisplayModel, strings: StringTable[str]) -> None:
        self._model, self._strings = model, strings
        self._attributes = np.zeros(len(strings), _ATTRIBUTES_DTYPE)

    def classify_paths(self, paths: list[str]) -> None:
        """Set the attributes of `paths`, which must precede their use in `annotate_hits`."""
        model, codes = self._model, self._strings.encode_strings(paths)
        self._grow_attributes()
        attributes, variants = self._attributes, list(map(remove_trailing_slash, paths))
        attributes["key"][codes] = [crc32(path.encode(errors="replace")) for path in variants]
        attributes["is_data"][codes] = [path.endswith(_DATA_EXTENSIONS) for path in paths]
        attributes["likelihood"][codes] = _UNKNOWN_LIKELIHOOD
        if model.view_likelihoods:
            attributes["likelihood"][codes] = [
                model.view_likelihoods.get(get_section(path), _UNKNOWN_LIKELIHOOD) for path in paths
            ]
        if model.poll_intervals_s:
            attributes["poll_interval_s"][codes] = [
                model.poll_intervals_s.get(get_path_shape(path), 0) for path in paths
            ]
        if shapes := frozenset(model.origin_only_shapes):
            attributes["is_origin_only"][codes] = [get_path_shape(p) in shapes for p in variants]

    def annotate_hits(self, hit_infos: RowArray, events: RowArray) -> None:
        """Fill the columns of `hit_infos` and `events` that derive from the attributes."""
        self._grow_attributes()  # The paths of failed requests are interned after `classify_paths`.
        _annotate_hits(self._attributes, hit_infos, events)

    def _grow_attributes(self) -> None:
        """Give every code in `strings` a row."""
        if len(self._strings) > len(self._attributes):
            padding = np.zeros(len(self._strings), _ATTRIBUTES_DTYPE)
            self._attributes = np.concatenate([self._attributes, padding])


@jit_no_alloc
def _annotate_hits(attributes: RowArray, hit_infos: RowArray, events: RowArray) -> None:
    for index in range(len(events)):
        hit_info: KernelRow = hit_infos[index]
        hit: KernelRow = events[index]
        target: KernelRow = attributes[hit.page]
        is_page = hit_info.request_type == PAGE
        referrer: KernelRow = attributes[max(hit.referrer, NONE)]
        is_hidden = hit_info.flags & (PREFETCH | PAGE_FETCH) == PREFETCH
        hit_info.referrer_key = referrer.key
        hit_info.names_page = hit.referrer > NONE and not (referrer.is_data or is_hidden)
        hit_info.poll_interval_s = 0 if is_page else target.poll_interval_s
        hit.page_key, hit.sends_origin = target.key, target.is_origin_only
        if target.likelihood != _UNKNOWN_LIKELIHOOD:
            hit.view_likelihood = target.likelihood
        else:
            hit.view_likelihood = _LIKELY_IF_LAST if is_page else _UNLIKELY
