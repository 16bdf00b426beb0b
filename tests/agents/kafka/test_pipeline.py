"""The commands against a real Apache Kafka broker."""

import asyncio
import json
import random
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from operator import itemgetter

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from clicksift.report.live import MIN_CACHE_S
from clicksift.simulator import START, LogGap
from schemas.kafka.wire import MAGIC, Topic, zstd
from schemas.times import HOUR
from tests.support.kafka.cluster import FAST_SETTINGS, suspend_process
from tests.support.servers import wait_until
from tests.support.traffic import simulate_log

pytestmark = pytest.mark.xdist_group("kafka")


async def produce_records(broker, topic, values, *, create=False):
    if create:
        admin = AIOKafkaAdminClient(bootstrap_servers=broker.address)
        await admin.start()
        await admin.create_topics([NewTopic(topic, 1, 1)])
        await admin.close()
    options = {"compression_type": "zstd", "max_request_size": 8 << 20, "linger_ms": 20}
    async with AIOKafkaProducer(bootstrap_servers=broker.address, **options) as producer:
        await asyncio.gather(*[await producer.send(topic, value, b"key") for value in values])


async def read_topic(broker, topic):
    """Return every value in `topic`, decompressed."""
    options = {"bootstrap_servers": broker.address, "auto_offset_reset": "earliest"}
    values = []
    async with AIOKafkaConsumer(topic, **options, fetch_max_wait_ms=10) as consumer:
        for partition, end in (await consumer.end_offsets(list(consumer.assignment()))).items():
            while await consumer.position(partition) < end:
                fetched = await consumer.getmany(partition, timeout_ms=100)
                values += [record.value for record in fetched.get(partition, ())]
    return [zstd.decompress(v[len(MAGIC) + 1 :]) if v.startswith(MAGIC) else v for v in values]


@pytest.fixture
def webhook():
    class WebhookHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), WebhookHandler) as server:
        server.bodies, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_two_sites_over_tls_with_a_generated_key(broker, cluster, webhook):
    """One site's log stops early, so its alert is still firing, and is delivered."""
    del cluster.environment["CLICKSIFT_SECRET"]
    cluster.environment |= {
        "CLICKSIFT_KAFKA_PASSWORD": broker.password,
        "CLICKSIFT_WEBHOOK_URL": webhook.url,
        "no_proxy": "127.0.0.1",
    }
    cluster.address = broker.secure_address
    login = FAST_SETTINGS | {"ca_file": broker.certificate, "username": broker.user}
    stop = (LogGap(start=START + 9 * HOUR, end=START + 99 * HOUR),)
    logs_by_site = {
        "a": simulate_log(hours=12, rate=400, changes=stop),
        "b": simulate_log(2, hours=12),
    }
    rng = random.Random(0)
    noise = b"".join(rng.randbytes(40_000).replace(b"\n", b" ") + b"\n" for _ in range(30))
    logs_by_site["b"] += noise + b"x" * 3_000_000 + b"\n"
    cluster.write_config(**login, sasl="plain")
    shippers = []
    for name, text in logs_by_site.items():
        (log := cluster.directory / f"{name}.log").write_bytes(text)
        shippers.append(
            cluster.start_shipper(log, "--once", "--site", f"{name}.example,www.example.com")
        )
    for shipper in shippers:
        shipper.wait_for_success()
    asyncio.run(produce_records(broker, f"{cluster.prefix}-lines", [b"not ours"]))
    cluster.write_config(**login, sasl="scram-sha-512")
    workers = [cluster.start_worker(), cluster.start_worker()]
    wait_until(lambda: webhook.bodies, "an alert")
    results = cluster.export_results()

    line_count = sum(log.count(b"\n") for log in logs_by_site.values())
    assert sum(results["outcomes"].values()) == line_count + 1
    assert results["outcomes"]["unparsed"] == 32
    assert {session["site"] for session in results["sessions"]} == {"a.example", "b.example"}
    assert (webhook.bodies[0]["site"], webhook.bodies[0]["state"]) == ("a.example", "firing")
    get_key = itemgetter("site", "id", "state", "at")  # An open incident's count keeps changing.
    assert get_key(webhook.bodies[0]) in map(get_key, results["alerts"])
    for name, total in (("sessions", len(results["sessions"])), ("kafka_set_aside_records", 1)):
        wait_until(
            lambda n=name, t=total: sum(w.get_metric(f"{n}_total") for w in workers) == t, name
        )
    assert all(worker.get_metric("kafka_rebalances_total") for worker in workers)
    assert "b.example" in workers[0].http_get("/")[1]
    for _ in range(2):
        report = json.loads(workers[0].http_get("/api/v1/report")[1])
        sampled_counts = [len(site["sample"]["sessions"]) for site in report["sites"]]
        assert sampled_counts == [site["sessions"] for site in report["sites"]]
        assert sum(sampled_counts) == len(results["sessions"])
        assert any(robot.get("routes") for robot in report["robots"])
        time.sleep(2 * MIN_CACHE_S)

    stored = {
        topic: asyncio.run(read_topic(broker, f"{cluster.prefix}-{topic}")) for topic in Topic
    }
    address = re.compile(
        b"|".join({re.escape(s.split()[0]) for s in logs_by_site["a"].splitlines()[:99]})
    )
    assert [topic for topic in Topic if address.search(b"".join(stored[topic]))] == [Topic.LINES]
    assert all(stored.values())
    assert broker.password.encode() not in b"".join(stored[Topic.SETUP])


