"""Runs a real broker, shippers and workers as processes on loopback."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import urllib.request
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from tests.support.ports import LOOPBACK, reserve_port
from tests.support.servers import TIMEOUT_S, wait_until

ROOT = Path(__file__).parents[3]

FAST_SETTINGS = {"partitions": 3, "grace": "2s", "checkpoint": "1s", "takeover": "6s"}


@contextmanager
def suspend_process(child):
    """Stop `child` for the duration of the context, waiting until SIGSTOP has taken effect."""
    child.send_signal(signal.SIGSTOP)
    try:
        _, status = os.waitpid(child.pid, os.WUNTRACED)
        assert os.WIFSTOPPED(status), f"{child.args} had ended"
        yield
    finally:
        child.send_signal(signal.SIGCONT)


class BrokerProcess:
    """Apache Kafka with its data in `directory`. `options` are flags of broker.py."""

    def __init__(self, directory, *options, port=None):
        self.port = port or reserve_port()
        self.address = f"{LOOPBACK}:{self.port}"
        self._directory, self._options = directory, options

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)

    def start(self):
        self.spawn()
        self.wait_until_listening()

    def spawn(self):
        self._directory.mkdir(exist_ok=True)
        arguments = "--port", self.port, "--data", self._directory, *self._options
        with (self._directory / "output").open("a") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "tests.support.kafka.broker", *map(str, arguments)],
                cwd=ROOT,
                stdout=output,
                stderr=output,
            )

    def wait_until_listening(self):
        try:
            wait_until(self._is_listening, "the broker")
        except BaseException:
            self.stop(signal.SIGKILL)
            raise

    def stop(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        self.process.wait()

    def _is_listening(self):
        assert self.process.poll() is None, (self._directory / "output").read_text()
        with socket.create_connection((LOOPBACK, self.port)):
            return True


class CommandProcess(subprocess.Popen):
    """A Clicksift command whose stdout and stderr go to a file."""

    def __init__(self, command, output, environment, port=None):
        self.output_path, self.port = output, port
        with output.open("w") as file:
            super().__init__(
                list(map(str, command)), stdout=file, stderr=file, env=environment, cwd=ROOT
            )

    @property
    def output(self):
        return self.output_path.read_text()

    def assert_running(self):
        assert self.poll() is None, (
            f"{self.output_path.stem} ended with {self.returncode}: {self.output}"
        )

    def wait_for_output(self, text):
        def has_output():
            self.assert_running()
            return text in self.output

        wait_until(has_output, f"{self.output_path.stem} to print {text!r}")

    def wait_for_success(self):
        assert self.wait(TIMEOUT_S) == 0, self.output
        assert "Traceback" not in self.output, self.output
        return self

    def wait_for_error(self):
        """Assert an exit with status 1 and no traceback, and return the last line of output."""
        assert self.wait(TIMEOUT_S) == 1, self.output
        assert "Traceback" not in self.output, self.output
        return self.output.splitlines()[-1]

    def http_get(self, path):
        self.assert_running()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            response = opener.open(f"http://{LOOPBACK}:{self.port}{path}", timeout=TIMEOUT_S)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode()

    def get_metric(self, name):
        """Return the sum of all series of the metric `name`."""
        samples = (line.rpartition(" ") for line in self.http_get("/metrics")[1].splitlines())
        return sum(
            float(value)
            for series, _, value in samples
            if series.partition("{")[0] == f"clicksift_{name}"
        )


class KafkaTestCluster:
    """One pipeline with a unique topic prefix. Its processes are killed when the context exits."""

    def __init__(self, address, directory, top_level_toml="", **kafka):
        self.address, self.directory = address, directory
        self.prefix = f"test{secrets.token_hex(4)}"
        self.environment = {**os.environ, "CLICKSIFT_SECRET": "key", "PYTHONFAULTHANDLER": "1"}
        self.processes, self._process_counter = [], count()
        directory.mkdir(exist_ok=True)
        self.write_config(top_level_toml, **kafka)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()

    def write_config(self, top_level_toml="", **kafka):
        """Write the settings file for the processes that start from now on."""
        self.kafka = kafka
        table = "".join(f"{name} = {json.dumps(value)}\n" for name, value in kafka.items())
        self.config = self.directory / f"{secrets.token_hex(4)}.toml"
        self.config.write_text(
            f'{top_level_toml}\n[kafka]\ntopic_prefix = "{self.prefix}"\n{table}'
        )

    def start_command(self, *arguments, port=None, program=("-m", "clicksift"), use_config=True):
        command = [sys.executable, *program, *arguments, *["--config", self.config] * use_config]
        output = self.directory / f"{next(self._process_counter)}-{arguments[0]}.txt"
        self.processes.append(process := CommandProcess(command, output, self.environment, port))
        return process

    def start_worker(self, *options, **process_options):
        port = reserve_port()
        listen = "--listen", f"{LOOPBACK}:{port}"
        return self.start_command(
            "worker", "--broker", self.address, *listen, *options, port=port, **process_options
        )

    def start_shipper(self, log, *options):
        state = self.directory / f"{log.name}.state"
        return self.start_command("ship", log, "--broker", self.address, "--state", state, *options)

    def export_results(self, *options):
        output_directory = self.directory / "export"
        wait_option = "--wait", f"{TIMEOUT_S - 30}s"
        self.start_command(
            "export", "--broker", self.address, "--out", output_directory, *wait_option, *options
        ).wait_for_success()
        return read_results(output_directory)

    def run_embedded(self, *logs):
        """Return the results of `analyze` on `logs`, with the patterns of `watch --once`."""
        state, batch_output, window_output = (
            self.directory / name for name in ("watch", "batch", "window")
        )
        self.start_command("analyze", *logs, "--out", batch_output).wait_for_success()
        self.start_command("watch", *logs, "--state", state, "--once").wait_for_success()
        self.start_command("export", "--state", state, "--out", window_output).wait_for_success()
        return read_results(batch_output) | {"patterns": read_results(window_output)["patterns"]}


def read_results(directory):
    results = {
        name: [json.loads(line) for line in (directory / f"{name}.jsonl").read_text().splitlines()]
        for name in ("sessions", "alerts", "patterns")
    }
    return results | {"outcomes": json.loads((directory / "summary.json").read_text())["outcomes"]}


def wait_for_rebalance(workers):
    """Wait until the partitions are evenly assigned to `workers`."""

    def is_balanced():
        counts = [worker.get_metric("kafka_partitions") for worker in workers]
        return all(counts) and max(counts) - min(counts) <= 1

    wait_until(is_balanced, "a balanced partition assignment")
