import contextlib
import json
import shutil
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from tailsift.engine import Engine
from tailsift.service.endpoints import serve_console
from tailsift.web.live_console import Host
from tailsift.web.tokens import kept_token
from tests.broker import free_ports
from tests.formats.samples import parse, settings_with
from tests.web.hostile import hostile_log

expect.set_options(timeout=60_000)  # Only a failing test waits this long.

OFFLINE = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextlib.contextmanager
def chromium():
    """Meanwhile an event loop runs in this thread, so `asyncio.run` cannot."""
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", *OFFLINE])


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """The test fails if the page throws, opens a dialog, breaks its policy or has taken log text for HTML."""
    faults, page = [], browser.new_page(viewport={"width": 1280, "height": 900})
    page.set_default_timeout(60_000)
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    yield page
    elements = page.locator("img, marquee, main script").count()
    page.close()
    assert (faults, elements) == ([], 0)


def start_console(lines, flags=()):
    """A server on a port of its own, with an engine that has scored these lines."""
    settings = settings_with({"console.listen": free_ports(1)[0], **dict(flags)})
    engine = Engine(settings)
    console, serving = serve_console(settings, Host(lambda: [engine], lambda work: work()))
    server = SimpleNamespace(console=console, close=serving.cancel, server_port=settings.console.address[1])
    parsed = parse(lines)
    console.add(parsed.requests, outcome := engine.process(parsed.requests), parsed.rejects)
    server.engine, server.verdicts = engine, list(map(json.loads, outcome.lines.splitlines()))
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.token = settings.console.token or kept_token(settings.console.address)
    return server


@pytest.fixture(scope="module")
def console():
    """In the middle of the attack."""
    lines = hostile_log().splitlines()
    server = start_console([each for each in lines if b":09:49:" not in each and b":09:5" not in each])
    yield server
    server.close()
