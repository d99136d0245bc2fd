"""Holds a worker to its memory limit. The state's size is fixed by the settings, and the rest is bounded."""

import functools

from tailsift.engine import saving
from tailsift.errors import TailsiftError
from tailsift.settings import Settings

# The interpreter, the libraries and the batches in hand, the merger's included.
_OWN_MIB = 380


def needed_mib(settings: Settings, lanes: int) -> int:
    """For every shard, full, and the copy of one that is being saved. A split site has one in every lane."""
    shards = settings.state.shards + len(settings.kafka.split_sites) * (lanes - 1)
    return _OWN_MIB + ((shards + 1) * saving.shard_bytes(settings) >> 20)


@functools.cache
def spare_bytes(settings: Settings, shards: int) -> int:
    """What the limit leaves for the console's index, while so many shards are in use."""
    return max((settings.worker.memory_mib - _OWN_MIB << 20) - (shards + 1) * saving.shard_bytes(settings), 0)


def check_memory(settings: Settings, lanes: int) -> None:
    if (needed := needed_mib(settings, lanes)) > settings.worker.memory_mib:
        raise TailsiftError(
            f"under these settings a worker may need {needed} MiB, and worker.memory_mib is"
            f" {settings.worker.memory_mib}. Raise it, or lower the sizes in [state]"
        )
