"""Finds scrapers that rotate addresses and headers, in access logs and on Kafka.

docs/python.md describes the names below. Each is imported at its first use, so that commands start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tailsift.api.detector import Detector as Detector
    from tailsift.api.detector import parse_requests as parse_requests
    from tailsift.api.detector import read_logs as read_logs
    from tailsift.api.middleware import ASGIMiddleware as ASGIMiddleware
    from tailsift.api.middleware import InlineCheck as InlineCheck
    from tailsift.api.middleware import WSGIMiddleware as WSGIMiddleware
    from tailsift.api.rules import Rules as Rules
    from tailsift.bus.agents import faust_app as faust_app
    from tailsift.errors import TailsiftError as TailsiftError
    from tailsift.settings import Settings as Settings
    from tailsift.settings import load_settings as load_settings
else:
    _MODULES = {
        **dict.fromkeys(("Detector", "parse_requests", "read_logs"), "api.detector"),
        **dict.fromkeys(("ASGIMiddleware", "InlineCheck", "WSGIMiddleware"), "api.middleware"),
        **dict.fromkeys(("Settings", "load_settings"), "settings"),
        "Rules": "api.rules",
        "TailsiftError": "errors",
        "faust_app": "bus.agents",
    }
    __all__ = list(_MODULES)

    def __getattr__(name):
        if name in ("records", "stats"):
            return import_module(f"tailsift.{name}")
        if name not in _MODULES:
            raise AttributeError(f"module 'tailsift' has no attribute {name!r}")
        return getattr(import_module(f"tailsift.{_MODULES[name]}"), name)

    def __dir__():
        return [*globals(), *_MODULES]
