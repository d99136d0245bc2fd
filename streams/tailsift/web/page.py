"""Renders the page as one file, whose Content Security Policy allows only its own script and style."""

import base64
import hashlib
from importlib.resources import files

import msgspec

from tailsift.usage import Usage
from tailsift.web.overview import Overview

_INCIDENT_SCRIPTS = ("incidents.js", "incident_table.js", "enforcing.js")
_REPORT_SCRIPTS = ("elements.js", "charts.js", "usage.js", *_INCIDENT_SCRIPTS, "overview.js")
_CONSOLE_SCRIPTS = (*_REPORT_SCRIPTS, "answers.js", "pulse.js", "correcting.js", "console.js")
_DIGEST_SCRIPTS = ("elements.js", "usage.js", "digest.js")


def render_page(overview: Overview | None) -> bytes:
    """With an overview it is a report. Without, it is the console, and asks the API."""
    if overview:
        return _render("report", _REPORT_SCRIPTS, overview)
    return _render("console", _CONSOLE_SCRIPTS, None)


def render_digest(usage: Usage, notes: list[str]) -> bytes:
    """A page of who takes what, and nothing else."""
    return _render("digest", _DIGEST_SCRIPTS, {"usage": usage, "notes": notes})


def _render(title: str, scripts: tuple[str, ...], content: object) -> bytes:
    script = "\n".join(map(_static, scripts))
    style = _static("style.css")
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; img-src data:; "
        f"base-uri 'none'; form-action 'none'; connect-src '{'none' if content else 'self'}'"
    )
    # With no "<" in it, nothing in the data can end its element.
    data = msgspec.json.encode(content).decode().replace("<", "\\u003c")
    page = _static("page.html").format(title=title, policy=policy, style=style, data=data, script=script)
    return page.encode()


def _static(name: str) -> str:
    return files("tailsift.web").joinpath("static", name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
