"""The engine's use of passes, with a server in the loop."""

import functools
from itertools import pairwise

import pytest

from tailsift.demo.site import ORIGIN
from tailsift.engine import Engine
from tailsift.engine.review.adoption import new_rule
from tailsift.engine.review.context import Review
from tailsift.engine.review.rules import NO_ASSETS
from tailsift.records import Condition
from tests.detection import solvers
from tests.detection.closed_loop import Server, at, client_of, pass_line
from tests.detection.scoring import milliseconds, play
from tests.detection.solvers import END, TURN, one_person_passes, swarm
from tests.detection.world import START, second_of
from tests.engine.driving import EPOCH, MINUTE, attacked, frame, merged, request, run, settings

SEEDS = (0, 1, 2)
# Each seed under one kind of enforcement, and the first under both.
loops = pytest.mark.parametrize(
    ("enforces", "seed"), [("rules", 0), ("check", 0), ("rules", 2), ("check", 1)]
)
SCENARIOS = {
    "swarm": [swarm(end=START + 3 * MINUTE), solvers.well_behaved_solvers(START + 30, END, load=2)],
    "framed": [solvers.framing, solvers.framed_people(assets=None)],
    "framed, warm": [solvers.framing, solvers.framed_people(assets=0)],
    "pause": [swarm(end=TURN), solvers.well_behaved_solvers(TURN, TURN + 100, 3), swarm(start=TURN + 100)],
    "fleet": [swarm(solving=1, end=START + 4 * MINUTE), solvers.reader(START + 20)],
    "copy": [swarm(end=TURN), one_person_passes, solvers.copy_of_people(TURN, TURN + 180)],
    "long copy": [swarm(end=TURN), one_person_passes, solvers.copy_of_people(TURN, END)],
    "copy, no pass": [swarm(end=TURN), solvers.copy_of_people(TURN, TURN + 100), solvers.nobody_solves],
    "warm crowd": [swarm(end=TURN), one_person_passes, solvers.copy_of_people(TURN, END, "user")],
}


@functools.cache
def played(name, enforces, seed, until=END):
    return Server(enforces, *SCENARIOS[name], seed=seed).run_until(until)


def share_of_visits_challenged(server):
    visitors = {client_of(each) for each in server.log if each["label"] == "person"}
    hit = {client_of(each) for each in server.pages if each["label"] == "person" and each["fate"] != "served"}
    return len(hit) / len(visitors)


@pytest.mark.parametrize("enforces", ["rules", "check"])
def test_an_incident_and_its_rule_count_the_challenges_that_were_made_and_passed(enforces):
    server = Server(enforces, swarm(solving=0.1, end=START + 2 * MINUTE)).run_until(START + 3 * MINUTE)
    (incident,) = (each for each in server.engine.finish() if each.kind == "attack")
    challenges = sum(each["fate"] == "challenge" for each in server.pages)
    passed = sum(each["url"] == "/.tailsift/pass" for each in server.log)
    assert 0 < passed < challenges / 5
    assert (incident.passes.challenges, incident.passes.passed) == (challenges, passed)
    assert incident.passes.rate == pytest.approx(passed / challenges, abs=1e-4)
    assert incident.rules[0].passes.challenges == pytest.approx(challenges, rel=0.05)
    assert [rule for rule in server.rules if rule["id"] == incident.rules[0].id][-1]["passes"]["passed"] > 0


def test_with_no_passes_the_rate_is_zero_and_with_no_enforcement_there_is_none():
    server = Server("rules", swarm(end=TURN)).run_until(TURN + 30)
    (incident,) = (each for each in server.engine.finish() if each.kind == "attack")
    assert (incident.passes.challenges, incident.passes.rate) == (
        server.fates("attack").count("challenge"),
        0,
    )
    unenforced = run(attacked())
    assert unenforced.rules
    assert not any("passes" in record for record in unenforced.incidents + unenforced.rules)


