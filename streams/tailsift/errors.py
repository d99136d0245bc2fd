"""The one exception that commands show as a message, without a traceback."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


class TailsiftError(Exception):
    """A fault that the operator can mend. The message names the cause."""


def until_error(
    items: Iterable[Item], errors: list[BaseException], *also: type[BaseException]
) -> Iterator[Item]:
    """An error in reading goes to `errors` and ends the items, so that those before it can still be used."""
    caught: tuple[type[BaseException], ...] = (TailsiftError, OSError, *also)
    try:
        yield from items
    except caught as error:
        errors.append(error)
