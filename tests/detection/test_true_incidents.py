"""What an incident says of an attack's times, size and nature agrees with the log."""

import pytest

from tailsift.demo import Simulation, demo_day
from tests.detection.attacks.forms import read_and_post
from tests.detection.attacks.scanners import scan
from tests.detection.scoring import milliseconds, play, score
from tests.detection.world import END, START, chrome
from tests.engine.driving import DAY, EPOCH, HOUR, MINUTE, YEAR, requests_of, run

GUESSER = {"ip": "198.51.100.23", "user_agent": chrome("79.0.3945.88")}


def second(time):
    return milliseconds(time) / 1000 - EPOCH


def final(result, *kinds):
    """The last record of each incident, or of each that ended as one of these kinds."""
    latest = {incident["id"]: incident for incident in result.incidents}
    return [incident for incident in latest.values() if not kinds or incident["kind"] in kinds]


def seconds_of(requests, label):
    return [each["time"] / 1000 - EPOCH for each in requests if each["label"] == label]


def guess(world, start, tries):
    for number in range(tries):
        read_and_post(world, start + 4 * number, world.client(**GUESSER), "/login")


@pytest.fixture(scope="module")
def demo():
    requests = requests_of(demo_day(Simulation(0)))
    return requests, run(requests)


def test_the_demos_attack_is_reported_from_when_it_begins_until_it_ends(demo):
    requests, result = demo
    (incident,), seconds = final(result, "attack"), seconds_of(requests, "scraper")
    assert second(incident["start"]) == pytest.approx(seconds[0], abs=30)
    assert second(incident["last_seen"]) == pytest.approx(seconds[-1], abs=30)
    assert incident["requests"] == pytest.approx(len(seconds), rel=0.05)
    assert incident["requests_per_second"] == pytest.approx(len(seconds) / (20 * MINUTE), rel=0.1)


def test_the_demos_crowd_is_reported_at_its_true_size_and_rate(demo):
    """It fades slowly, so its end is a matter of taste. Its rate is held to the times that it states."""
    requests, result = demo
    (incident,), seconds = final(result, "crowd"), seconds_of(requests, "crowd")
    start, end = second(incident["start"]), second(incident["last_seen"])
    assert start == pytest.approx(seconds[0], abs=MINUTE)
    assert incident["requests"] == pytest.approx(len(seconds), rel=0.2)
    rate = sum(start <= each <= end for each in seconds) / (end - start)
    assert incident["requests_per_second"] == pytest.approx(rate, rel=0.2)
    addresses = {each["ip"] for each in requests if each["label"] == "crowd"}
    assert incident["addresses"] == pytest.approx(len(addresses), rel=0.2)


@pytest.mark.parametrize("load", [5, 15, 40])
def test_a_steady_crowd_is_reported_at_its_true_size_and_rate(load):
    def crowd(world):
        page = world.any_page()
        for arrival in world.times(load):
            world.view(arrival, world.client("user"), page)

    requests, result = play(crowd)
    (incident,), size = final(result), len(seconds_of(requests, "user"))
    assert incident["kind"] == "crowd"
    assert second(incident["last_seen"]) == pytest.approx(END, abs=MINUTE)
    assert incident["requests"] == pytest.approx(size, rel=0.15)
    assert incident["requests_per_second"] == pytest.approx(size / (END - START), rel=0.15)


def test_a_guesser_who_returns_on_many_days_has_one_incident_that_resumes():
    days = (1, 2, 3, 5, 8, 20, 21, 35)

    def returning(world):
        world.resize(visits=1500, span=50 * DAY)
        for day in days:
            guess(world, day * DAY, tries=60)

    requests, result = play(returning)
    (incident,), seconds = final(result), seconds_of(requests, "attack")
    changes = [record["state"] for record in result.incidents if record["state"] != "update"]
    assert changes == ["open", "close"] * (len(changes) // 2)
    assert 2 <= changes.count("open") < len(days), "it resumes, but is not announced at every return"
    assert {verdict.get("incident") for verdict in result.verdicts} == {None, incident["id"]}
    assert (incident["kind"], incident["addresses"]) == ("attack", 1)
    assert seconds[0] - DAY / 2 < second(incident["start"]) < seconds[0] + MINUTE, "it keeps its first start"
    assert second(incident["last_seen"]) == pytest.approx(seconds[-1], abs=MINUTE)
    assert incident["requests"] == pytest.approx(len(seconds), rel=0.1)


@pytest.mark.parametrize("gap", [10 * MINUTE, HOUR])
def test_an_attack_on_a_quiet_site_starts_at_its_first_request(gap):
    def quiet(world):
        world.resize(visits=0, span=2 * DAY)
        monitor = world.client("robot", user_agent="Pingwatch/2.3")
        for poll in range(0, DAY, gap):
            world.add(poll, monitor, "/")
        guess(world, DAY, tries=60)

    (incident,) = final(play(quiet)[1])
    assert second(incident["start"]) == pytest.approx(DAY, abs=MINUTE)


def test_a_small_routine_scan_is_stopped_and_is_never_called_an_attack():
    requests, result = play(lambda world: scan(world, START, world.client(), 80))
    assert score(requests, result.actions).caught > 0.75
    assert len(final(result)) == 1
    assert {record["kind"] for record in result.incidents} == {"scan"}


@pytest.mark.parametrize("sender", [GUESSER, {"user_agent": GUESSER["user_agent"]}], ids=["one", "botnet"])
@pytest.mark.parametrize("status", [200, 401])
def test_a_login_attack_is_said_to_guess_passwords(sender, status):
    def guessing(world):
        for arrival in world.spread(400):
            read_and_post(world, arrival, world.client(**sender), "/login", status=status)

    (incident,) = final(play(guessing)[1])
    assert incident["kind"] == "attack"
    assert "guesses passwords at /login" in incident["description"]


def test_posts_to_another_form_are_not_said_to_guess_passwords():
    def spam(world):
        for arrival in world.spread(400):
            read_and_post(world, arrival, world.client(**GUESSER), "/contact")

    (incident,) = final(play(spam)[1])
    assert "at /contact" in incident["description"]
    assert "password" not in incident["description"]


@pytest.mark.parametrize("successor", [False, True], ids=["alone", "with a successor"])
@pytest.mark.parametrize("log_pauses", [False, True], ids=["steady log", "paused log"])
def test_an_actor_last_seen_years_ago_gets_no_fresh_rule(log_pauses, successor):
    """A successor does the same from another address, and its rules must not name the old one."""
    later, other = 3 * YEAR, "203.0.113.61"

    def years(world):
        if log_pauses:
            world.requests += [each | {"time": each["time"] + 1000 * later} for each in world.requests]
            world.span += later
        else:
            world.resize(visits=2500, span=later + 30 * DAY)
        guess(world, world.span - later - 5 * MINUTE, tries=70)
        for number in range(70 * successor):
            client = world.client(**GUESSER | {"ip": other})
            read_and_post(world, world.span - HOUR / 2 + 4 * number, client, "/login")

    _, result = play(years)
    in_force = [rule for rule in result.rules if rule["from"] < rule["until"]]
    old = [rule for rule in in_force if GUESSER["ip"] in str(rule["match"])]
    assert old, "it had a rule while it was there"
    assert max(second(rule["until"]) for rule in old) < 60 * DAY
    fresh = [rule for rule in in_force if second(rule["until"]) > 60 * DAY]
    assert bool(fresh) == successor
