"""TLS, SASL and the rights that docs/kafka.md asks for, against the broker's secure listeners."""

import asyncio

import pytest
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ResourcePattern,
    ResourceType,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from tailsift import faust_app
from tailsift.bus.topics import ensure_topics
from tailsift.errors import TailsiftError
from tailsift.settings import load_settings
from tests.bus.deployment import PATIENCE
from tests.bus.secure_listeners import PASSWORD, USER
from tests.edge.samples import written

RIGHTS = {
    ResourceType.TOPIC: ["CREATE", "READ", "WRITE", "DELETE", "DESCRIBE_CONFIGS"],
    ResourceType.GROUP: ["READ"],
}


@pytest.fixture
def secure(deployment, local_broker, listeners):
    """Grants the user its rights, and gives a function that points the deployment at a listener."""
    for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
        deployment.admin.alter_user_scram_credentials(
            [UserScramCredentialUpsertion(USER, mechanism, PASSWORD)]
        )
    grants = [
        (ACLOperation[name], ResourcePattern(kind, deployment.group, ACLResourcePatternType.PREFIXED))
        for kind, names in RIGHTS.items()
        for name in names
    ]
    deployment.admin.create_acls(
        [ACL(f"User:{USER}", "*", operation, ACLPermissionType.ALLOW, what) for operation, what in grants]
    )

    def use(listener, **settings):
        if "SASL" in listener:
            settings = {"username": USER, "password": PASSWORD} | settings
        if "SSL" in listener:
            settings = {"ca_file": "broker.pem"} | settings
        settings = {
            key: str(listeners.folder / value) if "_file" in key else value for key, value in settings.items()
        }
        settings |= {"broker": listeners.addresses[listener]}
        deployment.flags |= {f"kafka.{key}": value for key, value in settings.items()}

    return use


def test_a_worker_merges_saves_and_restores_with_scram_over_tls(deployment, secure, listeners, traffic):
    (listeners.folder / "password").write_text(f"{PASSWORD}\r\n")
    secure("SASL_SSL", password="", password_file="password", partitions=2, checkpoint_seconds=0.05)
    for start in (0, 500):
        deployment.send_unkeyed(traffic.lines[start : start + 500])
        worker = deployment.worker()
        worker.until(lambda end=start + 500: deployment.count("verdicts") == end, "the verdicts")
        worker.stop()
        assert PASSWORD not in worker.said
        assert '"error"' not in worker.said
    assert "restored" in worker.said


@pytest.mark.parametrize(
    ("listener", "settings"),
    [
        ("SSL", {"cert_file": "client.pem", "key_file": "client.key"}),
        ("SASL_SSL", {"sasl_mechanism": "PLAIN"}),
        ("SASL_PLAINTEXT", {"sasl_mechanism": "SCRAM-SHA-256", "security_protocol": "SASL_PLAINTEXT"}),
    ],
)
def test_both_clients_connect(deployment, secure, traffic, listener, settings):
    secure(listener, **settings)
    deployment.send_log(traffic.part(0, 10))
    assert deployment.count("requests") == 10


@pytest.mark.parametrize(
    ("listener", "settings"),
    [("SSL", {"cert_file": "client.pem", "key_file": "client.key"}), ("SASL_SSL", {})],
)
def test_the_app_for_users_agents_connects(deployment, secure, listener, settings, tmp_path):
    secure(listener, **settings)
    kafka = deployment.settings.kafka
    ensure_topics(kafka, [kafka.requests_topic, *kafka.output_topics])
    deployment.produce("rules", [written(("ip", "cidr", ["192.0.2.1"]), id="own").encode()], key=b"own")

    async def first_rule():
        app = faust_app(f"{deployment.group}-own", deployment.settings, datadir=tmp_path)
        found = asyncio.Queue()

        @app.agent(app.rules)
        async def collect(rules):
            async for rule in rules:
                found.put_nowait(rule)

        starting = asyncio.create_task(app.start())
        try:
            return await asyncio.wait_for(found.get(), PATIENCE)
        finally:
            await app.stop()
            starting.cancel()

    assert asyncio.run(first_rule()).id == "own"


@pytest.mark.parametrize(
    ("listener", "settings", "cause"),
    [
        ("SASL_SSL", {"ca_file": "stranger.pem"}, "certificate verify failed"),
        ("SASL_SSL", {"ca_file": "absent.pem"}, "cannot load kafka.ca_file"),
        ("SSL", {"cert_file": "client.pem", "key_file": "stranger.key"}, "cannot load kafka.cert_file"),
        ("SASL_PLAINTEXT", {}, "over SASL_SSL"),  # a password is not sent in the clear unasked
        ("SASL_SSL", {"requests_topic": "not-ours"}, "(?i)authorization"),
    ],
)
def test_a_refusal_names_its_cause(deployment, secure, listener, settings, cause):
    secure(listener, connect_seconds=1, **settings)
    kafka = deployment.settings.kafka
    with pytest.raises(TailsiftError, match=cause):
        ensure_topics(kafka, [kafka.requests_topic])


def test_the_brokers_name_is_checked(deployment, secure, listeners):
    secure("SASL_SSL", connect_seconds=1)
    deployment.flags["kafka.broker"] = listeners.addresses["SASL_SSL"].replace("127.0.0.1", "localhost")
    with pytest.raises(TailsiftError, match="mismatch"):
        ensure_topics(deployment.settings.kafka, [deployment.topic("requests")])


def test_a_wrong_password_is_said_so_and_not_shown(deployment, secure):
    secure("SASL_SSL", password="not-sesame-7", sasl_mechanism="PLAIN", connect_seconds=4)
    said = deployment.worker().failure()
    assert "authentication failed" in said.lower()
    assert "not-sesame-7" not in said


@pytest.mark.parametrize(
    ("key", "value"),
    [("kafka.broker", "user:sesame@kafka.example:9092"), ("alerts.webhook", "hooks.example/sesame")],
)
def test_a_mistaken_setting_is_not_repeated_with_its_secret(key, value):
    with pytest.raises(TailsiftError) as caught:
        load_settings(None, {key: value}, {})
    assert "sesame" not in str(caught.value)
