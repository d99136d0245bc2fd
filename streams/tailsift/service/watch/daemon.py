"""Joins the parts of `tailsift watch`: the watcher, its files, its endpoints and its alerts."""

import gc
import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import platformdirs

from tailsift.edge.challenge.gate import Gate
from tailsift.edge.challenge.secret import kept_secret
from tailsift.edge.checking.checker import Checker
from tailsift.edge.checking.endpoints import check_routes
from tailsift.edge.checking.local_checker import LocalChecker, warm_up
from tailsift.edge.checking.messages import Site
from tailsift.engine import Outcome
from tailsift.formats import Parsed
from tailsift.formats.diagnostics import LogDiagnostics
from tailsift.formats.files.merging import NO_REQUESTS
from tailsift.formats.output_files import open_outputs
from tailsift.overlap import behind
from tailsift.service import log, metrics
from tailsift.service.endpoints import serve_checks, serve_console, serve_decisions, serve_health
from tailsift.service.listeners import Job, in_background
from tailsift.service.log_output import log_to_standard_error
from tailsift.service.operating.reloading import Reloader
from tailsift.service.operating.routes import operations
from tailsift.service.signals import until_told_to_stop
from tailsift.service.watch.alerting import Alerts, IncidentLog
from tailsift.service.watch.exporting import Export, exporting
from tailsift.service.watch.rules_output import write_rules
from tailsift.service.watch.state_folder import FolderControls
from tailsift.service.watch.watcher import Watcher
from tailsift.settings import Settings
from tailsift.web.live_console import Host

_WARN_AFTER = 1000  # requests, which are enough to tell what the log lacks


def watch_logs(
    files: Sequence[str],
    settings: Settings,
    wanted: Mapping[str, str | None],
    state: Path | None,
    save_seconds: float,
    load_settings: Callable[[], Settings],
    export: Export | None = None,
) -> None:
    log_to_standard_error(settings)
    state = state or _default_state(files)
    watcher, wait = Watcher(settings, state, save_seconds), until_told_to_stop()
    watcher.reloaded = Reloader(load_settings).reloaded
    if wanted["rules"]:
        watcher.on_new_rules = partial(write_rules, Path(wanted["rules"]))
    with (
        watcher.restored(),
        open_outputs(wanted, files, settings, append=True) as outputs,
        exporting(export, watcher.book, settings) if export else nullcontext(),
        behind() as start,
    ):

        def finish_publishing() -> None:
            start(lambda: None)

        def before_save() -> None:
            finish_publishing()
            outputs.sync()
            if server:
                server.console.save(is_optional=True)

        batches = watcher.follow(files, wait, before_save)
        warm_up(settings)
        health = serve_health(settings)
        routes = operations(lambda: nullcontext(FolderControls(state, log.warning)))
        host = Host(lambda: [watcher.engine], watcher.between_batches, None, routes, health.not_ready)
        server = serve_console(settings, host._replace(folder=lambda: state / "console"))
        alerts = Alerts(settings.alerts, watcher.open_incidents.values(), state)
        incident_log = IncidentLog(watcher.open_incidents.values())
        failure = in_background(*_endpoints(watcher, settings, state), *alerts.jobs())
        log.info("watching %s, with the state in %s", ", ".join(files), state)
        gc.freeze()
        warnings, has_caught_up = _LogWarnings(settings), False

        def publish(parsed: Parsed, outcome: Outcome) -> None:
            outcome = outcome.written() if server else outcome
            warnings.add(parsed)
            metrics.count_outcome(outcome, 0)
            metrics.REJECTS.inc(len(parsed.rejects))
            outputs.write(
                verdicts=outcome.lines if wanted.get("verdicts") else b"",
                incidents=outcome.incidents,
                rejects=parsed.rejects,
            )
            incident_log.add(outcome.incidents)
            alerts.add(outcome.incidents)
            if server:
                server.console.add(parsed.requests, outcome, parsed.rejects, may_repeat=not has_caught_up)

        if server:
            server.console.add(NO_REQUESTS, Outcome.without_requests(watcher.silences.closed(), []), [])
        watcher.on_corrected = partial(start, publish, Parsed(NO_REQUESTS, []))
        for parsed, outcome in batches:
            health.beat("reader")
            if failure.done():
                failure.result()
            if outcome:
                start(publish, parsed, outcome)
                continue
            finish_publishing()
            health.has_partitions_running, has_caught_up = lambda: True, True
            alerts.caught_up(watcher.open_incidents.values())
        finish_publishing()
        if server:
            server.console.close()
    log.info("stopped")


def _endpoints(watcher: Watcher, settings: Settings, state: Path) -> list[Job]:
    edge, jobs = settings.edge, list[Job]()
    if edge.check_address:

        def offset_of(_: int, site: Site) -> float:
            return watcher.clocks.offset(*site)

        local = LocalChecker(settings, lambda _: watcher.engine, watcher.exclusively, offset_of)
        routes = check_routes(
            Checker(settings, local.ask), Gate(kept_secret(edge, state), settings), settings
        )
        jobs.append(serve_checks(edge.check_address, routes))
    if edge.decisions_address:
        jobs.append(serve_decisions(edge.decisions_address, watcher.book, settings))
    return jobs


def _default_state(files: Sequence[str]) -> Path:
    names = b"\0".join(sorted(os.fsencode(Path(name).absolute()) for name in files))
    return platformdirs.user_state_path("tailsift") / f"watch-{hashlib.sha256(names).hexdigest()[:16]}"


class _LogWarnings:
    """Warns once of each problem with the log. A replay has its summary for that."""

    def __init__(self, settings: Settings) -> None:
        self._diagnostics: LogDiagnostics | None = LogDiagnostics(settings)
        self._has_warned_of_rejects = False

    def add(self, parsed: Parsed) -> None:
        if parsed.rejects and not self._has_warned_of_rejects:
            first, self._has_warned_of_rejects = parsed.rejects[0], True
            log.warning(
                "cannot read %s, line %s: %s; --rejects has any others", first.file, first.line, first.cause
            )
        if self._diagnostics:
            self._diagnostics.add(parsed)
            if self._diagnostics.requests >= _WARN_AFTER:
                for caveat in self._diagnostics.caveats():
                    log.warning("%s", caveat)
                self._diagnostics = None
