"""Bearer tokens for SASL/OAUTHBEARER: from a file, or by OAuth's client credentials grant (RFC 6749, 4.4)."""

import asyncio
import base64
import functools
import http.client
import re
import ssl
import threading
import time
import urllib.request
from urllib.parse import quote_plus, urlencode

import aiokafka.abc
import aiokafka.errors
import kafka.errors
import kafka.net.sasl.oauth
import msgspec

from tailsift.errors import TailsiftError
from tailsift.service import log
from tailsift.settings.kafka import KafkaSettings, password_of, secret_in

_TOKEN = re.compile(r"[\w.~+/-]+=*", re.ASCII)  # as in RFC 6750
_RENEW_AFTER = 0.5  # of a token's lifetime, so that a connection seldom starts with one that is about to end
_RETRY_SECONDS = 5


class _Answer(msgspec.Struct):
    access_token: str = ""
    expires_in: float = 60
    error: str = ""


class Tokens:
    """One is shared by all of a process's connections, in any thread."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings, self._lock = settings, threading.Lock()
        self._token, self._renew_at, self._expires_at = "", 0.0, 0.0
        self.extensions = dict(pair.split("=", 1) for pair in settings.sasl_extensions)

    def current(self) -> str:
        if path := self._settings.token_file:
            return _checked(secret_in("kafka.token_file", path).strip(), "kafka.token_file")
        with self._lock:
            if (now := time.monotonic()) >= self._renew_at:
                try:
                    self._token, seconds = self._request()
                    self._renew_at, self._expires_at = now + _RENEW_AFTER * seconds, now + seconds
                except TailsiftError as error:
                    if time.monotonic() >= self._expires_at:
                        raise
                    log.warning("the last token stays in use, because %s", error)
                    self._renew_at = min(time.monotonic() + _RETRY_SECONDS, self._expires_at)
            return self._token

    def _request(self) -> tuple[str, float]:
        settings = self._settings
        form = {"grant_type": "client_credentials"} | (
            {"scope": scope} if (scope := settings.token_scope) else {}
        )
        login = base64.b64encode(
            f"{quote_plus(settings.username)}:{quote_plus(password_of(settings))}".encode()
        )
        headers = {"Authorization": f"Basic {login.decode()}", "Accept": "application/json"}
        request = urllib.request.Request(settings.token_url, urlencode(form).encode(), headers)
        try:
            with self._opener().open(request, timeout=settings.connect_seconds) as response:
                status, body = response.status, response.read(1 << 20)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise TailsiftError(
                f"kafka.token_url did not answer: {getattr(error, 'reason', error)}"
            ) from None
        try:
            answer = msgspec.json.decode(body, type=_Answer, strict=False)
        except (ValueError, RecursionError):
            answer = _Answer()
        if status != 200:
            raise TailsiftError(f"kafka.token_url gave no token, but status {status} {answer.error[:80]!r}")
        return _checked(answer.access_token, "the answer of kafka.token_url"), answer.expires_in

    def _opener(self) -> urllib.request.OpenerDirector:
        """It follows no redirect and gives no proxy plain HTTP, because either would pass the secret on."""
        tls, opener = ssl.create_default_context(), urllib.request.OpenerDirector()
        if self._settings.ca_file:
            tls.load_verify_locations(self._settings.ca_file)
        if self._settings.token_url.startswith("https:"):
            opener.add_handler(urllib.request.ProxyHandler())
        opener.add_handler(urllib.request.HTTPHandler())
        opener.add_handler(urllib.request.HTTPSHandler(context=tls))
        return opener


tokens_of = functools.cache(Tokens)


def _checked(token: str, source: str) -> str:
    if not _TOKEN.fullmatch(token):
        raise TailsiftError(f"{source} holds no bearer token")
    return token


class BlockingProvider(kafka.net.sasl.oauth.AbstractTokenProvider):  # type: ignore[misc]
    """For kafka-python. To both clients a missing token is a failed connection, which they try again."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._tokens = tokens_of(settings)

    def token(self) -> str:
        try:
            return self._tokens.current()
        except TailsiftError as error:
            raise kafka.errors.KafkaConnectionError(str(error)) from None

    def extensions(self) -> dict[str, str]:
        return self._tokens.extensions


class AsyncProvider(aiokafka.abc.AbstractTokenProvider):  # type: ignore[misc]
    """For aiokafka."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._tokens = tokens_of(settings)

    async def token(self) -> str:
        try:
            return await asyncio.to_thread(self._tokens.current)
        except TailsiftError as error:
            raise aiokafka.errors.KafkaConnectionError(str(error)) from None

    def extensions(self) -> dict[str, str]:
        return self._tokens.extensions