@loops
@pytest.mark.parametrize("name", ["framed", "framed, warm"])
def test_what_people_pass_is_withdrawn_within_two_minutes_and_stays_so(name, enforces, seed):
    server = played(name, enforces, seed)
    assert server.fates("user", TURN, TURN + MINUTE).count("challenge") >= 7
    assert set(server.fates("user", TURN + 2 * MINUTE)) == {"served"}
    assert "block" not in server.fates("user")
    assert any(each["no_rule"] == "people pass its challenges" for each in server.incidents)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_rule_that_is_wrong_on_purpose_goes_and_its_campaigns_others_stay(seed):
    server = Server("rules", swarm(end=START + 5 * MINUTE), seed=seed).run_until(TURN)
    (shard,) = server.engine.shards.values()
    review = Review(shard.state, 1, shard.campaigns_by_site[1], server.settings)
    campaign = next(each for each in review.open_campaigns() if each.rules)
    browsers = Condition("user_agent", "contains", ["compatible"], negated=True)
    wrong = new_rule(review, campaign, 99, [Condition("query", "in", [""]), browsers, NO_ASSETS], 1, 0)
    review.set_rules(campaign, [*campaign.rules, wrong])
    review.schedule(campaign, must_report=False)
    server.publish(review.published)

    server.run_until(START + 5 * MINUTE)
    last = [rule for rule in server.rules if rule["id"] == wrong.id][-1]
    assert last["from"] == last["until"]
    assert milliseconds(last["until"]) / 1000 - EPOCH < TURN + 2 * MINUTE
    assert last["passes"]["rate"] > 0.8
    assert server.share("attack", "served", TURN) < 0.01


@loops
def test_a_few_solvers_that_behave_do_not_free_the_rest(enforces, seed):
    server = played("swarm", enforces, seed, START + 3 * MINUTE)
    assert server.fates("decoy").count("challenge") > 30
    assert "block" not in server.fates("decoy")
    assert server.share("attack", "served", START + 30) < 0.01


@loops
def test_nor_do_they_while_the_rest_waits(enforces, seed):
    server = played("pause", enforces, seed)
    assert set(server.fates("decoy", TURN + 80)) == {"served"}, "the decoys should have earned a pardon"
    assert server.share("attack", "served", TURN + 100 + 20) < 0.01


@loops
def test_a_fleet_that_solves_and_takes_is_blocked_and_a_reader_among_it_is_not(enforces, seed):
    server = played("fleet", enforces, seed)
    assert server.share("attack", "block", START + 2 * MINUTE) > 0.99
    assert server.fates("user")[0] == "challenge"
    assert "block" not in server.fates("user") + server.fates("person")
    assert any("solves challenges" in each["description"] for each in server.incidents)


@loops
@pytest.mark.parametrize(("gap", "assets", "links"), [(1, 0, False), (4, 0, False), (1, 3, True)])
def test_a_lone_solver_is_blocked_within_five_minutes_and_its_neighbour_is_not(
    enforces, seed, gap, assets, links
):
    scenarios = solvers.lone_solver(gap, assets, links), solvers.reader(START, ip=solvers.LONE_ADDRESS)
    server = Server(enforces, *scenarios, seed=seed).run_until(START + 5.5 * MINUTE)
    assert server.fates("attack").count("challenge") == 1
    assert set(server.fates("attack", START + 5 * MINUTE)) == {"block"}
    assert "block" not in server.fates("user")


def test_an_address_is_not_blocked_by_a_rule_that_would_meet_a_client_which_passed():
    def scraper_with_many_names(w):
        for number in range(600):
            client = w.client(ip=solvers.LONE_ADDRESS, user_agent=f"{solvers.STALE}{number // 3 % 12}")
            w.add(START + number / 4, client, w.any_page().url)

    def rules_with(*others):
        server = Server("rules", scraper_with_many_names, *others).run_until(START + 3 * MINUTE)
        return {rule["action"] for rule in server.in_force()}, server

    assert "block" in rules_with()[0]
    actions, server = rules_with(solvers.reader(START + 15, ip=solvers.LONE_ADDRESS))
    assert (actions, set(server.fates("user"))) == ({"challenge"}, {"challenge", "served"})


@pytest.mark.parametrize("seed", SEEDS)
def test_a_copy_of_peoples_first_requests_is_stopped_within_the_limit_on_harm(seed):
    server = played("copy", "check", seed)
    assert server.share("attack", "served", TURN) < 0.1
    assert share_of_visits_challenged(server) <= server.settings.judge.harm
    assert "block" not in server.fates("person")
    assert server.share("person", "challenge", TURN + 180 + MINUTE) < 0.1  # the screening has ended


def test_the_limit_on_harm_ends_a_long_screening():
    server = played("long copy", "check", 0)
    assert server.share("attack", "served", TURN + 30, TURN + 2 * MINUTE) == 0
    assert server.share("attack", "served", END - MINUTE) > 0.5
    assert share_of_visits_challenged(server) <= server.settings.judge.harm


@pytest.mark.parametrize(("name", "enforces"), [("copy, no pass", "check"), ("copy", "rules")])
def test_nobody_is_screened_unless_people_pass_and_verdicts_are_enforced(name, enforces):
    server = played(name, enforces, 0, TURN + 100)
    late = zip(server.log, run(server.log).actions, strict=True)
    actions = [action for each, action in late if second_of(each) > TURN + 50]
    assert actions.count("allow") > len(actions) / 2 > 0  # a screening would allow next to none


