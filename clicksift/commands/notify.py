"""``clicksift notify``."""

import time
lazy import asyncio

import click
lazy from msgspec import structs

from schemas.errors import UserError
lazy from agents.notify.receivers import Receiver, load_receivers
lazy from agents.notify.transports import DeliveryError
lazy from schemas.alerts import Alert

TEST_SITE = "test.invalid"


@click.command()
def notify() -> None:
    """Send a test alert, and then its resolution, to each receiver.

    Receivers are set by the variables CLICKSIFT_WEBHOOK_URL, CLICKSIFT_SLACK_URL,
    CLICKSIFT_ALERTMANAGER_URL and CLICKSIFT_APPRISE_URL.
    """
    if not (receivers := load_receivers()):
        raise UserError("no receiver is set; see `clicksift notify --help` for the variables")
    failed_names = []
    for receiver in receivers:
        try:
            asyncio.run(_send_test_alerts(receiver))
            click.echo(f"{receiver.name}: sent. It gets alerts from {receiver.min_severity} up.")
        except DeliveryError as error:
            click.echo(f"{receiver.name}: failed: {error}")
            failed_names.append(receiver.name)
    if failed_names:
        raise UserError(f"the test alert did not reach {', '.join(failed_names)}")


async def _send_test_alerts(receiver: Receiver) -> None:
    now = int(time.time())
    firing = Alert(
        id=f"test-{now}",
        state="firing",
        kind="pipeline",
        at=now,
        pages=(),
        parameter="test",
        baseline=0,
        observed=0,
        segment=None,
        text="This is a test of Clicksift's alerts.",
        severity=receiver.min_severity,
    )
    for alert in (firing, structs.replace(firing, state="resolved", text="The test is over.")):
        await receiver.send_alert(TEST_SITE, alert, now)
