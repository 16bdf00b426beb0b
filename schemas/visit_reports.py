"""What a sessionizer has observed about each visit, for the stage that classifies visits."""

from collections.abc import Sequence
from enum import IntFlag, auto
from typing import Self

import numpy as np
from msgspec import Struct

from schemas.arrays import Int64Array, RowArray
from schemas.hits import LineOutcome


class Evidence(IntFlag):
    """Observations about one visit. The values are stored, so add new members last."""

    HAS_HIT = auto()
    HAS_PAGE = auto()
    PROXY_ADDRESS = auto()
    SHARED_ADDRESS = auto()
    """The address is a proxy's and there is no visitor id, so the visit may mix clients."""
    PRIVATE_ADDRESS = auto()
    EXTERNAL_ENTRY = auto()
    """The first page has a referrer on another site."""
    INTERNAL_ENTRY = auto()
    HOME_ENTRY = auto()

    LOADED_ASSET = auto()
    """A page of the visit requested an asset or called an API, so a browser rendered it."""
    LOADED_MANY_ASSETS = auto()
    FOLLOWED_LINK = auto()
    """A link was followed after enough time to read."""
    WARM_ENTRY = auto()
    """The first link was followed before any asset was loaded."""
    REVALIDATED = auto()
    SENT_REFERRER = auto()
    USED_ADMIN_AREA = auto()
    PAGE_WITHOUT_ASSETS = auto()
    """Some page loaded no asset before the next."""

    READ_ROBOTS_TXT = auto()
    PROBED = auto()
    ONLY_PROBED_LOGINS = auto()
    IMPLAUSIBLE_USER_AGENT = auto()
    MACHINE_SPEED = auto()
    MANY_PAGES = auto()
    REPEATING_URL = auto()
    SELF_REQUEST = auto()
    NO_REFERRERS = auto()
    TOO_FAST = auto()
    PAGES_WITHOUT_ASSETS = auto()
    MANY_ERRORS = auto()
    DENIED = auto()
    ONLY_LOGINS = auto()
    INSTANT_FORM = auto()
    HTTP_1_0 = auto()
    HTTP_1 = auto()
    OBSOLETE_BROWSER = auto()
    ADDRESS_REFERRER = auto()
    SELF_REFERRER = auto()
    SELF_REFERRED_REDIRECT = auto()
    OUTDATED_BROWSER = auto()
    FEW_ASSETS = auto()
    SCRIPT_ENTRY = auto()
    """The first page is a server-side script such as ``/shell.php``, without a referrer."""
    UNLINKED_PAGES = auto()
    """Several pages were requested, and nothing with a referrer."""


ROBOT_EVIDENCE = -int(Evidence.READ_ROBOTS_TXT)
"""A mask of `READ_ROBOTS_TXT` and all later members."""

VISIT_REPORT_DTYPE = np.dtype(
    [
        ("event_time", "<i8"),
        ("sequence_number", "<i8"),  # that of the visit's first hit; breaks ties in time
        ("visit_id", "<i8"),
        ("evidence", "<i8"),  # `Evidence` bits
        ("address_hash", "<u4"),
        ("network_hash", "<u4"),
        ("user_agent_hash", "<u4"),
        ("report_number", "<i4"),  # from 1 within a visit; the highest supersedes the others
        ("line_counts", "<i4", LineOutcome.ERROR + 1),  # by request type
        ("is_final", "?"),  # the visit closed at `event_time`
    ]
)
"""A visit is reported when it opens, whenever its evidence changes, and when it closes."""


class VisitReports(Struct, array_like=True, forbid_unknown_fields=True):
    """A batch of reports. `data` holds rows of `VISIT_REPORT_DTYPE`."""

    data: bytes = b""

    @property
    def rows(self) -> RowArray:
        return np.frombuffer(self.data, VISIT_REPORT_DTYPE)

    def __getitem__(self, indices: Int64Array) -> Self:
        return type(self)(self.rows.take(indices).tobytes())

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        return cls(b"".join([batch.data for batch in batches]))
