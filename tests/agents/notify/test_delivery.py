import asyncio
import json
import os
import sys
import threading
from email import message_from_bytes, policy
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
import requests
from aiosmtpd.controller import Controller
from msgspec import structs

from agents.notify.messages import LEASE_S, RESEND_INTERVAL_S
from agents.notify.receivers import load_receivers
from agents.notify.sender import AlertSender
from clicksift.simulator import START, LostClicks
from schemas.alerts import Alert
from schemas.errors import UserError
from schemas.times import DAY, HOUR, MINUTE, format_rfc3339
from stream.alerting.outbox import Outbox
from tests.support.commands import run_clicksift
from tests.support.ports import reserve_port
from tests.support.servers import http_get, require_program, run_process, wait_until
from tests.support.state_store import InMemoryStateStore
from tests.support.traffic import START_TIME, simulate_log

FAULT = (LostClicks("/cart", "/checkout", 0.95, start=START + 14 * HOUR, end=START + 17 * HOUR),)


class WebhookServer(HTTPServer):
    status, retry_after = 200, None

    def __init__(self):
        self.bodies, self.request_count = [], 0
        super().__init__(("127.0.0.1", 0), WebhookHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/T0P-SECRET"


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        webhook, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        webhook.request_count += 1
        if webhook.status == 200:
            webhook.bodies.append(json.loads(body))
        self.send_response(webhook.status)
        if webhook.retry_after:
            self.send_header("Retry-After", webhook.retry_after)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def webhook():
    with WebhookServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def make_alert(name, state="firing", event_time=START_TIME, text="Clicks fell"):
    fields = {"pages": ("/a",), "parameter": "support", "baseline": 0.6, "observed": 0.2}
    return Alert(
        id=name, state=state, kind="drift", at=event_time, segment=None, text=text, **fields
    )


class DeliveryHarness:
    """An outbox and a sender for one receiver, with a fake clock."""

    def __init__(self, monkeypatch, name, url):
        monkeypatch.setenv(f"CLICKSIFT_{name.upper()}_URL", url)
        self.now, self.outbox = START_TIME, Outbox([name])
        self._create_sender()

    def _create_sender(self):
        (receiver,) = load_receivers()
        self.sender = AlertSender(receiver, self.outbox, clock=lambda: self.now)

    def restart_sender(self):
        self.outbox = InMemoryStateStore().restart_stage(
            self.outbox, Outbox([self.sender.receiver.name])
        )
        self._create_sender()

    def deliver_alerts(self, *alerts, seconds=1):
        self.outbox.add("shop.example", alerts)
        self.outbox.release_held(self.now, self.now, after_backlog=False)

        async def send_every_second():
            for _ in range(seconds):
                await self.sender.send_pending()
                self.now += 1

        asyncio.run(send_every_second())


def test_a_receiver_that_is_down_for_ten_minutes_gets_every_alert_in_order(
    webhook, monkeypatch, caplog
):
    delivery, webhook.status = DeliveryHarness(monkeypatch, "webhook", webhook.url), 503
    delivery.deliver_alerts(make_alert("a"), seconds=5 * MINUTE)
    delivery.restart_sender()
    delivery.deliver_alerts(make_alert("b"), make_alert("a", "resolved"), seconds=5 * MINUTE)
    assert 10 < webhook.request_count < 25
    webhook.status = 200
    delivery.deliver_alerts(seconds=2 * MINUTE)
    assert [(body["id"], body["state"]) for body in webhook.bodies] == [
        ("a", "firing"),
        ("b", "firing"),
        ("a", "resolved"),
    ]
    assert webhook.bodies[0]["at"] == format_rfc3339(START_TIME)
    assert "HTTP 503" in caplog.text
    assert "SECRET" not in caplog.text


@pytest.mark.parametrize("retry_after", ["300", formatdate(START_TIME + 300, usegmt=True)])
def test_retry_after_is_obeyed_and_a_rejected_message_blocks_no_other(
    webhook, monkeypatch, retry_after
):
    delivery = DeliveryHarness(monkeypatch, "slack", webhook.url)
    webhook.status = 429
    webhook.retry_after = retry_after
    delivery.deliver_alerts(make_alert("a"), seconds=299)
    assert webhook.request_count == 1
    webhook.status = 400
    delivery.deliver_alerts(seconds=5)
    webhook.status = 200
    delivery.deliver_alerts(make_alert("b", text="second"))
    assert [body["text"] for body in webhook.bodies] == ["[FIRING] shop.example: second"]


def test_page_name_cannot_inject_a_slack_mention(webhook, monkeypatch):
    DeliveryHarness(monkeypatch, "slack", webhook.url).deliver_alerts(
        make_alert("a", text="/<!channel>&*x*")
    )
    (body,) = webhook.bodies
    assert "<" not in json.dumps(body)
    assert body["blocks"][0]["text"]["type"] == "plain_text"


def test_firing_alert_is_resent_to_alertmanager(webhook, monkeypatch):
    delivery = DeliveryHarness(monkeypatch, "alertmanager", webhook.url)
    delivery.deliver_alerts(
        make_alert("a", event_time=START_TIME + DAY), seconds=3 * RESEND_INTERVAL_S + 1
    )
    assert webhook.bodies[-1][0]["endsAt"] == format_rfc3339(
        START_TIME + 3 * RESEND_INTERVAL_S + LEASE_S
    )
    assert webhook.bodies[0][0]["startsAt"] < format_rfc3339(START_TIME)
    delivery.deliver_alerts(make_alert("a", "resolved"))
    sent_count = len(webhook.bodies)
    delivery.deliver_alerts(seconds=3 * RESEND_INTERVAL_S)
    assert len(webhook.bodies) == sent_count


def test_stale_incident_is_sent_only_if_its_firing_alert_was_sent(webhook, monkeypatch):
    delivery = DeliveryHarness(monkeypatch, "webhook", webhook.url)
    delivery.deliver_alerts(make_alert("announced"))
    delivery.now += DAY
    delivery.deliver_alerts(
        make_alert("old"),
        make_alert("old", "resolved"),
        make_alert("announced", "resolved"),
        make_alert("open"),
    )
    assert [body["id"] for body in webhook.bodies] == ["announced", "announced", "open"]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("", ["warning", "critical"]),
        ("Critical", ["critical"]),
        ("info", ["info", "warning", "critical"]),
    ],
)
def test_a_receiver_gets_alerts_from_its_least_severity_up(webhook, monkeypatch, setting, expected):
    monkeypatch.setenv("CLICKSIFT_ALERTMANAGER_SEVERITY", setting)
    alerts = [
        structs.replace(make_alert(severity, "resolved"), severity=severity)
        for severity in ("info", "warning", "critical")
    ]
    DeliveryHarness(monkeypatch, "alertmanager", webhook.url).deliver_alerts(*alerts)
    assert [alert["labels"]["severity"] for (alert,) in webhook.bodies] == expected


