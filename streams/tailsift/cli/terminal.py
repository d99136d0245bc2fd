"""What commands show while they work, and how log text is made safe to show."""

import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

_COMPILING = "Compiling for this machine. This happens once, and takes about a minute..."


def printable(text: str) -> str:
    """Spell out whatever could move the cursor, break the line or reorder the text around it."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def share(part: float, whole: float = 1) -> str:
    """A percentage that says 0% and 100% only when they are exact."""
    if part in (0, whole):
        return "100%" if part else "0%"
    percent = 100 * part / whole
    return "<0.1%" if percent < 0.1 else ">99.9%" if percent > 99.9 else f"{percent:.1f}%"


def until_told_to_stop() -> Callable[[float], bool]:
    """A function that sleeps, and says whether SIGTERM or Ctrl-C has come. A second one stops at once."""
    signals: list[int] = []

    def stop(number: int, _: object) -> None:
        if signals:
            raise KeyboardInterrupt
        signals.append(number)

    def wait(seconds: float) -> bool:
        time.sleep(seconds)
        return bool(signals)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    return wait


@contextmanager
def progress(files: Sequence[str], *, bar: bool = True) -> Iterator[Callable[[int], object] | None]:
    """Say so if kernels have to be compiled, and on a terminal give the function that moves a bar."""
    from tailsift.kernels.compiler import on_first_compile

    # Polars, now imported, has made reads resume after a signal, so Ctrl-C would wait for a pipe's next line.
    if hasattr(signal, "siginterrupt"):
        signal.siginterrupt(signal.SIGINT, True)

    if not (bar and sys.stderr.isatty()):
        with on_first_compile(lambda: click.echo(_COMPILING, err=True)):
            yield None
        return

    from tqdm import tqdm

    sizes = [Path(file).stat().st_size if file != "-" and Path(file).is_file() else None for file in files]
    total = None if None in sizes else sum(filter(None, sizes))
    meter = tqdm(total=total, unit="B", unit_scale=True, leave=False, dynamic_ncols=True)
    with meter, on_first_compile(lambda: meter.write(_COMPILING, file=sys.stderr)):
        yield meter.update
