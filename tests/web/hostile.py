"""A day whose scraper puts markup wherever it can."""

import functools

from tests.search.traffic import day

MARKUP = "</script><marquee><img/src=x/onerror=alert(1)>{style}<!--"


@functools.cache
def hostile_log():
    lines = [
        line.replace(b" /recipes/", f" /{MARKUP}/".encode(), 1).removesuffix(b'"')
        + f' {MARKUP}\u202e"'.encode()
        if label == "scraper"
        else line
        for line, label in zip(day().log.splitlines(), day().labels, strict=True)
    ]
    return b"\n".join([*lines[:50], MARKUP.encode(), *lines[50:], b""])
