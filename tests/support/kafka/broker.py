"""Runs Apache Kafka as one KRaft node on loopback, in the foreground.

Apache's jars are fetched once through Maven into the user's cache directory. The process execs the
broker, so signals reach it directly. Topics persist across restarts.
"""

import argparse
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.ports import LOOPBACK, reserve_port

KAFKA_VERSION = "4.4.0"
LOGGER_ARTIFACT = "org.slf4j", "slf4j-simple", "1.7.36"
COPY_JARS_GOAL = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
CLUSTER_ID = "Y2xpY2tzaWZ0LWxvY2FsIQ"
JAVA_OPTIONS = (
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
)
CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "clicksift"


def find_executable(name):
    return shutil.which(name) or sys.exit(f"{name} is missing; Kafka needs Java 25 and Maven")


def fetch_jars(name="kafka_2.13"):
    """Return the directory of the jars that the Kafka artifact `name` needs, created atomically."""
    jar_directory = CACHE_DIRECTORY / f"{name.partition('_')[0]}-{KAFKA_VERSION}"
    if jar_directory.is_dir():
        return jar_directory
    print(f"Fetching Apache Kafka {KAFKA_VERSION} into {jar_directory}", flush=True)
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    artifact = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>".format
    artifacts = ("org.apache.kafka", name, KAFKA_VERSION), LOGGER_ARTIFACT
    dependencies = "".join(f"<dependency>{artifact(*jar)}</dependency>" for jar in artifacts)
    with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as work_directory:
        Path(work_directory, "pom.xml").write_text(
            f"<project><modelVersion>4.0.0</modelVersion>{artifact('local', 'broker', 1)}"
            f"<dependencies>{dependencies}</dependencies></project>"
        )
        command = [
            find_executable("mvn"),
            "--batch-mode",
            "--quiet",
            COPY_JARS_GOAL,
            "-DoutputDirectory=jars",
        ]
        if subprocess.run(command, cwd=work_directory).returncode:
            sys.exit("Maven could not fetch Apache Kafka; its reasons are above")
        if not jar_directory.is_dir():
            Path(work_directory, "jars").rename(jar_directory)
    return jar_directory


def check_port_is_free(port):
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, port))
        except (OSError, OverflowError) as error:
            sys.exit(f"cannot listen on {LOOPBACK}:{port}: {error}")
    return port


def format_properties(data_directory, listeners):
    controller = f"{LOOPBACK}:{reserve_port()}"
    public = ",".join(
        f"{protocol}://{LOOPBACK}:{check_port_is_free(port)}" for protocol, port in listeners
    )
    protocols = ",".join(f"{protocol}:{protocol}" for protocol, _ in listeners)
    return f"""
        process.roles=broker,controller
        node.id=1
        controller.quorum.voters=1@{controller}
        controller.listener.names=CONTROLLER
        listeners={public},CONTROLLER://{controller}
        advertised.listeners={public}
        listener.security.protocol.map={protocols},CONTROLLER:PLAINTEXT
        log.dirs={data_directory / "logs"}
        auto.create.topics.enable=false
        offsets.topic.replication.factor=1
        offsets.topic.num.partitions=1
        transaction.state.log.replication.factor=1
        transaction.state.log.min.isr=1
        group.initial.rebalance.delay.ms=0
        log.cleaner.dedupe.buffer.size={8 << 20}
        log.index.size.max.bytes={1 << 20}
    """


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=19092)
    parser.add_argument("--data", type=Path, help="where topics are kept; by default, the cache")
    parser.add_argument("--sasl-port", type=int, help="also listen here, with TLS and SASL")
    parser.add_argument("--set", action="append", default=[], help="a broker setting, NAME=VALUE")
    parser.add_argument("--scram", action="append", default=[], help="a user, as for --add-scram")
    arguments = parser.parse_args()

    data_directory = (arguments.data or CACHE_DIRECTORY / f"kafka-data-{arguments.port}").absolute()
    listeners = [("PLAINTEXT", arguments.port)] + [("SASL_SSL", arguments.sasl_port)] * bool(
        arguments.sasl_port
    )
    java = [find_executable("java"), *JAVA_OPTIONS, "-cp", f"{fetch_jars()}/*"]
    settings = "\n".join([format_properties(data_directory, listeners), *arguments.set])
    data_directory.mkdir(parents=True, exist_ok=True)
    config = data_directory / "server.properties"
    config.write_text(settings)
    if not (data_directory / "logs" / "meta.properties").exists():
        users = [f"--add-scram={user}" for user in arguments.scram]
        tool = ["kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", config, *users]
        if subprocess.run([*java, *tool], stdout=subprocess.DEVNULL).returncode:
            sys.exit(f"could not prepare {data_directory} for Kafka")
    print(
        f"Starting Kafka {KAFKA_VERSION} on {LOOPBACK}:{arguments.port}, in {data_directory}",
        flush=True,
    )
    os.execv(java[0], [*java, "kafka.Kafka", str(config)])


if __name__ == "__main__":
    main()
