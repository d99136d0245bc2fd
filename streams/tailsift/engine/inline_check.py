"""The inline check: judges requests that have yet to be served by the present state, and counts nothing."""

import copy
from collections.abc import Mapping

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tailsift.engine.layout import PEOPLE, Action, Output
from tailsift.engine.shard import Shard
from tailsift.engine.sites import OVERFLOW
from tailsift.engine.terms.slots import GROUP_STARTS, Slot, Terms
from tailsift.engine.verdicts import blank_output

Rows = NDArray[np.int64]

# A log may have these fields while the web server does not pass them on. Each starts a group of weights.
_OPTIONAL = {slot: GROUP_STARTS.tolist().index(slot) for slot in (Slot.JA4, Slot.PROTOCOL)}
_NO_SITES = pl.Series(dtype=pl.String)


def check(terms: Terms, rows: Mapping[Shard, Rows], with_terms: bool = False) -> Output:
    """Each request's verdict is the same whatever is checked with it. Nothing may be counting meanwhile."""
    out = blank_output(len(terms.facts), with_terms)
    out.progress["only_reads"] = True
    for shard, its_rows in rows.items():
        for view, some in _by_missing_fields(shard, terms, its_rows):
            view.process(terms, some, _NO_SITES, out)
    # A page's assets are requested before its log line is read, and no challenge can be shown in an asset.
    actions = out.verdicts["action"]
    actions[out.verdicts["is_load"] & (actions == Action.CHALLENGE.value)] = Action.ALLOW.value
    return out


def knows(shard: Shard, site: str) -> bool:
    """Whether lines of the site may have been counted in this shard."""
    has_it = any(known.name == site for known in shard.campaigns_by_site.values())
    return has_it or bool(site and shard.state.sites["requests"][OVERFLOW])


def _by_missing_fields(shard: Shard, terms: Terms, rows: Rows) -> list[tuple[Shard, Rows]]:
    """Give the rows that lack an optional field a view of the shard in which that is no evidence.

    A missing value weighs as one never seen. Where a campaign rotates the field, that would stop everyone.
    """
    parts = [(shard, rows)]
    for slot, group in _OPTIONAL.items():
        if (rotates := shard.state.models["defaults"][:, :, group, PEOPLE] > 0).any():
            unsplit, parts = parts, []
            for view, some in unsplit:
                has_it = terms.keys[some, slot] != 0
                lenient, models = copy.copy(view), view.state.models.copy()
                weights = models["defaults"][:, :, group]
                weights[rotates] = np.minimum(weights[rotates], 0)
                lenient.state = view.state._replace(models=models)
                parts += [part for part in ((view, some[has_it]), (lenient, some[~has_it])) if len(part[1])]
    return parts
