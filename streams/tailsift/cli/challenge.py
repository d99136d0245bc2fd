"""`tailsift challenge`."""

from typing import TYPE_CHECKING

import click

from tailsift.cli.export import say
from tailsift.cli.options import with_settings
from tailsift.service.signals import until_interrupted

if TYPE_CHECKING:
    from tailsift.settings import Settings

_USUAL_ADDRESS = ("127.0.0.1", 9465)  # as in deploy/edge


@click.command()
@with_settings
def challenge(settings: "Settings") -> None:
    """Serve the challenge to nginx or HAProxy with exported rules.

    It listens at edge.check_listen, or else on port 9465. With that setting, watch and worker serve the same
    themselves.
    """
    from functools import partial

    from tailsift.edge.challenge.gate import Gate
    from tailsift.edge.challenge.secret import kept_secret
    from tailsift.edge.checking.answers import gate_routes
    from tailsift.edge.checking.protocol import CheckProtocol
    from tailsift.service.listeners import Listener, in_background

    routes = gate_routes(Gate(kept_secret(settings.edge), settings))
    address = settings.edge.check_address or _USUAL_ADDRESS
    failure = in_background(Listener(address, share=0.9).serve(partial(CheckProtocol, routes)))
    say("Serving the challenge on {}:{}.".format(*address))
    with until_interrupted():
        failure.result()
