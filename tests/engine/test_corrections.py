"""What corrections and new settings do to the engine's verdicts, incidents and rules."""

import functools
import itertools
import json
import random
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from tailsift import Rules
from tailsift.corrections import OPS, in_force, new_correction
from tailsift.engine import Engine
from tailsift.errors import TailsiftError
from tests.detection import world
from tests.detection.attacks import crawls, forms, scanners, scrapers
from tests.engine.driving import ATTACK_START, EPOCH, MINUTE, attacked, frame, request, settings
from tests.engine.test_schemas import validator

LONE = "198.51.100.7"
SETTINGS = settings()


def made(kind, site="", **fields):
    match = [{"field": name, "op": OPS[name], "values": fields.pop(name)} for name in OPS if name in fields]
    return new_correction("test", {"kind": kind, "site": site, "match": match, **fields})


class Driver:
    """An engine, with the latest record of each of its rules and incidents."""

    def __init__(self, engine=None):
        self.engine, self.log, self.rules, self.incidents = engine or Engine(SETTINGS), [], {}, {}
        self.opened = []

    def take(self, outcome):
        self.rules |= {rule.id: rule for rule in outcome.rules}
        self.incidents |= {each.id: each for each in outcome.incidents}
        self.opened += [each for each in outcome.incidents if each.state == "open" and each.kind != "crowd"]
        return [json.loads(line) for line in outcome.lines.splitlines()]

    def score(self, requests):
        self.now = datetime.fromtimestamp(requests[-1]["time"] / 1000, UTC)
        return self.take(self.engine.process(frame(requests)))

    def correct(self, *corrections):
        self.log += corrections
        self.take(self.engine.correct(in_force(self.log)))

    def refuses(self, each):
        return Rules(self.rules.values(), at=self.now).action(each) != "allow"

    def open_incidents(self):
        return [each for each in self.incidents.values() if each.state != "close" and each.kind != "crowd"]


def between(start, end, requests=None):
    return [each for each in requests or attacked() if start <= each["time"] / 1000 - EPOCH < end]


def stopped(requests, verdicts, label, key="action"):
    pairs = zip(requests, verdicts, strict=True)
    actions = [verdict.get(key, "allow") for each, verdict in pairs if each["label"] == label]
    return 1 - actions.count("allow") / len(actions)


NOW = ATTACK_START + 4 * MINUTE
NEXT, REST = between(NOW, NOW + 30), between(NOW + 30, NOW + 20 * MINUTE)
BY_LONE = next(each for each in NEXT if each["ip"] == LONE)


@functools.cache
def _so_far():
    (driver := Driver()).score(between(0, NOW))
    return driver.engine.to_bytes(), driver


@pytest.fixture
def driver():
    """Four minutes into a swarm, and two into a lone scraper's crawl."""
    state, first = _so_far()
    driver = Driver(Engine.from_bytes(SETTINGS, state))
    driver.rules, driver.incidents, driver.now = dict(first.rules), dict(first.incidents), first.now
    assert driver.refuses(BY_LONE)
    return driver


@pytest.mark.parametrize(
    "match", [{"ip": [LONE]}, {"ip": ["198.51.100.0/28"]}, {"user_agent": ["Firefox/42"]}], ids=str
)
def test_an_allow_leaves_the_rules_at_once_and_for_their_renewals(driver, match):
    driver.correct(made("allow", **match))
    for requests in (NEXT, between(NOW + 30, NOW + 110), between(NOW + 110, NOW + 400)):
        assert not driver.refuses(BY_LONE)
        verdicts = driver.score(requests)
        assert stopped(requests, verdicts, "lone scraper") == 0
        assert requests is not NEXT or stopped(requests, verdicts, "scraper") > 0.9


def test_one_address_of_a_swarm_is_spared_by_rules_that_name_no_address(driver):
    one, other = itertools.islice(
        (each for each in NEXT if each["label"] == "scraper" and driver.refuses(each)), 2
    )
    driver.correct(allow := made("allow", ip=[one["ip"]]))
    before = dict(driver.rules)
    driver.score(between(NOW, NOW + 58))
    assert before != driver.rules, "they have been renewed"
    assert (driver.refuses(one), driver.refuses(other)) == (False, True)
    driver.correct(made("undo", undoes=allow.id))
    assert driver.refuses(one)


