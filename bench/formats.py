"""How quickly each format replays, beside the combined format.

    python bench/formats.py LOG

LOG is any log that tailsift reads. Its requests are written again in every format, and each file is
replayed, verdicts and all. That happens in this process, so that start-up does not hide the differences.
Each replay is timed between two of the combined file, in CPU time. The exit status is 1 if a format manages
less than half as many bytes a second. Parquet, being compressed, counts for its rows' size as CSV.
"""

import argparse
import contextlib
import io
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

os.environ.setdefault("POLARS_MAX_THREADS", "1")  # as the commands do
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
sys.path.append(str(Path(__file__).parent.parent))

import polars as pl
from measure import check

from tailsift.cli.replay_runner import replay_logs
from tailsift.formats import read_logs
from tailsift.settings import Settings, load_settings
from tests.formats.writers import ALWAYS, WRITERS, enveloped

ENVELOPES = ("syslog", "cri", "docker", "filebeat")


def requests_of(log: Path, most: int) -> pl.DataFrame:
    """Those that every format can hold."""
    requests = pl.concat(parsed.requests for parsed in read_logs([log], Settings())).head(most)
    return requests.filter(
        pl.col("url").str.contains(r"^/[!-~]*$"),
        pl.col("protocol").str.starts_with("HTTP/"),
        pl.col("status").is_not_null(),
        ~pl.col("referer").fill_null("").str.contains(r"\s"),
    ).select(
        *ALWAYS,
        "protocol",
        "referer",
        "user_agent",
        pl.col("bytes").fill_null(0),
        site=pl.lit("shop.example"),
        duration_ms=pl.col("bytes").fill_null(0) % 200,
    )


def logs(
    requests: pl.DataFrame, folder: Path, only: list[str] | None
) -> Iterator[tuple[str, Path, int, Settings]]:
    """Each with its name, its size and its settings; the combined one first."""
    rows = requests.to_dicts()
    for name, writer in (WRITERS | {f"combined in {each}": enveloped(each) for each in ENVELOPES}).items():
        if only and name not in ("combined", *only):
            continue
        path = folder / name
        path.write_text("\n".join([writer.header, *map(writer.write, rows), ""]), encoding="utf-8")
        yield name, path, path.stat().st_size, load_settings(flags=dict(writer.flags), environment={})
    if not only or "parquet" in only:
        requests.write_parquet(folder / "parquet")
        yield "parquet", folder / "parquet", len(requests.write_csv()), Settings()


def seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.process_time()
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())):
        work(*arguments)
    return time.process_time() - started


def replay(path: Path, settings: Settings) -> None:
    replay_logs([str(path)], settings, {"verdicts": os.devnull})


def parse(path: Path, settings: Settings, expected: int) -> None:
    if (count := sum(len(parsed.requests) for parsed in read_logs([path], settings))) != expected:
        raise SystemExit(f"{path.name}: only {count:,} of {expected:,} lines were read")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("log", type=Path)
    parser.add_argument("--lines", type=int, default=200_000, help="of LOG to use (default: 200,000)")
    parser.add_argument("--runs", type=int, default=3, help="of each replay; the median counts (default: 3)")
    parser.add_argument("--only", nargs="+", metavar="FORMAT", help="time just these")
    arguments = parser.parse_args()
    requests, ratios = requests_of(arguments.log, arguments.lines), {}
    print(f"{len(requests):,} requests")
    print(f"{'':<22}{'bytes a line':>13}{'parse, µs a line':>18}{'replay, MB/s':>14}{'of combined':>13}")
    with tempfile.TemporaryDirectory() as folder:
        for name, path, size, settings in logs(requests, Path(folder), arguments.only):
            parse(path, settings, len(requests))  # compiles
            parsing = min(seconds(parse, path, settings, len(requests)) for _ in range(arguments.runs))
            if name == "combined":
                combined, combined_size = (path, settings), size
                seconds(replay, *combined)
                before = seconds(replay, *combined)
            speeds, shares = [], []
            for _ in range(arguments.runs):
                speeds.append(size / seconds(replay, path, settings))
                after = seconds(replay, *combined)
                shares.append(speeds[-1] * (before + after) / 2 / combined_size)
                before = after
            ratios[name] = statistics.median(shares)
            print(
                f"{name:<22}{size / len(requests):>13.0f}{parsing / len(requests) * 1e6:>18.2f}"
                f"{statistics.median(speeds) / 1e6:>14.1f}{ratios[name]:>13.2f}",
                flush=True,
            )
            if name != "combined":
                path.unlink()
    slowest = min(ratios, key=ratios.__getitem__)
    raise SystemExit(0 if check(f"The slowest, {slowest}", ratios[slowest], "x", at_least=0.5) else 1)


if __name__ == "__main__":
    main()
