import json
import os
import signal
import socket
import subprocess

import pytest

from tests.support.commands import run_clicksift
from tests.support.reports import run_server_command
from tests.support.servers import http_get, wait_until

ACCELERATED_DEMO_SCRIPT = "from clicksift import cli, demo; demo.SPEED_FACTOR *= 30; cli.main()"


def test_the_fault_fires_and_resolves_and_nothing_is_sent_or_left_behind(tmp_path):
    def find_checkout_incident():
        sites = json.loads(http_get(f"{url}api/v1/report"))["sites"]
        for site in sites:
            for incident in site["incidents"]:
                if incident["resolved"] and "/checkout" in incident["pages"]:
                    return site, incident
        return None

    with socket.create_server(("127.0.0.1", 0)) as receiver:
        webhook = f"http://127.0.0.1:{receiver.getsockname()[1]}/"
        env = {**os.environ, "TMPDIR": str(tmp_path), "CLICKSIFT_WEBHOOK_URL": webhook}
        options = {"env": env, "stderr": subprocess.PIPE, "text": True}
        with run_server_command("demo", python=("-c", ACCELERATED_DEMO_SCRIPT), **options) as (
            process,
            url,
        ):
            site, incident = wait_until(find_checkout_incident, timeout_s=300)
            assert len(list(tmp_path.glob("*/access.log*"))) == 2
            process.send_signal(signal.SIGINT)
            _, stderr = process.communicate(timeout=60)
        receiver.setblocking(False)
        with pytest.raises(BlockingIOError):
            receiver.accept()
    assert process.returncode == 0
    assert "Firing: " in stderr and "Resolved: " in stderr and "Traceback" not in stderr
    assert not list(tmp_path.iterdir())
    assert any(observed < low for _, observed, _, low, _ in incident["chart"])
    assert all(other["kind"] != "pipeline" for other in site["incidents"]), "no line was lost"
    assert site["journeys"][0]["completed"] and site["unlinked"]


def test_a_port_in_use_gets_a_clear_message(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listen = f"127.0.0.1:{listener.getsockname()[1]}"
        env = {**os.environ, "TMPDIR": str(tmp_path)}
        process = run_clicksift("demo", "--listen", listen, check=False, env=env)
    assert (process.returncode, "already in use" in process.stderr) == (1, True)
    assert not list(tmp_path.iterdir())
