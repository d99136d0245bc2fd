"""How every client connects: addresses, TLS and SASL. aiokafka and kafka-python take the same options."""

import asyncio
import ssl
from typing import Any

from tailsift.errors import TailsiftError
from tailsift.settings.kafka import KafkaSettings, password_of


def client_options(kafka: KafkaSettings) -> dict[str, Any]:
    options: dict[str, Any] = {
        "bootstrap_servers": kafka.servers,
        "client_id": "tailsift",
        "security_protocol": kafka.protocol,
    }
    if kafka.protocol.endswith("SSL"):
        options["ssl_context"] = _tls_context(kafka)
    if kafka.protocol.startswith("SASL"):
        options["sasl_mechanism"] = kafka.sasl_mechanism
        options["sasl_plain_username"] = kafka.username
        options["sasl_plain_password"] = password_of(kafka)
    return options


async def stop_client(client: Any) -> None:
    """Left to itself, aiokafka waits for ever for a broker that has gone."""
    await asyncio.wait([asyncio.ensure_future(client.stop())], timeout=1)


def _tls_context(kafka: KafkaSettings) -> ssl.SSLContext:
    """It checks the broker's certificate and name."""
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
