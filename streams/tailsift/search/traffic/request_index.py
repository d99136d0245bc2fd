"""The index of requests: the fields that a query can name, and how each is matched."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from urllib.parse import unquote

import numpy as np
import polars as pl

from tailsift.clauses import clause_of, column_test
from tailsift.engine.terms.known_robots import known_robots
from tailsift.engine.verdicts import ACTION_NAMES
from tailsift.kernels.addresses import Addresses, Ranges, is_address, read_addresses
from tailsift.kernels.text import Text
from tailsift.records import Rule
from tailsift.search.encoded_columns import Codes, Column, Integers, Mask, Selection
from tailsift.search.index import Index
from tailsift.search.query import COMPARISONS, Clause, Node, QueryError, clauses_in, quoted
from tailsift.search.traffic.engine_terms import FIELD_OF, SLOTS_OF, TRAIT_TERMS, term_block
from tailsift.search.traffic.range_queries import is_network, numbers_in, times_in
from tailsift.search.traffic.request_table import Table, filled_fields, rows_with_reason, times_of
from tailsift.search.traffic.saved_sets import SavedSets
from tailsift.search.vectors import Block, Vectors

_TEXTS = ("url", "referer", "user_agent")
_PARTS_OF_URL = {"path": r"^([^?]*)", "query": r"(?s)\?(.*)"}
# The fields, by how a query on them is matched.
_FULL_TEXT = (*_TEXTS, *_PARTS_OF_URL, "headers")
_KEYWORDS = ("site", "method", "protocol", "country", "ja4", "action", "incident", "robot", "group", "file")
_NETWORKS = ("ip", "network", "wide_network")
_NUMBERS = ("status", "asn", "bytes", "duration_ms", "score", "line")
_TERMS = tuple(name for name in FIELD_OF if name not in (*_FULL_TEXT, *_KEYWORDS, *_NETWORKS, *_NUMBERS))
_SAME_TERMS = {"browser:safari": "browser:version"}
NO_VALUE = ("referer:none", "query:none")  # traits that need no past
VERDICT_FIELDS = ("action", "incident", "robot", "group", "score", "rule", "reason")
# The fields by which requests can be grouped: those that are columns, and those that are parts of one.
VALUE_FIELDS = (*_FULL_TEXT, *_KEYWORDS, "ip", "status", "asn")
TERM_FIELDS = (*_TERMS, *_NETWORKS[1:])


class RequestIndex(Index):
    fields = (*_FULL_TEXT, *_KEYWORDS, *_NETWORKS, *_NUMBERS, *_TERMS, "time", "id", "rule")
    colon_fields = ("term", "reason", "set")
    texts = _TEXTS
    first = 0  # the number of its first row, among the rows of all segments
    sets: SavedSets | None = None  # Only a running tailsift keeps them, and has `serials`.

    def __init__(self, table: Table, rules: Mapping[str, Rule] | None = None) -> None:
        self.table, self.times, self.rules = table, times_of(table), rules or {}
        self._blocks: dict[str, Block] = {}
        super().__init__(len(self.times), {})

    def column(self, name: str) -> Column:
        if name not in self._columns:
            if pattern := _PARTS_OF_URL.get(name):
                urls = self.column("url")
                self._columns[name] = urls.derive(urls.values.str.extract(pattern))
            else:
                self._columns[name] = Column.from_arrow(self.table[name])
        return self._columns[name]

    def prepare(self, texts: pl.Series) -> pl.Series:
        """`caf%C3%A9%20noir` has the words café and noir."""
        if not len(escaped := texts.str.contains("%", literal=True).arg_true()):
            return texts
        return texts.clone().scatter(escaped, list(map(unquote, texts.gather(escaped).to_list())))

    def ranked_field(self, name: str) -> str:
        return "url" if name in _PARTS_OF_URL else name

    @cached_property
    def now(self) -> int:
        return event_time(self.times)

    @cached_property
    def filled(self) -> set[str]:
        return filled_fields(self.table)

    @cached_property
    def everything(self) -> Selection:
        return Selection(np.ones(self.size, np.bool_))

    @cached_property
    def sorted_times(self) -> Integers:
        is_in_order = (self.times[:-1] <= self.times[1:]).all()
        return self.times if is_in_order else np.sort(self.times, kind="stable")

    @cached_property
    def sorted_allowed_times(self) -> Integers:
        return np.sort(self.times[self.actions == 0], kind="stable")

    def between(self, start: int, end: int) -> Selection:
        """The rows between two times, with neither end included."""
        if self.size and start < self.sorted_times[0] and self.sorted_times[-1] < end:
            return self.everything
        return Selection((self.times > start) & (self.times < end))

    def around(self, rows: Mask) -> tuple["RequestIndex", Mask]:
        """The run from the first of these rows to the last, which is quicker to search, and their mask."""
        run = slice(int(rows.argmax()), self.size - int(rows[::-1].argmax())) if rows.any() else slice(0)
        return _Run(self, run), rows[run]

    @property
    def serials(self) -> Integers:
        return np.asarray(self.table["serial"]) if self.size else np.zeros(0, np.int64)

    def query_for(self, rows: Mask | Codes) -> str | None:
        """A query for exactly these rows, if sets are kept."""
        return f"set:{self.sets.save(self.serials[rows])}" if self.sets else None

    def rows_with_id(self, name: str) -> list[int]:
        alike = np.flatnonzero(self._id_hashes == _hashes(pl.Series([name]))[0]).tolist()
        return [row for row in alike if self.table["id"][row].as_py() == name]

    @cached_property
    def _id_hashes(self) -> Codes:
        return _hashes(pl.Series(self.table["id"]))

    @cached_property
    def actions(self) -> Codes:
        """Each row's action, as a position in `ACTION_NAMES`."""
        column = self.column("action")
        return np.array(list(map(ACTION_NAMES.index, column.values)), np.uint32)[column.codes]

    def term_block(self, field: str) -> Block:
        if field not in self._blocks:
            self._blocks[field] = self._make_term_block(field)
        return self._blocks[field]

    def _make_term_block(self, field: str) -> Block:
        return term_block(field, self.column(field))

    @property
    def term_fields(self) -> list[str]:
        """The field of each block of `terms`."""
        return [field for field in SLOTS_OF if field == "url" or field in self.filled]

    @cached_property
    def terms(self) -> Vectors:
        """The requests as vectors of the engine's terms, such as section:shop, rather than of words."""
        return Vectors(list(map(self.term_block, self.term_fields)))

    def parse(self, query: str) -> Node:
        try:
            return super().parse(query)
        except QueryError as error:
            word = re.split(r"[\s)]", query[error.position - 1 :])[0]
            raise QueryError(error.position, trait_hint(word) or error.cause) from None

    def check(self, query: str) -> set[str | None]:
        """Raise `QueryError` for bad grammar or a bad value, and return the fields that the query names."""
        clauses = clauses_in(self.parse(query))
        for clause in clauses:
            if clause.field not in (None, "rule", "term", *_TERMS):
                self.match_by_value(clause)
        return {clause.field for clause in clauses}

    def rows_with_terms(self, label: str, text: str, is_prefix: bool = False, any_case: bool = False) -> Mask:
        block, term = self.term_block(FIELD_OF[label]), f"{label}:{text}"
        terms = block.terms
        if any_case:
            terms, term = terms.str.to_lowercase(), _SAME_TERMS.get(term.lower(), term.lower())
        is_wanted = terms.str.starts_with(term) & (terms != f"{label}:") if is_prefix else terms == term
        return block.column.rows_with(block.counts @ is_wanted.to_numpy().astype(np.float32) > 0)

    def rows_of_site(self, site: str) -> Mask:
        """As in a rule or an incident, an empty name or `*` means every site."""
        return np.ones(self.size, np.bool_) if site in ("", "*") else self.column("site").rows_equal_to(site)

    def rows_of_rule(self, rule: Rule, among: Mask | None = None) -> Mask:
        """The rows that a rule's conditions match, even outside the time when it was in force."""
        rows = Selection(self.rows_of_site(rule.site) & (True if among is None else among)).rows
        # Only the values of rows that still match are tested, so the lists, which leave the fewest, go first.
        clauses = sorted(
            map(clause_of, rule.match), key=lambda each: (each.negated, each.op not in ("cidr", "in"))
        )
        for clause in clauses:
            column = self.column(clause.field)
            codes = column.codes.take(rows)
            if clause.op == "cidr":
                holds = self._addresses_in(clause.values)
            elif clause.op == "in":
                holds = column.values.is_in(clause.values).to_numpy()
            else:
                holds = np.zeros(len(column.values), np.bool_)
                holds[codes] = True
                holds[holds] = column_test(clause, column.values.filter(holds))
            rows = rows[(holds ^ clause.negated).take(codes)]
        return Selection.of(rows, self.size).mask

    def match_by_value(self, clause: Clause) -> tuple[Mask | None, bool]:
        field, text = clause.field, clause.text
        if field is None:
            return self._rows_of_bare_word(clause), not is_network(text)
        if clause.sign in COMPARISONS and field not in (*_NUMBERS, "time"):
            raise clause.error(f"only numbers and times can be compared; write {field}:VALUE")
        if f"{field}{clause.sign}{clause.written}" in NO_VALUE:
            return self.column(field).rows_equal_to(""), False
        is_path = field == "path" and text.startswith("/")
        if field in _FULL_TEXT and not (clause.is_whole or is_path) and self.words_of(text):
            return None, True
        return self._rows_of_value(field, clause), False

    def _rows_of_bare_word(self, clause: Clause) -> Mask | None:
        if is_network(clause.text):
            return self._rows_in(clause.text)
        masks = [self._rows_of_text(name, clause) for name in ("method", "status", "site") if clause.text]
        found = [mask for mask in masks if mask.any()]
        return np.logical_or.reduce(found) if found else None

    def _rows_of_value(self, field: str, clause: Clause) -> Mask:
        text = clause.text
        if field == "time":
            return times_in(self.times, clause, self.now)
        if field == "id":
            ids = pl.Series(self.table["id"])
            return (ids.str.starts_with(text) if clause.is_prefix else ids == text).to_numpy(writable=True)
        if field == "rule":
            if text not in self.rules:
                raise clause.error("no rule that is known here has this id")
            return self.rows_of_rule(self.rules[text])
        if field in ("status", "asn"):
            column = self.column(field)
            if not (text or clause.is_prefix):
                return column.rows_equal_to("")
            numbers = column.values.cast(pl.Float64, strict=False).to_numpy()
            return column.rows_with(numbers_in(numbers, clause))
        if field in _NUMBERS:
            return numbers_in(self.table[field].to_numpy(zero_copy_only=False), clause)
        if field == "set":
            if (rows := self.sets.holds(text, self.serials) if self.sets else None) is None:
                raise clause.error("this set of requests is not kept; ask the question that gave it again")
            return rows
        if field == "reason":
            return rows_with_reason(self.table, text)
        if field == "term":
            label, _, value = text.partition(":")
            if label not in FIELD_OF or text in TRAIT_TERMS:
                raise clause.error(trait_hint(text) or 'term takes a term, as in term:"section:shop"')
            return self.rows_with_terms(label, value, clause.is_prefix)
        if field in _TERMS:
            return self._rows_of_term(field, clause)
        if (
            field in ("method", "protocol", "country", "site", "robot")
            and "," in text
            and not clause.is_quoted
        ):
            raise clause.error(f"for any of several values, write {field}:(ONE OR ANOTHER)")
        if field == "ip" and clause.is_whole and (same := self._rows_of_text(field, clause)).any():
            return same  # A log may have any text where the address should be.
        if field in _NETWORKS and text and not clause.is_prefix:
            if not is_network(text):
                raise clause.error(f"{field} takes an address, or a network such as 192.0.2.0/24")
            return self._rows_in(text)
        if field == "action" and not clause.is_prefix and text.lower() not in ACTION_NAMES:
            raise clause.error("action is allow, challenge or block")
        return self._rows_of_text("ip" if field in _NETWORKS else field, clause)

    def _rows_of_term(self, label: str, clause: Clause) -> Mask:
        if not clause.text:
            has_one = self.rows_with_terms(label, "", is_prefix=True)
            return has_one if clause.is_prefix else ~has_one
        if label == "template" and clause.is_prefix:  # The star is the template's own.
            return self.rows_with_terms(label, clause.text + "*")
        any_case = FIELD_OF[label] != "url" and not clause.is_whole
        return self.rows_with_terms(label, clause.text, clause.is_prefix, any_case)

    def _rows_of_text(self, field: str, clause: Clause) -> Mask:
        column, text = self.column(field), clause.text
        values = column.values
        if field in _KEYWORDS and not clause.is_whole:
            values, text = values.str.to_lowercase(), text.lower()
        is_wanted = values.str.starts_with(text) & (values != "") if clause.is_prefix else values == text
        if field == "robot" and not clause.is_whole:
            is_wanted |= values.is_in([each.name.lower() for each in known_robots() if text in each.kinds])
        return column.rows_with(is_wanted)

    def _rows_in(self, network: str) -> Mask:
        return self.column("ip").rows_with(self._addresses_in([network]))

    def _addresses_in(self, networks: Iterable[str]) -> Mask:
        return Ranges(networks).hold(self._addresses) & is_address(self._addresses)

    @cached_property
    def _addresses(self) -> Addresses:
        text = Text.of(self.column("ip").values)
        return read_addresses(text.data, text.offsets[:-1], text.offsets[1:])


