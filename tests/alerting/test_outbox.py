import pytest
from msgspec.structs import replace

from schemas.alerts import Alert
from schemas.times import DAY
from stream.alerting.outbox import Outbox
from tests.alerting.shop import MONDAY


@pytest.mark.parametrize(
    ("after_backlog", "expected_states"), [(False, ["firing", "resolved"]), (True, [])]
)
def test_incident_age_is_measured_by_the_wall_clock_only_after_a_backlog(
    after_backlog, expected_states
):
    outbox = Outbox(["webhook"])
    firing = Alert(
        id="pipeline-1",
        state="firing",
        kind="pipeline",
        at=MONDAY,
        pages=(),
        parameter="visits",
        baseline=100,
        observed=0,
        segment=None,
        text="No page views.",
    )
    outbox.add("shop.example", [firing, replace(firing, state="resolved")])
    assert not outbox.get_pending("webhook")

    assert outbox.release_held(MONDAY, MONDAY + DAY, after_backlog=after_backlog)
    assert [entry.alert.state for _, entry in outbox.get_pending("webhook")] == expected_states
