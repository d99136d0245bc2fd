"""Settings of the commands that talk to Kafka. docs/kafka.md describes each."""

import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from tailsift.errors import TailsiftError
from tailsift.settings.section import Section

_ADDRESS = re.compile(r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\]):([0-9]{1,5})")
_TOKEN_URL = re.compile(r"(https://[^/@\s]+|http://(localhost|127(\.[0-9]+){3}|\[::1\])(:[0-9]+)?)(/[!-~]*)?")

TopicName = Annotated[str, Meta(pattern=r"^[a-zA-Z0-9._-]{1,230}$")]


class KafkaSettings(Section, frozen=True):
    broker: str = "localhost:9092"
    group: TopicName = "tailsift"
    requests_topic: TopicName = "tailsift.requests"
    verdicts_topic: TopicName = "tailsift.verdicts"
    incidents_topic: TopicName = "tailsift.incidents"
    rules_topic: TopicName = "tailsift.rules"
    rejects_topic: TopicName = "tailsift.rejects"
    partitions: Annotated[int, Meta(ge=1, le=1024)] = 16
    replicas: Annotated[int, Meta(ge=0, le=32)] = 0
    batch_bytes: Annotated[int, Meta(ge=16_384, le=1_000_000)] = 900_000
    compression: Literal["none", "gzip", "lz4", "snappy", "zstd"] = "none"
    checkpoint_seconds: Annotated[float, Meta(gt=0, le=86_400)] = 10
    session_seconds: Annotated[float, Meta(ge=1, le=1800)] = 10
    connect_seconds: Annotated[float, Meta(gt=0, le=3600)] = 5
    ship_wait_seconds: Annotated[float, Meta(gt=0, le=86_400)] = 120
    split_sites: tuple[str, ...] = ()
    security_protocol: Literal["auto", "PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "auto"
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = "SCRAM-SHA-512"
    username: str = ""
    password: str = ""
    password_file: str = ""
    token_url: str = ""
    token_scope: str = ""
    token_file: str = ""
    sasl_extensions: tuple[Annotated[str, Meta(pattern=r"^[A-Za-z]+=[ -~]+\Z")], ...] = ()

    def __post_init__(self) -> None:
        for server in self.servers:
            address = _ADDRESS.fullmatch(server)
            if not address or not 0 < int(address[1]) < 65_536:
                shown = server.rpartition("@")[2]  # The text before an @ may be a password.
                raise ValueError(f"the broker must be given as HOST:PORT, not {shown!r}")
        for name in self.topics:
            if self.topics.count(name) > 1:
                raise ValueError(f"two topics are both called {name!r}")
        self._check_login()
        if self.key_file and not self.cert_file:
            raise ValueError("kafka.key_file needs kafka.cert_file")
        if (self.ca_file or self.cert_file) and not self.protocol.endswith("SSL"):
            raise ValueError(f"kafka.security_protocol is {self.protocol}, which has no use for certificates")

    def _check_login(self) -> None:
        has_password = bool(self.username or self.password or self.password_file)
        if self.sasl_mechanism == "OAUTHBEARER":
            if bool(self.token_url) == bool(self.token_file):
                raise ValueError("OAUTHBEARER needs either kafka.token_url or kafka.token_file")
        elif self.token_url or self.token_file or self.token_scope or self.sasl_extensions:
            raise ValueError("tokens and kafka.sasl_extensions need kafka.sasl_mechanism to be OAUTHBEARER")
        if self.token_url and not _TOKEN_URL.fullmatch(self.token_url):
            raise ValueError(
                "kafka.token_url must start with https://, unless it is on loopback, and hold no password"
            )
        if not self.protocol.startswith("SASL"):
            if has_password or self.token_url or self.token_file:
                raise ValueError(
                    f"kafka.security_protocol is {self.protocol}, which has no use for a password or token"
                )
        elif self.token_file:
            if has_password or self.token_scope:
                raise ValueError("kafka.token_file has no use for a user name, a password or a scope")
        elif not self.username or bool(self.password) == bool(self.password_file):
            raise ValueError("SASL needs kafka.username, and kafka.password or kafka.password_file")

    @property
    def servers(self) -> list[str]:
        return [server.strip() for server in self.broker.split(",")]

    @property
    def protocol(self) -> str:
        """A password travels without TLS only where the operator says so."""
        if self.security_protocol != "auto":
            return self.security_protocol
        if self.username or self.password or self.password_file or self.token_url or self.token_file:
            return "SASL_SSL"
        return "SSL" if self.ca_file or self.cert_file else "PLAINTEXT"

    # The workers' own topics are named after the group, because two groups must not share their state.

    @property
    def merged(self) -> str:
        return f"{self.group}.merged"

    @property
    def changelog(self) -> str:
        return f"{self.group}.changelog"

    @property
    def checkpoints(self) -> str:
        return f"{self.group}.checkpoints"

    @property
    def corrections(self) -> str:
        return f"{self.group}.corrections"

    @property
    def status(self) -> str:
        return f"{self.group}.status"

    @property
    def watermarks(self) -> str:
        return f"{self.group}.watermarks"

    @property
    def secret(self) -> str:
        return f"{self.group}.secret"

    @property
    def output_topics(self) -> list[str]:
        return [self.verdicts_topic, self.incidents_topic, self.rules_topic, self.rejects_topic]

    @property
    def own_topics(self) -> list[str]:
        return [self.merged, self.changelog, self.checkpoints]

    @property
    def topics(self) -> list[str]:
        small = self.corrections, self.status, self.watermarks
        return [self.requests_topic, *self.output_topics, *self.own_topics, *small]


def password_of(kafka: KafkaSettings) -> str:
    return secret_in("kafka.password_file", kafka.password_file) if kafka.password_file else kafka.password


def secret_in(setting: str, path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig").rstrip("\r\n")
    except OSError as error:
        raise TailsiftError(f"cannot read {setting}: {error.strerror}") from None
    except ValueError:
        raise TailsiftError(f"{setting} is not in UTF-8") from None
