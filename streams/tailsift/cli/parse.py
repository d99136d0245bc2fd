"""`tailsift parse`."""

import sys
from typing import TYPE_CHECKING

import click

from tailsift.cli.options import log_files, rejects_option, with_log_options, with_settings
from tailsift.cli.terminal import progress

if TYPE_CHECKING:
    from tailsift.settings import Settings


@click.command()
@log_files
@rejects_option
@with_log_options
@with_settings
def parse(files: tuple[str, ...], rejects: str | None, settings: "Settings") -> None:
    """Print each request as tailsift understood it, as JSON lines.

    FILE is as for replay. Lines that cannot be read are reported on standard error.
    """
    from tailsift.formats import read_logs, request_lines
    from tailsift.formats.diagnostics import LogDiagnostics
    from tailsift.formats.output_files import open_outputs
    from tailsift.overlap import ahead

    diagnostics = LogDiagnostics(settings)
    try:
        with progress(files, bar=not sys.stdout.isatty()) as advance:
            batches = read_logs(files, settings, advance)
            with open_outputs({"requests": "-", "rejects": rejects}, files, settings) as outputs:
                for parsed in ahead(batches):
                    diagnostics.add(parsed)
                    outputs.write(requests=request_lines(parsed.requests), rejects=parsed.rejects)
    finally:
        for line in (*diagnostics.unreadable(rejects), *diagnostics.assumptions()):
            click.echo(line, err=True)
