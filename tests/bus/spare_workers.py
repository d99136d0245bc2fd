"""Processes that start before they are wanted, so that a test need not wait for a worker's imports.

Each runs this file. It waits for its standard input to close, and then becomes `tailsift worker`.
"""

import json
import os
import subprocess
import sys
from collections import deque
from pathlib import Path


class SpareWorkers:
    def __init__(self, folder, process_class):
        self._folder, self._process_class, self._count = folder, process_class, 0
        self._spares = deque(self._start() for _ in range(2))

    def take(self, arguments, prelude, log):
        process, job = self._spares.popleft()
        job.write_text(json.dumps([arguments, prelude, str(log.parent), dict(os.environ)]))
        process.log = process.log.rename(log)
        process.stdin.close()
        self._spares.append(self._start())
        return process

    def close(self):
        for process, _ in self._spares:
            with process:
                process.kill()

    def _start(self):
        self._count += 1
        job = self._folder / f"{self._count}.json"
        command = [sys.executable, "-P", __file__, job]
        return self._process_class(command, job.with_suffix(".log"), stdin=subprocess.PIPE), job


def _run(job):
    from tailsift.allocators import share_one_heap
    from tailsift.cli import main

    main.callback()  # It must configure the libraries before they are imported.
    share_one_heap()
    import tailsift.bus.worker  # noqa: F401

    sys.stdin.read()
    arguments, prelude, folder, environment = json.loads(job.read_text())
    os.environ.update(environment)
    os.chdir(folder)
    exec(prelude, {})
    main(arguments)


if __name__ == "__main__":
    _run(Path(sys.argv[1]))
