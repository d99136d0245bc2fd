"""How much of its usual memory an index may take beside an engine, so that both fit in 1 GiB."""

import polars as pl

from tailsift.engine.sites import shard_of
from tailsift.search.traffic.request_table import Table
from tailsift.settings import Settings

_SHARE_OF_A_SHARD, _LEAST_SHARE = 1 / 18, 1 / 6


class MemoryShare:
    """The engine takes memory for each shard that has a site."""

    def __init__(self, settings: Settings) -> None:
        self._count, self._in_use = settings.state.shards, set[int]()

    def after(self, part: Table) -> float:
        """The share, once the engine has scored these requests too."""
        self._in_use.update(shard_of(pl.Series(part["site"].dictionary), self._count).tolist())
        return max(1 - _SHARE_OF_A_SHARD * (len(self._in_use) - 1), _LEAST_SHARE)
