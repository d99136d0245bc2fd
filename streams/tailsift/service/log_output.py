"""The log on standard error: JSON or text lines, with secrets masked and repeats limited."""

import json
import logging
import math
import sys
from datetime import UTC, datetime
from urllib.parse import urlsplit

from tailsift.errors import TailsiftError
from tailsift.service import log
from tailsift.service.chat_messages import CHAT_BODIES
from tailsift.settings import Settings
from tailsift.settings.kafka import password_of

_REPEAT_SECONDS = 10


def log_to_standard_error(settings: Settings) -> None:
    chosen = settings.worker.log_format
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines(chosen == "json" or (chosen == "auto" and not sys.stderr.isatty()), settings))
    handler.addFilter(_RateLimit())
    logging.basicConfig(level=logging.ERROR, handlers=[handler])
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)


class _Lines(logging.Formatter):
    def __init__(self, as_json: bool, settings: Settings) -> None:
        super().__init__()
        self._as_json = as_json
        # tailsift logs none of these. A library's error might.
        urls = [settings.alerts.webhook, *settings.alerts.alertmanager]
        secrets = [
            password_of(settings.kafka),
            settings.edge.challenge_secret,
            *(getattr(settings.alerts, name) for name in ("webhook", *CHAT_BODIES)),
            *(urlsplit(url).password for url in urls),
        ]
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": self._masked(record.getMessage()),
        }
        if record.exc_info:
            entry["traceback"] = self._masked(self.formatException(record.exc_info))
        if self._as_json:
            return json.dumps(entry)
        line = f"{entry['time']} {record.levelname} {json.dumps(entry['message'], ensure_ascii=False)[1:-1]}"
        return "\n".join(filter(None, [line, entry.get("traceback")]))

    def _masked(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "...")
        return text


class _RateLimit(logging.Filter):
    """While a broker is down, the Kafka clients would log that many times a second."""

    def __init__(self) -> None:
        super().__init__()
        self._last_shown: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.exc_info and isinstance(record.exc_info[1], TailsiftError):
            return False  # the command reports it in one line as it ends
        if record.name == log.name and not str(record.msg).startswith("trying again"):
            return True
        place = record.pathname, record.lineno
        if "GroupCoordinatorNotAvailable" in record.getMessage():
            self._last_shown.setdefault(place, record.created)  # usual on a new broker, unless it lasts
        if record.created - self._last_shown.get(place, -math.inf) < _REPEAT_SECONDS:
            return False
        self._last_shown[place] = record.created
        return True
