"""Alerts as messages for Slack, Discord and Mattermost.

Attackers choose site names and paths. So whatever comes from a log stands in a code span that it cannot end,
and cannot mention anyone or hide a link.
"""

from collections.abc import Callable

from tailsift.records import Incident
from tailsift.wording import printable

_ESCAPES = {ord(sign): f"%{ord(sign):02X}" for sign in "`<>@"}
_LONGEST_SITE, _LONGEST_DESCRIPTION = 100, 600  # Discord takes 2,000 UTF-16 units in all.
_SUPPRESS_EMBEDS = 1 << 2


def figures_of(incident: Incident) -> str:
    return (
        f"{incident.requests:,} requests from about {incident.addresses:,} addresses since"
        f" {incident.start:%Y-%m-%d %H:%M:%S} UTC; {incident.challenged:,} challenged,"
        f" {incident.blocked:,} blocked."
    )


def text_of(incident: Incident, mark: str = "`") -> str:
    """`mark` goes around each text from the log."""

    def quoted(text: str, longest: int) -> str:
        safe = printable(text).translate(_ESCAPES)
        return mark + (safe if len(safe) <= longest else safe[:longest] + "…") + mark

    where = f" on {quoted(incident.site, _LONGEST_SITE)}" if incident.site else ""
    name, has_ended = quoted(incident.id, _LONGEST_SITE), incident.state == "close"
    lines = [
        f"tailsift: attack {name}{where} {'has ended' if has_ended else 'is under way'}.",
        quoted(incident.description, _LONGEST_DESCRIPTION),
        figures_of(incident),
    ]
    return "\n".join(lines)


def _slack(incident: Incident) -> dict[str, object]:
    """Slack makes links even in code spans, but not in plain text. `text` is for notifications."""
    plain = {"type": "plain_text", "text": text_of(incident, mark=""), "emoji": False}
    return {"text": text_of(incident), "blocks": [{"type": "section", "text": plain}], "unfurl_links": False}


def _discord(incident: Incident) -> dict[str, object]:
    return {"content": text_of(incident), "allowed_mentions": {"parse": []}, "flags": _SUPPRESS_EMBEDS}


def _mattermost(incident: Incident) -> dict[str, object]:
    return {"text": text_of(incident)}


# By the name of the setting under [alerts].
CHAT_BODIES: dict[str, Callable[[Incident], dict[str, object]]] = {
    "slack": _slack,
    "discord": _discord,
    "mattermost": _mattermost,
}
