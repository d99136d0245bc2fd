"""The actions of `Engine.check` alone, for a caller that has a few requests at a time and cannot wait."""

import copy
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tailsift.engine import layout
from tailsift.engine.layout import PEOPLE, Action, Output
from tailsift.engine.senders import Senders
from tailsift.engine.shard import Shard
from tailsift.engine.sites import OVERFLOW
from tailsift.engine.terms.extract import terms_of
from tailsift.engine.terms.slots import FACTS, GROUP_STARTS, Slot, Terms
from tailsift.kernels.hashing import seed_of
from tailsift.kernels.text import Bytes, Text
from tailsift.settings import Settings

# The groups of evidence that a log may have and a server may not pass on, by their first slots.
_MAY_LACK = {slot: GROUP_STARTS.tolist().index(slot) for slot in (Slot.JA4, Slot.PROTOCOL)}
_NO_SITES, _NO_TEXTS = pl.Series(dtype=pl.String), pl.DataFrame(schema={"user_agent": pl.String})


class Judge:
    """It has no state of its own, so it can read the shards of several engines at once."""

    def __init__(self, settings: Settings) -> None:
        self._seed, self._senders = seed_of(settings.state.hash_key), Senders(settings)
        self._spares_texts = bool(settings.allow.paths or settings.allow.user_agents)

    def terms(self, texts: Mapping[str, Text], from_proxy: NDArray[np.bool_], time: float) -> Terms:
        """`texts` has `ip` and `url`, at least. This reads no state."""
        facts = np.zeros(len(from_proxy), FACTS)
        facts["time"], facts["from_proxy"] = time, from_proxy
        terms = terms_of(texts, facts, self._seed)
        # Columns cost more than all the rest, and are read only for allowlists.
        self._senders.settle(_columns(texts) if self._spares_texts else _NO_TEXTS, terms)
        return terms

    def actions(self, terms: Terms, rows: Mapping[Shard, Sequence[int]]) -> Bytes:
        """Each `Action`. Nothing may be counting in these shards meanwhile."""
        count = len(terms.facts)
        out = Output(
            progress=np.zeros(1, layout.PROGRESS),
            verdicts=np.zeros(count, layout.VERDICT),
            reasons=np.empty(count * layout.REASONS, layout.READING),
            readings=np.empty(0, layout.READING),
        )
        out.progress["only_reads"] = True
        for shard, some in rows.items():
            _sparing_the_unknown(shard, terms).process(terms, np.array(some, np.int64), _NO_SITES, out)
        actions: Bytes = out.verdicts["action"]
        # A page's assets are asked for before its log line is read, and no challenge can be shown in one.
        actions[out.verdicts["is_load"] & (actions == Action.CHALLENGE.value)] = Action.ALLOW.value
        return actions


def knows(shard: Shard, site: str) -> bool:
    """Whether lines of the site may have been counted there."""
    has_it = any(book.name == site for book in shard.books.values())
    return has_it or bool(site and shard.state.sites["requests"][OVERFLOW])


def _sparing_the_unknown(shard: Shard, terms: Terms) -> Shard:
    """A missing value weighs as one never seen. Where a campaign rotates it, that would condemn everyone."""
    for slot, group in _MAY_LACK.items():
        if shard.state.models["defaults"][:, :, group, PEOPLE].max() > 0 and not terms.keys[:, slot].all():
            shard, models = copy.copy(shard), shard.state.models.copy()
            weights = models["defaults"][:, :, group]
            weights[weights > 0] = 0
            shard.state = shard.state._replace(models=models)
    return shard


def _columns(texts: Mapping[str, Text]) -> pl.DataFrame:
    urls = texts["url"].series()
    agents = (
        texts["user_agent"].series().replace("", None) if "user_agent" in texts else urls.clear(len(urls))
    )
    return pl.DataFrame({"url": urls, "user_agent": agents})
