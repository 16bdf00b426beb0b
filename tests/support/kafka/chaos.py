"""Injects faults into a pipeline while two logs grow, and compares it with the embedded driver.

Run as ``python -m tests.support.kafka.chaos [--runs 20] [--seed 0] [--brokers 3]``. A seed
determines the traffic, the worker and partition counts, and the order and timing of the faults.
Each run injects every fault. With several brokers, `kill_leader` replaces `restart_broker`.
"""

import argparse
import random
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.kafka.broker_group import BrokerGroup
from tests.support.kafka.cluster import (
    FAST_SETTINGS,
    BrokerProcess,
    KafkaTestCluster,
    suspend_process,
    wait_for_rebalance,
)
from tests.support.servers import wait_until

FAULTS = (
    "kill_worker",
    "kill_in_snapshot",
    "freeze_worker",
    "add_worker",
    "kill_shipper",
    "restart_broker",
)
GROUP_FAULTS = (*FAULTS[:-1], "kill_leader")
CHANGES = ("gap:start=8h,end=10h", "lose:page=/cart,to=/checkout,share=0.95,start=13h,end=16h")


def write_logs(cluster, rng, seed, rate):
    """Write two servers' logs of one site, with requests assigned at random. Return their paths."""
    combined_log = cluster.directory / "combined.log"
    options = ["--seed", seed, "--rate", rate, "--duration", "18h", "--out", combined_log]
    options += [f"--change={change}" for change in CHANGES] + ["--cookies"] * (seed % 2)
    cluster.start_command("simulate", *options, use_config=False).wait_for_success()
    lines_by_server = [[], []]
    for index, line in enumerate(combined_log.read_bytes().splitlines(keepends=True)):
        lines_by_server[index > 100 and rng.random() < 0.5].append(line)
    logs = [cluster.directory / f"server{index}.log" for index in range(2)]
    for log, lines in zip(logs, lines_by_server, strict=True):
        log.write_bytes(b"".join(lines))
    return logs


class FaultInjector:
    """Runs shippers and workers on growing logs. Each name in `FAULTS` is a method."""

    def __init__(self, broker, cluster, rng, logs, worker_count):
        self.broker, self.cluster, self.rng = broker, cluster, rng
        self._unwritten = [log.read_bytes() for log in logs]
        self.logs = [log.with_suffix(".growing") for log in logs]
        self._append_to_logs(0.02)
        self.shippers = [cluster.start_shipper(log) for log in self.logs]
        for shipper in self.shippers:
            shipper.wait_for_output("Shipping to")
        self.workers = [cluster.start_worker() for _ in range(worker_count)]
        self.takeovers_s = []
        wait_for_rebalance(self.workers)

    def run(self, faults):
        """Inject `faults` in order while the logs grow, then return the exported results."""
        for remaining_count, fault in zip(range(len(faults), 0, -1), faults, strict=True):
            self._append_to_logs(0.5 / (remaining_count + 1))
            time.sleep(self.rng.random() * 0.5)
            getattr(self, fault)()
            self._append_to_logs(0.5 / (remaining_count + 1))
        for shipper in self.shippers:
            shipper.terminate()
            shipper.wait_for_success()
        self._append_to_logs(1)
        for shipper in [self.cluster.start_shipper(log, "--once") for log in self.logs]:
            shipper.wait_for_success()
        results = self.cluster.export_results()
        for worker in self.workers:
            worker.assert_running()
        return results

    def _append_to_logs(self, fraction):
        """Append `fraction` of the unwritten bytes to each log."""
        for index, log in enumerate(self.logs):
            unwritten = self._unwritten[index]
            size = round(len(unwritten) * fraction)
            with log.open("ab") as file:
                file.write(unwritten[:size])
            self._unwritten[index] = unwritten[size:]

    def _pop_random_worker(self):
        return self.workers.pop(self.rng.randrange(len(self.workers)))

    def _wait_for_takeover(self):
        """Wait until the remaining workers own every partition."""
        start_time, task_count = time.monotonic(), 3 * self.cluster.kafka["partitions"] + 1
        self.workers = self.workers or [self.cluster.start_worker()]
        wait_until(
            lambda: (
                sum(worker.get_metric("kafka_partitions") for worker in self.workers) == task_count
            ),
            "a takeover",
        )
        self.takeovers_s.append(time.monotonic() - start_time)

    def kill_worker(self):
        self._pop_random_worker().kill()
        self._wait_for_takeover()

    def kill_in_snapshot(self):
        crashing_worker = self.cluster.start_worker(
            program=["-m", "tests.support.kafka.crashing_worker"]
        )

        def has_died():
            # A task takes a snapshot only after it has processed a record.
            self._append_to_logs(0.001)
            return crashing_worker.poll() is not None

        wait_until(has_died, "a worker to die in a snapshot")
        assert crashing_worker.returncode == -signal.SIGKILL, crashing_worker.output

    def freeze_worker(self):
        wait_for_rebalance(self.workers)
        with suspend_process(worker := self._pop_random_worker()):
            self._wait_for_takeover()
            self._append_to_logs(0.1)
            time.sleep(self.rng.random() * 2)
        self.workers.append(worker)

    def add_worker(self):
        self.workers.append(self.cluster.start_worker())
        wait_for_rebalance(self.workers)

    def kill_shipper(self):
        index = self.rng.randrange(2)
        self._append_to_logs(0.1)
        time.sleep(self.rng.random() * 0.5)
        self.shippers[index].kill()
        self.shippers[index].wait()
        self.shippers[index] = self.cluster.start_shipper(self.logs[index])
        self.shippers[index].wait_for_output("Shipping to")

    def restart_broker(self):
        self.broker.stop(self.rng.choice([signal.SIGTERM, signal.SIGKILL]))
        self._append_to_logs(0.1)
        self.broker.start()

    def kill_leader(self):
        """Kill the leader of a random partition during writes, and restart it after a failover."""
        group, prefix = self.broker, self.cluster.prefix
        group.wait_until_replicated(prefix)
        leader = self.rng.choice(wait_until(lambda: group.list_partitions(prefix)))["leader"]
        self._append_to_logs(0.1)
        time.sleep(self.rng.random() * 0.5)
        group.brokers[leader].stop(signal.SIGKILL)

        def has_failed_over():
            self._append_to_logs(0.001)
            return all(p["leader"] not in (leader, -1) for p in group.list_partitions(prefix))

        wait_until(has_failed_over, "new leaders")
        self._append_to_logs(0.1)
        time.sleep(self.rng.random() * 3)
        group.brokers[leader].start()


