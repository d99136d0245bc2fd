"""Which incident records raise an alert or a log line. None of this needs a broker."""

import asyncio
import logging

import pytest
from prometheus_client import REGISTRY

from tailsift.service import log
from tailsift.service.alerts import Alertmanager, Attacks, Webhook, track_open
from tailsift.service.watch.alerting import Alerts, IncidentLog
from tailsift.settings.worker import AlertSettings
from tests.incidents import record

STORY = [
    record("scan", "open", 0, 10),
    record("scan", "close", 10, 20),
    record("scan", "open", 60, 21),
    record("attack", "update", 61, 1000),
    record("attack", "update", 62, 2000),
    record("attack", "close", 80, 2000),
    record("attack", "open", 200, 2001),
    record("attack", "close", 300, 2500),
    record("attack", "open", 300, 2501),  # its return was the first line after a silence
    record("attack", "close", 400, 2501),
]
NEWS = [STORY[3], *STORY[5:]]


def test_a_scan_is_no_news_until_it_is_an_attack_and_each_return_is():
    assert list(filter(Attacks().note, STORY)) == NEWS


@pytest.mark.parametrize("crash", range(1, len(STORY) + 1))
def test_records_that_repeat_neither_fire_nor_resolve(crash):
    for saved in range(crash):
        attacks = Attacks()
        assert list(filter(attacks.note, STORY[:crash] + STORY[saved:])) == NEWS
        assert not attacks.firing


def still_open(records):
    incidents = {}
    for each in records:
        track_open(incidents, each)
    return incidents


@pytest.mark.parametrize(("kind", "posts"), [(Alertmanager, 1), (Webhook, 0)])
def test_only_alertmanager_is_reminded_and_not_twice_in_a_minute(kind, posts):
    bodies = []

    class Recording(kind):
        async def _post(self, body, headers):
            bodies.append(body)

    receiver = Recording([])
    assert [asyncio.run(receiver.remind([STORY[4]])) for _ in range(2)] == [True, False]
    assert len(bodies) == posts


def keys_of(incidents):
    keys = []

    class Recording(Webhook):
        async def _post(self, body, headers):
            keys.append(headers["Idempotency-Key"])
            return True

    for incident in incidents:
        asyncio.run(Recording([]).announce(incident))
    return keys


def test_each_alert_has_a_key_of_its_own_which_a_restart_keeps():
    assert len(set(keys_of(NEWS))) == len(NEWS)
    attacks = Attacks()
    list(map(attacks.note, STORY[:5]))
    for remembered in (attacks.firing, still_open(STORY[:5])):
        assert remembered["a"].requests == 2000
        assert keys_of(remembered.values()) == keys_of(NEWS[:1])
    assert still_open(STORY[:6]) == {}
    assert still_open(STORY[:7]) == {"a": STORY[6]}


def test_runs_that_began_and_ended_while_watch_was_down_raise_nothing(tmp_path):
    alerts = Alerts(AlertSettings(webhook="http://127.0.0.1/"), [STORY[4]], tmp_path)  # It is never started.
    alerts.add(STORY[5:9])
    alerts.caught_up([STORY[8]])
    assert alerts._outboxes[0]._waiting == [STORY[4], STORY[5], STORY[8]]


def test_watch_logs_each_change(caplog):
    with caplog.at_level(logging.INFO, log.name):
        IncidentLog([]).add(STORY[:7])
    assert [message.partition(" at ")[0] for message in caplog.messages] == [
        "scan a began",
        "scan a ended",
        "scan a resumed",
        "scan a became an attack",
        "attack a ended",
        "attack a resumed",
    ]


def test_the_count_of_scans_is_there_before_the_first():
    labels = {"kind": "scan", "state": "open"}
    assert REGISTRY.get_sample_value("tailsift_incidents_total", labels) is not None
