"""Compares the collateral that rules state with the share of visits that they then hit.

    python bench/collateral.py FOLDER

FOLDER holds pairs of files: NAME.log, a combined log in order of time, and NAME.labels, with a line for each
of its lines that gives a label and a visit's number. People's label is `human`.
"""

import argparse
import subprocess
from bisect import bisect_right
from collections import defaultdict
from pathlib import Path

import polars as pl
from measure import TAILSIFT

from tailsift import Rules
from tailsift.edge.rulebook import decode_rule

BANDS = (0.0001, 0.001, 0.01, 0.03)


def output_of(*arguments: str) -> bytes:
    return subprocess.run([*TAILSIFT, *arguments], capture_output=True, check=True).stdout


def people_in(log: Path) -> pl.DataFrame:
    labels = pl.read_csv(
        log.with_suffix(".labels"), separator=" ", has_header=False, new_columns=["label", "visit"]
    )
    fields = ("time", "site", "ip", "method", "protocol", "url", "referer", "user_agent")
    requests = pl.read_ndjson(output_of("parse", str(log)), schema=dict.fromkeys(fields, pl.String))
    people = requests.hstack(labels).filter(label="human")
    return people.with_columns(pl.col("time").str.to_datetime(time_zone="UTC")).fill_null("")


def outcomes(log: Path) -> list[tuple[float, int, int]]:
    """For each rule as it was published: its stated collateral, the visits in its time, and those it hit."""
    rules = [decode_rule(line) for line in output_of("replay", str(log), "--rules", "-").splitlines()]
    people, replaced, found = people_in(log), {}, []
    starts = people.group_by("visit").agg(pl.col("time").min())["time"]
    for rule in reversed(rules):
        start = rule.since
        end, replaced[rule.id] = min(rule.until, replaced.get(rule.id, rule.until)), start
        if start < end:
            alone, rows = (
                Rules([rule], at=start),
                people.filter(pl.col("time").is_between(start, end, "left")),
            )
            hit = {row["visit"] for row in rows.iter_rows(named=True) if alone.match(row)}
            found.append((rule.collateral, int(starts.is_between(start, end, "left").sum()), len(hit)))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    bands = defaultdict(list)
    for log in sorted(parser.parse_args().folder.glob("*.log")):
        for outcome in outcomes(log):
            bands[bisect_right(BANDS, outcome[0])].append(outcome)
    print(f"{'stated collateral':<20}{'rules':>8}{'visits':>10}{'stated hits':>13}{'real hits':>11}")
    for band, found in sorted(bands.items()):
        name = f"under {BANDS[band]:.2%}" if band < len(BANDS) else "more"
        stated = sum(collateral * visits for collateral, visits, _ in found)
        visits, hits = (sum(outcome[place] for outcome in found) for place in (1, 2))
        print(f"{name:<20}{len(found):>8,}{visits:>10,}{stated:>13,.1f}{hits:>11,}")


if __name__ == "__main__":
    main()
