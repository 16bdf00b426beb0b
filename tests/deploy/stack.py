"""Runs the services of docker-compose.yml and the systemd units as processes on loopback.

Their commands, variables and mounted files are used as written, except for addresses and paths.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from http import HTTPStatus
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode

from tests.conftest import ROOT
from tests.support.ports import reserve_port
from tests.support.servers import (
    get_compose_command,
    http_get,
    require_program,
    run_process,
    wait_until,
)

DEPLOY = ROOT / "deploy"
CLICKSIFT_COMMAND = sys.executable, "-m", "clicksift"
BASE_ENVIRONMENT = {
    name: value for name, value in os.environ.items() if not name.startswith("CLICKSIFT_")
}
PORTS = {"worker-1": 9477, "worker-2": 9477, "prometheus": 9090, "alertmanager": 9093}


def load_services(**variables):
    """Return the services as `docker compose config` resolves them with `variables` set."""
    command = (
        *get_compose_command(),
        "-f",
        "docker-compose.yml",
        "--env-file",
        os.devnull,
        "config",
        "--format",
        "json",
    )
    result = subprocess.run(
        command, cwd=ROOT, env=BASE_ENVIRONMENT | variables, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


def load_dashboards():
    paths = sorted((DEPLOY / "grafana" / "dashboards").iterdir())
    return {path.name: json.loads(path.read_text()) for path in paths}


def apply_replacements(text, replacements):
    """Apply all `replacements` to `text` in one pass, except in the middle of a word or path."""
    longest_first = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    return re.sub(rf"(?<!\w)(?:{longest_first})", lambda match: str(replacements[match[0]]), text)


class ServiceStack(ExitStack):
    def __init__(self, directory, broker, **variables):
        super().__init__()
        self.directory, self.services, self.processes = directory, load_services(**variables), {}
        self.addresses = {name: f"127.0.0.1:{reserve_port()}" for name in (*PORTS, "watch")}
        self._hosts = {f"{name}:{port}": self.addresses[name] for name, port in PORTS.items()}
        self._hosts["kafka:9092"] = broker
        self.deploy = shutil.copytree(DEPLOY, directory / "deploy")
        self.edit_file("prometheus/prometheus.yml", self._hosts)

    def edit_file(self, name, replacements):
        path = self.deploy / name
        path.write_text(apply_replacements(path.read_text(), replacements))

    def start_service(self, name):
        service = self.services[name]
        replacements = self._get_replacements(name) | {
            entry["target"]: self._resolve_volume(entry) for entry in service["volumes"]
        }
        executable = (
            CLICKSIFT_COMMAND
            if "build" in service
            else [require_program(f"prometheus-{name}", name)]
        )
        command = [
            *executable,
            *(apply_replacements(argument, replacements) for argument in service["command"]),
        ]
        variables = service.get("environment", {})
        self._start_process(
            name,
            command,
            {key: apply_replacements(text, replacements) for key, text in variables.items()},
        )

    def start_unit(self, name, **variables):
        """`variables` are those of /etc/clicksift/environment."""
        unit = (self.deploy / "systemd" / f"clicksift-{name}.service").read_text()
        line = re.search(r"ExecStart=\S+ (.*)", unit.replace("\\\n", " "))[1]
        replacements = {"/etc/clicksift": self.deploy, "/var/lib": self.directory}
        replacements |= {
            form % key: text for key, text in variables.items() for form in ("$%s", "${%s}")
        }
        self._start_process(
            name, [*CLICKSIFT_COMMAND, *shlex.split(apply_replacements(line, replacements))], {}
        )

    def is_healthy(self, name):
        """Return whether the health check of service `name` passes."""
        check_type, *command = (
            apply_replacements(argument, self._get_replacements(name))
            for argument in self.services[name]["healthcheck"]["test"]
        )
        command = ["sh", "-c", *command] if check_type == "CMD-SHELL" else command
        command[0] = sys.executable if command[0] == "python" else require_program(command[0])
        self._check_running()
        return subprocess.run(command, capture_output=True).returncode == 0

    def get_json(self, name, path, **query):
        self._check_running()
        try:
            return json.loads(http_get(f"http://{self.addresses[name]}{path}?{urlencode(query)}"))
        except HTTPError as error:
            assert error.code == HTTPStatus.SERVICE_UNAVAILABLE, error.read()
            raise

    def query_series(self, expression):
        """Return the labels of each series of `expression` whose current value is not NaN."""
        results = self.get_json("prometheus", "/api/v1/query", query=expression)["data"]["result"]
        return [entry["metric"] for entry in results if entry["value"][1] != "NaN"]

    def wait_for_series(self, expression):
        """Wait until `query_series(expression)` is not empty, and return it."""
        return wait_until(lambda: self.query_series(expression), expression)

    def _get_replacements(self, name):
        own_addresses = {
            f"{host}:{PORTS.get(name)}": self.addresses.get(name)
            for host in ("0.0.0.0", "127.0.0.1")
        }
        broker = self._hosts["kafka:9092"].replace(":", "/")
        return (
            self._hosts
            | own_addresses
            | {"kafka/9092": broker, "/logs": self.directory / "simulated"}
        )

    def _resolve_volume(self, volume):
        if volume["type"] == "bind":
            return self.deploy / Path(volume["source"]).relative_to(DEPLOY)
        (directory := self.directory / volume["source"]).mkdir(exist_ok=True)
        return directory

    def _start_process(self, name, command, variables):
        output = self.enter_context((self.directory / f"{name}.txt").open("w"))
        options = {
            "cwd": ROOT,
            "env": BASE_ENVIRONMENT | variables,
            "stdout": output,
            "stderr": output,
        }
        self.processes[name] = process = self.enter_context(run_process(*command, **options))
        self.callback(process.kill)

    def _check_running(self):
        for name, process in self.processes.items():
            assert process.poll() is None, (self.directory / f"{name}.txt").read_text()
