"""`watch` and a worker as real processes, each with a console, behind one interface."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.broker import free_ports
from tests.bus.deployment import Worker, get
from tests.web.hostile import hostile_log

# While a file of that name exists, the process hangs in the engine, or between its index and its checkpoint.
_PRELUDE = """
import os, pathlib, time
from tailsift.engine.shard import Shard
from tailsift.search.traffic.questions import Search
from tailsift.web.live_console import Console

def hang(name):
    while os.path.exists(name):
        pathlib.Path("hanging").touch()
        time.sleep(0.05)

def process(*arguments, real=Shard.process):
    hang("in-the-engine")
    return real(*arguments)

def save(console, is_optional=False, real=Console.save):
    held = console.ask(Search("*", limit=0)).coverage.requests if os.path.exists("after-a-save") else 0
    real(console, is_optional)
    if held and is_optional and held > int(pathlib.Path("after-a-save").read_text() or held):
        hang("after-a-save")

Shard.process, Console.save = process, save
"""


class Detector:
    """It is sent the hostile day in order. The scraper runs from 09:45 to 09:49."""

    token = "a-token-of-this-test"

    def __init__(self, folder):
        self.folder, (self.port,), self.sent = folder, free_ports(1), 0
        self.url = f"http://127.0.0.1:{self.port}"
        self.flags = {"console.listen": self.port, "console.token": self.token}
        self._lines = [each + b"\n" for each in hostile_log().splitlines() if b":09:" in each]

    def ask(self, path):
        status, text = get(self.port, f"/api/{path}", Authorization=f"Bearer {self.token}")
        assert status in (200, None), text
        return status and json.loads(text)

    def held(self):
        answer = self.ask("search?query=*&limit=0")
        return answer and answer["matches"]["total"]

    def send(self, count):
        lines, self.sent = self._lines[self.sent : self.sent + count], self.sent + count
        assert len(lines) == count
        self.write(b"".join(lines))

    def add(self, count):
        self.send(count)
        self.catch_up()

    def reach(self, minute):
        """Add all that is from before this minute."""
        end = next(at for at, each in enumerate(self._lines) if re.search(rb":09:%02d:" % minute, each))
        self.add(max(end - self.sent, 0))

    def catch_up(self):
        self.process.until(lambda: (self.held() or 0) >= self.sent, "the console to have every request")
        self.process.until(self.has_published, "every verdict")


class Watch(Detector):
    def start(self):
        (self.folder / "access.log").touch()
        program = f"{_PRELUDE}\nfrom tailsift.cli import main\nmain()"
        options = [f"--set={key}={value}" for key, value in self.flags.items()]
        options += ["--state=state", "--verdicts=verdicts", "--save-seconds=0"]
        command = [sys.executable, "-c", program, "watch", "access.log", *options]
        self.process = Worker(command, self.folder / "watch.out")

    def write(self, lines):
        with (self.folder / "access.log").open("ab") as log:
            log.write(lines)

    def has_published(self):
        return (self.folder / "verdicts").read_bytes().count(b"\n") >= self.sent

    def settle(self):
        """While it hangs it reads nothing."""

    def verdicts(self):
        lines = (self.folder / "verdicts").read_bytes().split(b"\n")[:-1]
        return list({each["id"]: each for each in map(json.loads, lines)}.values())


class KafkaWorker(Detector):
    def __init__(self, deployment):
        super().__init__(deployment.folder)
        self._deployment = deployment
        deployment.flags |= self.flags | {"kafka.partitions": 2, "kafka.session_seconds": 5}
        deployment.flags |= {"kafka.checkpoint_seconds": 0.05}

    def start(self):
        self.process = self._deployment.worker(_PRELUDE)

    def write(self, lines):
        if lines:
            (log := self.folder / f"{self.sent}.log").write_bytes(lines)
            _in_a_thread(self._deployment.send_log, log)

    def has_published(self):
        return self._deployment.count("verdicts") >= self.sent

    def settle(self):
        """It scores on while a checkpoint hangs, and will not send those results again."""
        self.process.until(lambda: self._deployment.committed() == self.sent, "the commit")

    def verdicts(self):
        return list({each["id"]: each for each in _in_a_thread(self._deployment.values, "verdicts")}.values())


def _in_a_thread(function, *arguments):
    """Playwright's event loop runs in this one."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *arguments).result()
