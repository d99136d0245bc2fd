"""The merged topic's records. Each is a block of parsed requests for one partition, as compressed Arrow.

A merger that restarts, or that has been replaced without knowing, sends requests again. Every merger sends a
source partition's requests in order and skips none, so a task need only remember the last offset of each.
"""

import io
import math
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from tailsift.bus.fetches import Records

# These extra columns say where each request was in the requests topic, and its size there.
PARTITION, OFFSET, SIZE = "source_partition", "source_offset", "source_bytes"
TIME, ARRIVAL = "merge_time", "merge_arrival"  # Requests are ordered by these two, and then by partition.
_MAX_ROWS = 8192
_ARROW_START = b"\xff"  # Before workers shared the merging, a block was the Arrow alone.


class Release(msgspec.Struct, frozen=True):
    """Which of the requests that a task has been sent are due."""

    watermark: float = -math.inf  # Those up to this time are.
    offsets: dict[int, int] = {}  # So are those before these offsets, by source partition.


class _Stored(msgspec.Struct):
    release: Release
    arrow: bytes


class Block(NamedTuple):
    offset: int  # in the merged topic
    requests: pl.DataFrame
    release: Release


def with_sources(requests: pl.DataFrame, records: Records, rows: NDArray[np.intp]) -> pl.DataFrame:
    partitions = np.full(len(rows), records.partition, np.int32)
    sizes = np.full(len(rows), records.value_bytes // len(records.offsets), np.int32)
    return requests.hstack(pl.DataFrame({PARTITION: partitions, OFFSET: records.offsets[rows], SIZE: sizes}))


def to_blocks(requests: pl.DataFrame, release: Release, max_bytes: int) -> list[bytes]:
    """The last block has the release. There is one even if there is no request."""
    *first, last = _to_arrows(requests, max_bytes) if len(requests) else [b""]
    blocks = [*(_Stored(Release(), arrow) for arrow in first), _Stored(release, last)]
    return list(map(msgspec.msgpack.encode, blocks))


def to_arrow(requests: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    requests.rechunk().write_ipc_stream(buffer, compression="lz4", compat_level=pl.CompatLevel.oldest())
    return buffer.getvalue()


def _to_arrows(requests: pl.DataFrame, max_bytes: int) -> Iterator[bytes]:
    if len(requests) <= _MAX_ROWS and (len(arrow := to_arrow(requests)) <= max_bytes or len(requests) == 1):
        yield arrow
    else:
        yield from _to_arrows(requests[: len(requests) // 2], max_bytes)
        yield from _to_arrows(requests[len(requests) // 2 :], max_bytes)


def blocks_in(records: Records, topic_id: str) -> Iterator[Block]:
    for row, value in enumerate(records.values):
        if records.keys.text(row) != topic_id.encode():
            continue  # It comes from a requests topic that has since been deleted.
        if value.startswith(_ARROW_START):
            unordered = {name: pl.lit(0, pl.Int64) for name in (TIME, ARRIVAL)}
            requests, release = pl.read_ipc_stream(value).with_columns(**unordered), Release(math.inf)
        else:
            stored = msgspec.msgpack.decode(value, type=_Stored)
            requests, release = (
                pl.read_ipc_stream(stored.arrow) if stored.arrow else pl.DataFrame(),
                stored.release,
            )
        yield Block(int(records.offsets[row]), requests, release)