def test_an_smtp_server_that_was_down_gets_the_firing_and_the_resolved_alert(monkeypatch, caplog):
    mails, port = [], reserve_port()

    class MailHandler:
        async def handle_DATA(self, server, session, envelope):
            mails.append(message_from_bytes(envelope.content, policy=policy.default))
            return "250 OK"

    monkeypatch.setenv("CLICKSIFT_PUBLIC_URL", "https://stats.example/")
    url = f"mailto://127.0.0.1:{port}?from=clicksift@shop.example&to=SECRET@shop.example"
    delivery = DeliveryHarness(monkeypatch, "apprise_mail", url)
    delivery.deliver_alerts(make_alert("a", text="/<b>x</b> fell"), make_alert("a", "resolved"))
    assert delivery.sender.failure_count == 1
    server = Controller(MailHandler(), hostname="127.0.0.1", port=port)
    server.start()
    try:
        delivery.deliver_alerts(seconds=2)
    finally:
        server.stop()
    assert [mail["Subject"] for mail in mails] == [
        "[WARNING] shop.example",
        "[RESOLVED] shop.example",
    ]
    assert "https://stats.example/#site=shop.example&view=incidents&incident=a" in (
        mails[0].get_body(["plain"]).get_content()
    )
    assert "<b>" not in mails[0].get_body(["html", "plain"]).get_content()
    assert "SECRET" not in caplog.text


@pytest.fixture
def posted_bodies(monkeypatch):
    """The JSON bodies that Apprise posts. No request leaves the process."""
    bodies = []

    def record_request(session, request, **options):
        bodies.append(json.loads(request.body))
        return SimpleNamespace(status_code=200, headers={}, content=b"{}", text="{}")

    monkeypatch.setattr(requests.Session, "send", record_request)
    return bodies


