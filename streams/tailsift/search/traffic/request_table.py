"""Requests and their verdicts as Arrow columns, in which a repeated text is stored once."""

import itertools

import cramjam
import msgspec
import numpy as np
import polars as pl
import pyarrow as pa

from tailsift.columns import ORIGIN_COLUMNS, REQUEST_COLUMNS
from tailsift.search.encoded_columns import Codes, Integers, Mask, to_arrow

Table = dict[str, pa.Array]

_REQUEST = pl.Schema(REQUEST_COLUMNS | ORIGIN_COLUMNS)
_VERDICT = pl.Schema(
    {**dict.fromkeys(("action", "intended", "incident", "robot"), pl.String()), "score": pl.Float64()}
)
_PLAIN = ("id", "time", "bytes", "duration_ms", "from_proxy", "line", "score")
_LINES_IN_A_BLOCK = 512
# The memory that a request needs beyond its columns, with every index built and a question running.
_INDEX_BYTES_PER_ROW, _INDEX_BYTES_PER_TEXT_BYTE = 240, 12
_INDEXED_TEXTS = ("url", "referer", "user_agent", "ip", "headers")
_WORTH_RELEASING = 4 << 20


def pack(requests: pl.DataFrame, verdicts: bytes) -> Table:
    """`verdicts` are the requests' JSON lines, or empty if they were not scored."""
    count = len(requests)
    frame = pl.concat([_REQUEST.to_frame(), requests], how="diagonal").select(_REQUEST.names())
    table = {}
    for column in (*frame, *verdict_columns(verdicts, count)):
        array = to_arrow(column.rechunk())
        table[column.name] = array if column.name in _PLAIN else array.dictionary_encode()

    # Whole verdicts are needed only by `explain`, so they are compressed in blocks.
    blocks, places = np.divmod(np.arange(count, dtype=np.int32), _LINES_IN_A_BLOCK)
    ends = np.flatnonzero(np.frombuffer(verdicts, np.uint8) == ord("\n")) + 1
    cuts = [0, *ends[_LINES_IN_A_BLOCK - 1 :: _LINES_IN_A_BLOCK].tolist(), len(verdicts)]
    texts = [bytes(cramjam.zstd.compress(verdicts[a:b], 1)) for a, b in itertools.pairwise(cuts)]
    table["block"] = pa.DictionaryArray.from_arrays(
        blocks if verdicts else np.zeros(count, np.int32), pa.array(texts, pa.large_binary())
    )
    table["place"] = pa.array(places.astype(np.uint16))
    return table


def verdict_columns(verdicts: bytes, unscored: int = 0) -> pl.DataFrame:
    """The searchable fields of verdicts. An action that judge.count_only withheld counts as taken."""
    frame = pl.read_ndjson(verdicts, schema=_VERDICT) if verdicts else _VERDICT.to_frame().clear(unscored)
    return frame.with_columns(action=pl.coalesce("intended", "action").fill_null("allow")).drop("intended")


def merge(parts: list[Table], kept: Mask | None = None) -> Table:
    """Join the rows that are kept. It empties the parts as it goes, so nothing is held twice."""
    parts = parts or [pack(_REQUEST.to_frame(), b"")]
    table = {}
    for name in list(parts[0]):
        array = pa.concat_arrays([part.pop(name) for part in parts])
        table[name] = array if kept is None or kept.all() else _without_unused(array.filter(kept))
        if array.nbytes > _WORTH_RELEASING:
            release_memory()
    return table


def indexed_size(table: Table) -> int:
    """An estimate of the memory that a table takes with its indexes, in bytes."""
    texts = sum(table[name].dictionary.nbytes for name in _INDEXED_TEXTS)
    stored = sum(array.nbytes for array in table.values())
    return int(stored + _INDEX_BYTES_PER_ROW * len(table["time"]) + _INDEX_BYTES_PER_TEXT_BYTE * texts)


def filled_fields(table: Table) -> set[str]:
    """The request's fields of repeated values in which some request has one that is not empty."""
    names = (name for name in REQUEST_COLUMNS if name not in _PLAIN)
    return {name for name in names if table[name].dictionary[:2].to_pylist() not in ([], [""])}


def release_memory() -> None:
    """Batches and tables may come from different allocators, and neither can use what the other keeps."""
    pa.system_memory_pool().release_unused()
    pa.default_memory_pool().release_unused()


def times_of(table: Table) -> Integers:
    """In milliseconds since 1970."""
    return np.asarray(table["time"].view(pa.int64()))


def frame_of(table: Table, rows: Codes | Integers, names: list[str] | None = None) -> pl.DataFrame:
    """By default, the requests as the engine takes them."""
    taken = {name: table[name].take(rows) for name in names or REQUEST_COLUMNS.names()}
    return pl.DataFrame(
        {name: array if name in _PLAIN else array.dictionary_decode() for name, array in taken.items()}
    )


def verdict_of(table: Table, row: int) -> bytes:
    lines = bytes(cramjam.zstd.decompress(table["block"][row].as_py())).split(b"\n")
    return lines[int(table["place"][row].as_py())]


def rows_with_reason(table: Table, term: str) -> Mask:
    """The rows whose verdicts give this term as a reason."""
    part, blocks = b'{"term":' + msgspec.json.encode(term), table["block"]
    has_it = np.zeros((len(blocks.dictionary), _LINES_IN_A_BLOCK + 1), np.bool_)
    for number, block in enumerate(blocks.dictionary):
        if part in (text := bytes(cramjam.zstd.decompress(block.as_py()))):
            lines = text.split(b"\n")
            has_it[number, : len(lines)] = [part in line for line in lines]
    return np.asarray(has_it[blocks.indices.to_numpy(), table["place"].to_numpy()])


def _without_unused(array: pa.Array) -> pa.Array:
    if not isinstance(array, pa.DictionaryArray):
        return array
    is_used = np.zeros(len(array.dictionary), np.bool_)
    is_used[array.indices.drop_null().to_numpy()] = True
    renumbered = pa.array(is_used.cumsum(dtype=np.int32) - 1).take(array.indices)
    return pa.DictionaryArray.from_arrays(renumbered, array.dictionary.filter(is_used), safe=False)
