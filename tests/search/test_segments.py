"""Answers from many small segments on disk, against those from one index in memory."""

import errno
import functools
import io
import random
import tempfile
from collections import Counter

import msgspec
import numpy as np
import polars as pl
import pytest

from tailsift.errors import TailsiftError
from tailsift.search import clustering, spilling
from tailsift.search.spilling import Spool, Totals, tally
from tailsift.search.traffic.answers import answer
from tailsift.search.traffic.dataset import read_dataset
from tailsift.search.traffic.questions import Clusters, Explain, Phrases, Search, Similar
from tailsift.settings import Settings
from tests.formats.samples import event, parse
from tests.search.test_answers import TRAITS
from tests.search.test_corpus import random_query
from tests.search.test_request_index import START, VALUES, clauses
from tests.search.traffic import dataset, day, late_scraper_row, verdicts

RANKS = ["tfidf", "cosine", "jaccard", "tail", "newest"]
MEASURES = ["summin", "cosine", "jaccard", "tail"]


@pytest.fixture
def few_buckets(monkeypatch):
    """Spilling a few rows to many buckets is slow. With fewer, each is also split again more often."""
    monkeypatch.setattr(spilling, "_BUCKETS", 2)


def outcome(dataset, question):
    try:
        return msgspec.to_builtins(answer(dataset, question))
    except TailsiftError as error:
        return str(error)


def random_requests(rng, count=240):
    """Values come and go, so that many words and fields are in only some of the segments."""
    lines = []
    for at in range(count):
        fields = {name: rng.choice(values) for name, values in VALUES.items()}
        if rng.random() < 0.4:
            fields |= {
                "url": f"/new/{at}/{rng.choice(['alpha', 'alphas', 'gamma'])}",
                "ip": f"203.0.113.{at}",
            }
        if at < count / 3:
            fields |= {"referer": None, "method": "GET"}
        if at == count - 9:
            fields |= {"user_agent": "alpho", "method": "PURGE", "country": "NZ", "url": "/purges"}
        seconds = 90 * at + rng.randrange(400)
        lines.append(event(time=round(START.timestamp()) + seconds, **fields))
    return lines


@pytest.mark.parametrize("seed", range(2))
def test_no_answer_depends_on_where_segments_are_cut(seed, monkeypatch, few_buckets):
    monkeypatch.setattr(clustering, "SAMPLE", 60)
    monkeypatch.setattr(clustering, "_MOST_ENTRIES", 500)
    rng = random.Random(seed)
    lines = random_requests(rng)
    requests = parse(lines).requests
    whole = read_dataset([requests], Settings())
    cut = read_dataset(requests.iter_slices(rng.randint(35, 60)), Settings(), segment_bytes=30_000)
    assert len(cut.segments) > 3 * len(whole.segments)

    def query():
        return random_query(rng, lambda: rng.choice([*clauses(rng).items()]), depth=2)[0]

    queries = [
        "*",
        "time:15m",
        "alpho",
        "alphz OR shap",
        "purge OR gamma",
        "country:nz",
        "absent",
        "query_key:q",
    ]
    made_up = event(time=round(START.timestamp()) + 9000, url="/new/7/unheard", user_agent="curl/7").decode()
    subjects = [rng.choice(requests["id"]), rng.choice(lines).decode(), made_up]
    questions = [
        *(
            Search(each, rng.choice(RANKS), rng.choice([3, 1000]))
            for each in [*queries, *(query() for _ in range(8))]
        ),
        *(Search("shop OR alpho OR 7 OR chrome", rank, 50) for rank in RANKS),
        *(Search("*", by=field, order="time", limit=7) for field in ("url", "segment", "network")),
        *(Similar(each, measure, 0.05, 50) for each in subjects[seed:] for measure in MEASURES),
        *(Explain(each) for each in [*subjects[seed:], "section:new", "section:absent"]),
        Phrases(least=1, limit=1000),
        Phrases(query(), "path", "pmi", least=2, limit=4),
        Phrases(field="user_agent", least=1, distinct=True),
        Clusters(likeness=0.3, limit=40),
        Clusters(rng.choice(["alphz OR shop", "method:post"])),
        Clusters("purge"),
    ]
    for question in questions:
        found, wanted = outcome(cut, question), outcome(whole, question)
        for unmatched in (
            part for each in (found, wanted) if "unmatched" in each for part in each["unmatched"]
        ):
            del unmatched["hint"]  # Its examples come from one segment.
        assert found == wanted, question


