"""Holds a worker to its memory limit. The state's size is fixed by the settings, and the rest is bounded."""

import functools

from tailsift.engine import saving
from tailsift.errors import TailsiftError
from tailsift.settings import Settings

_OWN_MIB = 380  # for the interpreter, the libraries, and the batches being scored or merged


def _needed_bytes(settings: Settings, shards: int) -> int:
    """Allows for full shards, and for the copy of one that is being saved."""
    return (_OWN_MIB << 20) + (shards + 1) * saving.shard_bytes(settings)


@functools.cache
def spare_bytes(settings: Settings, shards: int) -> int:
    """What the limit leaves for the console's index, while so many shards are in use."""
    return max((settings.worker.memory_mib << 20) - _needed_bytes(settings, shards), 0)


def check_memory(settings: Settings, partitions: int) -> None:
    # A split site has a shard in every partition.
    shards = settings.state.shards + len(settings.kafka.split_sites) * (partitions - 1)
    if (needed := _needed_bytes(settings, shards) >> 20) > settings.worker.memory_mib:
        raise TailsiftError(
            f"under these settings a worker may need {needed} MiB, and worker.memory_mib is"
            f" {settings.worker.memory_mib}. Raise it, or lower the sizes in [state]"
        )
