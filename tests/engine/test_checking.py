"""`Engine.check` judges a request before it is served."""

import pytest

from tailsift.engine import Engine
from tests.engine.driving import ATTACK_START, EPOCH, MINUTE, attacked, frame, run, settings, share_stopped

NOW = 1000 * (EPOCH + ATTACK_START + 3 * MINUTE)


@pytest.fixture
def engine():
    engine = Engine(settings())
    engine.process(frame([each for each in attacked() if each["time"] < NOW]))
    return engine


def unserved(**changes):
    coming = [each for each in attacked() if NOW <= each["time"] < NOW + 30_000]
    return [each | {"status": None, "bytes": None} | changes for each in coming]


def actions(engine, requests):
    return engine.check(frame(requests)).verdicts["action"].to_list()


def test_it_stops_the_attack_and_changes_nothing(engine):
    before, requests = engine.to_bytes(), unserved()
    found = actions(engine, requests)
    assert share_stopped(requests, found, "scraper") > 0.95
    assert share_stopped(requests, found, "person") < 0.03
    actions(engine, unserved(site="another.example"))
    assert engine.to_bytes() == before


def test_a_request_does_not_depend_on_those_checked_with_it(engine):
    requests = unserved()[:60]
    requests += [each | {"url": "/app.js"} for each in requests[:20]] + requests
    requests = [each | {"id": str(number)} for number, each in enumerate(requests)]
    alone = [engine.check(frame([each])).lines for each in requests]
    assert engine.check(frame(requests)).lines == b"".join(alone)


@pytest.mark.parametrize("changes", [{"site": "another.example"}, {"time": NOW + 1000 * 20 * MINUTE}])
def test_an_unknown_site_or_a_stalled_log_allows_everything(engine, changes):
    assert set(actions(engine, unserved(**changes))) == {"allow"}


def test_with_no_harm_accepted_nothing_is_stopped():
    result = run(attacked(), judge={"harm": 0})
    assert (set(result.actions), result.rules) == ({"allow"}, [])
