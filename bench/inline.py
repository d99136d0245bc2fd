"""What the inline check stops in a labelled log, beside the verdicts.

LABELS has a line for each of the log's: `attack`, `human` or another word, and the number of the visit.
Each second's requests are checked before any of their lines is counted, and a refused attack request is then
logged as refused. People pass their challenges. Only the attack and the ten minutes after it are checked.
"""

import argparse
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from tailsift.edge.checking.local_checker import LocalChecker
from tailsift.edge.checking.messages import FIELDS, CheckRequest, Site
from tailsift.engine import Engine, shard_of
from tailsift.formats import read_logs
from tailsift.settings import Settings

AFTERMATH = 600
STATUSES = {"challenge": 429, "block": 403}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--lag", type=int, default=1, help="seconds of requests that are checked together")
    parser.add_argument(
        "--without", nargs="*", default=[], choices=FIELDS, help="fields that the check lacks"
    )
    given, settings = parser.parse_args(), Settings()
    requests = pl.concat(parsed.requests for parsed in read_logs([str(given.log)], settings))
    labelled = np.array(given.labels.read_text().split()).reshape(-1, 2)[requests["line"].to_numpy() - 1]
    labels, visits = labelled.T
    seconds = np.maximum.accumulate(requests["time"].dt.epoch("s").to_numpy())
    first, last = seconds[labels == "attack"][[0, -1]]
    cuts = seconds.searchsorted(np.arange(first, last + AFTERMATH, given.lag))

    engine = Engine(settings)
    site = Site(requests["site"][0], int(shard_of(requests["site"][:1], settings.state.shards)[0]))
    local, checked = LocalChecker(settings, lambda _: engine, None), np.full(len(requests), "allow", "U16")
    engine.process(requests[: cuts[0]])
    for start, end in pairwise(np.unique(cuts).tolist()):
        some = requests[start:end]
        rows = some.drop(given.without).iter_rows(named=True)
        asks = [CheckRequest([str(row.get(field) or "").encode() for field in FIELDS], site) for row in rows]
        checked[start:end] = [ruling.result for ruling in local.judge(asks, float(seconds[start]))]
        statuses = [
            STATUSES.get(action, status) if label == "attack" else status
            for action, label, status in zip(
                checked[start:end], labels[start:end], some["status"], strict=True
            )
        ]
        engine.process(some.with_columns(status=pl.Series(statuses, dtype=pl.Int32)))

    verdicts = Engine(settings).process(requests).verdicts["action"].cast(pl.String).to_numpy()
    is_checked = (np.arange(len(requests)) >= cuts[0]) & (np.arange(len(requests)) < cuts[-1])
    attack, people = labels == "attack", (labels == "human") & is_checked
    exposed = len(set(visits[people & (seconds <= last)]))
    print(f"{attack.sum():,} attack requests in {last - first:,} s, and {exposed:,} visits during them")
    for name, actions in {"the check, before serving": checked, "verdicts, after serving": verdicts}.items():
        stopped = actions != "allow"
        hit = Counter({action: len(set(visits[people & (actions == action)])) for action in STATUSES})
        print(
            f"{name:<26} stop {stopped[attack].mean():.1%} of the attack, from second"
            f" {(seconds[attack & stopped] - first).min(initial=10**6)}; visits challenged"
            f" {hit['challenge']} ({hit['challenge'] / exposed:.1%}), blocked {hit['block']}"
        )


if __name__ == "__main__":
    main()
