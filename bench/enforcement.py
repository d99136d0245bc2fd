"""Sets tailsift up on real nginx, and then sends it people, Chromium and scrapers, in real time.

It takes about nine minutes. docs/enforcing.md has the method.
"""

import argparse
import asyncio
import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from random import Random
from typing import NamedTuple

import aiohttp
from measure import TAILSIFT, check
from playwright.async_api import Error as BrowserError
from playwright.async_api import async_playwright

from tailsift.demo import Simulation, calm_day
from tailsift.demo.identities import common_user_agent, proxy_address, reader_address
from tailsift.demo.simulation import Client, Hit
from tailsift.demo.site import ORIGIN, Site

sys.path.append(str(Path(__file__).resolve().parent.parent))
from tests.edge.servers import program, proof_of, until
from tests.nginx.machine import Machine
from tests.web.conftest import OFFLINE

HISTORY, SECONDS, TURN, VISITS = 2400, 330, 60, 200
LONGEST = 480  # seconds, for which the traffic goes on if Chromium has yet to make its visits
CHEATS = ("forges", "replays", "shares")
SOLVERS = {"solves-alone": 1, "solves-in-a-fleet": 30}  # their addresses
TRIALS = ("chromium", *CHEATS, *SOLVERS, "wrong-rule")
STALE = "Mozilla/5.0 (X11; Linux x86_64; rv:47.0) Gecko/20100101 Firefox/47.0"
SITE = Site()
STYLE, *IMAGES = (asset.url for asset in SITE.common_assets)
PAGE = f'<!doctype html><h1 id=served>A recipe</h1><link rel=stylesheet href="{STYLE}">'
PAGE += "".join(f'<img src="{url}">' for url in IMAGES)
HTTP = "access_log logs/access.log; set_real_ip_from 127.0.0.1; real_ip_header X-Forwarded-For;"
SERVER = """server {
    LISTEN;
    server_name NAME.example;
    location / { default_type text/html; try_files /index.html =404; }
    location /blog/ { return 404; }
    location /api/ { return 201; }
}
"""


class Outcome(NamedTuple):
    second: float
    was_challenged: bool
    is_served: bool


def is_asset(url):
    return url.startswith(("/static/", "/media/", "/favicon"))


def length_of(trial):
    return LONGEST if trial == "chromium" else SECONDS


def calm(trial):
    """Its seconds are counted from the start of the live traffic, so the history's are negative."""
    hits = calm_day(Simulation(TRIALS.index(trial), seconds=HISTORY + length_of(trial), site=SITE))
    return sorted((hit._replace(second=hit.second - HISTORY) for hit in hits), key=lambda hit: hit.second)


def times(rng, per_second, start, end):
    return Simulation().arrivals(rng, per_second, start, end)


def scraping(trial):
    rng = Random(trial)

    def client(agent=None):
        return Client("scraper", proxy_address(rng), agent or common_user_agent(rng))

    if trial == "wrong-rule":
        # It takes a browser's name, and stops when people with that browser arrive.
        for second in times(rng, 20, 0, TURN):
            yield Hit(second, client(STALE), rng.choice(SITE.articles.items).url, 0)
        for second in times(rng, 2, TURN, SECONDS):
            person, page = Client("framed", reader_address(rng), STALE), SITE.articles.draw(rng)
            yield Hit(second, person, page.url, 0)
            for asset in (*SITE.common_assets, *page.images):
                yield Hit(second + 0.05 + rng.random(), person, asset.url, 0, ORIGIN + page.url)
        return
    fleet = [client() for _ in range(SOLVERS.get(trial, 0))]
    for second in times(rng, 10, 0, length_of(trial)):
        yield Hit(second, rng.choice(fleet) if fleet else client(), SITE.filtered(rng, 4).url, 0)


def write_history(log, traffic):
    """What nginx would have logged while tailsift only counted."""
    now, past = (
        time.time(),
        [(hit, trial) for trial, hits in traffic.items() for hit in hits if hit.second < 0],
    )
    with log.open("a") as file:
        for hit, trial in sorted(past, key=lambda each: each[0].second):
            line = {
                "time": f"{now + hit.second:.3f}",
                "host": f"{trial}.example",
                "remote_addr": hit.client.address,
                "request": f"{hit.method} {hit.url} HTTP/1.1",
                "status": hit.status,
                "body_bytes_sent": len(PAGE),
                "http_user_agent": hit.client.agent,
                "http_referer": hit.referer.replace(ORIGIN, f"http://{trial}.example"),
            }
            print(json.dumps(line), file=file)