def test_new_settings_change_the_rules_both_ways(driver):
    driver.take(driver.engine.reconfigure(settings(allow={"addresses": [LONE]})))
    assert not driver.refuses(BY_LONE)
    assert stopped(NEXT, driver.score(NEXT), "lone scraper") == 0
    driver.take(driver.engine.reconfigure(SETTINGS))
    assert driver.refuses(BY_LONE)
    driver.take(driver.engine.reconfigure(settings(judge={"count_only": True})))
    assert not any(map(driver.refuses, NEXT))


def test_new_settings_change_the_rules_against_robots_with_no_request():
    driver = Driver(Engine(settings(robots={"block": ["GPTBot"]})))
    first, second = (request(user_agent=name) for name in ("GPTBot/1.2", "CCBot/2.0"))
    driver.score([first] * 3)
    for refused, wanted in [(["GPTBot"], [True, False]), (["CCBot"], [False, True]), ([], [False, False])]:
        driver.take(driver.engine.reconfigure(settings(robots={"block": refused})))
        assert [driver.refuses(first), driver.refuses(second)] == wanted


def test_a_pause_withholds_everything_and_changes_nothing_that_is_learnt(driver):
    calm = Driver(Engine.from_bytes(SETTINGS, driver.engine.to_bytes()))
    driver.correct(made("pause"))
    assert not any(map(driver.refuses, NEXT))
    paused, usual = driver.score(NEXT), calm.score(NEXT)
    assert {each["action"] for each in paused} == {"allow"}
    assert [each.get("intended", "allow") for each in paused] == [each["action"] for each in usual]
    assert not any(map(driver.refuses, NEXT))
    driver.correct(made("resume"))
    assert driver.refuses(BY_LONE)
    assert driver.score(REST) == calm.score(REST)


@pytest.mark.parametrize("seed", range(8))
def test_verdicts_and_rules_agree_on_any_blocks_and_allows(seed):
    rng, engine = random.Random(seed), Engine(settings(allow={"paths": ["/health"]}))
    values = {
        "ip": ["192.0.2.0/30", "192.0.2.1", "192.0.2.9", "2001:db8::/64", "2001:db8::1"],
        "path": ["/a", "/b/", "/"],
        "user_agent": ["curl", "Fire"],
        "method": ["POST"],
        "asn": ["64500"],
    }
    log = [
        made("allow", **{name: rng.sample(values[name][:2], 1)}) for name in rng.sample(list(values)[:3], 1)
    ]
    for _ in range(4):
        match = {name: rng.sample(values[name], 1) for name in rng.sample(list(values), rng.randint(1, 2))}
        log.append(made("block", site=rng.choice(["", "a.example"]), **match))
    engine.correct(in_force(log))
    choices = {
        "ip": ["192.0.2.1", "192.0.2.2", "192.0.2.9", "2001:db8::1", "2001:db8::2"],
        "url": ["/a?x", "/b/c", "/health", "/health/../a", "/c"],
        "user_agent": ["curl/8", "Firefox", None],
        "method": ["GET", "POST"],
        "asn": [64500, None],
        "site": ["a.example", "b.example"],
    }
    requests = [request(60 * n, **{k: rng.choice(some) for k, some in choices.items()}) for n in range(60)]
    wanted = list(map(Rules(engine.block_rules()).action, requests))
    assert set(wanted) == {"allow", "block"}
    outcome = engine.process(frame(requests))
    assert outcome.verdicts["action"].to_list() == wanted
    assert {each.kind for each in outcome.incidents} == {"scan"}, "a block raises no alert"


def test_a_dismissal_ends_one_incident_and_an_undo_brings_it_back(driver):
    (incident,) = (each for each in driver.open_incidents() if each.addresses == 1)
    driver.correct(dismissal := made("dismiss", incident=incident.id))
    assert driver.incidents[incident.id].state == "close"
    assert not driver.refuses(BY_LONE)
    verdicts = driver.score(NEXT)
    assert stopped(NEXT, verdicts, "lone scraper") == 0
    assert stopped(NEXT, verdicts, "scraper") > 0.9
    driver.correct(made("undo", undoes=dismissal.id))
    assert driver.incidents[incident.id].state == "open"
    assert driver.refuses(BY_LONE)
    assert stopped(REST, driver.score(REST), "lone scraper") > 0.9


def test_dismissals_depend_on_no_batch_and_outlast_saving(driver):
    driver.correct(*(made("dismiss", incident=each.id) for each in driver.open_incidents()))
    state, columns = driver.engine.to_bytes(), frame(NEXT + REST)
    whole, lines = driver.engine.process(columns), b""
    for start, end in itertools.pairwise([0, 1, 7, 300, 1500, len(columns)]):
        (engine := Engine.from_bytes(SETTINGS, state)).correct(driver.log)
        lines, state = lines + engine.process(columns[start:end]).lines, engine.to_bytes()
    assert lines == whole.lines
    assert whole.counts["allow"] == len(columns)


