"""The live stream of people's requests, from which errors, latency and deploys are detected.

It holds page requests, actions and API calls whatever their status, failed scripts and stylesheets,
and a sample of those that were downloaded. Images, fonts, redirects of pages, beacons and aborted
requests are left out. Strings are encoded as in `schemas.batches`.
"""

from enum import IntEnum

import numpy as np

from schemas.row_batch import SEGMENT_COLUMNS, RowBatch
from schemas.string_columns import CODE_DTYPE

MIN_ERROR_STATUS, MIN_SERVER_ERROR_STATUS = 400, 500


class RequestKind(IntEnum):
    """What a request asks for, whether or not it succeeded. No row has kind 0."""

    PAGE = 1
    ACTION = 2
    """A form post or a state-changing API call that a person triggered."""
    CALL = 3
    """Any other API call from one of the site's pages."""
    SCRIPT = 4
    """A first-party script or stylesheet."""


_PATH_COLUMNS = [
    ("path", CODE_DTYPE),
    ("route", CODE_DTYPE),  # without the method; equal to `path` until `RouteAssigner` runs
    ("linked_from", CODE_DTYPE),  # the referring page, if it is on the site and logged
]
_RESPONSE_COLUMNS = [
    ("status", "<u2"),
    ("method", "u1"),  # an `HttpMethod`
    ("kind", "u1"),  # a `RequestKind`
]

REQUEST_DTYPE = np.dtype(
    [
        ("event_time", "<i8"),
        ("retracted_at", "<i8"),  # if nonzero, the row retracts a request of a robot
        ("visitor", "<i8"),  # a keyed hash; no result may depend on its value
        *_PATH_COLUMNS,
        ("linked_from_route", CODE_DTYPE),
        *SEGMENT_COLUMNS,
        ("network_hash", "<i4"),
        ("response_time_ms", "<i4"),  # or `UNKNOWN_RESPONSE_TIME`
        *_RESPONSE_COLUMNS,
        ("has_referrer", "?"),  # on this site or on another; always true if none are logged
        ("has_loaded_assets", "?"),  # the visit has requested an asset, as browsers do
        ("visit_id", "<i8"),  # links it to the reports on its visit, or is 0
    ]
)
"""Page requests, actions and failed requests are retracted. Other calls and scripts are not."""

SESSION_REQUEST_DTYPE = np.dtype(
    [
        ("event_time", "<i8"),
        ("session_index", "<i4"),  # within its batch
        *_PATH_COLUMNS,
        *_RESPONSE_COLUMNS,
    ]
)
"""An action or a failed request of a closed session."""


class Requests(RowBatch):
    """A batch of requests. `data` holds rows of `REQUEST_DTYPE`."""

    DTYPE = REQUEST_DTYPE


def format_action(method: str, path: str) -> str:
    """Return the name of an action as a step, such as ``POST /cart/add``."""
    return f"{method} {path}"


def split_action(step: str) -> tuple[str, str]:
    """Return the method and the path of `step`. The method is empty if `step` is a page."""
    method, _, path = step.rpartition(" ")
    return method, path
