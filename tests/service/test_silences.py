"""An attack ends by the time of day when its site's log goes silent."""

from types import SimpleNamespace

from tailsift.engine import Engine
from tailsift.service.alerts import Attacks
from tailsift.service.silences import Silences
from tailsift.service.watch import watcher
from tailsift.service.watch.state_folder import FolderControls
from tests.edge.live import NOW, coming, events, past
from tests.engine.driving import DAY, MINUTE, attacked, frame, settings


def test_its_alert_resolves_and_fires_again_if_the_attack_was_only_unheard():
    engine, attacks = Engine(settings()), Attacks()
    silences = Silences(engine, {})

    def news(incidents):
        return [each.state for each in incidents if attacks.note(each)]

    assert (
        len(news(engine.process(frame([each for each in attacked() if each["time"] < NOW])).incidents)) == 1
    )
    assert silences.read(0) == silences.read(4 * MINUTE) == []
    news(engine.process(frame(coming("person")[:1])).incidents)
    assert silences.read(DAY) == [], "its site has been heard from"
    assert news(closed := silences.read(2 * DAY)) == ["close"]
    assert (silences.read(3 * DAY), Silences(engine, dict(silences.ended)).closed()) == ([], closed)
    incidents = engine.process(frame(coming("scraper", 5))).incidents
    assert len(news(incidents + silences.read(3 * DAY))) == len(attacks.firing) == 1
    assert (silences.ended, news(engine.finish())) == ({}, ["close"])


def test_watch_publishes_the_close_and_remembers_it(tmp_path, monkeypatch):
    def watch():
        watching, published, polls = watcher.Watcher(settings(), tmp_path / "state", 3600), [], []
        watching.on_corrected = lambda outcome: published.extend(each.state for each in outcome.incidents)
        with watching.restored():
            for _, outcome in watching.follow([log], lambda _: len(polls) == 2):
                polls.extend([] if outcome else [clock.now])
                clock.now += DAY
        (incident,) = FolderControls(tmp_path / "state", print).status().incidents
        return published, incident.is_open, watching.open_incidents

    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now, time=watcher.time.time, sleep=lambda _: None)
    monkeypatch.setattr(watcher, "time", clock)
    (log := tmp_path / "access.log").write_text(events(past()))
    assert [watch(), watch()] == [(["close"], False, {}), ([], False, {})]
