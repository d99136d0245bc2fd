"""Times challenged visits in Chromium, from the first request until the page has loaded.

    python bench/proof_of_work.py [VISITS]

The site is the WSGI middleware on loopback, with no rule, one of the least evidence and one of the most.
"""

import logging
import shutil
import statistics
import sys
import threading
import time
from datetime import UTC, datetime, timedelta

from flask import Response
from playwright.sync_api import sync_playwright
from werkzeug.serving import make_server

from tailsift import Rules, Settings, WSGIMiddleware
from tailsift.records import Condition, Rule
from tailsift.settings.edge import EdgeSettings

COVERAGES = {"/least": 0.0, "/most": 1.0}


def rule(path: str) -> Rule:
    now = datetime.now(UTC)
    return Rule(
        id=path,
        incident="",
        site="",
        action="challenge",
        since=now,
        until=now + timedelta(hours=1),
        match=[Condition(field="path", op="in", values=[path])],
        coverage=COVERAGES[path],
        collateral=0,
    )


def main(visits: int) -> None:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    site = Response("<script>console.log('served')</script>", mimetype="text/html")
    settings = Settings(edge=EdgeSettings(challenge_secret="b" * 32))
    app = WSGIMiddleware(site, Rules(map(rule, COVERAGES)), settings=settings)
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for path in ("/no", *COVERAGES):
            seconds = []
            for _ in range(visits):
                page = browser.new_page()
                start = time.perf_counter()
                with page.expect_console_message(lambda message: message.text == "served"):
                    page.goto(f"http://127.0.0.1:{server.port}{path}", wait_until="commit")
                seconds.append(time.perf_counter() - start)
                page.close()
            print(f"{path[1:]} work: median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
