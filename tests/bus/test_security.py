"""TLS, SASL and the rights that docs/kafka.md asks for, against the broker's secure listeners."""

import asyncio
import base64
import json
import ssl
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs

import pytest
from kafka.admin import (
    ACL,
    ACLFilter,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ResourcePattern,
    ResourcePatternFilter,
    ResourceType,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from tailsift import faust_app
from tailsift.bus.rules import RulesTopic
from tailsift.bus.tokens import Tokens
from tailsift.bus.topics import ensure_topics
from tailsift.errors import TailsiftError
from tailsift.settings import load_settings
from tests.broker import HOST
from tests.bus.deployment import PATIENCE, until
from tests.bus.secure_listeners import PASSWORD, USER
from tests.bus.traffic import by_id
from tests.edge.samples import written

RIGHTS = {
    ResourceType.TOPIC: ["CREATE", "READ", "WRITE", "DELETE", "DESCRIBE_CONFIGS"],
    ResourceType.GROUP: ["READ"],
}
FROM_FILE = {"sasl_mechanism": "OAUTHBEARER", "token_file": "token"}


def token(seconds, scope="kafka"):
    """An unsigned JSON Web Token."""
    parts = [
        {"alg": "none"},
        {"sub": USER, "scope": scope, "iat": time.time() - 1, "exp": time.time() + seconds},
    ]
    return "".join(
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts
    )


@pytest.fixture
def issuer(local_broker, listeners):
    """A stand-in for an OAuth server, over TLS. Its `status` can be set to make it fail."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
            status, answer = server.status, {"error": "invalid_client"}
            if (login, form["grant_type"]) != (f"{USER}:{PASSWORD}", ["client_credentials"]):
                status = 401
            elif status == 200:
                server.issued.append(token(server.seconds, *form["scope"]))
                answer = {"access_token": server.issued[-1], "expires_in": server.seconds}
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *_):
            pass

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(listeners.folder / "store.pem")
    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.status, server.seconds, server.issued = 200, 6, []
        url = f"https://{HOST}:{server.server_port}/token"
        server.settings = {"sasl_mechanism": "OAUTHBEARER", "token_url": url, "token_scope": "kafka"}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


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
    ours = ResourcePatternFilter(ResourceType.ANY, deployment.group, ACLResourcePatternType.PREFIXED)
    granted = ACLFilter(None, "*", ACLOperation.ANY, ACLPermissionType.ANY, ours)
    until(
        lambda: len(deployment.admin.describe_acls(granted)[0]) == len(grants),
        "the broker to know the rights",
    )

    def use(listener, **settings):
        if "token_file" in settings:
            (listeners.folder / settings["token_file"]).write_text(f"{token(3600)}\n")
        elif "SASL" in listener:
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
        ("SASL_SSL", FROM_FILE),
        ("SASL_PLAINTEXT", {"sasl_mechanism": "SCRAM-SHA-256", "security_protocol": "SASL_PLAINTEXT"}),
    ],
)
def test_both_clients_connect(deployment, secure, traffic, listener, settings):
    secure(listener, **settings)
    deployment.send_log(traffic.part(0, 10))
    assert deployment.count("requests") == 10


@pytest.mark.parametrize(
    ("listener", "settings"),
    [
        ("SSL", {"cert_file": "client.pem", "key_file": "client.key"}),
        ("SASL_SSL", {}),
        ("SASL_SSL", FROM_FILE),
    ],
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
        # This one must get connected, and is then refused at once.
        ("SASL_SSL", {"requests_topic": "not-ours", "connect_seconds": 60}, "(?i)authorization"),
    ],
)
def test_a_refusal_names_its_cause(deployment, secure, listener, settings, cause):
    secure(listener, **{"connect_seconds": 3} | settings)
    kafka = deployment.settings.kafka
    with pytest.raises(TailsiftError, match=cause):
        ensure_topics(kafka, [kafka.requests_topic])


def test_the_brokers_name_is_checked(deployment, secure, listeners):
    secure("SASL_SSL", connect_seconds=3)
    deployment.flags["kafka.broker"] = listeners.addresses["SASL_SSL"].replace("127.0.0.1", "localhost")
    with pytest.raises(TailsiftError, match="mismatch"):
        ensure_topics(deployment.settings.kafka, [deployment.topic("requests")])


def test_a_wrong_password_is_said_so_and_not_shown(deployment, secure):
    secure("SASL_SSL", password="not-sesame-7", sasl_mechanism="PLAIN", connect_seconds=4)
    said = deployment.worker().failure()
    assert "authentication failed" in said.lower()
    assert "not-sesame-7" not in said


def test_a_worker_outlives_its_tokens_and_an_outage_of_their_issuer(deployment, secure, issuer, traffic):
    secure("SASL_SSL", **issuer.settings, sasl_extensions="logicalCluster=lkc-1", checkpoint_seconds=0.05)
    deployment.send_log(traffic.part(0, 10))
    worker = deployment.worker()
    worker.until(lambda: deployment.committed() == 10, "the first verdicts")
    with closing(RulesTopic(deployment.settings.kafka, pytest.fail)) as rules:
        issuer.status = 503
        time.sleep(issuer.seconds + 1)  # The broker now ends every connection that is used.
        rules.refresh(0.5)
        deployment.produce("requests", traffic.lines[10:20])
        deployment.produce("rules", [written(("ip", "cidr", ["192.0.2.1"])).encode()], key=b"r")
        worker.until(lambda: "status 503" in worker.said, "its warning")
        issuer.status, issuer.seconds = 200, 3600
        worker.until(lambda: deployment.committed() == 20, "the other verdicts")
        until(lambda: rules.refresh(0.1) or rules.book.rules, "the rule")
    worker.stop()
    assert by_id(deployment.values("verdicts")) == by_id(traffic.verdicts[:20])
    assert not [secret for secret in (PASSWORD, *issuer.issued) if secret in worker.said]


def test_a_token_is_shared_and_kept_while_its_renewal_fails(deployment, secure, issuer, monkeypatch):
    def current_after(seconds):
        monkeypatch.setattr("tailsift.bus.tokens.time", SimpleNamespace(monotonic=lambda: seconds))
        return tokens.current()

    secure("SASL_SSL", **issuer.settings)
    tokens, issuer.seconds = Tokens(deployment.settings.kafka), 100
    assert [current_after(seconds) for seconds in (0, 49, 51)] == [issuer.issued[at] for at in (0, 0, 1)]
    issuer.status = 302
    assert current_after(150) == issuer.issued[1]
    with pytest.raises(TailsiftError, match="status 302"):
        current_after(152)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"password": "not-sesame-7"}, "kafka.token_url gave no token, but status 401 'invalid_client'"),
        ({"ca_file": "stranger.pem"}, "kafka.token_url did not answer.*certificate verify failed"),
        # The broker may close the connection before its reason has been read.
        ({"token_scope": "other"}, "insufficient_scope|If authentication failed"),
    ],
)
def test_a_refused_token_names_its_cause(deployment, secure, issuer, settings, cause):
    secure("SASL_SSL", **issuer.settings | settings, connect_seconds=3)
    with pytest.raises(TailsiftError, match=cause):
        ensure_topics(deployment.settings.kafka, [deployment.topic("requests")])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "either kafka.token_url or kafka.token_file"),
        ({"token_url": "http://login.example/token"}, "must start with https://"),
        ({"token_url": "http://localhost.example/token"}, "must start with https://"),
        ({"token_url": "https://login.example/token"}, "needs kafka.username"),
        ({"token_file": "token", "sasl_mechanism": "PLAIN"}, "to be OAUTHBEARER"),
        ({"token_file": "token", "sasl_extensions": "no-value"}, "sasl_extensions"),
    ],
)
def test_token_settings_that_cannot_work_are_refused(settings, cause):
    flags = {f"kafka.{key}": value for key, value in ({"sasl_mechanism": "OAUTHBEARER"} | settings).items()}
    with pytest.raises(TailsiftError, match=cause):
        load_settings(None, flags, {})


@pytest.mark.parametrize(
    ("key", "value"),
    [("kafka.broker", "user:sesame@kafka.example:9092"), ("alerts.webhook", "hooks.example/sesame")],
)
def test_a_mistaken_setting_is_not_repeated_with_its_secret(key, value):
    with pytest.raises(TailsiftError) as caught:
        load_settings(None, {key: value}, {})
    assert "sesame" not in str(caught.value)
