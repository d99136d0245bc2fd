"""Follows requests through nginx, its log, `watch` and the export, and reports where they are lost.

To see a refusal, it blocks a user agent that it has made up, and undoes that at the end.
"""

import re
import secrets
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from tailsift.columns import times_of
from tailsift.corrections import new_correction
from tailsift.edge.challenge.page import PASS_PATH
from tailsift.edge.exports.common import SIGNATURE
from tailsift.errors import TailsiftError
from tailsift.formats import Parsed, parse_records
from tailsift.formats.diagnostics import LogDiagnostics
from tailsift.nginx.config import Config, read_text
from tailsift.nginx.inspection import Finding, has_challenge, inspect, is_connected
from tailsift.nginx.layout import Layout
from tailsift.nginx.plan import setup_plan
from tailsift.nginx.probing import Target, send, targets_of
from tailsift.nginx.program import Nginx
from tailsift.nginx.scopes import Scope
from tailsift.service.operating.controls import submit
from tailsift.service.watch.state_folder import FolderControls
from tailsift.settings import Settings
from tailsift.wording import counted

_AGENT = "tailsift-doctor"
_SAMPLE_BYTES, _FEWEST_SAMPLED = 2**20, 20  # of the end of each log; requests
_CLOCK_SECONDS = 20  # `watch` takes a log that is no further off to be on time.
_UNJUDGED = {"no-worker", "late", "failed", "incomplete"}


