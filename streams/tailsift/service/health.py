"""The liveness and readiness probes, the metrics' route, and a watchdog."""

import threading
import time
from collections.abc import Callable
from functools import partial

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from tailsift.service import metrics

_READY_SECONDS = 10


class Health:
    """Each loop that reads input calls `beat` when it makes progress, or is idle and hears from a broker."""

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

    def routes(self) -> list[web.RouteDef]:
        async def probe(fault_of: Callable[[], str | None], _: web.Request) -> web.Response:
            fault = fault_of()
            return web.Response(status=503 if fault else 200, text=f"{fault or 'ok'}\n")

        async def scrape(_: web.Request) -> web.Response:
            metrics.READY.set(not self.not_ready())
            return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

        return [
            web.get("/healthz", partial(probe, self.not_live)),
            web.get("/readyz", partial(probe, self.not_ready)),
            web.get("/metrics", scrape),
        ]

    def watch(self, give_up: Callable[[str], None]) -> None:
        """Call `give_up`, in another thread, once the liveness probe has failed for `stuck_seconds`."""

        def watching() -> None:
            ticks = 0  # counted, because the clock also runs while the process is paused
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