def test_segments_are_smaller_beside_an_engine_of_many_sites():
    def segments(site):
        requests = day().requests[:6000].with_columns(site=site)
        return len(read_dataset(requests.iter_slices(500), Settings(), segment_bytes=6 << 20).segments)

    assert segments(pl.lit("one")) == 1 < segments(pl.col("ip")) / 3


@functools.cache
def day_in_segments():
    return read_dataset(day().requests.iter_slices(1500), Settings(), segment_bytes=3 << 20)


@pytest.mark.parametrize("kind", ["rule", "similar", "line", "trait", "clusters"])
def test_nor_does_an_answer_about_an_attack(kind, few_buckets):
    rule = next(rule for incident in dataset().incidents.values() for rule in incident.rules)
    reasons = (each for verdict in verdicts() for each in verdict.get("reasons", ()))
    line = str(late_scraper_row() + 1)
    question = {
        "rule": lambda: Search(f"rule:{rule.id} NOT action:allow page"),
        "similar": lambda: Similar(line),
        "line": lambda: Explain(line),
        "trait": lambda: Explain(next(each["term"] for each in reasons if each["term"] in TRAITS)),
        "clusters": Clusters,
    }[kind]()
    assert len(day_in_segments().segments) > 2
    assert msgspec.to_builtins(answer(day_in_segments(), question)) == outcome(dataset(), question)


def test_a_clusters_counts_are_of_all_requests_and_its_sample_is_named(monkeypatch, few_buckets):
    monkeypatch.setattr(clustering, "SAMPLE", 50)
    kinds = [(at % 3 > 0, at) for at in range(300)]
    lines = [
        event(url="/shop/cart", ip=f"192.0.2.{at % 40}", user_agent="curl/7")
        if is_shop
        else event(url="/blog/post", ip=f"203.0.113.{at % 70}", user_agent="Wget/1")
        for is_shop, at in kinds
    ]
    found = answer(
        read_dataset(parse(lines).requests.iter_slices(50), Settings(), segment_bytes=1), Clusters()
    )
    assert (found.sampled_requests, found.sampled_clients) == (50, 50)
    for clusters in (found.of_requests, found.of_clients):
        assert sorted((each.requests, each.clients) for each in clusters) == [(100, 70), (200, 40)]
        assert {(mark.share, mark.share_elsewhere) for each in clusters for mark in each.marks} == {(1, 0)}


@pytest.mark.parametrize("budget", [300, 5000, np.inf])
def test_tallies_and_totals_agree_with_counting(budget):
    rng = random.Random(0)
    counters = [Counter(str(rng.randrange(500)) for _ in range(rng.randrange(200))) for _ in range(8)]
    schema = {"key": pl.String, "count": pl.Int64}
    frames = [pl.DataFrame(list(each.items()), schema, orient="row") for each in counters]
    sums, totals, wanted = (
        tally(["key"], budget),
        Totals(["key"], [pl.col("count").sum()], budget),
        sum(counters, Counter()),
    )
    for frame in frames:
        sums.add(frame)
        totals.add(frame)
    parts = list(sums.parts())
    assert sorted(pl.concat(parts).rows()) == sorted(wanted.items())
    assert max(map(len, parts)) <= budget / 25
    for number, frame in enumerate(frames):
        assert totals.of(number, frame).rows() == [(key, wanted[key]) for key in frame["key"]]


def test_what_is_spilled_has_no_name_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    spool = Spool()
    assert [spool.append(each) for each in "abc"] == [0, 1, 2]
    assert (list(spool), list(tmp_path.iterdir())) == (list("abc"), [])


def test_a_full_disk_is_named_and_a_small_log_needs_none(monkeypatch):
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Full())
    requests = parse(random_requests(random.Random(0))).requests
    small = read_dataset(requests.iter_slices(50), Settings())
    for question in (Search("shop", "cosine"), Similar(requests["id"][0], "tail"), Clusters(), Phrases()):
        assert answer(small, question).coverage.requests == len(requests)
    with pytest.raises(TailsiftError, match=r"No space left on device.*TMPDIR"):
        read_dataset(requests.iter_slices(50), Settings(), segment_bytes=1)
