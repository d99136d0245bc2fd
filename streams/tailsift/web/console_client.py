"""Sends a question to a running worker's console."""

import asyncio
from urllib.parse import urlencode, urlsplit

import aiohttp
import msgspec

from tailsift.errors import TailsiftError
from tailsift.search.query import QueryError
from tailsift.search.traffic.questions import KINDS, Answer, Fault, Question
from tailsift.settings.console import ConsoleSettings
from tailsift.settings.worker import host_and_port
from tailsift.web.tokens import headers_with, kept_token, numeric

_TIMEOUT = aiohttp.ClientTimeout(120)
_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def ask_worker(kind: str, question: Question, url: str | None, settings: ConsoleSettings) -> Answer:
    """It follows no redirect and uses no proxy, so the token goes only where it was meant to."""
    url = url or _own_url(settings)
    given = {key: value for key, value in msgspec.structs.asdict(question).items() if value is not None}
    try:
        parts = urlsplit(url if "//" in url else f"http://{url}")
        if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
            raise TailsiftError("--worker takes HOST:PORT, or an http or https URL without a password")
        address = numeric(parts.hostname), parts.port or (443 if parts.scheme == "https" else 80)
        kept = "" if settings.token else kept_token(address)
        place = host_and_port(address) if kept else parts.netloc
        target = f"{parts.path.rstrip('/')}/api/{kind}?{urlencode(given, errors='replace')}"
        headers = headers_with(settings.token or kept)
        status, body = asyncio.run(_get(f"{parts.scheme}://{place}{target}", headers))
    except (OSError, ValueError, aiohttp.ClientError) as error:
        is_refused = isinstance(getattr(error, "os_error", None), ConnectionRefusedError)
        cause = "Connection refused" if is_refused else str(error) or "it timed out"
        raise TailsiftError(
            f"no worker answers at {url}: {cause}. Name log files, start a worker, or give --worker"
        ) from None
    try:
        if status == 200:
            return msgspec.json.decode(body, type=KINDS[kind][1])
        fault = msgspec.json.decode(body, type=Fault)
    except msgspec.DecodeError:
        raise TailsiftError(f"what answers at {url} is no tailsift console (status {status})") from None
    raise QueryError(fault.position, fault.error) if fault.position else TailsiftError(fault.error)


async def _get(url: str, headers: dict[str, str]) -> tuple[int, bytes]:
    async with aiohttp.request("GET", url, headers=headers, allow_redirects=False, timeout=_TIMEOUT) as reply:
        return reply.status, await reply.read()


def _own_url(settings: ConsoleSettings) -> str:
    if settings.address is None:
        raise TailsiftError("console.listen is off, so name log files or give --worker")
    host, port = settings.address
    return f"http://{host_and_port((_LOOPBACK_FOR.get(host, host), port))}"
