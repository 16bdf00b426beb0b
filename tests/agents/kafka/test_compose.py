"""The services of docker-compose.yml, without containers, on a shop with a broken checkout.

These tests are here to share the broker. In place of Grafana, they send its queries to Prometheus.
"""

import re
import subprocess
import time

import pytest
import yaml

from schemas.times import HOUR, format_rfc3339
from tests.deploy.stack import DEPLOY, ServiceStack, apply_replacements, load_dashboards
from tests.support.servers import http_get, require_program, wait_until

pytestmark = pytest.mark.xdist_group("kafka")
SITE = "www.example.com"
WORKERS = "worker-1", "worker-2"
VARIABLES = {"$site": ".*", "$__rate_interval": "1m", "$__range": "3h"}


@pytest.fixture(scope="module")
def stack(broker, tmp_path_factory):
    fault_start = format_rfc3339(int(time.time()) - 6 * HOUR)
    fault = f"lose:page=/cart,to=/checkout,share=0.95,start={fault_start}"
    traffic = f"--history 30h --rate 300 --no-assets --response-times --change {fault}"
    with ServiceStack(
        tmp_path_factory.mktemp("stack"), broker.address, CLICKSIFT_SIMULATE=traffic
    ) as stack:
        # A named site has series before its first line, so Prometheus sees every increase.
        stack.edit_file("clicksift.toml", {"[analysis.": f'site = ["{SITE}"]\n[analysis.'})
        watch = stack.addresses["watch"]
        stack.edit_file("prometheus/prometheus.yml", {"15s": "1s"})
        with (stack.deploy / "prometheus" / "prometheus.yml").open("a") as config:
            config.write(f'      - targets: ["{watch}"]\n')
        for name in ("prometheus", "alertmanager", "simulator", *WORKERS):
            stack.start_service(name)
        stack.start_unit("watch", CLICKSIFT_LOGS=stack.directory / "none*", CLICKSIFT_LISTEN=watch)
        stack.wait_for_series(f"count(clicksift_kafka_partitions > 0) == {len(WORKERS)}")
        for counter in ("lines_total", "sessions_total"):
            stack.wait_for_series(
                f"clicksift_{counter} == 0 and on (instance) clicksift_kafka_healthy"
            )
        stack.start_service("shipper")
        yield stack


def test_each_service_passes_its_own_health_check(stack):
    for name in sorted(stack.processes.keys() & stack.services.keys()):
        wait_until(lambda name=name: stack.is_healthy(name), f"{name} to be healthy")


def test_a_planted_fault_reaches_alertmanager_once(stack):
    def get_checkout_alerts():
        alerts = stack.get_json("alertmanager", "/api/v2/alerts")
        return [alert for alert in alerts if "/checkout" in alert["annotations"].get("pages", "")]

    (alert,) = wait_until(get_checkout_alerts, "the alert")
    assert (alert["labels"]["alertname"], alert["labels"]["site"]) == ("ClicksiftDrift", SITE)
    assert alert["receivers"] == [{"name": "operators"}]
    stack.wait_for_series('clicksift_alerts_firing{kind="drift"} > 0')
    assert not stack.query_series('ALERTS{alertstate="firing"}')
    assert stack.get_json("prometheus", "/api/v1/alertmanagers")["data"]["activeAlertmanagers"]


@pytest.mark.parametrize("name", load_dashboards())
def test_every_query_of_a_dashboard_returns_data(stack, name):
    dashboard = load_dashboards()[name]
    for panel in dashboard["panels"]:
        for target in panel.get("targets", ()):
            query = apply_replacements(target["expr"], VARIABLES)
            legend_labels = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
            series = stack.wait_for_series(query)
            assert all(legend_labels <= labels.keys() for labels in series), query
    for variable in dashboard["templating"]["list"]:
        if variable["type"] != "query":
            continue
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        values = stack.get_json(
            "prometheus", f"/api/v1/label/{label}/values", **{"match[]": metric}
        )
        assert SITE in values["data"]


def test_metrics_pass_promtool_are_bounded_and_cover_the_rules(stack):
    stack.wait_for_series("clicksift_pattern_baseline_support_ratio")
    for name in (*WORKERS, "watch"):
        text = http_get(f"http://{stack.addresses[name]}/metrics")
        subprocess.run(
            [require_program("promtool"), "check", "metrics"], input=text, text=True, check=True
        )
    assert not stack.query_series("sum(max_over_time(scrape_samples_scraped[1h])) > 1500")
    groups = yaml.safe_load((DEPLOY / "prometheus" / "rules.yml").read_text())["groups"]
    rules = " ".join(rule["expr"] for group in groups for rule in group["rules"])
    for metric in re.findall(r"\b(?:clicksift|process)_\w+", rules):
        stack.wait_for_series(f'{metric}{{job="clicksift"}}')
