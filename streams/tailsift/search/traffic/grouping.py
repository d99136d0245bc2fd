"""Totals the requests, bytes and server time of each value of a field, exactly and in bounded memory."""

import numpy as np
import polars as pl

from tailsift.errors import TailsiftError
from tailsift.search.encoded_columns import Selection
from tailsift.search.spilling import Grouped, detached
from tailsift.search.traffic.engine_terms import FIELD_OF
from tailsift.search.traffic.questions import Group, Grouping, GroupOrder
from tailsift.search.traffic.request_index import TERM_FIELDS, VALUE_FIELDS, RequestIndex

# Time is summed in whole microseconds, so that no total depends on the order of the additions.
_TOTALS = ("requests", "bytes", "time")


def check_group_field(field: str) -> None:
    if field not in (fields := (*VALUE_FIELDS, *TERM_FIELDS)):
        raise TailsiftError(f"requests can be grouped by {', '.join(sorted(fields))}; not by {field!r}")


class Grouper:
    """Takes the selected rows of each segment in turn."""

    def __init__(self, field: str, budget: float) -> None:
        check_group_field(field)
        self._field = field
        self._totals = Grouped(["value"], budget, lambda rows: rows.group_by("value").sum())

    def add(self, index: RequestIndex, selection: Selection) -> None:
        is_term, rows = self._field in TERM_FIELDS, selection.rows
        column = index.column(FIELD_OF[self._field] if is_term else self._field)
        sizes, durations = (pl.Series(index.table[name].take(rows)) for name in ("bytes", "duration_ms"))
        requests = pl.DataFrame({"code": column.codes[rows], "bytes": sizes, "time": durations})
        totals = requests.group_by("code").agg(
            requests=pl.len().cast(pl.Int64),
            bytes=pl.col("bytes").cast(pl.Int64).sum(),
            time=(pl.col("time") * 1000).round().cast(pl.Int64, strict=False).sum(),
        )
        if is_term:
            totals = totals.join(self._terms(index), on="code", how="left")
        else:
            totals = totals.with_columns(value=column.values.gather(totals["code"]))
        self._totals.add(totals.select(pl.col("value").fill_null(""), *_TOTALS))

    def top(self, order: GroupOrder, limit: int) -> Grouping:
        """In a tie, the value with more requests comes first, and then the first in the alphabet."""
        keys = [*dict.fromkeys([order, "requests"]), "value"]
        distinct, tops, descending = 0, list[pl.DataFrame](), [key != "value" for key in keys]
        for part in self._totals.parts():
            distinct += len(part)
            best = pl.concat([*tops, part]).bottom_k(limit, by=keys, reverse=descending)
            tops = [detached(best.sort(keys, descending=descending))]
        rows = (row for top in tops for row in top.select("value", *_TOTALS).rows())
        groups = [Group(value, requests, size, time / 1000) for value, requests, size, time in rows]
        return Grouping(self._field, distinct, groups)

    def _terms(self, index: RequestIndex) -> pl.DataFrame:
        """The terms of each of the column's values. One may have several, as a URL has query keys."""
        block, prefix = index.term_block(FIELD_OF[self._field]), f"{self._field}:"
        wanted = (block.terms.str.starts_with(prefix) & (block.terms != prefix)).arg_true().to_numpy()
        pairs = block.counts[:, wanted].tocoo()
        values = block.terms.gather(wanted[pairs.col]).str.strip_prefix(prefix)
        return pl.DataFrame({"code": pairs.row.astype(np.uint32), "value": values})
