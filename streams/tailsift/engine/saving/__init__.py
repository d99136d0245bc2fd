"""State to and from bytes."""

from tailsift.engine.saving.packing import Snapshot, load, save, shard_bytes, snapshot, table_fill, unpack

__all__ = ["Snapshot", "load", "save", "shard_bytes", "snapshot", "table_fill", "unpack"]
