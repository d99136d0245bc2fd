"""How every client connects: addresses, TLS and SASL. aiokafka and kafka-python take the same options."""

import asyncio
import logging
import ssl
from typing import Any

from kafka import KafkaAdminClient, errors

from tailsift.bus.tokens import AsyncProvider, BlockingProvider, tokens_of
from tailsift.errors import TailsiftError
from tailsift.service import log
from tailsift.settings.kafka import KafkaSettings, password_of


class _BootstrapFailure(logging.Handler):
    """Keeps the reason that a connection failed. kafka-python logs it, and then raises only a timeout."""

    cause = ""

    def emit(self, record: logging.LogRecord) -> None:
        if str(record.msg).startswith("Bootstrap connection"):
            cause = record.getMessage().partition("failed: ")[2].rpartition(" (backoff")[0]
            # A broker hangs up after refusing a password, and the client may notice the hang-up first.
            if not self.cause or "Authentication" in cause:
                self.cause = cause


_failure = _BootstrapFailure()
_library_log = logging.getLogger("kafka")
_library_log.addHandler(_failure)
_library_log.setLevel(logging.WARNING)
_library_log.propagate = False


def client_options(kafka: KafkaSettings, token_provider: type = AsyncProvider) -> dict[str, Any]:
    """kafka-python's clients need the `BlockingProvider`."""
    options: dict[str, Any] = {
        "bootstrap_servers": kafka.servers,
        "client_id": "tailsift",
        "security_protocol": kafka.protocol,
        "ssl_context": tls_context(kafka),
    }
    if kafka.protocol.startswith("SASL"):
        options["sasl_mechanism"] = kafka.sasl_mechanism
        if kafka.sasl_mechanism == "OAUTHBEARER":
            options["sasl_oauth_token_provider"] = token_provider(kafka)
        else:
            options["sasl_plain_username"] = kafka.username
            options["sasl_plain_password"] = password_of(kafka)
    return options


def faust_options(kafka: KafkaSettings) -> dict[str, Any]:
    return {
        "broker": [f"kafka://{server}" for server in kafka.servers],
        "env": {},  # Otherwise variables meant for other programs, such as BROKER_URL, override the settings.
        "topic_disable_leader": True,
        "web_enabled": False,
        "web_bind": "127.0.0.1",
    }


def tls_context(kafka: KafkaSettings) -> ssl.SSLContext | None:
    """A context that checks the broker's certificate and name, or None if the protocol has no TLS."""
    if not kafka.protocol.endswith("SSL"):
        return None
    try:
        context = ssl.create_default_context(cafile=kafka.ca_file or None)
    except OSError as error:
        raise TailsiftError(f"cannot load kafka.ca_file, {kafka.ca_file}: {error.strerror}") from None
    if kafka.cert_file:
        try:
            # With no password at all, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(kafka.cert_file, kafka.key_file or None, password="")
        except OSError as error:
            raise TailsiftError(
                f"cannot load kafka.cert_file and kafka.key_file as unencrypted PEM: {error.strerror}"
            ) from None
    return context


def connect_admin(kafka: KafkaSettings) -> KafkaAdminClient:
    _failure.cause, options = "", client_options(kafka, BlockingProvider)
    if "sasl_oauth_token_provider" in options:
        tokens_of(kafka).current()  # Within the client, a failure here would look like the broker's.
    try:
        # By default, a client would sleep for up to 30 s after the broker is back, and hold up a checkpoint.
        return KafkaAdminClient(
            **options, bootstrap_timeout_ms=1000 * kafka.connect_seconds, reconnect_backoff_max_ms=1000
        )
    except errors.KafkaError as error:
        cause = _failure.cause or str(error)
        if "disconnected" in cause and kafka.protocol.startswith("SASL"):
            cause += ". If authentication failed, check kafka.sasl_mechanism, and the password or token"
        raise TailsiftError(
            f"no Kafka broker answered at {kafka.broker} within {kafka.connect_seconds:g} s, over"
            f" {kafka.protocol}: {cause}"
        ) from None


async def stop_client(client: Any) -> None:
    """Stop an aiokafka client, which without a timeout would wait for ever for a broker that is down."""
    await asyncio.wait([asyncio.ensure_future(client.stop())], timeout=1)


def raise_unless_retriable(error: Any) -> None:
    # kafka-python's own errors, such as for a partition with no leader, pass but are not marked retriable.
    is_client_side = isinstance(error, errors.KafkaError) and not isinstance(
        error, errors.BrokerResponseError
    )
    if not (error.retriable or is_client_side):
        raise TailsiftError(f"Kafka refused the worker: {error}") from None
    log.warning("trying again after %s", error)
