"""Scores requests in the caller's process."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping

import msgspec
import polars as pl

from tailsift import formats
from tailsift.columns import REQUEST_COLUMNS
from tailsift.engine import Engine, Outcome
from tailsift.errors import TailsiftError
from tailsift.formats.diagnostics import LogDiagnostics
from tailsift.settings import Settings

Path = str | os.PathLike[str]
log = logging.getLogger("tailsift")


class Detector(Engine):
    """Judges requests in the order in which it is given them. Use it from one thread at a time."""

    def __init__(self, settings: Settings | None = None) -> None:
        super().__init__(_validated(settings))

    def process(self, requests: pl.DataFrame, terms: bool = False) -> Outcome:
        """Judge and count a frame of requests. With `terms`, each verdict lists all its terms."""
        return super().process(_checked(requests), terms)

    def check(self, requests: pl.DataFrame, terms: bool = False) -> Outcome:
        """Judge requests that have yet to be served, as the inline check does, and count nothing."""
        return super().check(_checked(requests), terms)


def read_logs(
    paths: Path | Iterable[Path],
    settings: Settings | None = None,
    *,
    on_reject: Callable[[formats.Reject], object] | None = None,
) -> Iterator[pl.DataFrame]:
    """The requests of log files and folders, merged by time, in frames of a bounded size.

    Each line that cannot be read goes to `on_reject`. Without that, the first few are logged at the end.
    """
    settings = _validated(settings)
    batches = formats.read_logs([paths] if isinstance(paths, str | os.PathLike) else list(paths), settings)

    def frames(diagnostics: LogDiagnostics) -> Iterator[pl.DataFrame]:
        for parsed in batches:
            diagnostics.add(parsed)
            if on_reject:
                for reject in parsed.rejects:
                    on_reject(reject)
            if len(parsed.requests):
                yield parsed.requests
        if notes := [*(() if on_reject else diagnostics.unreadable(None)), *diagnostics.caveats()]:
            log.warning("%s", "\n".join(notes))

    return frames(LogDiagnostics(settings))


def parse_requests(
    records: Iterable[Mapping[str, object] | str | bytes], settings: Settings | None = None, *, first: int = 0
) -> pl.DataFrame:
    """A frame of events or log lines. Their ids use their places in the stream, counted from `first`."""
    lines = [
        each if isinstance(each, bytes) else each.encode() if isinstance(each, str) else _encode(dict(each))
        for each in records
    ]
    offsets = range(first, first + len(lines))
    parsed = formats.parse_records(lines, _validated(settings), partition=0, offsets=offsets)
    for reject in parsed.rejects:
        raise TailsiftError(f"record {reject.offset} is no request: {reject.cause}: {reject.excerpt}")
    return parsed.requests


_encode = msgspec.json.Encoder(enc_hook=str).encode


def _validated(settings: Settings | None) -> Settings:
    """A constructor checks no ranges. This does, and also lets a section be given as a dict."""
    try:
        return msgspec.convert(msgspec.to_builtins(settings or {}), Settings)
    except msgspec.ValidationError as error:
        raise TailsiftError(f"settings: {error}") from None


def _checked(requests: pl.DataFrame) -> pl.DataFrame:
    schema = requests.schema if isinstance(requests, pl.DataFrame) else pl.Schema()
    for name, dtype in REQUEST_COLUMNS.items():
        if schema.get(name) != dtype or (name in ("time", "site") and requests[name].has_nulls()):
            raise TailsiftError(
                f"the requests need a column {name!r} of {dtype}, as read_logs and parse_requests make it"
            )
    return requests
