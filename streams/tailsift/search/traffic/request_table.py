"""Requests and their verdicts as Arrow columns, in which a repeated text is stored once."""

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import cramjam
import msgspec
import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from tailsift.columns import ORIGIN_COLUMNS, REQUEST_COLUMNS
from tailsift.engine import Outcome
from tailsift.engine.terms.known_robots import known_robots
from tailsift.engine.verdicts import ACTION_NAMES
from tailsift.formats.files.lines import split_lines
from tailsift.search.encoded_columns import Codes, Integers, Mask, to_arrow
from tailsift.usage.counting import GROUPS, groups_of

Table = dict[str, pa.Array]

_REQUEST = pl.Schema(REQUEST_COLUMNS | ORIGIN_COLUMNS)
WHOLE_VERDICTS = ("block", "place")  # the columns that only `explain` and `reason:` need
_PLAIN = ("id", "time", "bytes", "duration_ms", "from_proxy", "line", "score")
_LINES_IN_A_BLOCK = 512
# The memory that a request needs beyond its columns, with every index built and a question running.
_INDEX_BYTES_PER_ROW, _INDEX_BYTES_PER_TEXT_BYTE = 240, 12
_INDEXED_TEXTS = ("url", "referer", "user_agent", "ip", "headers")
_WORTH_RELEASING = 4 << 20


def pack(requests: pl.DataFrame, outcomes: Sequence[Outcome] = (), without: Collection[str] = ()) -> Table:
    """`outcomes` are those of the requests, in order, or none if they were not scored."""
    table = {}
    for name, kind in _REQUEST.items():
        if name not in without:
            column = requests[name] if name in requests else pl.Series(dtype=kind).clear(len(requests))
            array = to_arrow(column.rechunk())
            # Without a copy, one column would keep all of the parser's buffers in memory.
            table[name] = pa.concat_arrays([array]) if name in _PLAIN else array.dictionary_encode()
    table |= _verdict_columns(requests, outcomes)
    if "block" not in without:
        table |= _whole_verdicts(b"".join(each.lines for each in outcomes), len(requests))
    return {name: array for name, array in table.items() if name not in without}


def _verdict_columns(requests: pl.DataFrame, outcomes: Sequence[Outcome]) -> Table:
    """The searchable fields of verdicts. An action that judge.count_only withheld counts as taken."""
    chunks = [chunk for each in outcomes for chunk in each.chunks]
    unknown = np.full(len(requests), not chunks)

    def field(records: int, name: str) -> NDArray[Any]:
        return np.concatenate([each[records][name] for each in chunks] or [np.zeros(len(requests), np.int64)])

    actions, robots, robot_names = field(1, "action"), field(0, "robot"), known_robots()
    groups = groups_of(requests, field(0, "sender"), actions > 0)
    return {
        "action": _named(actions, None, ACTION_NAMES.__getitem__),
        "incident": _named(field(1, "incident"), actions == 0, "{:016x}".format),
        "robot": _named(robots, unknown | (robots < 0), lambda number: robot_names[number].name),
        "group": _named(groups, unknown | (robots >= 0), GROUPS.__getitem__),
        "score": pa.array(np.floor(field(1, "score") * 1e4 + 0.5) / 1e4, mask=unknown),  # as a line has it
    }


def _named(numbers: Integers, is_null: Mask | None, name_of: Callable[[int], str]) -> pa.DictionaryArray:
    encoded = pa.array(numbers, mask=is_null).dictionary_encode()
    names = pa.array(map(name_of, encoded.dictionary.to_pylist()), pa.large_string())
    return pa.DictionaryArray.from_arrays(encoded.indices, names, safe=False)


def _whole_verdicts(verdicts: bytes, count: int) -> Table:
    """They are seldom read, so they are compressed in blocks."""
    blocks, places = np.divmod(np.arange(count, dtype=np.int32), _LINES_IN_A_BLOCK)
    ends = split_lines(np.frombuffer(verdicts, np.uint8), most=count).ends + 1
    cuts = [0, *ends[_LINES_IN_A_BLOCK - 1 :: _LINES_IN_A_BLOCK].tolist(), len(verdicts)]
    texts = [bytes(cramjam.zstd.compress(verdicts[a:b], 1)) for a, b in itertools.pairwise(cuts)]
    numbers = blocks if verdicts else np.zeros(count, np.int32)
    return {
        "block": pa.DictionaryArray.from_arrays(numbers, pa.array(texts, pa.large_binary())),
        "place": pa.array(places.astype(np.uint16)),
    }


def merge(parts: list[Table], kept: Mask | None = None) -> Table:
    """Join the rows that are kept. It empties the parts as it goes, so nothing is held twice."""
    parts = parts or [pack(_REQUEST.to_frame())]
    table = {}
    for name in list(parts[0]):
        array = pa.concat_arrays([part.pop(name) for part in parts])
        table[name] = array if kept is None or kept.all() else _without_unused(array.filter(kept))
        if array.nbytes > _WORTH_RELEASING:
            release_memory()
    return table


def sliced(table: Table, first: int, count: int | None = None) -> Table:
    """Some consecutive rows, with only the values that they use."""
    return {name: _without_unused(array.slice(first, count)) for name, array in table.items()}


def indexed_size(table: Table, row_bytes: int = _INDEX_BYTES_PER_ROW) -> int:
    """An estimate of the memory that a table takes with its indexes, in bytes."""
    texts = sum(table[name].dictionary.nbytes for name in _INDEXED_TEXTS)
    stored = sum(array.nbytes for array in table.values())
    return int(stored + row_bytes * len(table["time"]) + _INDEX_BYTES_PER_TEXT_BYTE * texts)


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