class _Run(RequestIndex):
    def __init__(self, whole: RequestIndex, rows: slice) -> None:
        super().__init__({name: array[rows] for name, array in whole.table.items()}, whole.rules)
        self._whole, self._slice, self.sets = whole, rows, whole.sets
        self.actions = whole.actions[rows]

    def column(self, name: str) -> Column:
        if name not in self._columns:
            whole = self._whole.column(name)
            self._columns[name] = Column(whole.values, whole.codes[self._slice])
        return self._columns[name]

    def _addresses_in(self, networks: Iterable[str]) -> Mask:
        return self._whole._addresses_in(networks)


def query_for_term(term: str) -> str:
    if term in NO_VALUE:
        return term
    return f"{'reason' if term in TRAIT_TERMS else 'term'}:{quoted(term)}"


def trait_hint(text: str) -> str:
    if text not in TRAIT_TERMS:
        return ""
    return f'{text} depends on the past, so only verdicts have it; reason:"{text}" finds those that give it'


def _hashes(texts: pl.Series) -> Codes:
    return texts.hash().to_numpy().astype(np.uint32)


def event_time(times: Integers) -> int:
    """The latest time, ignoring a wrong date. As in the engine, a long jump takes four lines that agree."""
    last = np.sort(times[-7:])
    return int(last[last <= last[len(last) // 2] + 1_200_000][-1]) if len(last) else 0
