"""Finds the topics, creates those that are absent, and refuses those that would lose state."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, errors
from kafka.admin import ConfigResource

from tailsift.bus.connections import connect_admin
from tailsift.errors import TailsiftError
from tailsift.service import log
from tailsift.settings.kafka import KafkaSettings

# A managed broker may refuse any other setting, and the workers can do without it or check it afterwards.
_ESSENTIAL = ("cleanup.policy", "retention.ms")
_REFUSALS = [
    each.errno
    for each in (errors.PolicyViolationError, errors.InvalidConfigurationError, errors.InvalidRequestError)
]
_COMPACTED = {"cleanup.policy": "compact"}
# Recovery reads whatever is not yet compacted, and Kafka never compacts the newest segment.
_CHANGELOG_CONFIG = _COMPACTED | {"segment.ms": "3600000", "min.cleanable.dirty.ratio": "0.1"}
# The workers delete what they no longer need, and Kafka frees it a segment at a time.
_PURGED = {"cleanup.policy": "delete", "segment.bytes": str(64 << 20), "max.message.bytes": "1048588"}
_NO_RETENTION_LIMIT = {"retention.ms": "-1", "retention.bytes": "-1"}
_KEPT_FOR_EVER = _NO_RETENTION_LIMIT | {"cleanup.policy": "delete"}
_KEPT_AN_HOUR = {"cleanup.policy": "delete", "retention.ms": "3600000", "segment.ms": "3600000"}
# Log shippers use the event's time as the timestamp. Kafka would delete old records, and refuse future ones.
_REQUESTS_CONFIG = {"message.timestamp.type": "LogAppendTime"}


class TopicReplacedError(TailsiftError):
    """A topic no longer holds what was read from it."""


class Topic(NamedTuple):
    name: str
    partitions: int
    id: str  # From Kafka 2.8, it changes when the topic is deleted and created again.


def ensure_topics(kafka: KafkaSettings, names: Sequence[str]) -> dict[str, Topic]:
    """`names` starts with the requests topic, because other topics copy its number of partitions."""
    try:
        with closing(connect_admin(kafka)) as admin:
            topics: dict[str, Topic] = {}
            for name in names:
                while not (topic := find_topic(admin, name)):
                    _create(admin, kafka, name, topics)
                topics[name] = topic
            if topics.keys() >= set(kafka.own_topics):
                _check_partitions(kafka, topics)
                _check_config(admin, kafka.changelog, _COMPACTED)
                _check_config(admin, kafka.checkpoints, _KEPT_FOR_EVER)
                _check_config(admin, kafka.merged, {"cleanup.policy": "delete"})
            for name in topics.keys() & {kafka.corrections, kafka.secret}:
                _check_config(admin, name, _KEPT_FOR_EVER)
            return topics
    except errors.KafkaError as error:
        raise TailsiftError(f"cannot set up the topics at {kafka.broker}: {error}") from None


def require_topic(kafka: KafkaSettings, name: str) -> Topic:
    """For readers, which must not create the topic."""
    try:
        with closing(connect_admin(kafka)) as admin:
            if topic := find_topic(admin, name):
                return topic
    except errors.KafkaError as error:
        raise TailsiftError(f"cannot read {name} at {kafka.broker}: {error}") from None
    raise TailsiftError(f"there is no topic {name} at {kafka.broker}; a worker makes it")


def find_topic(admin: KafkaAdminClient, name: str) -> Topic | None:
    (found,) = admin.describe_topics([name])
    if found["error_code"] == errors.UnknownTopicOrPartitionError.errno:
        return None
    _raise_refusal(found, f"describe the topic {name}")
    return Topic(name, len(found["partitions"]), str(found.get("topic_id") or name))


def _create(admin: KafkaAdminClient, kafka: KafkaSettings, name: str, known: Mapping[str, Topic]) -> None:
    template = known.get(kafka.merged) or known.get(kafka.requests_topic)
    count = template.partitions if template else kafka.partitions
    partitions, config = {
        kafka.requests_topic: (count, _REQUESTS_CONFIG),
        kafka.verdicts_topic: (count, {}),
        kafka.rules_topic: (1, _COMPACTED),
        kafka.merged: (count, _PURGED),
        kafka.changelog: (count, _CHANGELOG_CONFIG),
        kafka.checkpoints: (count, _PURGED | _NO_RETENTION_LIMIT),
        kafka.corrections: (1, _KEPT_FOR_EVER),
        kafka.secret: (1, _KEPT_FOR_EVER),
        kafka.status: (count, _KEPT_AN_HOUR),
        kafka.watermarks: (1, _KEPT_AN_HOUR),
    }.get(name, (1, {}))
    replicas = kafka.replicas or min(3, len(admin.describe_cluster()["brokers"]))

    def ask(keys: Iterable[str], validate_only: bool = False) -> Any:
        wanted = {"num_partitions": partitions, "replication_factor": replicas}
        topics = {name: wanted | {"configs": {key: config[key] for key in keys}}}
        return admin.create_topics(topics, validate_only=validate_only, raise_errors=False)["topics"][0]

    if (answer := ask(config))["error_code"] in _REFUSALS:
        kept = [key for key in config if key in _ESSENTIAL]
        for key in config:
            if key not in kept and not ask([*kept, key], validate_only=True)["error_code"]:
                kept.append(key)
        if not (answer := ask(kept))["error_code"]:
            refused = ", ".join(f"{key}={value}" for key, value in config.items() if key not in kept)
            log.warning("%s has the broker's defaults in place of %s, which it refused", name, refused)
    # Another worker may have been quicker.
    if answer["error_code"] != errors.TopicAlreadyExistsError.errno:
        _raise_refusal(answer, f"create the topic {name}")
    admin.wait_for_topics([name], timeout_ms=30_000)


def _check_partitions(kafka: KafkaSettings, topics: Mapping[str, Topic]) -> None:
    own = {topics[name].partitions for name in kafka.own_topics}
    if len(own) > 1 or topics[kafka.requests_topic].partitions < max(own):
        names = [kafka.requests_topic, *kafka.own_topics]
        counts = ", ".join(f"{name} has {topics[name].partitions}" for name in names)
        raise TailsiftError(
            "the workers' own topics must have as many partitions as each other, and no more than the"
            f" requests topic, but {counts}"
        )


def _check_config(admin: KafkaAdminClient, name: str, needed: Mapping[str, str]) -> None:
    resource = ConfigResource("topic", name, list(needed))
    # The answer is empty for a client that may not read the topic's configuration.
    for key, found in admin.describe_configs([resource], config_filter="all")["topic"][name].items():
        if found["value"] != needed[key]:
            raise TailsiftError(
                f"{name} has {key}={found['value']}, under which Kafka would delete what the workers need;"
                f" set it to {needed[key]}"
            )


def _raise_refusal(answer: dict[str, Any], action: str) -> None:
    if code := answer["error_code"]:
        cause = answer.get("error_message") or errors.for_code(code).message
        raise TailsiftError(f"the broker would not {action}: {cause}")
