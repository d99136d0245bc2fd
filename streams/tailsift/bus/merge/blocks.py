"""The merged topic's records. Each is a block of parsed requests for one partition, as compressed Arrow.

A merger that restarts, or that has been replaced without knowing, sends requests again. Every merger sends a
source partition's requests in order and skips none, so a task need only remember the last offset of each.
"""

import io
from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tailsift.bus.fetches import Records

# These extra columns say where each request was in the requests topic, and its size there.
PARTITION, OFFSET, SIZE = "source_partition", "source_offset", "source_bytes"
_MAX_ROWS = 8192


def with_sources(requests: pl.DataFrame, records: Records, rows: NDArray[np.intp]) -> pl.DataFrame:
    partitions = np.full(len(rows), records.partition, np.int32)
    sizes = np.full(len(rows), records.value_bytes // len(records.offsets), np.int32)
    return requests.hstack(pl.DataFrame({PARTITION: partitions, OFFSET: records.offsets[rows], SIZE: sizes}))


def to_blocks(requests: pl.DataFrame, max_bytes: int) -> Iterator[bytes]:
    if len(requests) <= _MAX_ROWS:
        buffer = io.BytesIO()
        requests.rechunk().write_ipc_stream(buffer, compression="lz4", compat_level=pl.CompatLevel.oldest())
        if buffer.tell() <= max_bytes or len(requests) == 1:
            yield buffer.getvalue()
            return
    half = len(requests) // 2
    yield from to_blocks(requests[:half], max_bytes)
    yield from to_blocks(requests[half:], max_bytes)


def from_blocks(records: Records, topic_id: str, next_offsets: list[int]) -> tuple[pl.DataFrame, int]:
    """The requests without duplicates, and their original size. `next_offsets` is moved past them."""
    frames = []
    for key, value in zip(records.keys, records.values, strict=True):
        if key != topic_id.encode():
            continue  # It comes from a requests topic that has since been deleted.
        block = pl.read_ipc_stream(value)
        partitions, offsets = block[PARTITION].to_numpy(), block[OFFSET].to_numpy()
        next_offsets += [0] * (int(partitions.max()) + 1 - len(next_offsets))
        expected = np.array(next_offsets)
        is_new = offsets >= expected[partitions]
        frames.append(block if is_new.all() else block.filter(is_new))
        np.maximum.at(expected, partitions, offsets + 1)
        next_offsets[:] = expected.tolist()
    if not frames:
        return pl.DataFrame(), 0
    requests = pl.concat(frames, rechunk=True)
    return requests, int(requests[SIZE].to_numpy().sum())
