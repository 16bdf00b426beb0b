"""Real servers on loopback, for the tests that need one."""

import os
import shutil
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress

import pytest

from tests.support.ports import reserve_port

TIMEOUT_S = 240
MAX_POLL_INTERVAL_S = 0.25


def require_program(*names):
    """Return the path of the first installed of `names`; else skip the test, or in CI fail."""
    path = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"])
    if program_path := next(filter(None, (shutil.which(name, path=path) for name in names)), None):
        return program_path
    abort_test = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return abort_test(f"{names[0]} is not installed")


def get_compose_command():
    """Return the Docker Compose command: Docker's plugin, or else the standalone program."""
    if docker := shutil.which("docker"):
        plugin = subprocess.run([docker, "compose", "version"], capture_output=True)
        if plugin.returncode == 0:
            return docker, "compose"
    return (require_program("docker-compose"),)


def http_get(url, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, headers=headers), timeout=60) as response:
        return response.read().decode()


def wait_until(predicate, description="the condition", *, timeout_s=TIMEOUT_S):
    """Return the first truthy result of `predicate`, retrying on `OSError`.

    After `timeout_s`, fail with `description`. Polls become less frequent, as each may be a scrape.
    """
    deadline, interval_s = time.monotonic() + timeout_s, 0.02
    while time.monotonic() < deadline:
        with suppress(OSError):
            if result := predicate():
                return result
        time.sleep(interval_s)
        interval_s = min(interval_s * 1.2, MAX_POLL_INTERVAL_S)
    raise AssertionError(f"timed out after {timeout_s} s waiting for {description}")


@contextmanager
def run_process(*command, **options):
    """Run `command` for the duration of the context, then terminate it."""
    process = subprocess.Popen(list(map(str, command)), **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(20)
        finally:
            process.kill()


@contextmanager
def run_nginx(directory, server, http=""):
    """Run nginx with `server` as its only server block, and yield the process and its URL."""
    port = reserve_port()
    temp_names = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temp_directives = " ".join(f"{name}_temp_path {directory}/{name};" for name in temp_names)
    (directory / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {directory}/nginx.pid; events {{}}
        http {{
            {temp_directives} access_log off; {http}
            types {{ text/html html; text/css css; image/png png; text/javascript js; }}
            server {{ listen 127.0.0.1:{port}; access_log {directory}/access.log; {server} }}
        }}
    """)
    options = "-e", directory / "error.log", "-c", directory / "nginx.conf"
    command = require_program("nginx"), *options
    with run_process(*command, env={**os.environ, "TZ": "UTC"}) as process:
        wait_until(lambda: (directory / "nginx.pid").exists())
        yield process, f"http://127.0.0.1:{port}"
