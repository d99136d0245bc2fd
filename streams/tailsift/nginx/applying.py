"""Carries out a plan. If any step fails, every file is put back as it was."""

import os
import shutil
import signal
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from tailsift.errors import TailsiftError
from tailsift.files import replace_file
from tailsift.nginx import service
from tailsift.nginx.config import read_text, to_bytes
from tailsift.nginx.layout import folder_of
from tailsift.nginx.plan import Change, Plan
from tailsift.nginx.program import Nginx, run


def apply(plan: Plan, nginx: Nginx, say: Callable[[str], None]) -> None:
    is_undo, has_systemd = plan.settings is None, service.uses_systemd(plan.layout)
    has_unit = plan.layout.unit.exists()
    if backup := _back_up(plan):
        say(f"Copies of your files are in {backup}.")
    try:
        with _without_interruption(), ExitStack() as rollback:
            if not is_undo:
                _create_log(plan, rollback)
            if is_undo and has_systemd and has_unit:
                # It must not reload nginx halfway through.
                service.stop()
                rollback.callback(service.start, needs_restart=True)
            for change in plan.changes:
                _make(change, rollback)
            nginx.test()
            if not nginx.is_running(plan.config):
                say("nginx is not running, so it was not reloaded.")
            elif any(each.file not in (plan.layout.settings, plan.layout.unit) for each in plan.changes):
                nginx.reload()
                say("nginx has passed its test, and was reloaded.")
            rollback.pop_all()
    except (TailsiftError, OSError) as error:
        raise TailsiftError(f"{error}. Every file is as it was") from None
    if is_undo:
        with suppress(OSError):  # The operator may keep other files there.
            folder_of(nginx).rmdir()
        if has_systemd:
            run(["systemctl", "daemon-reload"])
    elif has_systemd:
        service.start(plan.needs_restart)


@contextmanager
def _without_interruption() -> Iterator[None]:
    """Ctrl-C, or a dropped SSH session, takes effect only when the files are whole again."""
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    umask = os.umask(0o022)  # The service's user must be able to read what is written.
    try:
        yield
    finally:
        os.umask(umask)
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


def _back_up(plan: Plan) -> Path | None:
    if not (files := [each.file for each in plan.changes if not each.is_ours and each.before is not None]):
        return None
    plan.layout.backups.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-", dir=plan.layout.backups))
    for file in files:
        copy = folder / file.relative_to("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(file, copy)
    return folder


def _create_log(plan: Plan, rollback: ExitStack) -> None:
    """nginx would make it readable by everyone."""
    if (log := plan.layout.log).exists():
        return
    _make_folder(log.parent, rollback)
    log.touch(0o640)
    rollback.callback(log.unlink)
    if plan.model_log:
        _copy_owner(model := plan.model_log.stat(), log)
        log.chmod(stat.S_IMODE(model.st_mode) | 0o040)
    else:
        os.chown(log, -1, log.parent.stat().st_gid)


def _make(change: Change, rollback: ExitStack) -> None:
    file = change.file
    if (read_text(file) if file.exists() else None) != change.before:
        raise TailsiftError(f"{file} has just been changed by someone else")
    _make_folder(file.parent, rollback)
    found = file.stat() if file.exists() else None

    def put(text: str | None) -> None:
        if text is None:
            file.unlink(missing_ok=True)
            return
        replace_file(file, to_bytes(text))
        if found:
            _copy_owner(found, file)

    rollback.callback(put, change.before)
    put(change.after)


def _make_folder(folder: Path, rollback: ExitStack) -> None:
    if not folder.exists():
        _make_folder(folder.parent, rollback)
        folder.mkdir()
        rollback.callback(folder.rmdir)


def _copy_owner(model: os.stat_result, file: Path) -> None:
    os.chown(file, model.st_uid, model.st_gid)
