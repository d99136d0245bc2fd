"""Requests that are scored again meet the settings that they met the first time."""

import signal

from tailsift.engine import Engine
from tailsift.formats import parse_records
from tailsift.settings import load_settings
from tests.bus.deployment import PATIENCE
from tests.edge.live import events
from tests.engine.driving import ATTACK_START, MINUTE
from tests.engine.test_corrections import LONE, between

DIE_IN_THE_NEXT_SAVE = """
import os
from tailsift.bus.checkpoints import CheckpointStore
finish = CheckpointStore.finish
async def dying(self, partition, manifest, previous):
    if previous:
        os._exit(9)
    await finish(self, partition, manifest, previous)
CheckpointStore.finish = dying
"""


def requests_in(status):
    return sum(site["requests"] for site in status["sites"])


def test_a_crash_just_after_a_change_leaves_the_earlier_requests_as_they_were_scored(deployment, tmp_path):
    def send(start, end):
        first, lines = len(wanted), events(between(start, end)).encode().splitlines()
        batch = parse_records(lines, before, partition=0, offsets=range(first, first + len(lines))).requests
        wanted.extend(calm.process(batch).lines.splitlines())
        deployment.produce("requests", lines, partition=0)
        worker.until(lambda: deployment.committed() == len(wanted), "the verdicts")

    (config := tmp_path / "tailsift.toml").write_text(f'[allow]\naddresses = ["{LONE}"]')
    prelude = f"{DIE_IN_THE_NEXT_SAVE}os.environ['TAILSIFT_CONFIG'] = {str(config)!r}"
    deployment.flags["kafka.checkpoint_seconds"] = 3600
    worker, wanted, after = deployment.worker(prelude), [], deployment.settings
    calm = Engine(before := load_settings(config, {}, {}))
    worker.until(lambda: worker.partitions, "the worker to start")
    send(0, change := ATTACK_START + 3 * MINUTE)
    config.write_text("")
    worker.send_signal(signal.SIGHUP)
    assert worker.wait(PATIENCE) == 9
    deployment.kill_all()

    calm.reconfigure(after)
    reports, worker = deployment.count("status"), deployment.worker()
    worker.until(lambda: len(wanted) in map(requests_in, deployment.values("status")[reports:]), "the replay")
    send(change, change + MINUTE)
    assert [record.value for record in deployment.records("verdicts")] == wanted
