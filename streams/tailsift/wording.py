"""Numbers and log text as they are shown to a person."""

from collections.abc import Mapping


def printable(text: str) -> str:
    """Spell out whatever could move the cursor, break the line or reorder the text around it."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def strongest_first(signs: Mapping[str, float]) -> list[tuple[str, float]]:
    return sorted(signs.items(), key=lambda sign: -sign[1])


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def duration(seconds: int) -> str:
    """In the largest unit that divides it."""
    units = (3600, "hour"), (60, "minute"), (1, "second")
    return next(counted(seconds // size, unit) for size, unit in units if seconds % size == 0)


def byte_size(count: float) -> str:
    """A number of bytes, in powers of 1,000."""
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:,.1f} {unit}"
    return f"{count:.0f} B"


def share(part: float, whole: float = 1) -> str:
    """A percentage that says 0% and 100% only when they are exact."""
    if part in (0, whole):
        return "100%" if part else "0%"
    percent = 100 * part / whole
    return "<0.1%" if percent < 0.1 else ">99.9%" if percent > 99.9 else f"{percent:.1f}%"
