"""Liveness, readiness and metrics over HTTP, and a watchdog. Their threads outlast a stuck event loop."""

import socket
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from tailsift.errors import TailsiftError
from tailsift.service import metrics

_READY_SECONDS = 10


class Health:
    """Each loop that reads Kafka beats when it has got work done, or has none and hears from a broker."""

    def __init__(self, stuck_seconds: float) -> None:
        self._stuck_seconds = stuck_seconds
        self._beats: dict[str, float] = {}
        self.has_partitions_running: Callable[[], bool] = lambda: False

    def beat(self, loop: str) -> None:
        self._beats[loop] = time.monotonic()

    def forget(self, loop: str) -> None:
        self._beats.pop(loop, None)

    def not_live(self) -> str | None:
        return self._silence(self._stuck_seconds)

    def not_ready(self) -> str | None:
        starting = None if self.has_partitions_running() else "the worker is waiting for its partitions"
        return self._silence(min(_READY_SECONDS, self._stuck_seconds)) or starting

    def watch(self, give_up: Callable[[str], None]) -> None:
        """Call `give_up`, in another thread, once liveness has failed for as long again as it took to."""

        def watching() -> None:
            ticks = 0  # not the clock, which runs on while the process is paused
            while ticks < self._stuck_seconds:
                time.sleep(1)
                ticks = ticks + 1 if (cause := self.not_live()) else 0
            give_up(f"{cause}: the worker is stuck, or no broker answers")

        threading.Thread(target=watching, name="watchdog", daemon=True).start()

    def _silence(self, seconds: float) -> str | None:
        for loop, beat in list(self._beats.items()):
            if (silence := time.monotonic() - beat) > seconds:
                return f"the {loop} has made no progress for {silence:.0f} s"
        return None


def serve(health: Health, host: str, port: int) -> None:
    probes = {"/healthz": health.not_live, "/readyz": health.not_ready}

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                metrics.READY.set(not health.not_ready())
                self._answer(200, generate_latest(), CONTENT_TYPE_PLAIN_0_0_4)
            elif path in probes:
                fault = probes[path]()
                self._answer(503 if fault else 200, f"{fault or 'ok'}\n".encode())
            else:
                self._answer(404, b"There are /metrics, /healthz and /readyz.\n")

        def _answer(self, status: int, body: bytes, kind: str = "text/plain; charset=utf-8") -> None:
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def handle_error(self, *_: object) -> None:
            """A probe that hangs up is no news."""

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise TailsiftError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    threading.Thread(target=server.serve_forever, name="http", daemon=True).start()
