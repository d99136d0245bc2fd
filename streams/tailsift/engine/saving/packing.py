"""State to and from bytes, a shard at a time, so that neither direction needs a second copy of all of it.

A saved shard describes its layout, and is copied by name into any other. It also names the settings that
give its numbers their meaning, and is refused under any others.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cramjam
import msgspec
import numpy as np

from tailsift.engine.layout import Table
from tailsift.engine.review.incidents import SiteCampaigns
from tailsift.engine.saving import version_1
from tailsift.engine.saving.schema import Arrays, Layout, arrays_of, copy_by_name, layout_of, places
from tailsift.engine.shard import Shard
from tailsift.errors import TailsiftError
from tailsift.kernels.hashing import seed_of
from tailsift.kernels.text import Bytes
from tailsift.settings import Settings

# Raise this, and write a migration, when a field keeps its name and changes its meaning.
FORMAT_VERSION = 2
_BLOCK_BYTES = 2**19  # small enough to be transposed within the processor's cache
_FILL_SAMPLE = 4096


class _Versioned(msgspec.Struct):
    version: int


class _Saved(_Versioned):
    settings: dict[str, int | str]
    layout: Layout | str  # in version 1, only its hash
    number: int
    books: bytes  # each site's campaigns
    blocks: list[tuple[memoryview, memoryview]]  # which rows are in use, and those rows


class Snapshot(NamedTuple):
    """A copy of a shard. Taking it is quick, and `pack` may run while the shard goes on."""

    head: _Saved
    blocks: list[tuple[Bytes, Bytes]]

    @property
    def size(self) -> int:
        return sum(rows.nbytes for _, rows in self.blocks)

    def pack(self) -> bytes:
        """This uses the snapshot up."""
        while self.blocks:
            used, rows = self.blocks.pop(0)
            # Transposed, each byte of a field stands among its like, which compresses far better.
            self.head.blocks.append((_compress(used), _compress(rows.T)))
        packed = msgspec.msgpack.encode(self.head)
        self.head.blocks.clear()
        return packed


def snapshot(number: int, shard: Shard, settings: Settings) -> Snapshot:
    books = msgspec.msgpack.encode(shard.campaigns_by_site, enc_hook=_plain_number)
    copies = []
    for block in _blocks(arrays_of(shard.state)):
        used = block.view(f"u{math.gcd(block.shape[1], 8)}").any(axis=1)
        copies.append((np.packbits(used), block.compress(used, axis=0)))
    return Snapshot(
        _Saved(FORMAT_VERSION, _defining_settings(settings), layout_of(shard.state), number, books, []),
        copies,
    )


def unpack(packed: bytes | bytearray, settings: Settings) -> tuple[int, Shard]:
    shard = Shard(settings)
    try:
        saved, current = _checked(packed, settings), layout_of(shard.state)
        layout = saved.layout if isinstance(saved.layout, Layout) else version_1.layout_of(settings)
        is_current = layout == current
        arrays = (
            arrays_of(shard.state)
            if is_current
            else {name: each.zeros() for name, each in layout.arrays.items()}
        )
        for block, (used, rows) in zip(_blocks(arrays), saved.blocks, strict=True):
            held = np.flatnonzero(np.unpackbits(_decompress(used), count=len(block)))
            block[held] = _decompress(rows).reshape(block.shape[1], len(held)).T
        if not is_current:
            copy_by_name(arrays, layout, shard.state)
        if saved.version == 1:
            shard.campaigns_by_site = version_1.migrate(arrays, saved.books, shard.state)
        else:
            shard.campaigns_by_site = msgspec.msgpack.decode(saved.books, type=dict[int, SiteCampaigns])
            _renumber_slots(shard, places(layout, current, "slots"))
    except (msgspec.DecodeError, cramjam.DecompressionError, ValueError, TypeError, KeyError) as error:
        raise TailsiftError(f"the saved state is damaged: {error}") from None
    return saved.number, shard


def save(shards: dict[int, Shard], settings: Settings) -> bytes:
    packed = [snapshot(number, shards[number], settings).pack() for number in sorted(shards)]
    return msgspec.msgpack.encode(packed)


def load(data: bytes, settings: Settings) -> dict[int, Shard]:
    try:
        pieces = msgspec.msgpack.decode(data, type=list[bytes])
    except msgspec.DecodeError as error:
        raise TailsiftError(f"the saved state is damaged: {error}") from None
    return dict(unpack(piece, settings) for piece in pieces)


def shard_bytes(settings: Settings) -> int:
    """The memory that a full shard's arrays take."""
    return sum(array.nbytes for array in arrays_of(Shard(settings).state).values())


def table_fill(shard: Shard) -> dict[str, float]:
    """The share of each table that is in use. Keys fall evenly, so a table's start tells."""
    tables = {name: part for name, part in shard.state._asdict().items() if isinstance(part, Table)}
    return {name: float((table.keys[:_FILL_SAMPLE] != 0).mean()) for name, table in tables.items()}


def _renumber_slots(shard: Shard, slots: dict[int, int]) -> None:
    """Campaigns name the terms that gave them away by slot."""
    campaigns = shard.state.campaigns
    was = campaigns["slots"].copy()
    for old, new in slots.items():
        campaigns["slots"][(was == old) & (campaigns["serial"] > 0)[..., None]] = new
    for known in shard.campaigns_by_site.values():
        for group in (known.campaigns, known.pardons):
            for each in group.values():
                each.segment = [(slots[slot], short) for slot, short in each.segment if slot in slots]


def _blocks(arrays: Arrays) -> Iterator[Bytes]:
    """Views of all the state, with a row of bytes for each element."""
    for array in arrays.values():
        rows = np.frombuffer(array, np.uint8).reshape(-1, array.itemsize)
        step = max(_BLOCK_BYTES // array.itemsize, 1)
        yield from (rows[start : start + step] for start in range(0, len(rows), step))


def _compress(values: Bytes) -> memoryview:
    return memoryview(bytes(cramjam.zstd.compress(values.tobytes(), level=1)))


def _decompress(packed: memoryview) -> Bytes:
    return np.frombuffer(bytes(cramjam.zstd.decompress(packed)), np.uint8)


def _plain_number(value: object) -> object:
    """Only those that count the same once they are Python's own, which a 32-bit float does not."""
    if isinstance(value, np.float64 | np.int64 | np.bool_):
        return value.item()
    raise NotImplementedError(f"a campaign holds a {type(value).__name__}, which cannot be saved")


def _defining_settings(settings: Settings) -> dict[str, int | str]:
    """The settings that give the saved numbers their meaning."""
    defining = {
        f"{section}.{key}": value
        for section in ("windows", "state")
        for key, value in msgspec.structs.asdict(getattr(settings, section)).items()
    }
    return defining | {"state.hash_key": f"{seed_of('fingerprint of ' + settings.state.hash_key):x}"}


def _checked(packed: bytes | bytearray, settings: Settings) -> _Saved:
    if (version := msgspec.msgpack.decode(packed, type=_Versioned).version) not in (1, FORMAT_VERSION):
        raise TailsiftError(
            f"the saved state has format {version}, and this version of tailsift reads up to {FORMAT_VERSION}"
        )
    saved = msgspec.msgpack.decode(packed, type=_Saved)
    for key, value in _defining_settings(settings).items():
        if saved.settings.get(key, value) != value:
            change = "another value" if key == "state.hash_key" else f"{saved.settings[key]}, not {value}"
            raise TailsiftError(
                f"the state was saved with {key} set to {change}: set it back, or start afresh"
            )
    return saved
