"""The engine on live logs, for a site with no Kafka.

The engine, the rules and the places reached in the logs are saved together, in one file. After a crash all
three go back to the same moment, so the engine still counts each line once.
"""

import fcntl
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
from tailsift.settings import Settings

Answer = TypeVar("Answer")
# Checks wait while requests are counted. So those of a live log are counted a few at a time, with a rest
# between in which the checks catch up. A backlog is counted with no rests.
_SLICE, _SLICE_AMID_CHECKS, _BACKLOG = 2048, 256, 8192
_REST_SECONDS = 0.003


class _Saved(msgspec.Struct):
    shards: list[bytes] = []
    rules: list[Rule] = []
    incidents: dict[str, Incident] = {}
    cursors: dict[str, bytes] = {}  # the files in which `follow_logs` notes its places


def still_open(before: Mapping[str, Incident], records: Iterable[Incident]) -> dict[str, Incident]:
    """The latest record of each, with the time at which it opened or took its present kind.

    An alert that is sent again after a restart then has the same idempotency key.
    """
    incidents = dict(before)
    for record in records:
        earlier = incidents.pop(record.id, record)
        if record.state != "close":
            since = earlier.time if earlier.kind == record.kind else record.time
            incidents[record.id] = msgspec.structs.replace(record, time=since)
    return incidents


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
        """Take the folder for this process, and go back to what was last saved in it."""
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
        """Until `wait` returns True. Each look at the logs ends with a batch that has no outcome."""
        save_at = None
        for parsed in follow_logs(names, self._settings, self._cursors, "watch", wait):
            if len(parsed.requests) or parsed.rejects:
                save_at = save_at or time.monotonic() + self._save_seconds
                yield from self._count(parsed)
                continue
            self.book.forget_lapsed()
            yield parsed, None
            # Only between looks have the cursors of several files all caught up with the engine.
            if save_at and time.monotonic() >= save_at:
                self._save()
                save_at = None
        if save_at:
            self._save()

    async def exclusively(self, work: Callable[[], Answer]) -> Answer:
        """For another thread, which has nothing better to do than wait, to read the engine."""
        if not self._counting.acquire(timeout=self._settings.edge.check_ms / 1000):
            raise TimeoutError
        try:
            self._was_read = True
            return work()
        finally:
            self._counting.release()

    def between_batches(self, work: Callable[[], Answer]) -> Answer:
        """As `exclusively`, however long the wait."""
        with self._counting:
            return work()

    def _count(self, parsed: Parsed) -> Iterator[tuple[Parsed, Outcome]]:
        is_gentle, self._was_read = self._was_read and len(parsed.requests) < _BACKLOG, False
        size = _SLICE_AMID_CHECKS if is_gentle else _SLICE
        for start in range(0, max(len(parsed.requests), 1), size):
            time.sleep(_REST_SECONDS * is_gentle)
            requests = parsed.requests.slice(start, size)
            outcome = self.engine.process(requests)
            self.book.add(outcome.rules)
            self.open_incidents = still_open(self.open_incidents, outcome.incidents)
            yield Parsed(requests, []) if start else replace(parsed, requests=requests), outcome

    def _save(self) -> None:
        # Checks only read, so they go on meanwhile.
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
