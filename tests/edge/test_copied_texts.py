"""A report's texts for HAProxy and Anubis, pasted into a shell and loaded by the real programs."""

import pytest

from tests.broker import HOST
from tests.edge.live import as_sent, combined, coming, past
from tests.edge.pasting import lines_to_add, pasted
from tests.edge.servers import Haproxy, program, with_a_pass
from tests.edge.test_anubis import in_a_browser, serving_its_file, solved
from tests.invoking import invoke
from tests.web.conftest import OFFLINE, sync_playwright


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    folder, found = tmp_path_factory.mktemp("report"), {}
    (log := folder / "access.log").write_text(combined(past()))
    assert invoke("replay", log, "--report", folder / "report.html", "--trust", HOST).exit_code == 0
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium"), args=OFFLINE).new_page()
        page.goto((folder / "report.html").as_uri())
        for target in ("HAProxy", "Anubis"):
            page.get_by_role("button", name=target).click()
            found[target] = page.locator("#enforce pre").text_content()
    return found


def challenged(action):
    """One of the scraper's next requests, once most of them are seen to be challenged, and no person's."""
    scraper = list(map(as_sent, coming("scraper")))
    stopped = [each for each in scraper if action(each) == "challenge"]
    assert len(stopped) > 0.8 * len(scraper)
    assert {action(as_sent(each)) for each in coming("person")} == {"allow"}
    return stopped[0]


def test_haproxy_challenges_the_attack(texts, tmp_path):
    own = "defaults\n  mode http\n  timeout connect 5s\n  timeout server 5s\n"
    own += "backend site\n  server one 127.0.0.1:8080\n"
    added = "\n".join(lines_to_add(texts["HAProxy"]))
    config = f"{own}{added}\n  bind :80\n  timeout client 30s\n  default_backend site\n"
    with (
        pasted(texts["HAProxy"], "/etc/haproxy", tmp_path) as port,
        Haproxy(tmp_path, port, config=config).serving() as client,
    ):
        assert client.action(with_a_pass(client, challenged(client.action))) == "allow"


def test_anubis_challenges_the_attack(texts, tmp_path):
    with pasted(texts["Anubis"], "/etc/anubis", tmp_path), serving_its_file(tmp_path, "proxy") as client:
        request = challenged(lambda each: client.action(in_a_browser(each)))
        assert client.action(in_a_browser(request, solved(client, request))) == "allow"
