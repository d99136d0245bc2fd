"""What the holder of the console's token may do. docs/correcting.md describes these routes."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import msgspec

from tailsift.corrections import in_force, new_correction
from tailsift.errors import TailsiftError
from tailsift.service.operating.controls import Controls, Receipt, submit
from tailsift.web.live_console import Operation

_Action = Callable[[Controls, bytes, str], object]


def operations(open_controls: Callable[[], AbstractContextManager[Controls]]) -> dict[str, Operation]:
    def run(action: _Action, body: bytes, peer: str) -> object:
        with open_controls() as controls:
            return action(controls, body, peer)

    actions: dict[str, _Action] = {
        "GET /api/status": lambda controls, *_: controls.status(),
        "GET /api/rules": lambda controls, *_: controls.rules(),
        "GET /api/corrections": lambda controls, *_: in_force(controls.log()),
        "POST /api/corrections": _correct,
    }
    return {route: partial(run, action) for route, action in actions.items()}


def _correct(controls: Controls, body: bytes, peer: str) -> Receipt:
    try:
        fields = msgspec.json.decode(body, type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise TailsiftError(f"the body must be a JSON object: {error}") from None
    # The token names nobody, so the record has the address too.
    return submit(controls, new_correction(f"{fields.pop('by', 'the token')} from {peer}", fields))
