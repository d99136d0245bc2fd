"""Events in which nobody should be stopped. Importing a module enters them."""

from tests.detection.innocents import bulk_work, events, logs, sign_ins
from tests.detection.innocents.events import crowd_with_warm_caches
from tests.detection.registry import INNOCENTS

__all__ = ["INNOCENTS", "bulk_work", "crowd_with_warm_caches", "events", "logs", "sign_ins"]
