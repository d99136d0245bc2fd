"""Says what the rules do with a request."""

import logging
import os
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, closing, nullcontext
from datetime import datetime
from typing import Self

from tailsift.clauses import LOGGED_FIELDS, Clause, report_left_out, translated, value_test
from tailsift.edge.rulebook import Rulebook, RulesFile, Source, blocks_first
from tailsift.errors import TailsiftError
from tailsift.records import Action, Rule
from tailsift.settings import Settings, load_settings

log = logging.getLogger("tailsift")
_Open = Callable[[], AbstractContextManager[Source]]
_Tests = list[tuple[str, Callable[[str], bool], bool]]  # each is a field, its test, and whether it is negated
_MAY_BE_UNKNOWN = ("protocol", *LOGGED_FIELDS)
_AFTER_HOST = re.compile(r"\.?(:\d*)?\Z")
_REFRESH_SECONDS, _RETRY_SECONDS, _START_SECONDS = 0.5, 2, 2


class Rules:
    """Rules, as of the time `at` or else of the present. Any number of threads may use them."""

    def __init__(self, rules: Iterable[Rule] = (), *, at: datetime | None = None) -> None:
        self._book, self._closed = Rulebook(at), threading.Event()
        self._open: _Open | None = None
        self._left_out: dict[str, str] = {}
        self.add(rules)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], *, at: datetime | None = None) -> Self:
        """Read a file that `--rules` wrote, once."""
        return cls(RulesFile(os.fspath(path), log.warning, at).book.rules, at=at)

    @classmethod
    def from_topic(cls, broker: str | Settings, *, at: datetime | None = None) -> Self:
        """Read the rules topic, once. `broker` is HOST:PORT, or settings with a `[kafka]` section."""
        with _topic(broker, at)() as topic:
            return cls(topic.book.rules, at=at)

    @classmethod
    def follow_file(cls, path: str | os.PathLike[str]) -> Self:
        """Keep up with a file, in a thread. If it is missing or faulty, that is logged and tried again."""
        name = os.path.abspath(path)  # noqa: PTH100 (a link may be pointed elsewhere later)
        return cls()._follow(lambda: nullcontext(RulesFile(name, log.warning)))

    @classmethod
    def follow_topic(cls, broker: str | Settings) -> Self:
        """Keep up with the rules topic, in a thread. If Kafka is down, that is logged and tried again."""
        return cls()._follow(_topic(broker, None))

    def add(self, rules: Iterable[Rule]) -> None:
        """Take in later records, such as those of `Detector.process`."""
        self._book.add(rules)
        self._compile()

    def in_force(self) -> list[Rule]:
        return self._book.in_force()

    def match(self, request: Mapping[str, object]) -> Rule | None:
        """The rule that stops a request, if any. A block comes before a challenge.

        The request has an event's fields, and needs `ip` and `url`. A rule on its `protocol`, `country`,
        `asn`, `ja4` or `headers` is skipped if that key is missing. Any other missing field is empty.
        """
        if self._open and self._pid != os.getpid():  # a server has forked, which leaves threads behind
            self._follow(self._open, 0)
        fields = _fields_of(request)
        for rule, tests in self._compiled:
            for field, test, negated in tests:
                if (value := fields.get(field)) is None or test(value) == negated:
                    break
            else:
                if self._book.is_in_force(rule):
                    return rule
        return None

    def action(self, request: Mapping[str, object]) -> Action:
        return rule.action if (rule := self.match(request)) else "allow"

    def close(self) -> None:
        """Stop following. The rules that are held still apply until they lapse."""
        self._closed.set()

    def _compile(self) -> None:
        def tests_of(clauses: list[Clause]) -> _Tests:
            return [(clause.field, value_test(clause), clause.negated) for clause in clauses]

        self._book.forget_lapsed()
        left_out: dict[str, str] = {}
        rules = sorted(self._book.rules, key=blocks_first)
        self._compiled = list(translated(rules, tests_of, left_out))
        report_left_out(left_out, self._left_out, log.warning)
        self._left_out = left_out

    def _follow(self, open_source: _Open, wait_seconds: float = _START_SECONDS) -> Self:
        def keep_up() -> None:
            said = None
            while not self._closed.is_set():
                try:
                    with open_source() as source:
                        seen = None
                        while not self._closed.is_set():
                            if (rules := source.book.rules) != seen:
                                self._book.replace(seen := rules)
                                self._compile()
                            has_tried.set()
                            source.refresh(_REFRESH_SECONDS)
                except Exception as error:
                    if said != (said := str(error)):
                        log.warning("The rules cannot be read, and will be tried again: %s", error)
                has_tried.set()
                self._closed.wait(_RETRY_SECONDS)

        self._pid, self._open, has_tried = os.getpid(), open_source, threading.Event()
        threading.Thread(target=keep_up, name="tailsift-rules", daemon=True).start()
        has_tried.wait(wait_seconds)
        return self


def _topic(broker: str | Settings, at: datetime | None) -> _Open:
    from tailsift.bus.rules import RulesTopic  # slow to import

    settings = load_settings(flags={"kafka.broker": broker}) if isinstance(broker, str) else broker
    return lambda: closing(RulesTopic(settings.kafka, log.warning, at))


def _fields_of(request: Mapping[str, object]) -> dict[str, str]:
    """The fields that conditions test, spelt as in a log."""
    if "ip" not in request or "url" not in request:
        raise TailsiftError("to be matched against rules, a request needs the keys 'ip' and 'url'")
    fields = {"ip": str(request["ip"] or "")}
    fields["path"], _, fields["query"] = str(request["url"] or "").partition("?")
    fields["site"] = _AFTER_HOST.sub("", str(request.get("site") or "").lower(), 1)
    for name in ("method", "referer", "user_agent", *filter(request.__contains__, _MAY_BE_UNKNOWN)):
        value = request.get(name)
        fields[name] = "" if value in (None, "-") else ",".join(value) if type(value) is list else str(value)
    return fields
