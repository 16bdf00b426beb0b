"""Measures lines per CPU-second on a real broker against Kafka Streams, and takeover time.

Run as ``python -m bench.kafka [--lines N] [--workers 1 2 3] [--cookies] [--no-peer]``. It needs a
JDK and Maven. CPU time is that of whole processes, including start-up, and Clicksift has its
default settings. The peer computes only timeout-based sessions; Clicksift runs its full pipeline.
In a short run much of the peer's time is JIT compilation, so a ratio holds only for its line count.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from agents.kafka.topics import DEFAULT_PARTITIONS
from bench.timing import read_cpu_s
from stream.distributed.routing import list_task_partitions
from tests.support.kafka.broker import fetch_jars, find_executable
from tests.support.kafka.cluster import (
    BrokerProcess,
    KafkaTestCluster,
    wait_for_rebalance,
)
from tests.support.servers import wait_until

SESSIONS_PER_HOUR = 5000
WARM_UP_LINES = 20_000
POLL_INTERVAL_S = 3
PEER_SOURCE = Path(__file__).parent / "kafka_streams" / "Sessions.java"


class KafkaRunResult(NamedTuple):
    line_count: int
    session_count: int
    cpu_s: float
    broker_cpu_s: float

    @property
    def total_cpu_s(self) -> float:
        return self.cpu_s + self.broker_cpu_s


def wait_for_cpu_s(process: subprocess.Popen) -> float:
    """Wait for `process` to succeed, and return its CPU seconds."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    if status:
        sys.exit(f"{' '.join(map(str, process.args))} failed")
    return usage.ru_utime + usage.ru_stime


def write_logs(cluster: KafkaTestCluster, line_count: int, cookies: bool) -> list[Path]:
    """Write two servers' logs of one simulated shop, and return their paths."""
    combined_log = cluster.directory / "combined.log"
    logs = [cluster.directory / f"server{index}.log" for index in range(2)]
    options = "--lines", line_count, "--rate", SESSIONS_PER_HOUR, "--seed", 100
    options += "--out", combined_log
    wait_for_cpu_s(
        cluster.start_command("simulate", *options, *["--cookies"] * cookies, use_config=False)
    )
    with combined_log.open("rb") as file, logs[0].open("wb") as even, logs[1].open("wb") as odd:
        for index, line in enumerate(file):
            (odd if index % 2 else even).write(line)
    combined_log.unlink()
    return logs


def run_clicksift(
    broker: BrokerProcess, cluster: KafkaTestCluster, logs: list[Path], worker_count: int
) -> KafkaRunResult:
    broker_cpu_s = read_cpu_s(broker.process.pid)
    workers = [cluster.start_worker() for _ in range(worker_count)]
    wait_for_rebalance(workers)
    cpu_s = sum(map(wait_for_cpu_s, [cluster.start_shipper(log, "--once") for log in logs]))

    def sum_metric(name: str) -> int:
        return int(sum(worker.get_metric(name) for worker in workers))

    # Only the end of the input closes every visit.
    while not sum_metric("sessions_total") or sum_metric("open_visits"):
        time.sleep(POLL_INTERVAL_S)
    line_count, session_count = sum_metric("lines_total"), sum_metric("sessions_total")
    for worker in workers:
        worker.send_signal(signal.SIGTERM)
    cpu_s += sum(map(wait_for_cpu_s, workers))
    return KafkaRunResult(
        line_count, session_count, cpu_s, read_cpu_s(broker.process.pid) - broker_cpu_s
    )


def run_kafka_streams(
    broker: BrokerProcess, cluster: KafkaTestCluster, logs: list[Path]
) -> KafkaRunResult:
    classes = f"{cluster.directory}{os.pathsep}{fetch_jars('kafka-streams')}/*"
    subprocess.run(
        [find_executable("javac"), "-cp", classes, "-d", cluster.directory, PEER_SOURCE], check=True
    )
    options = ["-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]
    options.append("--enable-native-access=ALL-UNNAMED")  # for lz4
    arguments = [broker.address, cluster.prefix, cluster.directory / "state", *logs]
    command = [find_executable("java"), *options, "-cp", classes, PEER_SOURCE.stem, *arguments]
    broker_cpu_s = read_cpu_s(broker.process.pid)
    cluster.processes.append(peer := subprocess.Popen(command, stdout=subprocess.PIPE))
    with peer.stdout as output:
        printed, cpu_s = output.read(), wait_for_cpu_s(peer)
    line_count, page_count, session_count, view_count = map(int, printed.split())
    if page_count != view_count:
        sys.exit(f"Kafka Streams put {view_count} of {page_count} pages into sessions")
    return KafkaRunResult(
        line_count, session_count, cpu_s, read_cpu_s(broker.process.pid) - broker_cpu_s
    )


def measure_takeover_s(cluster: KafkaTestCluster) -> float:
    """Return the seconds from a worker's SIGKILL until the other has restored every partition."""
    victim, successor = workers = cluster.start_worker(), cluster.start_worker()
    wait_for_rebalance(workers)
    victim.kill()
    start_time, task_count = time.monotonic(), len(list_task_partitions(DEFAULT_PARTITIONS))
    wait_until(
        lambda: successor.http_get("/metrics")[1].count("lag_records{") == task_count,
        "the takeover",
    )
    return time.monotonic() - start_time


def print_row(name: str, run: KafkaRunResult, line_count: int, takeover: str = "") -> None:
    if run.line_count != line_count:
        sys.exit(f"{name}: {run.line_count} lines were processed, expected {line_count}")
    print(
        f"| {name} | {run.session_count:,} | {run.cpu_s:.1f} s | {line_count / run.cpu_s:,.0f} "
        f"| {run.broker_cpu_s:.1f} s | {line_count / run.total_cpu_s:,.0f} | {takeover} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=4_000_000)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--cookies", action="store_true")
    parser.add_argument("--no-peer", action="store_true")
    arguments = parser.parse_args()
    with (
        TemporaryDirectory() as temporary_directory,
        BrokerProcess(Path(temporary_directory, "broker")) as broker,
    ):

        def create_cluster(name: object) -> KafkaTestCluster:
            return KafkaTestCluster(broker.address, Path(temporary_directory, str(name)))

        with create_cluster("warm-up") as cluster:  # so that no timed run compiles the kernels
            run_clicksift(broker, cluster, write_logs(cluster, WARM_UP_LINES, arguments.cookies), 1)
        with create_cluster("logs") as cluster:
            logs = write_logs(cluster, arguments.lines, arguments.cookies)
        print("| | Sessions | CPU | Lines per CPU-second | Broker's CPU | Total rate | Takeover |")
        print("|---|---|---|---|---|---|---|")
        clicksift_runs = []
        for worker_count in arguments.workers:
            with create_cluster(worker_count) as cluster:
                clicksift_runs.append(run_clicksift(broker, cluster, logs, worker_count))
                takeover = f"{measure_takeover_s(cluster):.0f} s"
            print_row(f"Workers: {worker_count}", clicksift_runs[-1], arguments.lines, takeover)
        if not arguments.no_peer:
            with create_cluster("peer") as cluster:
                peer = run_kafka_streams(broker, cluster, logs)
            print_row("Kafka Streams", peer, arguments.lines)
            ratio = peer.total_cpu_s / clicksift_runs[0].total_cpu_s
            print(f"\nKafka Streams takes {ratio:.2f} times the CPU of the first row, with broker.")


if __name__ == "__main__":
    main()
