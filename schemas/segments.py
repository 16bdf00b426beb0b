"""The dimensions by which alerts and queries group visits. `Segment` is their only definition.

Row layouts, kernels, queries and alert diagnosis all derive from it. To add a dimension:

1. Append a field, with the default ``""``, to `Segment`.
2. Compute its value: in `stream.parsing.enrichment.user_agents` for a client dimension, or else in
   `stream.sessions.hit_classifier`.
3. Raise the versions of the changed layouts in `schemas.row_layouts`, and add a migration step.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Annotated, get_type_hints

import numpy as np
from msgspec import Struct

from schemas.arrays import RowArray, UInt32Array


@dataclass(frozen=True, kw_only=True)
class SegmentDimension:
    """How the pipeline treats one field of `Segment`."""

    is_client: bool = False
    """Whether the value comes from the user agent. Hits have a column for each such dimension.

    The others are *arrival* dimensions, whose values come from the first request of a session.
    """
    is_watched: bool = False
    """Whether the drift detector tracks link rates for each common value, and not only overall."""
    query_field: str | None = None
    """Its name in queries and templates, or None if they cannot use it."""
    diagnosis_penalty: float
    """What one value must add to the overall G statistic to be named as an alert's segment.

    A dimension with more values needs a higher penalty.
    """


class Segment(Struct, frozen=True, array_like=True, gc=False, forbid_unknown_fields=True):
    """The value of each dimension for one visit. Format 1 did not store those with a default."""

    device: Annotated[
        str,
        SegmentDimension(
            is_client=True, is_watched=True, query_field="device", diagnosis_penalty=5
        ),
    ]
    """iPhone, iPad, Android, Windows, Mac, Linux or other."""
    browser: Annotated[
        str,
        SegmentDimension(
            is_client=True, is_watched=True, query_field="browser", diagnosis_penalty=7
        ),
    ]
    """Chrome, Safari, Firefox, Edge, Opera, Samsung, IE or other."""
    source: Annotated[str, SegmentDimension(query_field="referrer", diagnosis_penalty=9)]
    """The visit's ``utm_source``, else the host that referred it, else ``direct``."""
    entry: Annotated[str, SegmentDimension(diagnosis_penalty=12)]
    """The first page."""
    browser_version: Annotated[
        str, SegmentDimension(is_client=True, is_watched=True, diagnosis_penalty=9)
    ] = ""
    """The browser and its major version, such as ``Safari 26``."""
    channel: Annotated[str, SegmentDimension(query_field="channel", diagnosis_penalty=7)] = ""
    """direct, search, paid, social, email, ai or referral."""
    campaign: Annotated[str, SegmentDimension(query_field="campaign", diagnosis_penalty=10)] = ""
    """The visit's ``utm_campaign``, or ""."""


DIMENSIONS: dict[str, SegmentDimension] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(Segment, include_extras=True).items()
}
"""The dimensions by name, in the order of the fields of `Segment` and of segment columns."""
DIMENSION_INDICES = {name: index for index, name in enumerate(DIMENSIONS)}
CLIENT_DIMENSIONS = tuple(name for name in DIMENSIONS if DIMENSIONS[name].is_client)
ARRIVAL_DIMENSIONS = tuple(name for name in DIMENSIONS if not DIMENSIONS[name].is_client)
WATCHED_DIMENSIONS = tuple(name for name in DIMENSIONS if DIMENSIONS[name].is_watched)

DIMENSION_BY_QUERY_FIELD = {
    dimension.query_field: name for name, dimension in DIMENSIONS.items() if dimension.query_field
}

UNKNOWN_CLIENT_VALUE = "other"
"""The value of a client dimension for a user agent that is absent or not recognized."""

ROUTING_DIMENSIONS = ("device", "browser")
"""The client dimensions whose values select a visit's Kafka partition on a site with visitor ids.

Changing them would separate open visits from their later hits during an upgrade.
"""


def format_routing_key(values: Iterable[str]) -> str:
    """Return the partitioning key for the `values` of `ROUTING_DIMENSIONS`."""
    return " ".join(values)


def view_segments(rows: RowArray) -> UInt32Array:
    """Return a view of the segment columns of `rows`, indexed by row and dimension."""
    segments: UInt32Array = rows.view(group_segment_columns(rows.dtype))["segment"]
    return segments


@cache
def group_segment_columns(dtype: np.dtype[np.void]) -> np.dtype[np.void]:
    """Return the layout of `dtype` with its adjacent segment columns as one sub-array, `segment`.

    Python code reads a dimension by name. Kernels take this view, and loop over the dimensions.
    """
    fields = dict(dtype.fields or {})
    code_dtype, offset = fields[next(iter(DIMENSIONS))][:2]
    columns = {name: field[:2] for name, field in fields.items() if name not in DIMENSIONS}
    columns["segment"] = np.dtype((code_dtype, len(DIMENSIONS))), offset
    formats, offsets = zip(*columns.values(), strict=True)
    return np.dtype(
        {"names": [*columns], "formats": formats, "offsets": offsets, "itemsize": dtype.itemsize}
    )