def run_chaos_test(broker, directory, seed, *, faults=None, worker_count=None, rate=400):
    """Inject `faults`, compare the results with the embedded driver's, return takeover times."""
    rng = random.Random(seed)
    # The logs are hours old and grow in bursts, so their shippers must not appear idle in between.
    kafka = FAST_SETTINGS | {"partitions": rng.randint(2, 4), "give_up_after": "5m"}
    with (
        ThreadPoolExecutor() as executor,
        KafkaTestCluster(broker.address, directory, 'lateness = "5m"', **kafka) as cluster,
    ):
        logs = write_logs(cluster, rng, seed, rate)
        embedded = executor.submit(cluster.run_embedded, *logs)
        chaos = FaultInjector(broker, cluster, rng, logs, worker_count or 1 + seed % 3)
        all_faults = GROUP_FAULTS if isinstance(broker, BrokerGroup) else FAULTS
        actual = chaos.run(rng.sample(all_faults, len(all_faults)) if faults is None else faults)
        expected = embedded.result()
    for name, expected_value in expected.items():
        assert expected_value, f"the logs have no {name}"
        assert actual[name] == expected_value, f"the {name} differ"
    return chaos.takeovers_s


def create_brokers(directory, count):
    return BrokerProcess(directory) if count == 1 else BrokerGroup(directory, count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--brokers", type=int, choices=(1, 3), default=1)
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))
    failure_count = 0
    with (
        TemporaryDirectory() as temporary_directory,
        create_brokers(Path(temporary_directory, "broker"), arguments.brokers) as broker,
    ):
        for seed in range(arguments.seed, arguments.seed + arguments.runs):
            directory = Path(temporary_directory, str(seed))
            try:
                takeovers_s = run_chaos_test(broker, directory, seed)
                print(f"seed {seed}: clean; slowest takeover {max(takeovers_s):.1f} s", flush=True)
            except AssertionError as error:
                failure_count += 1
                saved_directory = directory.rename(f"{temporary_directory}-seed-{seed}")
                print(
                    f"seed {seed}: FAILED, with its files in {saved_directory}: {error}", flush=True
                )
    sys.exit(f"{failure_count} of {arguments.runs} runs failed" if failure_count else 0)


if __name__ == "__main__":
    main()