def dismissed_and_repeated(first, second):
    """Dismiss all that `first` opens. Three hours later, `second` comes with other random choices."""
    driver, later = Driver(), world.World(0)
    first(earlier := world.World(0))
    requests, middle = earlier.in_order(), (world.START + world.END) / 2
    driver.score(between(-1e9, middle, requests))
    assert driver.open_incidents()
    driver.correct(*(made("dismiss", incident=each.id) for each in driver.open_incidents()))
    driver.opened.clear()
    rest = between(middle, 1e9, requests)
    share = stopped(rest, driver.score(rest), "attack")
    later.chance.seed(1)
    second(later)
    again = [each | {"time": each["time"] + 3 * 3_600_000} for each in later.in_order()]
    opened, driver.opened = driver.opened, []
    return share, opened, stopped(again, driver.score(again), "attack"), driver.opened


@pytest.mark.parametrize(
    "scenario", [scrapers.facet_swarm, scrapers.one_stale_browser, forms.login_botnet_under_one_user_agent]
)
def test_dismissed_traffic_opens_no_incident_when_it_goes_on_or_returns(scenario):
    assert dismissed_and_repeated(scenario, scenario) == (0, [], 0, [])


@pytest.mark.parametrize(
    ("dismissed", "other"),
    [
        (scrapers.git_trickle, scrapers.facet_swarm),
        (scrapers.headless_sessions, scrapers.facet_swarm),
        (scrapers.facet_swarm, scrapers.password_guessing),
        (scrapers.generated_names, scrapers.one_stale_browser),
        (scrapers.generated_names, crawls.one_address_counts_through_profiles),
        (forms.login_botnet_under_one_user_agent, scanners.scan_shared_among_many_addresses),
    ],
)
def test_a_different_attack_is_still_stopped(dismissed, other):
    *_, share, opened = dismissed_and_repeated(dismissed, other)
    assert opened
    assert share > 0.7


def test_the_latest_word_on_a_subject_holds_and_a_repeat_is_ignored():
    allow, block, pause = made("allow", ip=[LONE]), made("block", ip=[LONE]), made("pause")
    assert in_force([allow, None, block, pause, allow]) == [block, pause]
    assert in_force([allow, block, made("undo", undoes=allow.id)]) == [block]
    assert in_force([block, made("undo", undoes=block.id), block, pause, made("resume")]) == []
    assert in_force([made("undo", undoes="unknown")]) == []


def test_every_kind_fits_its_schema():
    until = datetime.now(UTC) + timedelta(days=1)
    block = made("block", "a.example", ip=[LONE], method=["POST"], until=until, note="why")
    for each in (block, made("dismiss", incident="a"), made("pause"), made("undo", undoes=block.id)):
        validator("correction").validate(json.loads(msgspec.json.encode(each)))


@pytest.mark.parametrize(
    ("kind", "fields", "cause"),
    [
        ("block", {}, "needs `match`"),
        ("block", {"ip": ["192.0.2.7/24"]}, "did you mean 192.0.2.0/24"),
        ("block", {"ip": ["example.com"]}, "no address"),
        ("block", {"ip": ["fe80::1%\n"]}, "printable"),
        ("block", {"user_agent": [" "]}, "printable"),
        ("block", {"asn": ["AS1"]}, "no AS number"),
        ("block", {"ip": [LONE] * 1001}, "1,000 values"),
        ("allow", {"path": ["api"]}, "starts with a slash"),
        ("allow", {"ip": [LONE], "path": ["/"]}, "only one"),
        ("allow", {"country": ["GB"]}, "only one"),
        ("pause", {"until": "2001-01-01T00:00:00Z"}, "must end after"),
        ("pause", {"site": "a.example"}, "takes no `site`"),
        ("pause", {"untill": ""}, "unknown field"),
    ],
)
def test_a_faulty_correction_is_refused(kind, fields, cause):
    with pytest.raises(TailsiftError, match=cause):
        made(kind, **fields)


def test_a_correction_reaches_a_batch_that_was_prepared_before_it():
    engine = Engine(SETTINGS)
    batch = engine.prepare(frame([request(0, ip=LONE)]))
    engine.correct([made("block", ip=[LONE])])
    assert engine.score(batch).counts["block"] == 1
