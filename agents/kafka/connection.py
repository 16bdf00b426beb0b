"""The addresses and credentials of a cluster, and the messages for connection failures.

The password comes from the environment, and is never stored, logged or displayed.
"""

import asyncio
import logging
import os
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from aiokafka import errors
from aiokafka.conn import create_conn

from agents.http.address import ListenAddress
from schemas.errors import UserError
from schemas.kafka.wire import Topic
from schemas.settings.kafka import KafkaSettings

PASSWORD_VARIABLE = "CLICKSIFT_KAFKA_PASSWORD"
WORKER_GROUP = "workers"
RETRY_INTERVAL_S = 1
PROBE_TIMEOUT_MS = 10_000
_SASL_MECHANISM_ERRORS = (errors.UnsupportedSaslMechanismError, errors.IllegalSaslStateError)

log = logging.getLogger("clicksift")


class KafkaConnection:
    """How to connect to `brokers`, a comma-separated list of HOST:PORT."""

    def __init__(self, brokers: str, settings: KafkaSettings) -> None:
        self.addresses = [_parse_broker_address(broker) for broker in brokers.split(",")]
        self.settings = settings
        self.security: dict[str, Any] = {"security_protocol": "PLAINTEXT"}
        if tls := _create_ssl_context(settings):
            self.security = {"security_protocol": "SSL", "ssl_context": tls}
        if settings.sasl != "none":
            self.security |= _build_sasl_options(settings)
            self.security["security_protocol"] = "SASL_SSL" if tls else "SASL_PLAINTEXT"
        # These libraries log every retry with a traceback. Fatal errors reach us as exceptions.
        for name in ("aiokafka", "faust", "mode"):
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
        logging.getLogger("asyncio").addFilter(_should_log_asyncio_record)

    def __str__(self) -> str:
        return ",".join(map(str, self.addresses))

    @property
    def client_options(self) -> dict[str, Any]:
        """The keyword arguments common to all aiokafka clients."""
        servers = list(map(str, self.addresses))
        return {"bootstrap_servers": servers, "client_id": "clicksift", **self.security}

    def add_prefix(self, name: Topic | str) -> str:
        """Return the full name of the topic or consumer group `name`."""
        return f"{self.settings.topic_prefix}-{name}"

    async def wait_for_broker(self, *, retry_forever: bool = False) -> None:
        """Return once a broker accepts a connection.

        Unless `retry_forever`, raise `UserError` after `connect_timeout_s`.
        """
        deadline, has_warned = time.monotonic() + self.settings.connect_timeout_s, False
        while reason := await self._probe_brokers():
            if not retry_forever and time.monotonic() > deadline:
                raise UserError(f"cannot reach a Kafka broker at {self}: {reason}")
            if not has_warned:
                log.warning("Cannot reach a Kafka broker at %s (%s); waiting for it.", self, reason)
            has_warned = True
            await asyncio.sleep(RETRY_INTERVAL_S)
        if has_warned:
            log.info("Reached the broker.")

    async def _probe_brokers(self) -> str | None:
        """Return None if any broker is reachable, else the reason why the last is not."""
        reason = None
        for address in self.addresses:
            if not (reason := await self._probe_broker(address)):
                break
        return reason

    async def _probe_broker(self, address: ListenAddress) -> str | None:
        """Return why `address` is unreachable, or None. Raise `UserError` if TLS or SASL fails."""
        try:
            connection = await create_conn(
                *address, request_timeout_ms=PROBE_TIMEOUT_MS, **self.security
            )
        except ssl.SSLCertVerificationError as error:
            reason = f"{error.verify_message}; check kafka.ca_file and the host name"
            raise UserError(f"the certificate of {address} is not trusted: {reason}") from error
        except _SASL_MECHANISM_ERRORS as error:
            sasl = self.settings.sasl
            raise UserError(
                f"{address} does not support the SASL mechanism {sasl}; check kafka.sasl"
            ) from error
        except errors.BrokerResponseError as error:
            raise UserError(
                f"{address} refused the user name or password; "
                f"check kafka.username and {PASSWORD_VARIABLE}"
            ) from error
        except socket.gaierror, UnicodeError:
            return "no such host"
        except ConnectionRefusedError:
            return "connection refused"
        except TimeoutError:
            return "timed out"
        except OSError, errors.KafkaError:
            return "the connection was closed; check the port, kafka.tls and kafka.sasl"
        connection.close()
        return None

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Re-raise Kafka errors and timeouts as `UserError`."""
        try:
            yield
        except errors.KafkaConnectionError as error:
            raise UserError(
                f"the connection to {self} failed; check kafka.sasl, and that the addresses "
                f"which the brokers advertise can be reached from here ({error})"
            ) from error
        except (errors.KafkaError, TimeoutError) as error:
            raise UserError(f"Kafka at {self} failed: {str(error) or 'timed out'}") from error


def _should_log_asyncio_record(record: logging.LogRecord) -> bool:
    """Return False for a log record about a `KafkaError` that was never retrieved.

    aiokafka completes a request after its caller has timed out, such as a commit during an outage.
    If the request then fails, asyncio logs a traceback.
    """
    return not (record.exc_info and isinstance(record.exc_info[1], errors.KafkaError))


def _parse_broker_address(broker: str) -> ListenAddress:
    try:
        if ":" in broker and "/" not in broker and (address := ListenAddress.parse(broker)).port:
            return address
    except UserError:
        pass
    raise UserError(f"--broker: {broker!r} is not HOST:PORT, such as 127.0.0.1:9092")


def _create_ssl_context(settings: KafkaSettings) -> ssl.SSLContext | None:
    """Return the TLS context, or None without TLS. A certificate setting implies TLS.

    The broker's certificate is always verified.
    """
    if not (settings.tls or settings.ca_file or settings.cert_file):
        return None
    setting_name = "ca_file"
    try:
        context = ssl.create_default_context(cafile=settings.ca_file or None)
        if settings.cert_file:
            setting_name = "cert_file and key_file"
            context.load_cert_chain(settings.cert_file, settings.key_file or None, password="")
    except OSError as error:
        reason = "not unencrypted PEM" if isinstance(error, ssl.SSLError) else error.strerror
        raise UserError(f"cannot use kafka.{setting_name}: {reason}") from error
    return context


def _build_sasl_options(settings: KafkaSettings) -> dict[str, str]:
    password = os.environ.get(PASSWORD_VARIABLE)
    if not (settings.username and password):
        raise UserError(f"kafka.sasl needs kafka.username, and {PASSWORD_VARIABLE} to be set")
    if settings.sasl == "plain" and not _create_ssl_context(settings):
        log.warning("Without kafka.tls, the password crosses the network as plain text.")
    return {
        "sasl_mechanism": settings.sasl.upper(),
        "sasl_plain_username": settings.username,
        "sasl_plain_password": password,
    }
