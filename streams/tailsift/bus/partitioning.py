"""Which partition scores a request. Sites that share a shard affect each other, so they share a partition."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tailsift.bus.fetches import Records
from tailsift.engine import shard_of
from tailsift.formats.spans import Flags, Spans
from tailsift.kernels.compiler import kernel
from tailsift.kernels.text import Text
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
    expected, keys = keys_of(requests, settings), records.keys.take(rows)
    is_misplaced = partitions_of(expected, settings, partitions) != records.partition
    _flag_unequal(keys, Text.of(expected), is_misplaced)
    return int(is_misplaced.argmax()) if is_misplaced.any() else None


@kernel
def _flag_unequal(keys: Spans, expected: Text, flags: Flags) -> None:
    for row in range(len(flags)):
        start, size = expected.offsets[row], expected.offsets[row + 1] - expected.offsets[row]
        if keys.ends[row] - keys.starts[row] != size:
            flags[row] = True
            continue
        for place in range(size):
            flags[row] |= keys.data[keys.starts[row] + place] != expected.data[start + place]
