"""Suppresses the apparent fall of an action that the site's profile has found to be automatic."""

import numpy as np

from schemas.alerts import Anomaly
from schemas.batches import Slides
from schemas.hits import HttpMethod
from schemas.requests import RequestKind, format_action
from schemas.settings.pipeline import Settings
from schemas.times import DAY
from stream.core.stage import Stage
from stream.core.state import Table

MAX_ROUTES = 1_000


class ReclassifiedActions:
    """Records when each route's posts were first classified as calls instead of actions."""

    def __init__(self, stage: Stage, settings: Settings) -> None:
        self._delay_s = settings.lateness_s
        self._first_times: Table[str, int] = stage.declare_table("automatic_posts", int)

    def remove_anomalies(self, slides: Slides, anomalies: list[Anomaly]) -> list[Anomaly]:
        """Return the `anomalies` of `slides` that no reclassification explains."""
        self._record_calls(slides)
        return [anomaly for anomaly in anomalies if not self._explains_anomaly(anomaly)]

    def _record_calls(self, slides: Slides) -> None:
        rows, dictionary = slides.requests.rows, slides.requests.dictionary
        is_post = (rows["kind"] == RequestKind.CALL) & (rows["method"] == HttpMethod.POST)
        indices = np.flatnonzero(is_post)
        codes, first_indices = np.unique(rows["route"][indices], return_index=True)
        slide_indices = np.searchsorted(slides.request_offsets, indices[first_indices], "right") - 1
        routes = map(dictionary.__getitem__, codes.tolist())
        for index, route in sorted(zip(slide_indices.tolist(), routes, strict=True)):
            action = format_action(HttpMethod.POST.name, route)
            if action not in self._first_times and len(self._first_times) < MAX_ROUTES:
                self._first_times.put(action, slides.start_times[index])

    def _explains_anomaly(self, anomaly: Anomaly) -> bool:
        alert = anomaly.alert
        return alert.state == "firing" and any(
            alert.onset - DAY <= self._first_times[page] < alert.at - self._delay_s
            for page in alert.pages
            if page in self._first_times
        )
