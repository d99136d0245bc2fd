"""The engine on live logs, for a site with no Kafka.

The engine, the rules and the positions in the logs are saved together, in one file. After a crash all
three go back to the same moment, so the engine still counts each line once.

The state is also saved at each correction, before another line is scored. So lines that are scored again
after a crash meet the same corrections as they did the first time.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import msgspec

from tailsift.corrections import BLOCK_PREFIX, expiries, in_force
from tailsift.edge.rulebook import Rulebook
from tailsift.engine import Engine, Outcome, saving
from tailsift.errors import TailsiftError
from tailsift.files import locked, remove_unfinished
from tailsift.formats import Parsed
from tailsift.formats.files.cursors import State, state_name
from tailsift.formats.files.tailing import Tailer
from tailsift.records import Correction, Incident, Rule
from tailsift.service import log
from tailsift.service.alerts import track_open
from tailsift.service.log_clocks import LogClocks
from tailsift.service.operating.controls import log_corrections
from tailsift.service.operating.engine_status import status_of
from tailsift.service.operating.status import Heartbeat
from tailsift.service.silences import Silences
from tailsift.service.watch.state_file import Saved, read_state, write_state
from tailsift.service.watch.state_folder import LOCK, FolderControls
from tailsift.settings import Settings

Answer = TypeVar("Answer")
# Inline checks wait while requests are counted. So while checks are coming, a live log is counted in small
# slices, with a pause between them in which the checks catch up. A backlog is counted without pauses.
_SLICE, _SLICE_AMID_CHECKS, _BACKLOG = 2048, 256, 8192
_PAUSE_SECONDS = 0.003
# After a start, new corrections wait this long for the lines that a crash may have left to be scored again.
_HOLD_SECONDS = 2


class Watcher:
    def __init__(self, settings: Settings, folder: Path, save_seconds: float) -> None:
        self._counting = threading.RLock()  # a reader that holds it may call the engine, which takes it too
        self._was_read = False
        self.engine, self.book = Engine(settings, self._counting), Rulebook()
        self.open_incidents: dict[str, Incident] = {}
        self._settings, self._save_seconds = settings, save_seconds
        self._folder, self._file = folder, folder / "watch-state"
        self._cursors: dict[str, State] = {}
        self._held = ExitStack()  # the lock and the logs
        self._controls, self._heartbeat = FolderControls(folder, log.warning), Heartbeat()
        self._log: list[Correction | None] = []  # of corrections, as it was last applied
        self._written_rules: list[Rule] | None = None
        self._open_ids: set[str] = set()  # at the end of the last poll
        self._batches_read, self._must_save, self._log_fault = 0, False, ""
        self.reloaded: Callable[[Settings], Settings] = lambda settings: settings
        self.on_corrected: Callable[[Outcome], None] = lambda outcome: None
        self.on_new_rules: Callable[[list[Rule]], None] = lambda rules: None

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Lock the state folder, and restore what was last saved in it."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # the state holds addresses and URLs
        with self._held:
            refusal = f"another tailsift watch is using {self._folder}"
            self._held.enter_context(locked(self._folder / LOCK, refusal))
            (self._folder / LOCK).write_text(str(os.getpid()))
            remove_unfinished(self._file)
            try:
                self._restore(read_state(self._file))
            except (ValueError, TailsiftError) as error:
                cause = error if isinstance(error, TailsiftError) else f"the saved state is damaged: {error}"
                raise TailsiftError(f"{self._file}: {cause}. To start afresh, delete that file") from None
            self._controls.prepare()
            yield
            self._report(is_running=False)

    def follow(
        self,
        names: Sequence[str],
        wait: Callable[[float], bool],
        before_save: Callable[[], None] = lambda: None,
    ) -> Iterator[tuple[Parsed, Outcome | None]]:
        """Follow the logs until `wait` returns True. Each poll ends with a batch that has no outcome.

        A new log's starting point has been saved when this returns.
        """
        known = len(self._cursors)
        tailer = Tailer(names, self._settings, self._state_of, self._held)
        if len(self._cursors) > known:
            self._save()
        return self._batches(tailer, wait, before_save)

    async def exclusively(self, work: Callable[[], Answer]) -> Answer:
        """Run `work` while nothing is being counted. It blocks this thread for up to `edge.check_ms`."""
        if not self._counting.acquire(timeout=self._settings.edge.check_ms / 1000):
            raise TimeoutError
        try:
            self._was_read = True
            return work()
        finally:
            self._counting.release()

    def between_batches(self, work: Callable[[], Answer]) -> Answer:
        """Like `exclusively`, but with no time limit."""
        with self._counting:
            return work()

    def _state_of(self, log: Path) -> State:
        return self._cursors.setdefault(state_name("watch", log), State())

    def _batches(
        self, tailer: Tailer, wait: Callable[[float], bool], before_save: Callable[[], None]
    ) -> Iterator[tuple[Parsed, Outcome | None]]:
        save_at, held_until = None, time.monotonic() + _HOLD_SECONDS

        def save() -> None:
            nonlocal save_at
            before_save()
            self._save()
            save_at, self._must_save = None, False

        def operate_and_wait(seconds: float) -> bool:
            """It is called after every batch, so a backlog does not delay a correction."""
            if time.monotonic() >= held_until:
                self._operate(save if tailer.is_exact else None, is_in_backlog=True)
            return wait(seconds)

        if not self.engine.shards:
            self._operate(save)
        for parsed in tailer.batches(operate_and_wait):
            if len(parsed.requests) or parsed.rejects:
                save_at = save_at or time.monotonic() + self._save_seconds
                self._batches_read += 1
                yield from self._count(parsed)
                continue
            self.book.add(self.clocks.read(time.time()))
            self.book.forget_lapsed()
            if ended := self.silences.read(time.monotonic()):
                self._take(Outcome.without_requests(ended, []))
            held_until = 0
            self._operate(save)
            yield parsed, None
            # Only between polls do the cursors of all the files surely agree with the engine.
            if save_at and time.monotonic() >= save_at:
                save()
        if save_at and tailer.is_exact:
            save()

    def _operate(self, save: Callable[[], None] | None, is_in_backlog: bool = False) -> None:
        """Apply new settings and corrections, and publish the rules and the status."""
        if (settings := self.reloaded(self._settings)) is not self._settings:
            self._settings = settings
            self._take(self.engine.reconfigure(settings))
        if (entries := self._read_log()) is not self._log:
            self._log, earlier = entries, self.engine.corrections
            if (corrections := in_force(entries)) != earlier:
                self._take(self.engine.correct(corrections))
                log_corrections(earlier, corrections)
        if (self._must_save or not is_in_backlog) and (rules := self.book.rules) != self._written_rules:
            self._written_rules = rules
            self.on_new_rules(rules)
            self._controls.write_rules(rules)
        if save and self._must_save:
            save()
        if not is_in_backlog:
            self._open_ids = set(self.open_incidents)
        if self._heartbeat.is_due(self._batches_read, (len(self._log), self._settings, self._open_ids)):
            self._report()

    def _read_log(self) -> list[Correction | None]:
        try:
            for undo in expiries(self.engine.corrections) if self._controls.log() is self._log else ():
                self._controls.append(undo)
            entries, self._log_fault = self._controls.log(), ""
        except (TailsiftError, OSError) as error:
            if self._log_fault != str(error):
                log.error("the corrections stay as they were: %s", error)
            entries, self._log_fault = self._log, str(error)
        return entries

    def _take(self, outcome: Outcome) -> None:
        self._set_rules(outcome.rules)
        for incident in outcome.incidents:
            track_open(self.open_incidents, incident)
        self.on_corrected(outcome)
        self._must_save = True

    def _set_rules(self, changed: list[Rule]) -> None:
        kept = [rule for rule in self.book.rules if not rule.id.startswith(BLOCK_PREFIX)]
        kept = kept if self.engine.is_enforcing else []
        self.book.replace([*kept, *self.clocks.dated(changed), *self.engine.block_rules()])

    def _report(self, is_running: bool = True) -> None:
        status = status_of(self.engine, self.clocks, self.silences, len(self._log))
        status.is_running = is_running
        self._controls.write_status(status)

    def _count(self, parsed: Parsed) -> Iterator[tuple[Parsed, Outcome]]:
        yields_to_checks, self._was_read = self._was_read and len(parsed.requests) < _BACKLOG, False
        size = _SLICE_AMID_CHECKS if yields_to_checks else _SLICE
        for start in range(0, max(len(parsed.requests), 1), size):
            time.sleep(_PAUSE_SECONDS * yields_to_checks)
            requests = parsed.requests.slice(start, size)
            outcome = self.engine.score(self.engine.prepare(requests))
            self.book.add(self.clocks.dated(outcome.rules))
            for incident in outcome.incidents:
                track_open(self.open_incidents, incident)
            yield Parsed(requests, []) if start else replace(parsed, requests=requests), outcome

    def _save(self) -> None:
        # Checks only read the state, so they need not wait for this.
        shards = sorted(self.engine.shards.items())
        saved = Saved(
            [saving.snapshot(number, shard, self._settings).pack() for number, shard in shards],
            self.book.rules,
            self.open_incidents,
            {name: msgspec.json.encode(state) for name, state in self._cursors.items()},
            self.clocks.offsets,
            self.engine.corrections,
            self.silences.ended,
        )
        write_state(self._file, saved)

    def _restore(self, saved: Saved) -> None:
        self.engine.shards.update(saving.unpack(packed, self._settings) for packed in saved.shards)
        self.engine.correct(saved.corrections)
        self.clocks = LogClocks(self.engine, saved.clock_offsets)
        self.silences = Silences(self.engine, saved.silenced)
        self.book.replace(saved.rules)
        self._set_rules(self.engine.present_rules() if self.engine.is_enforcing else [])  # for new settings
        self.open_incidents = saved.incidents
        self._cursors = {name: msgspec.json.decode(text, type=State) for name, text in saved.cursors.items()}
