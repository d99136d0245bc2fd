"""The engine's terms for each distinct value of a field. Traits depend on the past, and are left out."""

import functools

import numpy as np
import polars as pl
import pyarrow as pa
from scipy import sparse

from tailsift.columns import REQUEST_COLUMNS
from tailsift.engine.judge.traits import trait_texts
from tailsift.engine.terms.extract import extract_terms
from tailsift.engine.terms.slots import LABELS, Slot, slots_of
from tailsift.kernels.text import Text
from tailsift.search.encoded_columns import Column, to_arrow
from tailsift.search.vectors import Block

SLOTS_OF = {slot.field: slots_of(slot.field) for slot in Slot if slot.field}
FIELD_OF = {LABELS[slot]: field for field, slots in SLOTS_OF.items() for slot in slots}
TRAIT_TERMS = {text for texts in trait_texts().values() for text in texts}

_PREFIXES = pl.Series([f"{label}:" for label in LABELS])
VALUES_AT_ONCE = 8192


def term_block(field: str, column: Column) -> Block:
    value_ids, pieces = [], []
    for start in range(0, max(len(column.values), 1), VALUES_AT_ONCE):
        rows, texts = terms_of(field, column.values.slice(start, VALUES_AT_ONCE))
        value_ids.append(rows.astype(np.int32) + start)
        pieces.append(to_arrow(texts).dictionary_encode())
    terms = Column.from_arrow(pa.concat_arrays(pieces))
    entries = np.ones(len(terms.codes), np.float32), (np.concatenate(value_ids), terms.codes.view(np.int32))
    return Block(column, sparse.csr_array(entries, (len(column.values), len(terms.values))), terms.values)


def requests_with(field: str, values: pl.Series) -> pl.DataFrame:
    """A request for each of up to `VALUES_AT_ONCE` values, with nothing in its other fields."""
    kind = REQUEST_COLUMNS[field]
    return _blank()[: len(values)].with_columns(values.cast(kind, strict=not kind.is_numeric()).alias(field))


@functools.cache
def _blank() -> pl.DataFrame:
    known = {"time": 0, "from_proxy": False}
    return pl.select(
        pl.repeat(known.get(name), VALUES_AT_ONCE).cast(kind).alias(name)
        for name, kind in REQUEST_COLUMNS.items()
    )


def terms_of(field: str, values: pl.Series) -> tuple[np.ndarray, pl.Series]:
    """The terms of these values, and for each term the position of its value."""
    if not len(values):
        return np.zeros(0, np.intp), values
    terms, slots = extract_terms(requests_with(field, values), np.uint64(0)), np.array(SLOTS_OF[field])
    rows, places = np.nonzero(terms.keys[:, slots])
    starts, ends = terms.spans[rows, slots[places]].T
    offsets = np.concatenate([[0], np.cumsum(ends - starts, dtype=np.int64)])
    bytes_at = np.repeat(starts - offsets[:-1], ends - starts) + np.arange(offsets[-1])
    return rows, pl.Series(_PREFIXES.gather(slots[places]) + Text(terms.text[bytes_at], offsets).series())
