"""Similar requests, explanations, clusters and incidents' figures, on a day with a scraper."""

import json
from collections import Counter
from datetime import timedelta

import msgspec
import numpy as np
import pyarrow as pa
import pytest

from tailsift import stats
from tailsift.engine.judge.behaviours import SIGN_NAMES
from tailsift.engine.judge.traits import trait_texts
from tailsift.errors import TailsiftError
from tailsift.search.traffic.answers import answer
from tailsift.search.traffic.dataset import IncidentStore, read_dataset
from tailsift.search.traffic.incident_figures import rule_impact
from tailsift.search.traffic.questions import Clusters, Explain, Phrases, Search, Similar, TermCounts
from tailsift.search.traffic.saved_sets import SavedSets
from tailsift.search.traffic.sentences import signs_in_words, term_in_words
from tailsift.search.traffic.term_plots import term_plots
from tailsift.settings import Settings
from tailsift.settings.engine import WindowSettings
from tests.formats.samples import line, parse, settings_with
from tests.incidents import SCANNER, record, scanned
from tests.search.traffic import dataset, day, late_scraper_row, verdicts

CHROME = "Mozilla/5.0 (Linux; Android 10; K) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0"
TRAITS = {text for texts in trait_texts().values() for text in texts}


def own_terms(verdict):
    return {each["term"] for each in verdict["terms"]} - TRAITS


def attack():
    return next(each for each in dataset().incidents.values() if each.kind == "attack" and each.rules)


def test_the_indexs_terms_are_the_engines():
    vectors = dataset().segments[0].terms
    rows = np.arange(0, vectors.size, 37)
    counts = vectors.counts(rows)
    found = [set(vectors.terms.gather(each)) for each in np.split(counts.indices, counts.indptr[1:-1])]
    assert found == [own_terms(verdicts()[row]) for row in rows]


def test_actions_and_incidents_can_be_searched():
    for action, count in Counter(verdict["action"] for verdict in verdicts()).items():
        assert answer(dataset(), Search(f"action:{action}")).matches.total == count
    members = sum(verdict.get("incident") == attack().id for verdict in verdicts())
    assert answer(dataset(), Search(f"incident:{attack().id} score:>0")).matches.total == members > 1000


