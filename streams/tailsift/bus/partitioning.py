"""Which partition scores a request. Sites that share a shard affect each other, so they share a partition."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tailsift.bus.fetches import Records
from tailsift.engine import shard_of
from tailsift.settings import Settings


def keys_of(requests: pl.DataFrame, settings: Settings) -> pl.Series:
    """The site, or the client's address where the site is split."""
    sites, split = requests["site"], settings.kafka.split_sites
    return requests["ip"].zip_with(sites.is_in(split), sites) if split else sites


def partitions_of(keys: pl.Series, settings: Settings, partitions: int) -> NDArray[np.int64]:
    return shard_of(keys, settings.state.shards) % partitions


def by_partition(
    requests: pl.DataFrame, settings: Settings, total: int
) -> Iterator[tuple[int, pl.DataFrame]]:
    """Each partition's requests, in their original order."""
    if not len(requests):
        return
    targets = partitions_of(keys_of(requests, settings), settings, total)
    order, start = np.argsort(targets, kind="stable"), 0
    grouped = requests if (targets[1:] >= targets[:-1]).all() else requests[order]
    for partition, count in enumerate(np.bincount(targets).tolist()):
        if count:
            yield partition, grouped.slice(start, count)
            start += count


def first_misplaced(
    records: Records, requests: pl.DataFrame, rows: NDArray[np.intp], settings: Settings, partitions: int
) -> int | None:
    """The index of the first request that is in the wrong partition, or whose record has the wrong key."""
    if not len(requests):
        return None
    expected, keys = keys_of(requests, settings), records.keys
    is_one_key = keys[0] == expected[0].encode() and keys.count(keys[0]) == len(keys)
    if is_one_key and (expected == expected[0]).all():  # This is the usual case for a busy site.
        return None if partitions_of(expected[:1], settings, partitions)[0] == records.partition else 0
    actual = pl.Series(keys, dtype=pl.Binary)
    actual = actual if len(rows) == len(actual) else actual[rows]
    is_misplaced = actual.ne_missing(expected.cast(pl.Binary)).to_numpy()
    is_misplaced = is_misplaced | (partitions_of(expected, settings, partitions) != records.partition)
    return int(is_misplaced.argmax()) if is_misplaced.any() else None