def test_envelopes_then_an_outage_and_a_stopped_pipeline(broker, cluster):
    lines = simulate_log().decode().splitlines()
    offsets = [200 * index for index in range(len(lines))]
    filebeat = [
        json.dumps({"message": line, "log": {"offset": offset, "file": {"path": "/log"}}}).encode()
        for line, offset in zip(lines, offsets, strict=True)
    ]
    topic = f"{cluster.prefix}.filebeat"
    values = [*filebeat[:800], *filebeat[700:], None, b"x" * 2_000_000]
    asyncio.run(produce_records(broker, topic, values, create=True))
    cluster.write_config('lateness = "5s"', **FAST_SETTINGS)
    worker = cluster.start_worker("--input-topic", topic)
    wait_until(lambda: worker.get_metric("lines_total") == len(values), "every record")
    wait_until(lambda: worker.get_metric("sessions_total"), "sessions")
    wait_until(lambda: worker.http_get("/healthz") == (200, "ok\n"), "health")

    (log := cluster.directory / "live.log").write_text(f"{lines[-1]}\n")
    shipper = cluster.start_shipper(log)
    wait_until(lambda: worker.get_metric("lines_total") == len(values) + 1, "the shipper")
    with suspend_process(broker.process):
        with log.open("a") as file:
            file.write(f"{lines[-1]}\n")
        shipper.wait_for_output("waiting for it")
        wait_until(lambda: worker.http_get("/healthz")[0] == 503, "status 503")
    wait_until(lambda: worker.get_metric("lines_total") == len(values) + 2, "the waiting line")
    wait_until(lambda: worker.http_get("/healthz")[0] == 200, "health")

    outcomes = cluster.export_results()["outcomes"]
    assert (outcomes["duplicate"], outcomes["unparsed"]) == (100, 2)
    worker.terminate()
    worker.wait_for_success()
    (unread := cluster.directory / "unread.log").write_text(f"{lines[-1]}\n")
    cluster.start_shipper(unread, "--once").wait_for_success()
    assert cluster.export_results()["outcomes"] == outcomes
    assert "No worker is running" in cluster.processes[-1].output


def test_results_match_the_embedded_driver_after_every_fault(chaos_future):
    takeovers = chaos_future.result()
    assert len(takeovers) == 2
