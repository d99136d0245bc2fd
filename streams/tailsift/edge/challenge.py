"""The challenge: a page that puts the client's address in a cookie, and then loads again."""

import re

_COOKIE = re.compile(rb"(?<![^;, ])tailsift=([^;, ]+)")
_NOT_IN_ADDRESSES = re.compile(rb"[^0-9A-Za-z.:]")
# The same page as in deploy/edge, so that one cookie answers the web server, the check and the middleware.
_PAGE = (
    b"<!doctype html><title>One moment</title><p>This site is busy, and needs JavaScript and cookies to let"
    b' you in.</p><script>const pass = "tailsift=ADDRESS", held = () => document.cookie.split("; ")'
    b'.includes(pass); if (!held()) { document.cookie = pass + "; path=/; max-age=86400; samesite=lax";'
    b" if (held()) location.reload() }</script>"
)


def challenge_page(address: bytes) -> bytes:
    return _PAGE.replace(b"ADDRESS", _token(address))


def has_passed(cookies: bytes, *addresses: bytes) -> bool:
    """Whether a Cookie header answers the challenge for any of these addresses."""
    held = _COOKIE.findall(cookies)
    return bool(held) and any(_token(address) in held for address in addresses)


def _token(address: bytes) -> bytes:
    return _NOT_IN_ADDRESSES.sub(b"", address) or b"unknown"
