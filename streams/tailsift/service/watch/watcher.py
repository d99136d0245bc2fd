"""The engine on live logs, for a site with no Kafka.

The engine, the rules and the positions in the logs are saved together, in one file. After a crash all
three go back to the same moment, so the engine still counts each line once.
"""

import fcntl
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import msgspec

from tailsift.edge.rulebook import Rulebook
from tailsift.engine import Engine, Outcome, saving
from tailsift.errors import TailsiftError
from tailsift.files import replace_file
from tailsift.formats import Parsed, follow_logs
from tailsift.records import Incident, Rule
from tailsift.service.alerts import track_open
from tailsift.settings import Settings

Answer = TypeVar("Answer")
# Inline checks wait while requests are counted. So while checks are coming, a live log is counted in small
# slices, with a pause between them in which the checks catch up. A backlog is counted without pauses.
_SLICE, _SLICE_AMID_CHECKS, _BACKLOG = 2048, 256, 8192
_PAUSE_SECONDS = 0.003


class _Saved(msgspec.Struct):
    shards: list[bytes] = []
    rules: list[Rule] = []
    incidents: dict[str, Incident] = {}
    cursors: dict[str, bytes] = {}  # the files in which `follow_logs` saves its positions


class Watcher:
    def __init__(self, settings: Settings, folder: Path, save_seconds: float) -> None:
        self._counting = threading.RLock()  # a reader that holds it may call the engine, which takes it too
        self._was_read = False
        self.engine, self.book = Engine(settings, self._counting), Rulebook()
        self.open_incidents: dict[str, Incident] = {}
        self._settings, self._save_seconds = settings, save_seconds
        self._folder, self._file, self._cursors = folder, folder / "watch-state", folder / "watch-cursors"

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Lock the state folder, and restore what was last saved in it."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # the state holds addresses and URLs
        with (self._folder / "watch-lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise TailsiftError(f"another tailsift watch is using {self._folder}") from None
            try:
                self._restore()
            except (msgspec.DecodeError, TailsiftError) as error:
                raise TailsiftError(f"{self._file}: {error}. To start afresh, delete that file") from None
            yield

    def follow(
        self, names: Sequence[str], wait: Callable[[float], bool]
    ) -> Iterator[tuple[Parsed, Outcome | None]]:
        """Follow the logs until `wait` returns True. Each poll ends with a batch that has no outcome."""
        save_at = None
        for parsed in follow_logs(names, self._settings, self._cursors, "watch", wait):
            if len(parsed.requests) or parsed.rejects:
                save_at = save_at or time.monotonic() + self._save_seconds
                yield from self._count(parsed)
                continue
            self.book.forget_lapsed()
            yield parsed, None
            # Only between polls do the cursors of all the files agree with the engine.
            if save_at and time.monotonic() >= save_at:
                self._save()
                save_at = None
        if save_at:
            self._save()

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

    def _count(self, parsed: Parsed) -> Iterator[tuple[Parsed, Outcome]]:
        yields_to_checks, self._was_read = self._was_read and len(parsed.requests) < _BACKLOG, False
        size = _SLICE_AMID_CHECKS if yields_to_checks else _SLICE
        for start in range(0, max(len(parsed.requests), 1), size):
            time.sleep(_PAUSE_SECONDS * yields_to_checks)
            requests = parsed.requests.slice(start, size)
            outcome = self.engine.process(requests)
            self.book.add(outcome.rules)
            for incident in outcome.incidents:
                track_open(self.open_incidents, incident)
            yield Parsed(requests, []) if start else replace(parsed, requests=requests), outcome

    def _save(self) -> None:
        # Checks only read the state, so they need not wait for this.
        shards = sorted(self.engine.shards.items())
        saved = _Saved(
            [saving.snapshot(number, shard, self._settings).pack() for number, shard in shards],
            self.book.rules,
            self.open_incidents,
            {path.name: path.read_bytes() for path in self._cursors.glob("*.json")},
        )
        replace_file(self._file, msgspec.msgpack.encode(saved))

    def _restore(self) -> None:
        saved = (
            msgspec.msgpack.decode(self._file.read_bytes(), type=_Saved) if self._file.exists() else _Saved()
        )
        self.engine.shards.update(saving.unpack(packed, self._settings) for packed in saved.shards)
        self.book.replace(() if self._settings.judge.count_only else saved.rules)
        self.open_incidents = saved.incidents
        self._cursors.mkdir(exist_ok=True)
        for path in self._cursors.glob("*.json"):
            path.unlink()
        for name, contents in saved.cursors.items():
            (self._cursors / Path(name).name).write_bytes(contents)
