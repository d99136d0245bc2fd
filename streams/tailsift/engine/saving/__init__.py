"""State to and from bytes.

packing    a shard as compressed blocks of rows, with a description of their layout
schema     that description, and the copying of one layout into another by name
version_1  the first format, which had no description and another judge
"""

from tailsift.engine.saving.packing import Snapshot, load, save, shard_bytes, snapshot, table_fill, unpack

__all__ = ["Snapshot", "load", "save", "shard_bytes", "snapshot", "table_fill", "unpack"]
