"""The kernel that assembles hit rows from the cached results for each group of fields."""

import numpy as np

from schemas.arrays import Int32Array, Int64Array, RowArray
from schemas.hits import HitFlag, HttpMethod, LineOutcome
from stream.jit.decorators import jit_inline, jit_no_alloc
from stream.parsing.enrichment.request_kinds import API, NO_CONTENT, NOT_MODIFIED, PAGE, PAGE_PATH
from stream.parsing.enrichment.user_agents import UserAgent

REDIRECT, ERROR = int(LineOutcome.REDIRECT), int(LineOutcome.ERROR)
POST, NO_BODY = int(HitFlag.POST), int(HitFlag.NO_BODY)
PAGE_FETCH, GET = int(HitFlag.PAGE_FETCH), int(HttpMethod.GET)


def _define_dtype(**fields: str) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


# The cached result for each group of fields. Strings are codes of a `CachedStrings`, or for the
# columns named `raw_*`, of a table of bytes. A string column of a hit is copied from the column of
# the same name here. `header_kind` is the request kind that headers indicate, or `PAGE`.
AGENT_DTYPE = _define_dtype(
    **dict.fromkeys(UserAgent._fields, "i4"), user_agent_hash="u4", raw_agent="i4", flags="i2"
)
EXTRA_DTYPE = _define_dtype(
    identity_hash="i8", raw_forwarded="i4", raw_host="i4", header_kind="i1", flags="i2"
)
CLIENT_DTYPE = _define_dtype(
    client_hash="i8", address_hash="u4", network_hash="u4", forwarded_client_hash="i8",
    forwarded_address_hash="u4", forwarded_network_hash="u4", host="i4", flags="i2",
    is_forwarded="?",
)  # fmt: skip
REQUEST_ATTRIBUTES_DTYPE = _define_dtype(method="u1", flags="i2", header_kind="i1")
TARGET_DTYPE = _define_dtype(
    identity_hash="i8", host="i4", target="i4", kind="i1", flags="i2", has_rule_kind="?",
    is_excluded="?", tags="i4",
)  # fmt: skip
REFERRER_DTYPE = _define_dtype(referrer_host="i4", referrer_page="i4", is_stylesheet="?")


@jit_inline
def _classify_response(request_kind: int, flags: int, status: int) -> int:
    """Return the outcome of a request, given its path's `request_kind`, `flags` and `status`."""
    if status >= 400 or status < 100:
        return ERROR
    if status >= 300 and status != NOT_MODIFIED:
        return REDIRECT
    return API if flags & (POST | NO_BODY) or status < 200 or status == NO_CONTENT else request_kind


@jit_no_alloc
def assemble_hits(
    lines: Int64Array,
    event_times: Int64Array,
    statuses: Int64Array,
    response_times_ms: Int32Array,
    sequence_numbers: Int64Array,
    agents: RowArray,
    extras: RowArray,
    clients: RowArray,
    attributes: RowArray,
    targets: RowArray,
    hits: RowArray,
) -> None:
    """Write the numeric columns of one row of `hits` for each of `lines`.

    `event_times`, `statuses` and `response_times_ms` are indexed by the values of `lines`. The
    other arrays are parallel to `lines`, and those from `agents` to `targets` have the dtypes
    above.
    """
    for row in range(len(lines)):
        hit, line, target, client = hits[row], lines[row], targets[row], clients[row]
        request_kind = target["kind"] + 0
        header_flags = attributes[row]["flags"] | extras[row]["flags"]
        flags = (
            target["flags"] | header_flags & ~PAGE_FETCH | client["flags"] | agents[row]["flags"]
        )
        # Headers take precedence over a path that merely resembles a page.
        header_kind = attributes[row]["header_kind"] | extras[row]["header_kind"]
        if header_kind != PAGE and request_kind == PAGE and not target["has_rule_kind"]:
            request_kind = header_kind + 0
            flags = flags & ~PAGE_PATH | (NO_BODY | header_flags if header_kind == API else 0)
        if attributes[row]["method"] != GET:
            flags &= ~PAGE_FETCH
        hit["event_time"], hit["sequence_number"] = event_times[line], sequence_numbers[row]
        hit["status"], hit["flags"] = statuses[line], flags
        hit["kind"] = _classify_response(request_kind, flags, statuses[line])
        hit["client_hash"], hit["address_hash"] = client["client_hash"], client["address_hash"]
        hit["network_hash"], hit["method"] = client["network_hash"], attributes[row]["method"]
        hit["response_time_ms"] = response_times_ms[line]
        hit["forwarded_client_hash"] = client["forwarded_client_hash"]
        hit["forwarded_address_hash"] = client["forwarded_address_hash"]
        hit["forwarded_network_hash"] = client["forwarded_network_hash"]
        hit["user_agent_hash"] = agents[row]["user_agent_hash"]
        hit["identity_hash"] = extras[row]["identity_hash"] or target["identity_hash"]
