"""Asks a running worker's console."""

import contextlib
import http.client
from urllib.parse import urlencode, urlsplit

import msgspec

from tailsift.errors import TailsiftError
from tailsift.search.query import QueryError
from tailsift.search.traffic.questions import KINDS, Answer, Fault, Question
from tailsift.settings.console import ConsoleSettings

_PATIENCE = 120
_CONNECTIONS = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}
_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def ask_worker(kind: str, question: Question, url: str | None, settings: ConsoleSettings) -> Answer:
    """It follows no redirect and uses no proxy, so the token goes only where it was meant to."""
    url = url or _own_url(settings)
    given = {key: value for key, value in msgspec.structs.asdict(question).items() if value is not None}
    headers = {"Authorization": f"Bearer {settings.token}"} if settings.token else {}
    try:
        parts = urlsplit(url if "//" in url else f"http://{url}")
        if parts.scheme not in _CONNECTIONS or not parts.hostname or "@" in parts.netloc:
            raise TailsiftError("--worker takes HOST:PORT, or an http or https URL without a password")
        with contextlib.closing(_CONNECTIONS[parts.scheme](parts.netloc, timeout=_PATIENCE)) as connection:
            target = f"{parts.path.rstrip('/')}/api/{kind}?{urlencode(given, errors='replace')}"
            connection.request("GET", target, headers=headers)
            response = connection.getresponse()
            body = response.read()
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = getattr(error, "strerror", None) or error
        raise TailsiftError(
            f"no worker answers at {url}: {cause}. Name log files, start a worker, or give --worker"
        ) from None
    try:
        if response.status == 200:
            return msgspec.json.decode(body, type=KINDS[kind][1])
        fault = msgspec.json.decode(body, type=Fault)
    except msgspec.DecodeError:
        raise TailsiftError(
            f"what answers at {url} is no tailsift console (status {response.status})"
        ) from None
    raise QueryError(fault.position, fault.error) if fault.position else TailsiftError(fault.error)


def _own_url(settings: ConsoleSettings) -> str:
    if settings.address is None:
        raise TailsiftError("console.listen is off, so name log files or give --worker")
    host, port = settings.address
    host = _LOOPBACK_FOR.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
