"""What commands show while they work."""

import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

# Each part is compiled when it is first needed, so a new command or log format can print this again.
_COMPILING = (
    "Compiling code that has not run here before. It is kept for later runs, and may take a minute..."
)


@contextmanager
def progress(files: Sequence[str], *, bar: bool = True) -> Iterator[Callable[[int], object] | None]:
    """Announce any compiling. On a terminal, show a progress bar and yield the function that moves it."""
    from tailsift.kernels.compiler import on_first_compile

    # Importing Polars makes reads resume after a signal, so Ctrl-C would wait for a pipe's next line.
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
