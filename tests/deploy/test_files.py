"""Validates the files under deploy/, each with its own program where that is available."""

import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from deploy.grafana.generate import render_dashboards
from tests.conftest import ROOT
from tests.deploy.stack import DEPLOY, load_dashboards, load_services
from tests.support.kafka.broker import KAFKA_VERSION
from tests.support.servers import require_program

GRID_COLUMNS = 24
RULES = DEPLOY / "prometheus" / "rules.yml"
RULE_TESTS = Path(__file__).with_name("rules_test.yml")


def run_checked(name, *arguments, **options):
    result = subprocess.run(
        [require_program(name), *arguments], capture_output=True, text=True, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def test_prometheus_and_alertmanager_accept_their_settings():
    result = run_checked("promtool", "check", "config", DEPLOY / "prometheus" / "prometheus.yml")
    assert "1 rule files found" in result.stdout
    result = run_checked("amtool", "check-config", DEPLOY / "alertmanager" / "alertmanager.yml")
    assert "SUCCESS" in result.stdout


def test_each_rule_fires_when_it_should_and_none_repeats_an_alert_of_clicksift():
    run_checked("promtool", "test", "rules", RULE_TESTS)
    groups = yaml.safe_load(RULES.read_text())["groups"]
    for rule in (rule for group in groups for rule in group["rules"]):
        assert rule["alert"] in RULE_TESTS.read_text()
        assert f"`{rule['alert']}`" in (ROOT / "docs" / "operations.md").read_text()
        assert "clicksift_alerts_firing" not in rule["expr"]


def test_dashboards_match_the_generator_output():
    directory = DEPLOY / "grafana" / "dashboards"
    assert {path.name: path.read_text() for path in directory.iterdir()} == render_dashboards()


@pytest.mark.parametrize("name", load_dashboards())
def test_dashboard_fills_its_grid_and_uses_only_defined_variables(name):
    dashboard, cells = load_dashboards()[name], []
    variables = {entry["name"]: entry for entry in dashboard["templating"]["list"]}
    assert len({panel["id"] for panel in dashboard["panels"]}) == len(dashboard["panels"])
    for panel in dashboard["panels"]:
        x, y, width, height = (panel["gridPos"][side] for side in "xywh")
        cells += itertools.product(range(y, y + height), range(x, x + width))
        # These panel types render series names as plain text.
        assert panel["type"] in ("row", "stat", "bargauge", "timeseries")
        if panel["type"] != "row":
            assert panel["description"] and panel["fieldConfig"]["defaults"]["unit"]
            assert panel["datasource"]["uid"] == "${source}" and panel["targets"]
        for target in panel.get("targets", ()):
            assert set(re.findall(r"\$(?!__)(\w+)", target["expr"])) <= variables.keys()
            assert target["expr"].count("$site") == target["expr"].count('site=~"$site"')
    rows = range(len(cells) // GRID_COLUMNS)
    assert sorted(cells) == list(itertools.product(rows, range(GRID_COLUMNS)))
    assert variables["source"]["query"] == "prometheus"


def test_grafana_is_given_the_dashboards_and_prometheus_and_no_account():
    grafana = load_services()["grafana"]
    mounted = {entry["target"]: Path(entry["source"]) for entry in grafana["volumes"]}

    def load_provisioning(kind):
        (path,) = mounted[f"/etc/grafana/provisioning/{kind}"].iterdir()
        return yaml.safe_load(path.read_text())

    (provider,) = load_provisioning("dashboards")["providers"]
    home = Path(grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert provider["options"]["path"] == str(home.parent)
    assert (mounted[str(home.parent)] / home.name).is_file()
    (source,) = load_provisioning("datasources")["datasources"]
    assert (source["type"], source["url"]) == ("prometheus", "http://prometheus:9090")
    assert grafana["environment"]["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    assert grafana["environment"]["GF_AUTH_ANONYMOUS_ORG_ROLE"] == "Viewer"


def test_every_service_is_pinned_checked_restarted_and_on_loopback():
    compose_services = load_services()
    assert compose_services["kafka"]["image"] == f"apache/kafka:{KAFKA_VERSION}"
    for name, service in compose_services.items():
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"]), name
        assert service["healthcheck"]["test"] and service["restart"] == "unless-stopped", name
        assert {port["host_ip"] for port in service.get("ports", ())} <= {"127.0.0.1"}, name
        for key, value in service.get("environment", {}).items():
            assert not (value and re.search("PASSWORD|SECRET|TOKEN", key)), key
        for bind_mount in (entry for entry in service["volumes"] if entry["type"] == "bind"):
            assert bind_mount["read_only"] and Path(bind_mount["source"]).exists(), bind_mount


def test_log_directory_replaces_the_simulator_and_uses_separate_topics(tmp_path):
    simulated, custom = load_services(), load_services(CLICKSIFT_LOGS=str(tmp_path))
    assert (simulated["simulator"]["scale"], custom["simulator"]["scale"]) == (1, 0)
    (logs,) = (entry for entry in custom["shipper"]["volumes"] if entry["target"] == "/logs")
    assert (logs["source"], logs["read_only"]) == (str(tmp_path), True)

    def get_flag_value(compose_services, flag, *names):
        commands = (compose_services[name]["command"] for name in names)
        (value,) = {command[command.index(flag) + 1] for command in commands}
        return value

    for arguments in (
        ("--topic-prefix", "shipper", "worker-1", "worker-2"),
        ("--state", "shipper"),
    ):
        assert get_flag_value(simulated, *arguments) != get_flag_value(custom, *arguments)


def test_systemd_accepts_the_units_and_finds_them_confined(tmp_path):
    units = sorted(shutil.copytree(DEPLOY / "systemd", tmp_path / "units").glob("*.service"))
    for unit in units:
        unit.write_text(unit.read_text().replace("/opt/clicksift/bin/clicksift", sys.executable))
    assert "clicksift" not in run_checked("systemd-analyze", "verify", *units).stderr
    run_checked("systemd-analyze", "security", "--offline=true", "--threshold=20", *units)


def test_the_commands_that_compile_the_kernels_of_the_image_work(tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = os.environ | {"PATH": path, "TMPDIR": str(tmp_path)}
    run_checked("sh", DEPLOY / "image" / "compile-kernels.sh", env=variables)
    assert not list(tmp_path.iterdir())
