"""Who takes what, in the report, the digest and the console, in Chromium."""

import json

import msgspec
import pytest
from playwright.sync_api import expect

from tests.cli.test_crawlers import GPTBOT
from tests.formats.samples import line
from tests.incidents import scanned
from tests.invoking import invoke
from tests.web.conftest import start_console

LINES = [*scanned(), line("GET /<img/src=x> HTTP/1.1", agent=GPTBOT), line(agent=GPTBOT), line(agent="-")]


@pytest.mark.parametrize("command", ["replay", "crawlers"])
def test_a_page_shows_who_disobeys(tmp_path, page, command):
    log, rules, path = tmp_path / "log", tmp_path / "robots.txt", tmp_path / "page.html"
    log.write_bytes(b"\n".join([*LINES, b""]))
    rules.write_text("User-agent: GPTBot\nDisallow: /")
    assert invoke(command, log, "--robots-txt", rules, "--report", path).exit_code == 0
    page.goto(path.as_uri())
    cells = page.locator(".usage tr", has_text="GPTBot").locator("td")
    expect(cells.first).to_contain_text("such as /<img/src=x>")
    expect(cells.nth(5)).to_have_text("0%")
    expect(cells.last).to_have_text("20 verified")  # in two lines
    page.get_by_text("by campaign").click()
    expect(page.locator(".usage .badge.scan")).to_be_visible()


def test_the_console_counts_as_the_command_does_and_each_link_opens_that_many(tmp_path, page):
    lines = scanned()[-90:]
    lines += [lines[-1].rsplit(b' "', 1)[0] + b' "' + agent + b'"' for agent in (b"GPTBot/1.2", b"-")]
    server = start_console(lines)
    try:
        (tmp_path / "log").write_bytes(b"\n".join([*lines, b""]))
        usage = server.console.overview().usage
        printed = invoke("crawlers", tmp_path / "log", "--json", "--everyone").stdout.splitlines()
        shown = msgspec.to_builtins([*usage.robots, *usage.groups, *usage.campaigns])
        assert shown == list(map(json.loads, printed))
        page.goto(f"{server.url}/#token={server.token}")
        expect(page.locator(".usage")).to_contain_text("GPTBot")
        page.get_by_text("by campaign").click()
        expect(page.locator(".usage .badge.scan")).to_be_visible()
        links = page.locator(".usage a").evaluate_all(
            "all => all.map((a) => [a.hash.slice(1), a.textContent])"
        )
        assert len(links) >= 3
        for address, count in links:
            headers = {"Authorization": f"Bearer {server.token}"}
            answer = page.request.get(f"{server.url}/api/{address}", headers=headers).json()
            assert answer["matches"]["total"] == int(count), address
    finally:
        server.close()
