"""The challenge's page. Nothing that the client sent is in it."""

import re
from importlib.resources import files
from pathlib import Path

from tailsift.edge.challenge.passes import WAIT_SECONDS
from tailsift.errors import TailsiftError
from tailsift.settings.edge import EdgeSettings

PASS_PATH = "/.tailsift/pass"
_LONGEST_TEMPLATE = 8000  # bytes, so that the page fits in HAProxy's buffer
_SLOT = "{{challenge}}"
# A browser stays on its page when a form is answered with 204, so a reload still sends a challenged POST.
_FORM = f"""
<form method="post" action="{PASS_PATH}?puzzle={{{{puzzle}}}}">
<p>JavaScript is off, so please ask for a pass yourself. It is kept in a cookie.</p>
<ol><li>Wait {WAIT_SECONDS} seconds.</li>
<li><button>Ask for a pass</button> This page will not change.</li>
<li>Reload this page.</li></ol>
</form>"""
_NO_FORM = "<p>Please turn on JavaScript and cookies for this site, and reload the page.</p>"


class Page:
    """It is one line, so that nginx and HAProxy can be given it in a header."""

    def __init__(self, settings: EdgeSettings) -> None:
        here = files(__package__)
        script = re.sub(r"(?s)/\*.*?\*/", "", (here / "solver.js").read_text())
        challenge = (
            '<div id="tailsift" data-puzzle="{{puzzle}}"><p id="tailsift-status" role="status"></p>'
            f"<noscript>{_FORM if settings.scriptless_passes else _NO_FORM}</noscript></div>"
            f"<script>{script}</script>"
        )
        template = (
            _own(settings.challenge_page) if settings.challenge_page else (here / "page.html").read_text()
        )
        self._text = re.sub(rb"[\x00-\x20\x7f]+", b" ", template.replace(_SLOT, challenge).encode()).strip()

    def render(self, puzzle: str, reference: str) -> bytes:
        return self._text.replace(b"{{puzzle}}", puzzle.encode()).replace(
            b"{{reference}}", reference.encode()
        )


def _own(name: str) -> str:
    try:
        with Path(name).open("rb") as file:
            contents = file.read(_LONGEST_TEMPLATE + 1)
        if len(contents) > _LONGEST_TEMPLATE:
            raise ValueError(f"it has over {_LONGEST_TEMPLATE:,} bytes; link to images and style sheets")
        if (text := contents.decode("utf-8-sig")).count(_SLOT) != 1:
            raise ValueError(f"it must have {_SLOT} once")
    except (OSError, ValueError) as error:
        raise TailsiftError(f"edge.challenge_page, {name}, cannot be used: {error}") from None
    return text
