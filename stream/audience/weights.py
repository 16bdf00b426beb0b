"""The weights of the robot model, as log-odds. A visit that scores above 0 is a robot's."""

from typing import NamedTuple

import numpy as np

from schemas.visit_reports import Evidence

PRIOR = -1.5
PRIOR_WARM_SHARE = 0.25
"""The share of people whose first page loads no asset, until the site shows its own."""
UNCERTAIN_MARGIN = 1.0
"""A visit that scores within this of 0 is reported as uncertain."""
MAX_COHORT_WEIGHT = 5.0
MAX_COHORT_WEIGHT_WITH_ASSETS = 2.0
"""For a visit that loaded many assets, or some and followed a link."""
MAX_BASE_RATE_WEIGHT = 1.0
"""Of the share of robots among all visits with the same kind of entry. It is too little alone."""
MAX_FLEET_WEIGHT = 6.5
KNOWN_CLIENT_WEIGHT = -4.5
"""Of a visit with no asset, from an address and user agent that mostly load them."""
SHARED_ADDRESS_WEIGHT = -30.0
"""Of a visit that mixes clients, if one is a browser. A robot among them must not remove all."""


class Weight(NamedTuple):
    """The contribution of one kind of evidence to a visit's score."""

    evidence: Evidence
    with_assets: float
    """The weight on a site where every person's first page loads an asset."""
    without_assets: float
    """The weight on a site that logs no assets. Other sites are interpolated."""
    neutral_rate: float = 0.0
    """If nonzero, the weight is calibrated: it is at most the logarithm of this rate divided by the
    rate of the evidence among the site's browsers, and 0 while the site has none.
    """
    reason: str = ""
    calibrator: Evidence | None = None
    """More frequent evidence whose rate is measured instead, if `evidence` is too rare for that."""


WEIGHTS = (
    Weight(Evidence.LOADED_ASSET, -3.0, -3.0),
    Weight(Evidence.LOADED_MANY_ASSETS, -3.0, -3.0),
    Weight(Evidence.FOLLOWED_LINK, -1.5, -3.0),
    Weight(Evidence.REVALIDATED, -1.5, -1.5),
    Weight(Evidence.MACHINE_SPEED, 14.0, 14.0, reason="a hundred pages at machine speed"),
    Weight(Evidence.PROBED, 7.0, 7.0, reason="probed for weak spots"),
    Weight(Evidence.ONLY_PROBED_LOGINS, 3.5, 3.5, reason="probed for weak spots"),
    Weight(Evidence.MANY_PAGES, 7.0, 7.0, reason="hundreds of pages without a pause"),
    Weight(Evidence.READ_ROBOTS_TXT, 5.0, 6.0, reason="read robots.txt"),
    Weight(Evidence.REPEATING_URL, 5.0, 5.0, reason="followed URLs that grow without end"),
    Weight(Evidence.SELF_REFERRED_REDIRECT, 6.5, 5.0, reason="a referrer that no browser sends"),
    Weight(Evidence.IMPLAUSIBLE_USER_AGENT, 5.0, 4.0, 0.5, "a user agent that no browser sends"),
    Weight(Evidence.SELF_REQUEST, 4.0, 3.0, 0.1, "the server calling itself"),
    Weight(Evidence.NO_REFERRERS, 4.0, 3.0, 0.2, "no assets, and no referrers"),
    Weight(Evidence.TOO_FAST, 4.0, 5.0, 0.1, "no assets, and too fast to read"),
    Weight(Evidence.INSTANT_FORM, 4.0, 2.5, 0.1, "sent a form without time to fill it in"),
    Weight(Evidence.HTTP_1_0, 4.0, 2.0, 0.3, "no assets, and HTTP/1.0"),
    Weight(Evidence.PAGES_WITHOUT_ASSETS, 3.4, 0.0, 0.5,
           "no assets, where even a full cache loads some", Evidence.PAGE_WITHOUT_ASSETS),
    Weight(Evidence.DENIED, 3.5, 1.0, 0.1, "no assets, and was refused access"),
    Weight(Evidence.ONLY_LOGINS, 3.5, 1.0, 0.2, "no assets, and only login pages"),
    Weight(Evidence.MANY_ERRORS, 3.0, 2.0, 0.1, "requested many pages that do not exist"),
    Weight(Evidence.ADDRESS_REFERRER, 3.0, 2.0, 0.1, "an address as referrer"),
    Weight(Evidence.HTTP_1, 2.5, 1.0, 0.8, "no assets, and HTTP/1.1 where browsers use HTTP/2"),
    Weight(Evidence.OBSOLETE_BROWSER, 2.8, 1.0, 0.6, "no assets, and a long-obsolete browser"),
    Weight(Evidence.SELF_REFERRER, 2.0, 1.0, 0.1, "no assets, and its own URL as referrer"),
    Weight(Evidence.UNLINKED_PAGES, 1.3, 0.7, 0.2, "no assets, and no referrers"),
    Weight(Evidence.SCRIPT_ENTRY, 3.0, 2.0, 0.1, "probed for weak spots"),
    Weight(Evidence.OUTDATED_BROWSER, 1.2, 0.4, 0.6, "no assets, and an outdated browser"),
    Weight(Evidence.FEW_ASSETS, 1.5, 0.0, 0.6, "loaded only one or two assets"),
)  # fmt: skip

COHORT_REASONS = (
    "no assets, like the others from its network",
    "no assets, from an address that keeps returning",
    "no assets, from an address that keeps returning",
    "no assets, like all the others with its agent",
    "no assets, like all the others with its agent",
    "no assets, in a swarm with random agents",
    "in a network of obsolete browsers",
)
"""By kind of cohort, from `NETWORK` to `OBSOLETE_NETWORK`."""
REASONS = (*COHORT_REASONS, *(weight.reason for weight in WEIGHTS))

WEIGHT_ROWS = np.array(
    [
        (evidence.bit_length() - 1, (calibrator or evidence).bit_length() - 1, *values)
        for evidence, *values, _, calibrator in WEIGHTS
    ],
    [("bit", "i8"), ("calibrator_bit", "i8"), *((name, "f8") for name in Weight._fields[1:4])],
)
DISQUALIFYING_EVIDENCE = int(Evidence.IMPLAUSIBLE_USER_AGENT) | sum(
    int(weight.evidence)
    for weight in WEIGHTS
    if weight.with_assets > 0
    and not weight.neutral_rate
    and weight.evidence != Evidence.ONLY_PROBED_LOGINS
)
"""A visit with any of these is no example of a browser, even if it loads assets."""
