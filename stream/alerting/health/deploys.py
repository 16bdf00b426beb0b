"""Detects deploys: several visitors download a new version of a known script or stylesheet."""

from collections.abc import Iterator
from math import log

import numpy as np
from msgspec import Struct

from schemas.alerts import Deploy
from schemas.batches import Slides
from schemas.requests import RequestKind
from schemas.settings.pipeline import Settings
from schemas.times import MINUTE
from stream.alerting.phrases import format_onset
from stream.core.cache import MemoCache
from stream.core.stage import Stage
from stream.core.state import Table, ValueState
from stream.parsing.enrichment.asset_versions import VERSION_PLACEHOLDER, split_version

MAX_ASSETS, MAX_VERSIONS = 300, 60
MIN_VISITORS = 3
MIN_EVIDENCE = 6.0
"""The negative log probability that an old version's first downloads would all be this late."""
MIN_DEPLOY_INTERVAL_S = 20 * MINUTE
"""New versions within this time of each other belong to one deploy."""


class _Version(Struct, array_like=True, forbid_unknown_fields=True):
    first_time: int
    last_time: int
    earlier_count: int
    """The downloads of its asset before `first_time`."""
    previous_time: int
    """The time of the latest of those."""
    visitors: list[int]
    """Up to `MIN_VISITORS`."""


class _Asset(Struct, array_like=True, forbid_unknown_fields=True):
    download_count: int = 0
    last_time: int = 0
    versions: dict[str, _Version] = {}


class DeployDetector:
    """Tracks the versions of each asset, by its path without the version."""

    def __init__(self, stage: Stage, settings: Settings) -> None:
        self._settings = settings
        self._assets: Table[str, _Asset] = stage.declare_table("assets", _Asset)
        self._last_change: ValueState[int] = stage.declare_value("last_asset_change", 0)
        self._names = MemoCache(split_version)

    def process_slides(self, slides: Slides) -> Iterator[Deploy]:
        """Yield the deploys that the complete `slides` confirm."""
        offsets = slides.request_offsets[: slides.complete_count + 1]
        rows, dictionary = slides.requests.rows[: offsets[-1]], slides.requests.dictionary
        indices = np.flatnonzero((rows["kind"] == RequestKind.SCRIPT) & (rows["retracted_at"] == 0))
        is_versioned = np.zeros(len(dictionary), np.bool_)
        for code in np.unique(rows["path"][indices]).tolist():
            is_versioned[code] = self._names[dictionary[code]][1]
        indices = indices[is_versioned[rows["path"][indices]]]
        slide_indices = np.searchsorted(offsets, indices, "right") - 1
        groups = slide_indices * len(dictionary) + rows["path"][indices]
        order = np.lexsort((rows["event_time"][indices], groups))
        rows, groups = rows[["event_time", "visitor"]][indices[order]], groups[order]
        keys, starts, counts = np.unique(groups, return_index=True, return_counts=True)
        times = rows["event_time"]
        summaries = sorted(
            (key // len(dictionary), first, dictionary[key % len(dictionary)], last, start, count)
            for key, first, last, start, count in zip(
                keys.tolist(),
                times[starts].tolist(),
                times[starts + counts - 1].tolist(),
                starts.tolist(),
                counts.tolist(),
                strict=True,
            )
        )
        for slide_index, first_time, path, last_time, start, count in summaries:
            asset, version = self._record_downloads(path, first_time, last_time, count)
            if len(version.visitors) < MIN_VISITORS:
                visitors = {*version.visitors, *rows["visitor"][start : start + count].tolist()}
                version.visitors = sorted(visitors)[:MIN_VISITORS]
                if len(visitors) >= MIN_VISITORS and self._confirm_deploy(asset, version):
                    yield self._build_deploy(path, version, slides.start_times[slide_index])

    def _record_downloads(
        self, path: str, first_time: int, last_time: int, count: int
    ) -> tuple[_Asset, _Version]:
        """Record `count` downloads of `path` in one slide. Return its asset and its version."""
        assets, name = self._assets, self._names[path][0]
        if name not in assets and len(assets) >= MAX_ASSETS:
            assets.remove(min(assets, key=lambda name: (assets[name].last_time, name)))
        asset = assets.put(name, assets.get(name) or _Asset())
        if path not in (versions := asset.versions):
            if len(versions) >= MAX_VERSIONS:
                del versions[min(versions, key=lambda path: (versions[path].last_time, path))]
            versions[path] = _Version(first_time, 0, asset.download_count, asset.last_time, [])
        versions[path].last_time = last_time
        asset.download_count += count
        asset.last_time = max(asset.last_time, last_time)
        return asset, versions[path]

    def _confirm_deploy(self, asset: _Asset, version: _Version) -> bool:
        """Return whether `version`, which has just reached `MIN_VISITORS`, shows a new deploy."""
        recent_count = asset.download_count - version.earlier_count
        if MIN_VISITORS * log(asset.download_count / recent_count) < MIN_EVIDENCE:
            return False
        # An asset that nobody has loaded since the last deploy may have changed with that.
        is_new = version.previous_time > self._last_change.value and (
            version.first_time > self._last_change.value + MIN_DEPLOY_INTERVAL_S
        )
        if version.previous_time > self._last_change.value:
            self._last_change.set(max(version.first_time, self._last_change.value))
        return is_new

    def _build_deploy(self, path: str, version: _Version, slide_start: int) -> Deploy:
        settings = self._settings
        event_time = slide_start + settings.slide_s + settings.lateness_s
        file_name = self._names[path][0].rpartition("/")[2]
        for separator in "._-":
            file_name = file_name.replace(separator + VERSION_PLACEHOLDER, "")
        subject = "script or stylesheet" if VERSION_PLACEHOLDER in file_name else file_name
        since = format_onset(version.first_time, event_time, settings.timezone)
        text = f"A new {subject} was first served at {since}."
        return Deploy(at=event_time, onset=version.first_time, text=text)
