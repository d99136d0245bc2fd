"""The engine's terms for each distinct value of a field. Traits depend on the past, and are left out."""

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
_VALUES_AT_ONCE = 4096


def term_block(field: str, column: Column) -> Block:
    value_ids, pieces = [], []
    for start in range(0, max(len(column.values), 1), _VALUES_AT_ONCE):
        rows, texts = terms_of(field, column.values.slice(start, _VALUES_AT_ONCE))
        value_ids.append(rows.astype(np.int32) + start)
        pieces.append(to_arrow(texts).dictionary_encode())
    terms = Column.from_arrow(pa.concat_arrays(pieces))
    entries = np.ones(len(terms.codes), np.float32), (np.concatenate(value_ids), terms.codes.view(np.int32))
    return Block(column, sparse.csr_array(entries, (len(column.values), len(terms.values))), terms.values)


def terms_of(field: str, values: pl.Series) -> tuple[np.ndarray, pl.Series]:
    """The terms of these values, and for each term the position of its value."""
    if not len(values):
        return np.zeros(0, np.intp), values
    requests = REQUEST_COLUMNS.to_frame().clear(len(values))
    requests = requests.with_columns(time=pl.lit(0).cast(REQUEST_COLUMNS["time"]), from_proxy=False)
    is_number = REQUEST_COLUMNS[field].is_numeric()
    requests = requests.with_columns(values.cast(REQUEST_COLUMNS[field], strict=not is_number).alias(field))
    terms, slots = extract_terms(requests, np.uint64(0)), np.array(SLOTS_OF[field])
    rows, places = np.nonzero(terms.keys[:, slots])
    starts, ends = terms.spans[rows, slots[places]].T
    offsets = np.concatenate([[0], np.cumsum(ends - starts, dtype=np.int64)])
    bytes_at = np.repeat(starts - offsets[:-1], ends - starts) + np.arange(offsets[-1])
    return rows, pl.Series(_PREFIXES.gather(slots[places]) + Text(terms.text[bytes_at], offsets).series())