def test_a_fleet_that_solves_is_not_screened_since_that_would_only_meet_people():
    def fleet(w):
        for second in w.times(20, START, TURN + MINUTE):
            w.add(second, w.client(solves=True), w.any_page().url)

    server = Server("check", fleet, one_person_passes).run_until(TURN + MINUTE)
    outcomes = server.incidents[-1]["description"]
    assert "solves challenges" in outcomes
    assert "every new visit" not in outcomes


@pytest.mark.parametrize("seed", SEEDS[:2])
def test_a_crowd_with_warm_caches_that_looks_like_that_copy_is_let_go(seed):
    server = played("warm crowd", "check", seed, TURN + 4 * MINUTE)
    assert server.fates("user", TURN, TURN + MINUTE).count("challenge") > 50
    assert server.share("user", "served", TURN + 2 * MINUTE) > 0.99


@pytest.mark.parametrize(("name", "enforces"), [("pause", "rules"), ("fleet", "rules"), ("copy", "check")])
def test_the_log_gives_the_same_output_however_it_is_cut_and_restored(name, enforces):
    server = played(name, enforces, 0)
    seconds = (START + 45, TURN + 70, TURN + 130)
    cuts = [sum(second_of(each) < second for each in server.log) for second in seconds]
    whole = run(server.log)
    assert whole.rules == server.rules
    assert run(server.log, cuts=cuts, restore=True) == whole


def test_the_check_challenges_a_browser_that_weights_would_block():
    requests, engine = attacked(), Engine(settings())
    blocked = [row for row, action in enumerate(run(requests).actions) if action == "block"]
    row = next(row for row in blocked if requests[row]["label"] == "scraper")
    engine.process(frame(requests[:row]))
    assert engine.check(frame([requests[row] | {"status": None}])).counts["challenge"] == 1


def probing(count, **fields):
    return [request(3 * number, url=f"/backup{number}.sql", status=404) | fields for number in range(count)]


@pytest.mark.parametrize(
    ("changes", "is_pass"),
    [
        ({}, True),
        ({"status": 200}, False),
        ({"status": 403}, False),
        ({"method": "OPTIONS"}, False),
        ({"url": "/.tailsift/passes"}, False),
        ({"url": "/a/.tailsift/pass"}, False),
        ({"ip": "192.0.2.2"}, False),
        ({"from_proxy": True, "user_agent": "another"}, False),
    ],
)
def test_only_an_accepted_proof_is_a_pass_and_only_for_its_client(changes, is_pass):
    *earlier, last = probing(12)
    actions = run([*earlier, pass_line(second_of(last) - 1, last) | changes, last]).actions
    assert (actions[-3], actions[-1]) == ("challenge", "allow" if is_pass else "challenge")


def test_tailsifts_own_paths_are_never_stopped_and_are_no_evidence():
    requests = probing(12)
    own = [at(second_of(each) + 1, each, url=f"/.tailsift/a{n}.php") for n, each in enumerate(requests)]
    both = merged(requests, own)
    actions = run(both, terms=True).actions
    assert (actions[::2], set(actions[1::2])) == (run(requests).actions, {"allow"})
    assert all(first != second for first, second in pairwise(actions[-4:]))


@pytest.mark.parametrize("way_out", ["../", "%2e%2e/", "a/..%2f../"])
def test_a_path_that_climbs_out_of_tailsifts_own_is_judged(way_out):
    requests = [each | {"url": f"/.tailsift/{way_out}{each['url'][1:]}"} for each in probing(12)]
    assert run(requests).actions[-1] == "challenge"


def test_a_sites_own_403s_are_not_reported_as_failed_challenges():
    def forbidden_scan(w):
        scanner = w.client()
        for number in range(600):
            w.add(START + number / 2, scanner, f"/backup{number}.sql", status=403)

    _, result = play(forbidden_scan)
    assert result.actions.count("allow") < len(result.actions) - 500
    assert [each for each in result.incidents + result.rules if each.get("passes")] == []


@pytest.mark.parametrize("enforces", ["rules", "check"])
def test_visitors_who_pass_and_have_most_assets_cached_are_no_fleet(enforces):
    def returning_visitors(w):
        for second in w.times(8, START + 20, END):
            client, page = w.client("user"), w.site.filtered(w.chance, 4)
            w.add(second, client, page.url)
            w.add(second + 0.6, client, "/media/new.webp", referer=ORIGIN + page.url)

    server = Server(enforces, swarm(), returning_visitors).run_until(START + 3 * MINUTE)
    assert server.fates("user").count("challenge") > 20
    assert "block" not in server.fates("user")