class Doctor:
    """`patience` is the seconds to wait for a line to be logged or read, or for an export to be loaded."""

    def __init__(
        self, nginx: Nginx, settings: Settings, logs: Sequence[Path], state: Path | None, patience: float
    ) -> None:
        self._nginx, self._settings, self._logs, self._patience = nginx, settings, logs, patience
        self._controls = FolderControls(state, lambda _: None) if state else None
        self._token = secrets.token_hex(6)

    def examine(self, layout: Layout | None) -> Iterator[Finding]:
        yield self._test()
        config = Config(self._nginx.main)
        http = Scope.of_http(config)
        yield from dict.fromkeys(inspect(http))
        if layout:
            yield from self._compare_with_plan()
        exports = [file for file, text in config.texts.items() if SIGNATURE in text[:100]]
        if not exports:
            yield Finding(
                "FAULT", "nginx includes no export of the rules. Has `watch` or `export` written it?"
            )
        if not self._nginx.is_running(config):
            yield Finding("FAULT", f"nginx is not running, by {self._nginx.pid_file(config)}.")
            return
        targets = []
        for server, target in targets_of(http.children).items():
            if is_connected(server) and not server.only_returns:
                if target:
                    targets.append(target)
                else:
                    yield Finding("note", f"{server.title} has no plain name or port, and was not tried.")
        if not targets:
            yield Finding("FAULT", "There is no site with tailsift's includes to try.")
        elif not (self._logs and self._controls):
            yield Finding("FAULT", "No request was sent: give the --log and --state of your `watch`.")
        else:
            yield from self._sample()
            yield from self._probe(targets, self._controls, exports)

    def _test(self) -> Finding:
        try:
            self._nginx.test()
        except TailsiftError as error:
            text = f"nginx cannot reload, so it goes on as it was, and so does enforcement. {error}."
            if missing := re.search(r'unknown "tailsift_(http|location|server)_conf"', text):
                text += f" An include of nginx-{missing[1]}.conf is missing."
            elif re.search(r'unknown (log format )?"tailsift', text):
                text += (
                    " A line still uses what a removed include defined: put the include back, or remove that"
                    " line too. `tailsift pause` stops enforcement with no edit."
                )
            return Finding("FAULT", text)
        return Finding("ok", "nginx passes its test.")

    def _compare_with_plan(self) -> Iterator[Finding]:
        try:
            files = [str(each.file) for each in setup_plan(self._nginx, None, {}).changes]
        except TailsiftError as error:
            yield Finding("FAULT", f"Setup could not run again: {error}.")
            return
        if files:
            yield Finding(
                "FAULT", f"Things have changed since setup. Run it again, to update {', '.join(files)}."
            )

    def _sample(self) -> Iterator[Finding]:
        """What the latest lines say of proxies, of the format and of the check."""
        lines = [line for log in self._logs for line in _lines(log, -_SAMPLE_BYTES)]
        lines = [line for line in lines if _AGENT.encode() not in line]
        diagnostics = LogDiagnostics(self._settings)
        diagnostics.add(parsed := self._parse(lines))
        if parsed.rejects:
            text = f"{len(parsed.rejects):,} of the log's last {counted(len(lines), 'line')} cannot be read"
            are_most = len(parsed.rejects) > len(parsed.requests)
            yield Finding("FAULT" if are_most else "note", f"{text}: {parsed.rejects[0].cause}.")
        if diagnostics.requests < _FEWEST_SAMPLED:
            yield Finding("note", "The log is too short to tell whether it has visitors' own addresses.")
            return
        assumptions = list(diagnostics.assumptions())
        yield from (
            Finding("note" if each in assumptions else "FAULT", each) for each in diagnostics.caveats()
        )
        if any(results := [_fields(line).get("tailsift") for line in lines]):
            yield Finding(
                "note",
                f"Of the last {len(lines):,} lines, the check found {results.count('challenge'):,}"
                f" to challenge and {results.count('block'):,} to block.",
            )

    def _probe(
        self, targets: list[Target], controls: FolderControls, exports: list[Path]
    ) -> Iterator[Finding]:
        if not ((status := controls.status()) and status.is_running):
            yield Finding("FAULT", "`tailsift watch` is not running. Its first start can take two minutes.")
            return
        yield Finding("ok", f"`tailsift watch` is running, and enforcement is {status.enforcement}.")
        started, is_on = datetime.now(UTC), status.enforcement == "on"
        if is_on != (not self._settings.judge.count_only) and status.enforcement != "paused":
            yield Finding("FAULT", "judge.count_only differs in the settings. Send `watch` a SIGHUP.")
        blocked, last = f"{_AGENT}/{self._token}-blocked", dict[str, Any]()
        with _blocking(controls, blocked):
            if is_on and exports and not self._until(lambda: self._token in "".join(map(read_text, exports))):
                yield Finding("FAULT", f"A new rule did not reach {exports[0]}. Is its export running?")
            for number, target in enumerate(targets):
                try:
                    last = yield from self._try_site(
                        target, f"{_AGENT}/{self._token}-{number}.", blocked, is_on
                    )
                except OSError as error:
                    yield Finding("FAULT", f"{target.server.title} does not answer: {error}.")
            if exports and "tailsift_export" in last:
                yield self._is_loaded(targets[-1], exports[0])

        def has_read() -> bool:
            sites = found.sites if (found := controls.status()) else []
            earlier = sum(site.requests for site in status.sites)
            return sum(site.requests for site in sites) > earlier or any(
                site.latest > started for site in sites
            )

        if self._until(has_read):
            yield Finding("ok", "`tailsift watch` reads the log.")
        else:
            yield Finding("FAULT", "`tailsift watch` has read no new line. Does it follow this log?")

    def _try_site(
        self, target: Target, agent: str, blocked: str, is_on: bool
    ) -> Generator[Finding, None, dict[str, Any]]:
        """Returns the fields of its log line."""
        title, faults = target.server.title, list[str]()
        sent, (usual, line) = datetime.now(UTC), self._logged(target, agent)
        fields, requests = _fields(line), self._parse([line] if line else []).requests
        if not line:
            faults.append(
                "a request was not logged. Has it an access_log of its own or a buffer, or has nginx yet to"
                " load its configuration?"
            )
        elif not len(requests):
            faults.append("its log line cannot be read with these settings.")
        elif abs(off := (_time_of(requests) - sent).total_seconds()) > _CLOCK_SECONDS:
            faults.append(
                f"its log's clock is {abs(off):,.0f} s {'ahead' if off > 0 else 'behind'}. Log the"
                " time's zone, or set logs.timezone."
            )
        result, asks = fields.get("tailsift"), has_challenge(target.server)
        if result in _UNJUDGED:
            faults.append(f"the check let a request through unjudged, as `{result}`.")
        # tailsift answers a proof that is empty with 400, and a password may be asked for first.
        if asks and (status := send(target, agent + "proof", "POST", PASS_PATH)) not in (400, 401, 403):
            faults.append(
                f"a proof gets {status}, so nobody can pass a challenge. Is edge.check_listen right?"
            )
        if usual in (400, 403):  # as when it wants a client's certificate
            refusal = "it refuses / to this machine anyway, so a block was not tried"
        elif is_on and self._until(lambda: send(target, blocked) == 403):
            refusal = "a blocked request is refused"
        elif is_on:
            faults.append("a blocked request is served. nginx has not loaded the export: see its error log.")
        elif send(target, blocked) == 403:
            faults.append("a request is refused while enforcement is off. nginx still has an old export.")
        else:
            refusal = "a blocked request is served, as enforcement is off"
        yield from (Finding("FAULT", f"{title}: {fault}") for fault in faults)
        if not faults:
            yield Finding("ok", f"{title}: logged{', judged' * bool(result)}, and {refusal}.")
            if asks and result == "":
                yield Finding("note", f"{title}: the check gave no answer for /, or is not asked there.")
        return fields

    def _is_loaded(self, target: Target, export: Path) -> Finding:
        def is_current() -> bool:
            line = self._logged(target, f"{_AGENT}/{secrets.token_hex(6)}")[1]
            return f'"{_fields(line).get("tailsift_export") or "?"}"' in read_text(export)

        if self._until(is_current):
            return Finding("ok", "nginx has loaded the latest export.")
        return Finding("FAULT", f"nginx has not loaded {export}. See its error log, and that of `watch`.")

    def _logged(self, target: Target, agent: str) -> tuple[int, bytes]:
        """Send a request. Returns its status and its line, which is empty if none is logged."""
        sizes, found = {log: log.stat().st_size for log in self._logs}, list[bytes]()

        def is_logged() -> bool:
            found.extend(line for log in sizes for line in _lines(log, sizes[log]) if agent.encode() in line)
            return bool(found)

        return send(target, agent), found[0] if self._until(is_logged) else b""

    def _parse(self, lines: list[bytes]) -> Parsed:
        return parse_records(lines, self._settings, partition=0, offsets=range(len(lines)))

    def _until(self, condition: Callable[[], bool]) -> bool:
        deadline, pause = time.monotonic() + self._patience, 0.02
        while not condition():
            if time.monotonic() > deadline:
                return False
            time.sleep(pause := min(2 * pause, 0.5))
        return True


@contextmanager
def _blocking(controls: FolderControls, user_agent: str) -> Iterator[None]:
    """The block also ends by itself, in case this process is killed."""
    match = [{"field": "user_agent", "op": "contains", "values": [user_agent]}]
    until, note = datetime.now(UTC) + timedelta(minutes=15), "a test by tailsift doctor"
    block = new_correction("doctor", {"kind": "block", "match": match, "until": until, "note": note})
    submit(controls, block)
    try:
        yield
    finally:
        controls.append(new_correction("doctor", {"kind": "undo", "undoes": block.id, "note": note}))


def _lines(log: Path, start: int) -> list[bytes]:
    """The whole lines from an offset. A negative one counts from the end, and may fall within a line."""
    with log.open("rb") as file:
        offset = file.seek(start if start >= 0 else max(log.stat().st_size + start, 0))
        return file.read().split(b"\n")[start < 0 < offset : -1]


def _fields(line: bytes) -> dict[str, Any]:
    """Those of setup's format. Any other line has none."""
    with suppress(ValueError):
        return msgspec.json.decode(line, type=dict[str, Any])
    return {}


def _time_of(requests: pl.DataFrame) -> datetime:
    return datetime.fromtimestamp(int(times_of(requests)[0]) / 1000, UTC)
