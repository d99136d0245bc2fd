"""`tailsift decisions`."""

from typing import TYPE_CHECKING

import click

from tailsift.cli.export import open_rules, say, with_rules
from tailsift.cli.options import with_settings
from tailsift.service.signals import until_interrupted

if TYPE_CHECKING:
    from tailsift.settings import Settings


@click.command()
@with_rules
@with_settings
def decisions(rules: tuple[str, ...], settings: "Settings") -> None:
    """Serve the rules on addresses to CrowdSec's bouncers.

    It follows the files RULES, or else the rules topic, and needs the settings edge.decisions_listen and
    edge.decisions_keys. With those, watch and worker serve the same themselves.
    """
    if "-" in rules:
        raise click.UsageError("standard input cannot be followed")
    if not (address := settings.edge.decisions_address):
        raise click.UsageError("set edge.decisions_listen and edge.decisions_keys")

    from tailsift.edge.decisions import Decisions
    from tailsift.service.listeners import Listener, in_background

    source = open_rules(rules, settings)
    failure = in_background(
        Listener(address).serve_routes(Decisions(source.book, settings.edge, say).routes())
    )
    say("Serving decisions on {}:{}.".format(*address))
    with until_interrupted():
        while not failure.done():
            source.refresh(0.2)
        failure.result()