class Sender:
    """One site's clients. Each sends one request at a time."""

    def __init__(self, session, trial, started):
        self._session, self._trial, self._started = session, trial, started
        self._cookies, self._busy, self._rng = {}, defaultdict(asyncio.Lock), Random(0)
        self._proof = self._shared = ""
        self._has_solved = False
        self.pages = defaultdict(list)  # of outcomes, by label

    async def send_all(self, hits):
        async with asyncio.TaskGroup() as group:
            for hit in hits:
                await asyncio.sleep(self._started + hit.second - time.monotonic())
                group.create_task(self._send(hit))

    async def _send(self, hit):
        client, is_scraper = hit.client, hit.client.label == "scraper"
        async with self._busy[client]:
            cookie = (
                await self._cheat(hit) if is_scraper and self._trial in CHEATS else self._cookies.get(client)
            )
            status, body, _ = await self._ask(hit, cookie)
            was_challenged = status == 429
            is_first_cheat = self._trial in CHEATS and not self._has_solved
            solves = self._trial in SOLVERS or is_first_cheat if is_scraper else client.label != "robot"
            if was_challenged and solves and b"data-puzzle" in body:
                self._has_solved |= is_scraper  # A cheat solves one, to have something to cheat with.
                proof = await asyncio.to_thread(proof_of, body)
                cookie = self._cookies[client] = (await self._ask(hit._replace(url=proof, method="POST")))[2]
                if is_scraper:
                    self._proof, self._shared = proof, cookie
                status = (await self._ask(hit, cookie))[0]
        if not is_asset(hit.url):
            self.pages[client.label].append(
                Outcome(hit.second, was_challenged, status not in (401, 403, 429))
            )

    async def _cheat(self, hit):
        if self._trial == "shares":
            return self._shared
        if self._trial == "replays":
            return self._proof and (await self._ask(hit._replace(url=self._proof, method="POST")))[2]
        invented = f"tailsift_pass={int(time.time()) + 3600}.{self._rng.getrandbits(128):032x}"
        prolonged = re.sub(r"=\d+", "=9999999999", self._shared)
        return self._rng.choice([f"tailsift={hit.client.address}", invented, prolonged])

    async def _ask(self, hit, cookie=None):
        host, referer = f"{self._trial}.example", hit.referer.strip("-")
        headers = {"Host": host, "X-Forwarded-For": hit.client.address, "User-Agent": hit.client.agent}
        headers |= {"Referer": referer.replace(ORIGIN, f"http://{host}"), "Cookie": cookie}
        headers |= {"Accept": "*/*" if is_asset(hit.url) else "text/html"}
        headers = {name: value for name, value in headers.items() if value}
        for may_retry in (True, False):
            try:
                async with self._session.request(hit.method, hit.url, headers=headers) as answer:
                    return (
                        answer.status,
                        await answer.read(),
                        answer.headers.get("Set-Cookie", "").split(";")[0],
                    )
            except aiohttp.ClientConnectionError:  # A reload closes idle connections.
                if not may_retry:
                    raise
        raise AssertionError


async def browse(page, port, started):
    """First visits, to the pages that are under attack. Gives each challenged one's seconds, or None."""
    rng, found, statuses, tried = Random("visits"), [], [], 0
    page.on("response", lambda answer: statuses.append(answer.status))
    await asyncio.sleep(10)
    while len(found) < VISITS and time.monotonic() < started + LONGEST:
        await page.context.clear_cookies()
        visitor = {"X-Forwarded-For": reader_address(rng), "User-Agent": common_user_agent(rng)}
        await page.set_extra_http_headers(visitor)
        statuses.clear()
        tried += 1
        began, url = time.monotonic(), f"http://chromium.example:{port}{SITE.filtered(rng, 4).url}"
        try:
            await page.goto(url, wait_until="commit")
            await page.wait_for_selector("#served", state="attached", timeout=10_000)
            seconds = time.monotonic() - began
            await page.wait_for_load_state()
        except BrowserError:
            seconds = None
        # The next visitor would have a tab of their own. The page stops after four tries in one.
        await page.evaluate("sessionStorage.clear()")
        refusals = [status for status in statuses if status >= 400]
        if refusals or seconds is None:
            found.append(seconds if refusals == [429] else None)
    print(f"Chromium made {tried} visits.")
    return found


async def follow_wrong_rule(state, started):
    """The seconds at which a rule on the stale browser was in force."""
    found = []
    while (second := time.monotonic() - started) < SECONDS:
        rules = map(json.loads, (state / "rules-in-force.jsonl").read_text().splitlines())
        if any(rule["site"] == "wrong-rule.example" for rule in rules):
            found.append(second)
        await asyncio.sleep(0.5)
    return found


@contextlib.asynccontextmanager
async def sending(machine, traffic):
    """Gives the time at which the live traffic began, a task that ends with it, and its pages by trial."""
    address, started = f"http://127.0.0.1:{machine.port}", time.monotonic()
    async with aiohttp.ClientSession(address, cookie_jar=aiohttp.DummyCookieJar()) as session:
        senders = {trial: Sender(session, trial, started) for trial in traffic}
        live = {trial: [hit for hit in hits if hit.second >= 0] for trial, hits in traffic.items()}
        task = asyncio.gather(*(senders[trial].send_all(hits) for trial, hits in live.items()))
        yield started, task, {trial: sender.pages for trial, sender in senders.items()}
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


