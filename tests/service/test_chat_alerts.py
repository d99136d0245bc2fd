"""Alerts on local stand-ins for Slack, Discord and Mattermost, which refuse what those refuse."""

import asyncio
import re
from collections import defaultdict
from unittest import mock

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from msgspec.structs import replace

from tailsift.service.alerts import Receiver, key_of, receivers_of, track_open
from tailsift.service.watch.alerting import Alerts
from tailsift.settings.worker import AlertSettings
from tests.incidents import record

OPEN, CLOSE = record("attack", "open", 0, 1000), record("attack", "close", 9, 2000)
HOSTILE = (
    "`\n``` @everyone @channel <!here> <https://evil.example|log in> [log in](https://evil.example) \u202e"
)


def is_taken(service, body):
    if service == "discord":
        return 0 < len(body.get("content", "").encode("utf-16-le")) <= 2 * 2000
    sections = [block["text"]["text"] for block in body.get("blocks", ())]
    return bool(body.get("text")) and all(0 < len(text) <= 3000 for text in sections)


def with_stand_ins(scenario, busy=0):
    """What each service took. Each first answers 429 `busy` times."""
    taken, asked = defaultdict(list), defaultdict(int)

    async def handle(request):
        service, body = request.match_info["service"], await request.json()
        asked[service] += 1
        if asked[service] <= busy or not is_taken(service, body):
            return web.Response(status=429 if asked[service] <= busy else 400)
        taken[service].append(body)
        return web.Response(status=204) if service == "discord" else web.Response(text="ok")

    async def run():
        app = web.Application()
        app.router.add_post("/{service}", handle)
        async with TestServer(app) as server:
            names = ("slack", "discord", "mattermost", "webhook")
            await scenario(AlertSettings(**{name: str(server.make_url(f"/{name}")) for name in names}))

    asyncio.run(run())
    assert len(taken) == 4
    return taken


def announcing(incident):
    return lambda settings: asyncio.gather(*(each.announce(incident) for each in receivers_of(settings)))


def test_each_service_takes_its_message_once_it_is_no_longer_busy():
    for (body,) in with_stand_ins(announcing(replace(OPEN, site="shop.example")), busy=1).values():
        assert body.get("text", body.get("content")).splitlines()[:2] == [
            "tailsift: attack `a` on `shop.example` is under way.",
            "`It probes.`",
        ]


@pytest.mark.parametrize("text", [HOSTILE, HOSTILE * 500, "\U0001f600" * 5000], ids=["short", "long", "wide"])
def test_text_from_the_log_stays_in_its_code_span_and_within_the_limits(text):
    taken = with_stand_ins(announcing(replace(OPEN, site=text, description=text)))
    for (body,) in taken.values():
        message = body.get("text", body.get("content"))
        assert not re.search("[@<>\u202e]", message)
        outside = re.sub("`[^`\n]*`", "_", message).splitlines()
        assert outside[:2] == ["tailsift: attack _ on _ is under way.", "_"]
        assert len(outside) == 3
    assert taken["discord"][0]["allowed_mentions"] == {"parse": []}


async def run_watch(folder, settings, saved, backlog=(), live=(), is_delivering=True):
    """One run of `watch`. It ends once every receiver has had all that there is for it."""

    async def remind(_, firing):
        idle.add(asyncio.current_task())

    alerts, idle, still_open = Alerts(settings, saved, folder), set(), {each.id: each for each in saved}
    alerts.add(backlog)
    for each in backlog:
        track_open(still_open, each)
    alerts.caught_up(still_open.values())
    alerts.add(live)
    jobs = list(map(asyncio.create_task, alerts.jobs() if is_delivering else ()))
    with mock.patch.object(Receiver, "remind", remind):
        async with asyncio.timeout(60):
            while len(idle) < len(jobs):
                await asyncio.sleep(0.02)
    for job in jobs:
        job.cancel()


RUNS = {
    "restarts, one of them before a save": [
        {"saved": [], "backlog": [OPEN]},
        {"saved": [], "backlog": [OPEN]},
        {"saved": [OPEN]},
        {"saved": [OPEN], "backlog": [CLOSE]},
    ],
    "an attack that ended while no alert went out": [
        {"saved": [], "live": [OPEN, CLOSE], "is_delivering": False},
        {"saved": []},
        {"saved": []},
    ],
    "a crash before a save, and an end in the backlog": [
        {"saved": [], "live": [OPEN]},
        {"saved": [], "backlog": [OPEN, CLOSE]},
    ],
    "starting afresh": [{"saved": [], "live": [OPEN]}, {"saved": []}, {"saved": []}],
}


@pytest.mark.parametrize("runs", RUNS.values(), ids=RUNS)
def test_watch_tells_of_an_attack_and_of_its_end_once_each(tmp_path, runs):
    async def starts(settings):
        for run in runs:
            await run_watch(tmp_path, settings, **run)

    for bodies in with_stand_ins(starts).values():
        assert ["has ended" in str(body) for body in bodies] == [False, True]


def test_a_file_with_only_the_keys_of_delivered_alerts_still_counts(tmp_path):
    (tmp_path / "alerts-slack.json").write_text(f'["{key_of(OPEN)}"]')
    taken = with_stand_ins(lambda settings: run_watch(tmp_path, settings, [OPEN], [CLOSE]))
    assert (len(taken["slack"]), len(taken["discord"])) == (1, 2)