def test_pagerduty_resolves_the_incident_that_it_opened(monkeypatch, posted_bodies):
    delivery = DeliveryHarness(monkeypatch, "apprise", "pagerduty://integration@key")
    delivery.deliver_alerts(make_alert("a"), make_alert("a", "resolved", text="Back"))
    assert [(body["event_action"], body["dedup_key"]) for body in posted_bodies] == [
        ("trigger", "shop.example/a"),
        ("resolve", "shop.example/a"),
    ]


def test_a_page_name_cannot_mention_or_link_in_discord(monkeypatch, posted_bodies):
    delivery = DeliveryHarness(monkeypatch, "apprise", "discord://1234567890/abcdefghijklmnop")
    delivery.deliver_alerts(make_alert("a", text="/@everyone<@&1>[x](https://evil.example) fell"))
    (text,) = (json.dumps(body, ensure_ascii=False) for body in posted_bodies)
    assert "everyone" in text
    assert not any(syntax in text for syntax in ("@everyone", "<@", "](", "https://evil"))


def test_the_notify_command_reports_each_receiver(webhook):
    urls = {
        "CLICKSIFT_WEBHOOK_URL": webhook.url,
        "CLICKSIFT_SLACK_URL": f"http://127.0.0.1:{reserve_port()}/SECRET",
    }
    process = run_clicksift("notify", env=os.environ | urls, check=False)
    assert [body["state"] for body in webhook.bodies] == ["firing", "resolved"]
    assert process.stdout.startswith("slack: failed: ClientConnectorError\nwebhook: sent.")
    assert process.stderr == "clicksift: the test alert did not reach slack\n"


def test_invalid_url_is_not_included_in_the_error(monkeypatch):
    monkeypatch.setenv("CLICKSIFT_SLACK_URL", "hooks.example/T0P-SECRET")
    with pytest.raises(UserError, match="CLICKSIFT_SLACK_URL") as error_info:
        load_receivers()
    assert "SECRET" not in str(error_info.value)


def test_neither_analyze_nor_catching_up_on_an_old_incident_sends_anything(webhook, tmp_path):
    (tmp_path / "log").write_bytes(simulate_log(1, 24, 200, FAULT))
    options = {"cwd": tmp_path, "env": {**os.environ, "CLICKSIFT_WEBHOOK_URL": webhook.url}}
    assert "/checkout" in run_clicksift("analyze", "log", **options).stdout
    assert (tmp_path / "clicksift-results" / "alerts.jsonl").read_text()
    run_clicksift("watch", "log", "--state", "state", "--once", **options)
    assert webhook.request_count == 0
    assert b"SECRET" not in (tmp_path / "state" / "clicksift.sqlite").read_bytes()


def test_real_alertmanager_shows_a_planted_fault_firing_and_then_resolved(webhook, tmp_path):
    alertmanager_address = f"127.0.0.1:{reserve_port()}"
    (tmp_path / "alertmanager.yml").write_text(
        "route: {receiver: none}\nreceivers: [{name: none}]\n"
    )
    flags = (
        f"--web.listen-address={alertmanager_address}",
        "--cluster.listen-address=",
        "--storage.path=data",
    )
    server = (
        require_program("prometheus-alertmanager", "alertmanager"),
        "--config.file=alertmanager.yml",
    )
    watch = "watch", "log", "--state", "state", "--listen", "127.0.0.1:0"
    urls = {
        "CLICKSIFT_ALERTMANAGER_URL": f"http://{alertmanager_address}",
        "CLICKSIFT_WEBHOOK_URL": webhook.url,
    }
    text = simulate_log(1, 24, 200, FAULT)
    split_offset = text.index(b"\n", text.index(b":17:00:")) + 1
    (tmp_path / "log").write_bytes(text[:split_offset])

    def get_active_alerts():
        return json.loads(http_get(f"http://{alertmanager_address}/api/v2/alerts"))

    with (
        run_process(*server, *flags, cwd=tmp_path),
        run_process(sys.executable, "-m", "clicksift", *watch, cwd=tmp_path, env=os.environ | urls),
    ):
        (firing,) = wait_until(get_active_alerts)
        assert "/checkout" in firing["annotations"]["summary"]
        with (tmp_path / "log").open("ab") as log:
            log.write(text[split_offset:])
        wait_until(lambda: not get_active_alerts() and len(webhook.bodies) == 2)
    assert [body["state"] for body in webhook.bodies] == ["firing", "resolved"]
    assert {body["id"] for body in webhook.bodies} == {firing["labels"]["id"]}
