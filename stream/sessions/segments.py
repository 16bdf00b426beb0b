"""Kernels that carry the `segment` sub-array from hits through visits to clicks.

It holds a code for each dimension of `schemas.segments`. A visit takes its client dimensions from
the hit that opens it, and its arrival dimensions from its first page request. An event in a visit
is only guaranteed to have arrival dimensions: a request has those that a session would have if it
started there (apart from `entry`, which is its page), and a click has its visit's at that time.
"""

from schemas.segments import ARRIVAL_DIMENSIONS, CLIENT_DIMENSIONS, DIMENSION_INDICES
from stream.jit.decorators import jit_inline
from stream.jit.records import KernelRow

SOURCE, ENTRY = DIMENSION_INDICES["source"], DIMENSION_INDICES["entry"]
CHANNEL, CAMPAIGN = DIMENSION_INDICES["channel"], DIMENSION_INDICES["campaign"]
CLIENT_INDICES = tuple(DIMENSION_INDICES[name] for name in CLIENT_DIMENSIONS)
ARRIVAL_INDICES = tuple(DIMENSION_INDICES[name] for name in ARRIVAL_DIMENSIONS)


@jit_inline
def copy_client_dimensions(target: KernelRow, source: KernelRow) -> None:
    for index in CLIENT_INDICES:
        target.segment[index] = source.segment[index]


@jit_inline
def copy_arrival_dimensions(target: KernelRow, source: KernelRow) -> None:
    for index in ARRIVAL_INDICES:
        target.segment[index] = source.segment[index]


@jit_inline
def set_arrival(visit: KernelRow, request: KernelRow) -> None:
    """Set the arrival dimensions of `visit` from `request`, its first page request.

    Those of an earlier redirect are kept, because a redirect often drops the campaign tags.
    """
    if visit.segment[ENTRY] or not visit.segment[CHANNEL]:
        copy_arrival_dimensions(visit, request)
    visit.segment[ENTRY] = request.page
