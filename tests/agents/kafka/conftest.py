import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.kafka import chaos
from tests.support.kafka.broker import fetch_jars
from tests.support.kafka.cluster import FAST_SETTINGS, BrokerProcess, KafkaTestCluster
from tests.support.ports import reserve_port
from tests.support.servers import require_program

USER, PASSWORD = "clicksift", "correct horse"
SECURITY_PACKAGE = "org.apache.kafka.common.security"


@pytest.fixture(scope="session")
def kafka_jars():
    require_program("java"), require_program("mvn")
    fetch_jars()


@pytest.fixture(scope="session")
def chaos_future(kafka_jars, tmp_path_factory):
    """The future of a chaos run with every fault, on a separate broker."""
    directory = tmp_path_factory.mktemp("chaos")

    def run_on_new_broker():
        with BrokerProcess(directory / "broker") as chaos_broker:
            return chaos.run_chaos_test(chaos_broker, directory / "run", seed=1, rate=150)

    with ThreadPoolExecutor() as executor:
        yield executor.submit(run_on_new_broker)


@pytest.fixture(scope="session")
def broker(kafka_jars, request, tmp_path_factory):
    """The broker that the other tests share. Its second port requires TLS and SASL."""
    if any("chaos_future" in test.fixturenames for test in request.session.items):
        request.getfixturevalue("chaos_future")  # It mostly waits, so run it concurrently.
    directory = tmp_path_factory.mktemp("kafka")
    key, certificate, keystore = (
        directory / f"{name}.pem" for name in ("key", "certificate", "keystore")
    )
    arguments = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=broker -addext"
    outputs = "-keyout", key, "-out", certificate
    command = [require_program("openssl"), *arguments.split(), "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command, *outputs], check=True, capture_output=True)
    keystore.write_text(key.read_text() + certificate.read_text())
    settings = [
        "ssl.keystore.type=PEM",
        f"ssl.keystore.location={keystore}",
        "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512",
        "listener.name.sasl_ssl.plain.sasl.jaas.config="
        f'{SECURITY_PACKAGE}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";',
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config="
        f"{SECURITY_PACKAGE}.scram.ScramLoginModule required;",
    ]
    port, user = reserve_port(), f"SCRAM-SHA-512=[name={USER},password={PASSWORD}]"
    options = ["--sasl-port", port, "--scram", user, *(f"--set={setting}" for setting in settings)]
    with BrokerProcess(directory / "data", *options) as kafka_broker:
        kafka_broker.secure_address = f"127.0.0.1:{port}"
        kafka_broker.certificate = str(certificate)
        kafka_broker.user, kafka_broker.password = USER, PASSWORD
        yield kafka_broker


@pytest.fixture
def cluster(broker, tmp_path):
    with KafkaTestCluster(broker.address, tmp_path, **FAST_SETTINGS) as test_cluster:
        yield test_cluster
