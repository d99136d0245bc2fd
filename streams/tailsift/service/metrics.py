"""The Prometheus metrics. The counters leave out what is scored again after a restart."""

import time
from collections.abc import Sequence
from typing import get_args

from prometheus_client import Counter, Gauge, Summary, disable_created_metrics

from tailsift.engine import Engine, Outcome, saving
from tailsift.formats import Reject
from tailsift.records import INCIDENT_KINDS, Action, IncidentState
from tailsift.service import log

disable_created_metrics()  # type: ignore[no-untyped-call]

# No label holds a site's name, because attackers choose those.
REQUESTS = Counter("tailsift_requests", "Requests scored")
VERDICTS = Counter("tailsift_verdicts", "Verdicts sent", ["action"])
INCIDENTS = Counter("tailsift_incidents", "Incident records sent", ["kind", "state"])
RULES = Counter("tailsift_rules", "Rule records sent")
REJECTS = Counter("tailsift_rejects", "Records that could not be read")
LOST = Counter("tailsift_lost_records", "Records that Kafka deleted before they were read")
INPUT_BYTES = Counter("tailsift_input_bytes", "Size of the requests scored, uncompressed")
CHECKPOINT_BYTES = Counter("tailsift_checkpoint_bytes", "Size of the checkpoints written")
RESTORE_SECONDS = Summary("tailsift_restore_seconds", "Time taken to restore a partition")
LAG = Gauge("tailsift_lag_records", "Records that wait at a stage", ["stage", "partition"])
DELAY = Gauge("tailsift_lag_seconds", "Age of the current record, in a backlog", ["stage", "partition"])
CHECKPOINT_AGE = Gauge("tailsift_checkpoint_age_seconds", "Age of the oldest unsaved work", ["partition"])
FILL = Gauge("tailsift_table_fill_ratio", "Share of a table that is in use", ["partition", "shard", "table"])
READY = Gauge("tailsift_ready", "1 if /readyz passes")
ALERTS = Counter("tailsift_alerts", "Attempts to deliver an alert", ["receiver", "result"])

_WARNING_SECONDS = 10
_quiet_until: dict[str, float] = {}

# Each series starts at 0, because Prometheus sees no increase in the first value of a series.
for _action in get_args(Action):
    VERDICTS.labels(_action)
for _kind in INCIDENT_KINDS:
    for _state in get_args(IncidentState):
        INCIDENTS.labels(_kind, _state)


def count_outcome(outcome: Outcome, size: int) -> None:
    REQUESTS.inc(len(outcome.actions))
    INPUT_BYTES.inc(size)
    for action, count in outcome.counts.items():
        VERDICTS.labels(action).inc(count)
    for incident in outcome.incidents:
        INCIDENTS.labels(incident.kind, incident.state).inc()
    RULES.inc(len(outcome.rules))


def count_rejects(rejects: Sequence[Reject], topic: str) -> None:
    REJECTS.inc(len(rejects))
    if rejects and time.monotonic() >= _quiet_until.get(topic, 0):
        _quiet_until[topic] = time.monotonic() + _WARNING_SECONDS
        log.warning("unreadable records are going to %s; the first, because %s", topic, rejects[0].cause)


def note_delay(stage: str, partition: int, stamp_ms: int | None) -> None:
    DELAY.labels(stage, partition).set(max(time.time() - stamp_ms / 1000, 0) if stamp_ms else 0)


def note_state(partition: int, unsaved_seconds: float, engine: Engine) -> None:
    CHECKPOINT_AGE.labels(partition).set(unsaved_seconds)
    for number, shard in list(engine.shards.items()):
        for table, share in saving.table_fill(shard).items():
            FILL.labels(partition, number, table).set(share)


def forget_partitions() -> None:
    CHECKPOINT_AGE.clear()
    FILL.clear()
    forget_lags("score")


def forget_lags(stage: str) -> None:
    for gauge in (LAG, DELAY):
        gauge.remove_by_labels({"stage": stage})
