"""The topics through which commands operate a group of workers: its corrections, its status and its rules."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import msgspec
from kafka import KafkaConsumer, KafkaProducer, TopicPartition, errors

from tailsift.bus.connections import client_options
from tailsift.bus.rules import RulesTopic
from tailsift.bus.tokens import BlockingProvider
from tailsift.bus.topics import require_topic
from tailsift.corrections import decode_correction
from tailsift.edge.rulebook import Warn
from tailsift.errors import TailsiftError
from tailsift.records import Correction, Rule
from tailsift.service.operating.status import Status, combined
from tailsift.settings.kafka import KafkaSettings

_PATIENCE_SECONDS = 30


@contextmanager
def open_controls(kafka: KafkaSettings, warn: Warn) -> Iterator["TopicControls"]:
    partitions = require_topic(kafka, kafka.status).partitions
    try:
        consumer = KafkaConsumer(
            **client_options(kafka, BlockingProvider),
            allow_auto_create_topics=False,
            auto_offset_reset="earliest",
            enable_auto_commit=False,
            fetch_max_wait_ms=10,
        )
        with closing(consumer):
            yield TopicControls(kafka, consumer, partitions, warn)
    except errors.KafkaError as error:
        raise TailsiftError(f"cannot use {kafka.corrections} or {kafka.status}: {error}") from None


def correction_in(record: Any, topic: str, warn: Warn) -> Correction | None:
    try:
        return decode_correction(record.value or b"")
    except (ValueError, RecursionError) as error:
        warn(f"Offset {record.offset} of {topic} is no correction, and is skipped: {error}")
        return None


class TopicControls:
    def __init__(self, kafka: KafkaSettings, consumer: KafkaConsumer, partitions: int, warn: Warn) -> None:
        self._kafka, self._consumer, self._partitions, self._warn = kafka, consumer, partitions, warn

    def log(self) -> list[Correction | None]:
        topic = self._kafka.corrections
        return [correction_in(record, topic, self._warn) for record in self._read(topic, 1, only_last=False)]

    def append(self, correction: Correction) -> int:
        with closing(KafkaProducer(**client_options(self._kafka, BlockingProvider), acks="all")) as producer:
            value, key = msgspec.json.encode(correction), correction.id.encode()
            sent = producer.send(self._kafka.corrections, value, key, partition=0).get(_PATIENCE_SECONDS)
        return int(sent.offset) + 1

    def status(self) -> Status | None:
        reports: list[Status | None] = [None] * self._partitions
        for record in self._read(self._kafka.status, self._partitions, only_last=True):
            try:
                reports[record.partition] = msgspec.json.decode(record.value or b"", type=Status)
            except ValueError as error:
                self._warn(f"Offset {record.offset} of {self._kafka.status} is no status: {error}")
        return combined(reports)

    def rules(self) -> list[Rule]:
        with closing(RulesTopic(self._kafka, self._warn)) as topic:
            return topic.book.in_force()

    def _read(self, topic: str, partitions: int, only_last: bool) -> Iterator[Any]:
        consumer, tps = self._consumer, [TopicPartition(topic, number) for number in range(partitions)]
        consumer.assign(tps)
        firsts, ends = consumer.beginning_offsets(tps), consumer.end_offsets(tps)
        for tp in tps:
            consumer.seek(tp, max(firsts[tp], ends[tp] - 1) if only_last else firsts[tp])
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while any(consumer.position(tp) < ends[tp] for tp in tps):
            if time.monotonic() > deadline:
                raise TailsiftError(f"the broker has not sent {topic} within {_PATIENCE_SECONDS} s")
            for records in consumer.poll(timeout_ms=100).values():
                yield from records
