"""A Faust app for your own agents, with tailsift's output as typed records. See docs/faust.md."""

import asyncio
from collections.abc import Callable
from typing import Any

import faust
import msgspec
from faust.auth import OAuthCredentials
from faust.exceptions import ValueDecodeError

from tailsift.bus.connections import faust_options, tls_context
from tailsift.bus.tokens import AsyncProvider
from tailsift.bus.topics import require_topic
from tailsift.edge.rulebook import decode_rule
from tailsift.errors import TailsiftError
from tailsift.records import Incident, Verdict
from tailsift.service import log
from tailsift.settings import Settings, load_settings
from tailsift.settings.kafka import KafkaSettings, password_of


class AgentApp(faust.App):
    """A `faust.App` whose three topics give `Verdict`, `Incident` and `Rule` records."""

    kafka: KafkaSettings
    verdicts: faust.Topic
    incidents: faust.Topic
    rules: faust.Topic

    async def on_first_start(self) -> None:
        # Subscribing to an absent topic could make the broker create it, with the wrong configuration.
        for topic in (self.verdicts, self.incidents, self.rules):
            await asyncio.to_thread(require_topic, self.kafka, topic.get_topic_name())
        await super().on_first_start()


def faust_app(group: str, settings: Settings | None = None, **options: Any) -> AgentApp:
    """Make an app with a consumer group of its own, so that its agents cannot slow or stop the workers.

    `settings` default to those of the environment. `options` go to `faust.App`.
    """
    kafka = (settings or load_settings()).kafka
    if f"{group}.".startswith(f"{kafka.group}."):
        raise TailsiftError(f"the workers use the groups {kafka.group} and {kafka.group}.*; choose another")
    app = AgentApp(group, **faust_options(kafka) | {"broker_credentials": _credentials(kafka)} | options)
    if not options.get("web_enabled"):
        app.boot_strategy.enable_web = False  # Faust's `worker` command overwrites the setting.
    app.kafka = kafka
    app.verdicts = _typed_topic(app, kafka.verdicts_topic, msgspec.json.Decoder(Verdict).decode)
    app.incidents = _typed_topic(app, kafka.incidents_topic, msgspec.json.Decoder(Incident).decode)
    app.rules = _typed_topic(app, kafka.rules_topic, decode_rule)
    return app


def _credentials(kafka: KafkaSettings) -> Any:
    tls = tls_context(kafka)
    if not kafka.protocol.startswith("SASL"):
        return tls and faust.SSLCredentials(tls)
    if kafka.sasl_mechanism == "OAUTHBEARER":
        return OAuthCredentials(oauth_cb=AsyncProvider(kafka), ssl_context=tls)
    return faust.SASLCredentials(
        username=kafka.username, password=password_of(kafka), mechanism=kafka.sasl_mechanism, ssl_context=tls
    )


def _typed_topic(app: faust.App, name: str, decode: Callable[[bytes], object]) -> faust.Topic:
    class Schema(faust.Schema[Any, Any]):
        def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
            try:
                return decode(message.value or b"")
            except (ValueError, RecursionError) as error:
                raise ValueDecodeError(str(error) if message.value else "it is empty") from None

    class Topic(faust.Topic):
        async def on_value_decode_error(self, exc: Exception, message: Any) -> None:
            """Faust would raise the error inside the agent, which would then restart."""
            if message.value is not None:  # A tombstone is no fault.
                log.warning("skipping offset %d of %s: %s", message.offset, message.tp, exc)

    return Topic(app, topics=[name], schema=Schema(key_serializer="raw", value_serializer="raw"))
