"""The console over HTTP, in threads of its own. docs/console.md describes the API."""

import hmac
import logging
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import msgspec

from tailsift.errors import TailsiftError
from tailsift.search.query import QueryError
from tailsift.search.traffic.questions import KINDS, Fault, read_question
from tailsift.settings import Settings
from tailsift.settings.console import is_loopback
from tailsift.web.live_console import Console, Host
from tailsift.web.page import render_page

# Under the worker's logger, so that one handler serves both.
log = logging.getLogger("tailsift.worker.console")

_MOST_CONNECTIONS = 64
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class ConsoleServer(ThreadingHTTPServer):
    def __init__(self, address: tuple[str, int], console: Console, token: str) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self.console, self.token, self.page = console, token, render_page(None)
        self._closed, self._places = threading.Event(), threading.Semaphore(_MOST_CONNECTIONS)
        super().__init__(address, _Handler)
        threading.Thread(target=self.serve_forever, name="console", daemon=True).start()
        threading.Thread(target=console.keep, args=[self._closed], name="index", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self.shutdown()
        self.server_close()

    def verify_request(self, *_: object) -> bool:
        return self._places.acquire(blocking=False)

    def finish_request(self, request: socket.socket, address: object) -> None:  # type: ignore[override]
        try:
            super().finish_request(request, address)
        except OSError:
            pass  # a client that hangs up is no news
        finally:
            self._places.release()


def serve_console(settings: Settings, host: Host) -> ConsoleServer | None:
    """None if it is off, or if its usual place is taken, as by another worker on this machine."""
    if (address := settings.console.address) is None:
        return None
    place = f"[{address[0]}]:{address[1]}" if ":" in address[0] else f"{address[0]}:{address[1]}"
    try:
        server = ConsoleServer(address, Console(settings, host), settings.console.token)
    except OSError as error:
        if settings.console.listen != "auto":
            raise TailsiftError(f"the console cannot listen on {place}: {error.strerror}") from None
        log.warning(
            "no console: %s: %s. The setting console.listen gives it another place", place, error.strerror
        )
        return None
    log.info("the console is at http://%s/", place)
    return server


class _Handler(BaseHTTPRequestHandler):
    server: ConsoleServer
    timeout = 10

    def do_GET(self) -> None:
        path, _, parameters = self.path.partition("?")
        kind = path.removeprefix("/api/")
        if not (self.server.token or self._is_meant_for_loopback()):
            self._send(403, Fault("without console.token, the console answers only as localhost"))
        elif path == "/":
            self._send(200, self.server.page, "text/html; charset=utf-8")
        elif kind != "overview" and kind not in KINDS:
            self._send(404, Fault(f"there are /, /api/overview and /api/{', /api/'.join(KINDS)}"))
        elif self.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
            self._send(403, Fault("the API does not answer other sites' pages"))
        elif not self._has_token():
            self._send(401, Fault("the console needs its token, which is the setting console.token"))
        else:
            self._send(*self._answer(kind, dict(parse_qsl(parameters, keep_blank_values=True))))

    def _answer(self, kind: str, given: dict[str, str]) -> tuple[int, object]:
        console = self.server.console
        try:
            return 200, console.overview() if kind == "overview" else console.ask(read_question(kind, given))
        except QueryError as error:
            return 400, Fault(error.cause, error.position)
        except TailsiftError as error:
            return 400, Fault(str(error))
        except Exception:
            log.exception("the console failed to answer /api/%s", kind)
            return 500, Fault("the worker failed to answer; its log says why")

    def _is_meant_for_loopback(self) -> bool:
        """Any site can point its own name at 127.0.0.1, and its pages could then read the answers."""
        try:
            return is_loopback(urlsplit(f"//{self.headers.get('Host', '')}").hostname or "")
        except ValueError:
            return False

    def _has_token(self) -> bool:
        given, token = self.headers.get("Authorization", "").encode(), self.server.token
        return not token or hmac.compare_digest(given, f"Bearer {token}".encode())

    def _send(self, status: int, body: object, kind: str = "application/json") -> None:
        text = body if isinstance(body, bytes) else msgspec.json.encode(body)
        self.send_response(status)
        challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
        for name, value in {
            **_HEADERS,
            **challenge,
            "Content-Type": kind,
            "Content-Length": len(text),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(text)

    def log_message(self, *_: object) -> None:
        pass