async def try_chromium(machine, traffic):
    async with async_playwright() as playwright:
        options = ["--disable-gpu", "--host-resolver-rules=MAP * 127.0.0.1", "--no-proxy-server", *OFFLINE]
        browser = await playwright.chromium.launch(executable_path=program("chromium"), args=options)
        page = await browser.new_page()
        # One tab stands for every visitor, and a first visit finds nothing in the cache.
        devtools = await page.context.new_cdp_session(page)
        await devtools.send("Network.enable")
        await devtools.send("Network.setCacheDisabled", {"cacheDisabled": True})
        async with sending(machine, traffic) as (started, _, _):
            visits = await browse(page, machine.port, started)
    reached = [seconds for seconds in visits if seconds is not None]
    print(f"The slowest took {max(reached, default=0):.2f} s.")
    return [
        check("Challenged Chromium visits", len(visits), "", at_least=VISITS),
        check("  refused, or never arrived", len(visits) - len(reached), "", at_most=0),
        check("  median time to the page", statistics.median(reached or [SECONDS]), "s", at_most=1),
    ]


async def try_scrapers(machine, traffic):
    async with sending(machine, traffic) as (started, task, pages):
        in_force = await follow_wrong_rule(machine.state, started)
        await task
    return list(report(pages, in_force))


def served(outcomes):
    return sum(each.is_served for each in outcomes)


def report(pages, in_force):
    for trial in CHEATS:
        sent = pages[trial]["scraper"]
        first = min((each.second for each in sent if each.was_challenged), default=SECONDS)
        later = [each for each in sent if each.second >= first]
        yield check(f"Pages for a scraper that {trial}", 100 * served(sent) / len(sent), "%", at_most=1)
        print(f"  {served(sent)} of {len(sent)}; first challenged at {first:.1f} s,", end=" ")
        print(f"and from then {served(later)} of {len(later)}")
    for trial in SOLVERS:
        sent = pages[trial]["scraper"]
        last = max(each.second for each in sent if each.is_served)
        yield check(f"Last page: {trial}", last, "s", at_most=300)
        print(f"  {served(sent)} of {len(sent)}; in each minute:", end=" ")
        print([served(each for each in sent if each.second // 60 == minute) for minute in range(6)])
    framed = pages["wrong-rule"]["framed"]
    hit = [each.second - TURN for each in framed if each.was_challenged]
    yield check("People whom the wrong rule met", len(hit), "", at_least=1)
    yield check("  it was gone after", max(in_force, default=SECONDS) - TURN, "s", at_most=120)
    print(f"  last challenged after {max(hit, default=0):.1f} s; {served(framed)} of {len(framed)} served")
    people = [each for trial in pages for each in pages[trial]["person"]]
    challenged = sum(each.was_challenged for each in people)
    print(f"People's pages: {len(people)}; {challenged} challenged, {len(people) - served(people)} refused")


def run_part(trials, try_them):
    traffic = {each: sorted([*calm(each), *scraping(each)], key=lambda hit: hit.second) for each in trials}
    with tempfile.TemporaryDirectory() as folder:
        machine = Machine(Path(folder), {trial: SERVER.replace("NAME", trial) for trial in trials}, HTTP)
        (machine.folder / "www/index.html").write_text(PAGE)
        commands = []

        def run(*options):
            commands.append([*TAILSIFT, *machine.setup_words(*options)])
            subprocess.run(commands[-1], check=True, stdout=subprocess.DEVNULL)

        def is_enforcing():
            status = json.loads((machine.state / "status.json").read_text())
            is_current = len(status["sites"]) == len(trials) and all(
                site["requests"] == sum(hit.second < 0 for hit in traffic[site["name"].partition(".")[0]])
                for site in status["sites"]
            )
            return is_current and status["enforcement"] == "on"

        with machine.serving():
            run("--write")
            subprocess.run(machine.service_command("ExecStartPre"), check=True)
            write_history(machine.log, traffic)
            history = machine.log.stat().st_size
            commands.append(machine.service_command())  # which systemd would run
            with machine.watching(["nice", "-n", *machine.service_command("Nice")]):
                run("--enforce", "--write")
                until(is_enforcing, "watch to read the history", patience=300)
                met = asyncio.run(try_them(machine, traffic))
        met.append(check("Commands to enforcing", len(commands), "", at_most=3))
        lines = list(map(json.loads, machine.log.read_bytes()[history:].splitlines()))
        taken = Counter(
            (line["host"], line["tailsift"] or "timed out")
            for line in lines
            if line["status"] == "200" and "/recipes/?" in line["request"] and not line["http_referer"]
        )
        print("Scraped pages, by the check's result:", dict(sorted(taken.items())))
        print("The check's results:", dict(Counter(line["tailsift"] or "none" for line in lines)))
        print(
            "Checks that timed out:", (machine.folder / "nginx.out").read_text().count("upstream timed out")
        )
    print(f"Load average: {os.getloadavg()[1]:.1f}")
    return all(met)


def main():
    parts = {"chromium": (TRIALS[:1], try_chromium), "scrapers": (TRIALS[1:], try_scrapers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    met = [run_part(*part) for name, part in parts.items() if only in (None, name)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
