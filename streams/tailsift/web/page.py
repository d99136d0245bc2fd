"""Renders the page as one file, whose Content Security Policy allows only its own script and style."""

import base64
import hashlib
from importlib.resources import files

import msgspec

from tailsift.web.overview import Overview

_REPORT_SCRIPTS = ("elements.js", "charts.js", "overview.js")
_CONSOLE_SCRIPTS = (*_REPORT_SCRIPTS, "answers.js", "console.js")


def render_page(overview: Overview | None) -> bytes:
    """With an overview it is a report. Without, it is the console, and asks the API."""
    script = "\n".join(map(_static, _REPORT_SCRIPTS if overview else _CONSOLE_SCRIPTS))
    style = _static("style.css")
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; img-src data:; "
        f"base-uri 'none'; form-action 'none'; connect-src '{'none' if overview else 'self'}'"
    )
    # With no "<" in it, nothing in the data can end its element.
    data = msgspec.json.encode(overview).decode().replace("<", "\\u003c")
    title = "report" if overview else "console"
    page = _static("page.html").format(title=title, policy=policy, style=style, data=data, script=script)
    return page.encode()


def _static(name: str) -> str:
    return files("tailsift.web").joinpath("static", name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