def test_similar_requests_and_their_surprise_agree_with_a_scan():
    row, terms = late_scraper_row(), list(map(own_terms, verdicts()))
    found = answer(dataset(), Similar(str(row + 1), measure="jaccard", least=0.305, limit=10_000))
    alike = {
        at
        for at, each in enumerate(terms)
        if at != row and len(each & terms[row]) / len(each | terms[row]) >= 0.305
    }
    assert {each.line - 1 for each in found.requests} == alike

    times = dataset().segments[0].times
    earlier = {at for at in range(len(terms)) if times[at] <= times[row] and at != row}
    window = {at for at in earlier if times[at] // 300_000 == times[row] // 300_000}
    past = {at for at in earlier - window if verdicts()[at]["action"] == "allow"}
    share, surprise = (len(past & alike) + 1) / (len(past) + 1), found.surprise
    assert (surprise.before, surprise.in_window) == (len(alike & earlier), len(alike & window))
    assert surprise.tail == pytest.approx(
        stats.tail_score(2 * share, len(window), len(alike & window)), abs=0.01
    )


@pytest.mark.parametrize("measure", ["summin", "tail", "jaccard"])
def test_requests_similar_to_a_scrapers_are_its_own_and_a_surprise(measure):
    found = answer(dataset(), Similar(str(late_scraper_row() + 1), measure=measure, limit=10_000))
    labels = day().labels[[each.line - 1 for each in found.requests]]
    assert len(labels) > 200
    assert (labels == "scraper").mean() > 0.75
    assert found.surprise.tail > 50


def test_a_request_can_be_named_in_four_ways_or_made_up():
    row = late_scraper_row()
    pasted = day().log.splitlines()[row].decode()
    for name in (verdicts()[row]["id"], str(row + 1), f"day.log:{row + 1}", f"{pasted}\r\n"):
        assert dataset().subject(name).row == row
    made_up = "203.0.113.9" + pasted[pasted.index(" ") :]
    assert answer(dataset(), Similar(made_up)).requests[0].line == row + 1
    assert answer(dataset(), Explain(made_up)).action != "allow"


@pytest.mark.parametrize(
    ("subject", "cause"),
    [
        ("999999", "from line 999999"),
        ("other.log:1", "of other.log"),
        ("abc", "has the id"),
        ("", "has the id"),
        ("section:no", "has the term"),
    ],
)
def test_an_unknown_subject_is_refused(subject, cause):
    with pytest.raises(TailsiftError, match=cause):
        answer(dataset(), Explain(subject))


@pytest.mark.parametrize("label", ["scraper", "person"])
def test_an_explanation_has_a_replays_counts(label):
    row = late_scraper_row() if label == "scraper" else int(np.flatnonzero(day().labels == label)[-1])
    found, verdict = answer(dataset(), Explain(str(row + 1))), verdicts()[row]
    names = ("term", "tf", "df", "streak", "tfidf", "expected", "tail", "intensity")
    assert {msgspec.structs.astuple(each)[:8] for each in found.terms} == {
        tuple(map(each.get, names)) for each in verdict["terms"]
    }
    assert (found.action, found.score) == (verdict["action"], verdict["score"])
    assert (attack().description if label == "scraper" else "was allowed") in found.why[0]
    past = int(dataset().segments[0].times[row] - dataset().segments[0].times[0]) // 300_000
    places = {(True, False): "spike", (True, True): "steady", (False, True): "common", (False, False): "rare"}
    assert [each.place for each in found.terms] == [
        places[each.tf >= 10, 2 * each.df >= past] for each in found.terms
    ]


def test_a_term_is_read_at_its_peak():
    terms = [each for verdict in verdicts() for each in verdict["terms"] if each["term"] == "query_key:page"]
    found = answer(dataset(), Explain("query_key:page"))
    assert (found.term.tf, found.holders.total) == (max(each["tf"] for each in terms), len(terms))


def test_one_of_the_judges_terms_is_read_where_it_was_last_a_reason():
    given = [(each["term"], verdict["id"]) for verdict in verdicts() for each in verdict.get("reasons", ())]
    term, last = next(pair for pair in reversed(given) if pair[0] in TRAITS)
    found = answer(dataset(), Explain(term))
    assert (found.term.term, found.request.id) == (term, last)


@pytest.mark.parametrize(
    ("flags", "sent", "said"),
    [
        ({"allow.paths": "/a"}, line(), "[allow]"),
        ({}, line(agent="Googlebot/2.1", head="66.249.66.1 - -"), "its owner publishes"),
        ({}, line(agent=CHROME, head="193.186.4.9 - -"), "Chrome's prefetch proxy"),
        ({"allow.paths": "/a"}, line("POST /a HTTP/1.1", agent=CHROME, head="193.186.4.9 - -"), "[allow]"),
        ({"robots.block": "GPTBot"}, line(agent="GPTBot/1.0"), "blocked because it claims to be GPTBot"),
        (
            {"robots.block": "GPTBot", "judge.count_only": True},
            line(agent="GPTBot/1.0"),
            "would have been blocked",
        ),
    ],
)
def test_a_verdict_that_follows_from_a_setting_says_so(flags, sent, said):
    requests = parse([sent]).requests
    found = answer(read_dataset([requests], settings_with(flags)), Explain(requests["id"][0]))
    assert said in found.why[0]
    assert {each.place for each in found.terms} == {"new"}


def test_a_conviction_is_explained_by_its_signs_and_weights_by_the_odds():
    requests = parse(scanned()).requests
    last = requests.filter(ip=SCANNER)["id"][-1]
    found = answer(read_dataset([requests], Settings()), Explain(last))
    assert f"The traffic with ip:{SCANNER} was judged as a whole. It " in found.why[1]
    assert f"probes for scripts and secrets ({found.signs['probes']:.1f})" in found.why[1]
    assert "odds" not in " ".join(found.why)
    weighed = next(each for each in reversed(verdicts()) if each["score"] > 0.99 and "signs" not in each)
    assert "multiplies the odds" in " ".join(answer(dataset(), Explain(weighed["id"])).why)


def test_every_sign_and_every_kind_of_page_has_words():
    for name, said, _ in signs_in_words(dict.fromkeys(filter(None, SIGN_NAMES), 1.0)):
        assert said != f"shows {name}"
        assert "{" not in said
    for kind in ("common", "uncommon", "rare", "cold", "unseen", "probe"):
        assert term_in_words(TermCounts(f"page:{kind}", 1, 0, 1, 0, 1, 0, 0)).startswith(f"page:{kind} (it")


def test_scans_do_not_push_an_attack_out_of_a_full_store():
    store = IncidentStore(3)
    store.add([record("attack", "open", 0, 1000)])
    store.add(record("scan", "close", number, 9, f"s{number}") for number in range(5))
    assert list(store.by_id) == ["a", "s3", "s4"]


def test_the_scraper_is_a_cluster_and_a_community():
    found, sent = answer(dataset(), Clusters()), (day().labels == "scraper").sum()
    for groups in (found.of_requests, found.of_clients):
        group = max(groups, key=lambda each: each.stopped)
        assert group.stopped > 0.85 * group.requests > 0.5 * sent
        assert "path:/recipes/" in [mark.term for mark in group.marks]
        assert group.community > 100
    scores = [group.community for group in found.of_clients]
    assert scores == sorted(scores, reverse=True)


def test_the_linked_counts_of_a_similar_request_are_those_of_its_sentence(monkeypatch):
    index = dataset().segments[0]
    monkeypatch.setattr(index, "sets", SavedSets(), raising=False)
    monkeypatch.setitem(index.table, "serial", pa.array(range(index.size)))
    found = answer(dataset(), Similar(str(late_scraper_row() + 1)))
    assert len(found.counts) == 3
    for name, count in found.counts.items():
        assert answer(dataset(), Search(count.query)).matches.total == getattr(found.surprise, name)


def test_a_phrase_can_be_searched_for():
    phrase = answer(dataset(), Phrases(query="status:200", field="path", rank="pmi3")).phrases[0]
    assert answer(dataset(), Search(f'status:200 path:"{phrase.text}"')).matches.total == phrase.count


def test_the_plot_has_the_engines_tf_and_df():
    (plot,) = term_plots(dataset().segments[0], [attack()], Settings().windows)
    is_inside = dataset().segments[0].times // 300_000 == plot.start.timestamp() // 300
    last = {each["term"]: each for row in np.flatnonzero(is_inside) for each in verdicts()[row]["terms"]}
    named = [(df, tf, text) for df, tf, _, _, text in plot.points if text in last]
    assert len(named) > 0.9 * len(plot.points)  # the rest were cut short
    assert named == [(last[text]["df"], last[text]["tf"], text) for *_, text in named]
    assert sum(point[2] for point in plot.points) == len(last.keys() - TRAITS)


@pytest.mark.parametrize("minutes", [[50], [3, 20, 22, 22, 46], range(0, 60, 4)])
def test_plots_that_are_made_together_agree_with_counting(minutes):
    index, windows = dataset().segments[0], WindowSettings(seconds=60, past=3)
    times = [attack().start.replace(minute=minute, second=30) for minute in minutes]
    incidents = [
        msgspec.structs.replace(attack(), id="none", start=at, last_seen=at + timedelta(seconds=20))
        for at in times
    ]
    for minute, plot in zip(minutes, term_plots(index, incidents, windows), strict=True):
        assert (plot.start.minute, plot.past) == (minute, min(minute, 3))
        for df, tf, _, stopped, text in plot.points[:: len(plot.points) // 5]:
            holders = index.rows_with_terms(*text.split(":", 1))
            ages = minute - index.times // 60_000 % 60
            assert (df, tf) == (len({1, 2, 3} & set(ages[holders])), np.count_nonzero(ages[holders] == 0))
            assert stopped == pytest.approx(np.mean(index.actions[holders & (ages == 0)] > 0), abs=0.0101)


def test_whom_a_rule_would_hit_is_what_a_search_finds():
    incident, rule = attack(), attack().rules[0]
    reach = rule_impact(dataset().segments[0], incident, rule, Settings().windows)
    within = f"rule:{rule.id} time:<={incident.last_seen.isoformat()}"
    assert reach.stopped == answer(dataset(), Search(f"{within} incident:{incident.id}")).matches.total > 1000
    assert reach.allowed == answer(dataset(), Search(f"{within} action:allow")).matches.total > 0


@pytest.mark.parametrize("lines", [[], [line()], [line("-", agent="-")] * 3])
@pytest.mark.parametrize(
    "question",
    [
        Search("a OR NOT abcd"),
        Clusters(),
        Phrases(),
        Similar(line().decode(), measure="tail"),
        Explain(line().decode()),
    ],
)
def test_next_to_nothing_gets_an_answer(lines, question):
    found = answer(read_dataset([parse(lines).requests], Settings()), question)
    assert json.loads(msgspec.json.encode(found))["coverage"]["requests"] == len(lines)
