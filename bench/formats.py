"""Times each log format against combined, on the same simulated traffic.

    python -m bench.formats [--lines 500000] [--limits]

Prints the CPU time of `clicksift analyze` and of the parser alone, and their ratios to those of
combined. With `--limits` it runs `analyze` on hostile inputs under a cap on memory instead.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from isal import igzip

from schemas.settings.pipeline import Settings
from stream.parsing.parser import LogParser
from stream.parsing.tokenizer.lines import LineSplitter

HOST = "www.example.com"
MEMORY_LIMIT_BYTES = 2 << 30
DISTINCT_VALUE_COUNT = 10_000_000
CLICKSIFT = (sys.executable, "-m", "clicksift")


class SampleRequest(NamedTuple):
    """A request to write in each format. `serial` varies the ports, ids and timings."""

    serial: int
    address: str
    event_time: datetime
    method: str
    target: str
    status: int
    referrer: str
    agent: str

    @property
    def clf_time(self) -> str:
        return _format_time(self.event_time, "%d/%b/%Y:%H:%M:%S %z")

    @property
    def iso_time(self) -> str:
        return f"{_format_time(self.event_time, '%Y-%m-%dT%H:%M:%S')}.{self.serial % 1000:03}Z"

    @property
    def request_line(self) -> str:
        return f"{self.method} {self.target} HTTP/1.1"

    @property
    def peer(self) -> str:
        return f"{self.address}:{1024 + self.serial % 60000}"

    @property
    def duration(self) -> str:
        return f"0.{self.duration_ms:03}"

    @property
    def duration_ms(self) -> int:
        return self.serial * 7 % 1000

    @property
    def url(self) -> str:
        return f"https://{HOST}{self.target}"

    def format_combined(self, head: str = "") -> str:
        start = (
            f'{head or self.address} - - [{self.clf_time}] "{self.request_line}" {self.status} 512'
        )
        return f'{start} "{self.referrer}" "{self.agent}"'

    def format_w3c(self, separator: str, escaped_space: str, duration: object) -> str:
        path, _, query = self.target.partition("?")
        day, time_of_day = _format_time(self.event_time, "%Y-%m-%d %H:%M:%S").split()
        last_fields = (
            self.agent.replace(" ", escaped_space),
            self.referrer,
            HOST,
            str(self.status),
            str(duration),
        )
        return separator.join(
            (day, time_of_day, "edge", self.method, path, query or "-", self.address, *last_fields)
        )

    def format_elb(self) -> str:
        request = f"{self.method} https://{HOST}:443{self.target} HTTP/1.1"
        return (
            f"{self.iso_time} app/lb/50dc {self.peer} 10.0.0.1:80 0.000 {self.duration} 0.000 "
            f'{self.status} {self.status} 34 512 "{request}" "{self.agent}" '
            "ECDHE-RSA-AES128-GCM-SHA256 TLSv1.2"
        )

    def format_alb(self) -> str:
        trace_id = f"Root=1-{self.serial:032x}"
        return f'h2 {self.format_elb()} arn:aws:targetgroup "{trace_id}" "{HOST}" "-" 0'

    def format_envoy(self, flags: str = "-") -> str:
        return (
            f'[{self.iso_time}] "{self.request_line}" {self.status} {flags} 0 512 '
            f'{self.duration_ms} 4 "{self.address}" "{self.agent}" '
            f'"{self.serial:032x}" "{HOST}" "10.0.0.1:80"'
        )

    def format_istio(self) -> str:
        envoy_fields = self.format_envoy('- via_upstream - "-"')
        return f"{envoy_fields} web - 10.0.0.2:80 10.0.0.3:51 - default"

    def format_forwarded(self) -> str:
        return f'{self.format_combined("10.0.0.9")} "{self.address}" rt={self.duration}'

    def format_ingress_nginx(self) -> str:
        return (
            f"{self.format_combined()} 89 {self.duration} [web] [] 10.0.0.1:80 {self.serial:032x}"
        )

    def format_traefik(self) -> str:
        backend = '"web@docker" "http://10.0.0.1:80"'
        return f"{self.format_combined()} {self.serial} {backend} {self.duration_ms}ms"

    def format_haproxy(self) -> str:
        return (
            f"Mar  3 00:00:00 lb haproxy[7]: {self.peer} [{self.clf_time[:20]}{self.duration[1:]}] "
            f"web~ app/one 0/0/1/{self.serial % 9}/{self.duration_ms} {self.status} 512 - - ---- "
            f"{self.serial % 50}/6/0/0/0 0/0 {{{HOST}|{self.referrer.strip('-')}|{self.agent}}} "
            f'"{self.request_line}"'
        )

    def format_docker_json(self) -> str:
        return _format_json(log=self.format_combined() + "\n", stream="stdout", time=self.iso_time)

    def format_nginx_json(self) -> str:
        return _format_json(
            time_local=self.clf_time,
            remote_addr=self.address,
            request=self.request_line,
            status=str(self.status),
            request_time=self.duration,
            http_referer=self.referrer,
            http_user_agent=self.agent,
        )

    def format_caddy(self) -> str:
        headers = {"User-Agent": [self.agent], "Accept": ["*/*"], "Accept-Encoding": ["gzip, br"]}
        headers |= {"Referer": [self.referrer]} if self.referrer != "-" else {}
        request = {
            "remote_ip": self.address,
            "proto": "HTTP/2.0",
            "method": self.method,
            "host": HOST,
            "uri": self.target,
            "headers": headers,
        }
        timestamp = self.event_time.timestamp() + float(self.duration)
        return _format_json(
            level="info",
            ts=timestamp,
            request=request,
            duration=float(self.duration),
            size=512,
            status=self.status,
        )

    def format_traefik_json(self) -> str:
        headers = {"request_User-Agent": self.agent}
        headers |= {"request_Referer": self.referrer} if self.referrer != "-" else {}
        return _format_json(
            ClientAddr=self.peer,
            ClientHost=self.address,
            DownstreamStatus=self.status,
            Duration=self.duration_ms * 10**6,
            RequestHost=HOST,
            RequestMethod=self.method,
            RequestPath=self.target,
            StartUTC=self.iso_time,
            **headers,
        )

    def format_cloudflare(self) -> str:
        return _format_json(
            ClientIP=self.address,
            ClientRequestHost=HOST,
            ClientRequestMethod=self.method,
            ClientRequestURI=self.target,
            ClientRequestReferer=self.referrer,
            ClientRequestUserAgent=self.agent,
            EdgeResponseStatus=self.status,
            EdgeStartTimestamp=int(self.event_time.timestamp()) * 10**9 + self.serial,
            EdgeTimeToFirstByteMs=self.duration_ms,
            WorkerSubrequest=False,
        )

    def format_proxy_manager(self) -> str:
        return (
            f"[{self.clf_time}] - {self.status} {self.status} - {self.method} https {HOST} "
            f'"{self.target}" [Client {self.address}] [Length 512] [Gzip -] [Sent-to app] '
            f'"{self.agent}" "{self.referrer}"'
        )

    def format_bunny(self) -> str:
        time_ms = int(self.event_time.timestamp()) * 1000 + self.serial % 1000
        return (
            f"HIT|{self.status}|{time_ms}|512|390|{self.address}|{self.referrer}|{self.url}|DE|"
            f"{self.agent}|{self.serial:032x}|DE"
        )

    def format_s3(self) -> str:
        return (
            f"{'7a' * 32} bucket [{self.clf_time}] {self.address} - {self.serial:016X} "
            f'WEBSITE.GET.OBJECT key "{self.request_line}" {self.status} - 512 512 '
            f'{self.duration_ms} 4 "{self.referrer}" "{self.agent}" - aG9zdA== - - - {HOST} - - -'
        )

    def format_logfmt(self) -> str:
        return (
            f"time={self.iso_time} level=info remote_addr={self.peer} method={self.method} "
            f'uri="{self.target}" status={self.status} duration={self.duration_ms}ms '
            f'referer={self.referrer} user_agent="{self.agent}"'
        )

    def format_heroku(self) -> str:
        return (
            f'{self.iso_time} heroku[router]: at=info method={self.method} path="{self.target}" '
            f'host={HOST} request_id={self.serial:032x} fwd="{self.address}" dyno=web.1 '
            f"connect=0ms service={self.duration_ms}ms status={self.status} protocol=https"
        )

    def format_google_cloud(self) -> str:
        request = {
            "latency": f"{self.duration}s",
            "remoteIp": self.address,
            "requestMethod": self.method,
            "requestUrl": self.url,
            "status": self.status,
            "userAgent": self.agent,
        } | ({"referer": self.referrer} if self.referrer != "-" else {})
        resource = {"type": "http_load_balancer", "labels": {"zone": "global"}}
        return _format_json(
            httpRequest=request,
            insertId=f"{self.serial:016x}",
            resource=resource,
            timestamp=self.iso_time,
        )

    def format_application_gateway(self) -> str:
        properties = {
            "clientIP": self.address,
            "httpMethod": self.method,
            "originalRequestUriWithArgs": self.target,
            "requestUri": "/rewritten",
            "userAgent": self.agent,
            "httpStatus": self.status,
            "timeTaken": float(self.duration),
            "originalHost": HOST,
            "host": "backend.internal.example",
        }
        return _format_json(timeStamp=self.iso_time, properties=properties)

    def format_front_door(self) -> str:
        properties = {
            "httpMethod": self.method,
            "requestUri": f"https://{HOST}:443{self.target}",
            "userAgent": self.agent,
            "clientIp": "192.0.2.99",
            "socketIp": self.address,
            "timeTaken": self.duration,
            "httpStatusCode": str(self.status),
            "referer": self.referrer,
        }
        return _format_json(time=self.iso_time, properties=properties)

    def format_vercel(self) -> str:
        proxy = {
            "timestamp": int(self.event_time.timestamp()) * 1000,
            "method": self.method,
            "host": HOST,
            "path": self.target,
            "userAgent": [self.agent],
            "statusCode": self.status,
            "clientIp": self.address,
        } | ({"referer": self.referrer} if self.referrer != "-" else {})
        outer = {"timestamp": 10**12, "host": "a.vercel.app", "path": "/[slug]", "statusCode": 500}
        return _format_json(requestId=f"{self.serial:032x}", **outer, proxy=proxy)

    def format_fastly(self) -> str:
        return _format_json(
            timestamp=self.iso_time,
            client_ip=self.address,
            host=HOST,
            url=self.target,
            request_method=self.method,
            request_referer=self.referrer,
            request_user_agent=self.agent,
            response_status=self.status,
            fastly_is_edge=True,
        )

    def format_fluent_bit(self) -> str:
        return _format_json(
            date=self.event_time.timestamp(),
            host=self.address,
            user="-",
            method=self.method,
            path=self.target,
            code=str(self.status),
            size="512",
            referer=self.referrer,
            agent=self.agent,
        )


_format_time = lru_cache(64)(datetime.strftime)


def _format_json(**values: object) -> str:
    return json.dumps(values, separators=(",", ":"))


_FIELDS = "#Fields: date time {} cs-method cs-uri-stem cs-uri-query c-ip cs(User-Agent) cs(Referer)"
HEADERS = {
    "IIS": _FIELDS.format("s-sitename") + " cs-host sc-status time-taken\n",
    "CloudFront": _FIELDS.format("x-edge-location") + " x-host-header sc-status time-taken\n",
}
FORMATTERS: dict[str, Callable[[SampleRequest], str]] = {
    "combined": SampleRequest.format_combined,
    "virtual hosts": lambda request: request.format_combined(f"{HOST}:443 {request.address}"),
    "forwarded-for": SampleRequest.format_forwarded,
    "ingress-nginx": SampleRequest.format_ingress_nginx,
    "Traefik": SampleRequest.format_traefik,
    "HAProxy": SampleRequest.format_haproxy,
    "Envoy": SampleRequest.format_envoy,
    "Istio": SampleRequest.format_istio,
    "ALB": SampleRequest.format_alb,
    "ELB": SampleRequest.format_elb,
    "IIS": lambda request: request.format_w3c(" ", "+", request.duration_ms),
    "CloudFront": lambda request: request.format_w3c("\t", "%20", request.duration),
    "CRI": lambda request: f"{request.iso_time} stdout F {request.format_combined()}",
    "syslog": lambda request: f"<190>Mar  3 00:00:00 web nginx: {request.format_combined()}",
    "Docker JSON": SampleRequest.format_docker_json,
    "nginx JSON": SampleRequest.format_nginx_json,
    "Caddy": SampleRequest.format_caddy,
    "Traefik JSON": SampleRequest.format_traefik_json,
    "Cloudflare": SampleRequest.format_cloudflare,
    "Proxy Manager": SampleRequest.format_proxy_manager,
    "bunny.net": SampleRequest.format_bunny,
    "S3": SampleRequest.format_s3,
    "logfmt": SampleRequest.format_logfmt,
    "Heroku": SampleRequest.format_heroku,
    "Google Cloud": SampleRequest.format_google_cloud,
    "Azure gateway": SampleRequest.format_application_gateway,
    "Front Door": SampleRequest.format_front_door,
    "Vercel": SampleRequest.format_vercel,
    "Fastly": SampleRequest.format_fastly,
    "Fluent Bit": SampleRequest.format_fluent_bit,
}


def format_log(name: str, requests: list[SampleRequest]) -> bytes:
    """Return `requests` as a log in the format `name`, with its header if it has one."""
    return (HEADERS.get(name, "") + "\n".join([*map(FORMATTERS[name], requests), ""])).encode()


def parse_requests(combined_log: str) -> list[SampleRequest]:
    parse_time = lru_cache(64)(lambda text: datetime.strptime(text, "%d/%b/%Y:%H:%M:%S %z"))
    requests = []
    for index, line in enumerate(combined_log.splitlines()):
        head, request, response, referrer, _, agent, _ = line.split('"')
        event_time, (method, target, _) = (
            parse_time(head[head.index("[") + 1 : -2]),
            request.split(),
        )
        status = int(response.split()[0])
        requests.append(
            SampleRequest(
                index, head.split()[0], event_time, method, target, status, referrer, agent
            )
        )
    return requests


def _measure_analyze(
    log: Path, memory_limit: int = resource.RLIM_INFINITY
) -> tuple[float, int, int, str]:
    """Run `analyze`. Return CPU seconds, peak megabytes, wait status and the last line
    of stderr.
    """
    with subprocess.Popen(
        [*CLICKSIFT, "analyze", log, "--out", log.with_name("out")],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (memory_limit, memory_limit)),
    ) as process:
        error = "".join(list(process.stderr or ())[-1:])
        _, status, usage = os.wait4(process.pid, 0)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> 10, status, error.strip()[:100]


def _time_parser(log: bytes) -> float:
    splitter, parser = LineSplitter(), LogParser(Settings(), b"key")
    blocks = [
        splitter.feed_bytes(log[offset : offset + (2 << 20)])
        for offset in range(0, len(log), 2 << 20)
    ]
    started = time.process_time()
    for block in blocks:
        parser.process("1", "log", block)
    assert not parser.sources["1"].unparsed_count
    return time.process_time() - started


def compare_formats(log: Path, line_count: int) -> None:
    """Print the CPU time of each format on `line_count` simulated lines, written to `log`."""
    simulate = [*CLICKSIFT, "simulate", "--lines", str(line_count)]
    requests = parse_requests(subprocess.run(simulate, capture_output=True, text=True).stdout)
    baseline = None
    print(f"{'format':16}{'analyze':>9}{'ratio':>7}{'parser':>9}{'ratio':>7}{'per byte':>10}")
    for name in FORMATTERS:
        log.write_bytes(text := format_log(name, requests))
        parser_seconds = min(_time_parser(text) for _ in range(2))
        seconds, _, status, error = min(_measure_analyze(log) for _ in range(1 if baseline else 3))
        assert not status, error
        baseline = baseline or (seconds, parser_seconds, len(text))
        parser_ratio = parser_seconds / baseline[1]
        byte_ratio = parser_ratio * baseline[2] / len(text)
        analyze_columns = f"{seconds:8.2f}s{seconds / baseline[0]:7.2f}"
        print(
            f"{name:16}{analyze_columns}{parser_seconds:8.2f}s{parser_ratio:7.2f}{byte_ratio:10.2f}",
            flush=True,
        )


def _generate_distinct(dimension: str) -> Iterator[bytes]:
    """Yield a day of requests from 50,000 clients, in which `dimension` never repeats a value."""
    for second in range(DISTINCT_VALUE_COUNT // 125):
        timestamp = f"03/Mar/2025:{second // 3600:02}:{second // 60 % 60:02}:{second % 60:02} +0000"
        lines = []
        for n in range(125 * second, 125 * second + 125):
            client = n if dimension == "visitors" else n // 8 % 50_000
            page, build = n if dimension == "URLs" else n % 97, n if dimension == "agents" else 1
            lines.append(
                f"11.{client >> 16}.{client >> 8 & 255}.{client & 255} - - [{timestamp}] "
                f'"GET /p/{page} HTTP/1.1" 200 512 "https://{HOST}/" '
                f'"Mozilla/5.0 (X11) Firefox/128.{build}"\n'
            )
        yield "".join(lines).encode()


def measure_limits(log: Path, names: list[str]) -> None:
    """Print the time and memory of `analyze` on the oversized inputs `names`, by default all."""
    valid_lines, megabyte = next(_generate_distinct("")), 1 << 20
    inputs = {
        "line": [valid_lines, *[b"a" * megabyte] * 100, b"\n", valid_lines],
        "zeros": [bytes(megabyte)] * 10_000,
        "newlines": [valid_lines, *[b"\n" * megabyte] * 1_000],
        **{
            dimension: _generate_distinct(dimension) for dimension in ("URLs", "agents", "visitors")
        },
    }
    for name in names or inputs:
        with igzip.open(log, "wb", compresslevel=1) as file:
            file.writelines(inputs[name])
        seconds, peak, status, error = _measure_analyze(log, MEMORY_LIMIT_BYTES)
        print(
            f"{name:10}{seconds:7.1f} s{peak:6} MB  status {status >> 8 or status} {error}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=500_000)
    parser.add_argument("--limits", nargs="*", metavar="INPUT")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if arguments.limits is None:
            compare_formats(Path(directory, "access.log"), arguments.lines)
        else:
            measure_limits(Path(directory, "access.log.gz"), arguments.limits)


if __name__ == "__main__":
    main()
