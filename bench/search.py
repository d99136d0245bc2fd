"""Queries on an index of a whole log, and `similar` beside scikit-learn.

    pip install -e '.[bench]'
    python bench/search.py LOG

The targets are set for two million requests. The queries are made from the log's own requests, drawn at
random, so common words are asked for most. Each is timed to its full answer, with counts over time and the
commonest values, in CPU time on one thread, on an index that has been built. The exit status is 1 if a
target is missed.
"""

import argparse
import dataclasses
import os
import random
import resource
import time
from collections.abc import Callable, Iterable
from pathlib import Path

os.environ |= {"POLARS_MAX_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

import numpy as np
from measure import check
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics.pairwise import linear_kernel
from sklearn.preprocessing import normalize

from tailsift.formats import read_logs
from tailsift.search.traffic.answers import answer
from tailsift.search.traffic.dataset import Dataset, read_dataset
from tailsift.search.traffic.questions import Clusters, Phrases, Search, Similar
from tailsift.search.traffic.summaries import requests_at
from tailsift.settings import Settings
from tailsift.settings.engine import WindowSettings

QUERIES, SUBJECTS = 100, 15
RANKS = ("tfidf", "cosine", "jaccard", "tail")


def milliseconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.process_time()
    work(*arguments)
    return 1000 * (time.process_time() - started)


def made_up_queries(dataset: Dataset) -> dict[str, list[Search]]:
    rng, index = random.Random(0), dataset.segments[0]
    requests = requests_at(dataset.segments, np.array(rng.choices(range(index.size), k=2000)))
    fields = [(name, index.words_of(getattr(each, name) or "")) for each in requests for name in index.texts]

    def phrase(length: int) -> str:
        name, words = rng.choice([each for each in rng.sample(fields, 200) if len(each[1]) >= length])
        start = rng.randrange(len(words) - length + 1)
        return f'{rng.choice(["", f"{name}:"])}"{" ".join(words[start : start + length])}"'

    def clause() -> str:
        request = rng.choice(requests)
        hour = f"time:{request.time:%Y-%m-%dT%H}"
        return rng.choice(
            [phrase(1), phrase(1), phrase(1), f"status:{request.status}", f"ip:{request.ip}/16", hour]
        )

    shapes = ("{} AND {}", "{} OR {}", "{} AND NOT {}", "({} OR {}) AND {}", "({} OR {}) AND NOT ({} AND {})")
    turns = range(QUERIES)
    return {
        "Boolean": [Search(rng.choice(shapes).format(*(clause() for _ in range(4)))) for _ in turns],
        "phrase": [Search(phrase(rng.randint(2, 4))) for _ in turns],
        "top ten": [Search(" OR ".join(phrase(1) for _ in range(3)), RANKS[turn % 4]) for turn in turns],
    }


def time_queries(dataset: Dataset) -> Iterable[bool]:
    first = sum(milliseconds(answer, dataset, Search("mozilla OR ip:::1", rank)) for rank in RANKS)
    print(f"Building the index of words took {first / 1000:.1f} s")
    for kind, queries in made_up_queries(dataset).items():
        times = [milliseconds(answer, dataset, query) for query in queries]
        matches = np.median([dataset.segments[0].match(query.query).selection.size for query in queries[:25]])
        print(f"{kind}: median {np.median(times):.1f} ms, and a median of {matches:,.0f} matches")
        yield check(f"{kind} query, p95", np.percentile(times, 95), "ms", at_most=50)


def time_similar(dataset: Dataset) -> Iterable[bool]:
    """scikit-learn gets the same terms, weighed and normalised beforehand, and only finds the top ten."""
    # So long a window that every request is compared, however long the log.
    dataset = dataclasses.replace(dataset, settings=Settings(windows=WindowSettings(seconds=86_400, past=63)))
    index = dataset.segments[0]
    rows = np.random.default_rng(0).choice(index.size, SUBJECTS)
    ids = [each.id for each in requests_at(dataset.segments, rows)]
    first = milliseconds(answer, dataset, Similar(ids[0], "cosine"))
    print(f"Building the index of terms took {first / 1000:.1f} s")
    print(f"Peak memory so far: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10:,} MiB")
    counts = index.terms.counts(np.arange(index.size))
    transformer = TfidfTransformer(norm=None, smooth_idf=False).fit(counts)
    transformer.idf_ -= 1  # it adds 1 to the textbook's idf
    units = normalize(transformer.transform(counts, copy=False), copy=False)
    by_term = units.T.tocsr()

    def top_ten(scores: np.ndarray) -> np.ndarray:
        return np.sort(-np.partition(-scores, 11)[:11])[::-1]

    rivals = {
        "linear_kernel(query, X)": lambda row: top_ten(linear_kernel(units[[row]], units)[0]),
        "X @ dense query": lambda row: top_ten(units @ units[[row]].toarray()[0]),
        "query @ X.T, transposed beforehand": lambda row: top_ten((units[[row]] @ by_term).toarray()[0]),
    }
    ours, theirs = [], {name: [] for name in rivals}
    for turn, (row, name) in enumerate(zip(rows, ids, strict=True)):
        question = Similar(name, "cosine", least=1e-9 if turn == 0 else None)
        if turn == 0:
            found = [each.relevance for each in answer(dataset, question).requests]
            assert np.allclose(found, rivals["X @ dense query"](row)[1:], atol=1e-3), "the cosines differ"
            continue
        ours.append(milliseconds(answer, dataset, question))
        for rival, work in list(rivals.items())[turn > 3 :]:
            theirs[rival].append(milliseconds(work, row))
    print(f"similar, by cosine: median {np.median(ours):.1f} ms")
    for rival, times in theirs.items():
        print(f"scikit-learn, {rival}: median {np.median(times):.1f} ms")
    yield check(
        "similar, against the quickest",
        min(map(np.median, theirs.values())) / np.median(ours),
        "x",
        at_least=2,
    )
    for question in (Similar(ids[1]), Similar(ids[1], "tail"), Clusters(), Phrases()):
        name = f"{type(question).__name__} {getattr(question, 'measure', '')}"
        print(f"{name}: {milliseconds(answer, dataset, question):,.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("log", type=Path)
    log, settings = parser.parse_args().log, Settings()
    dataset = read_dataset(
        (parsed.requests for parsed in read_logs([log], settings)), settings, segment_bytes=2**62
    )
    print(
        f"Reading, scoring and packing {dataset.segments[0].size:,} requests took {time.process_time():.1f} s"
    )
    raise SystemExit(not all([*time_queries(dataset), *time_similar(dataset)]))


if __name__ == "__main__":
    main()
