"""Operating real workers, and corrections through `kill -9`."""

import json

import pytest

from tailsift import Rules
from tailsift.bus.controls import open_controls
from tailsift.bus.marks import MOST_MARKS, Mark, marks_in, to_metadata
from tailsift.corrections import in_force
from tailsift.engine import Engine
from tailsift.formats import parse_records
from tests.edge.live import events, past
from tests.edge.operating import Operator, just_now
from tests.engine.driving import ATTACK_START, MINUTE
from tests.engine.test_corrections import LONE, between, made
from tests.invoking import invoke

FEWER_MARKS = 9
HOLD_FEWER_MARKS = f"""
from tailsift.bus import tasks
tasks.MARKS_TO_SAVE, tasks.MOST_MARKS = {FEWER_MARKS // 3}, {FEWER_MARKS}
"""


def test_each_correction_reaches_everything(deployment, tmp_path, monkeypatch):
    def command(*words):
        done = invoke(*words, *options)
        assert done.exit_code == 0, done.output
        return done.stdout

    def verdicts_of(requests, is_history=False):
        count = deployment.count("verdicts")
        (log := tmp_path / "events.jsonl").write_text(events(requests if is_history else just_now(requests)))
        deployment.send_log(log)
        worker.until(lambda: deployment.count("verdicts") == count + len(requests), "the verdicts")
        return deployment.values("verdicts")[count:]

    operator = Operator(tmp_path)
    deployment.flags["kafka.partitions"] = 4
    options, settings = deployment._options(), deployment.settings
    deployment.flags |= operator.flags
    with monkeypatch.context() as patch:
        patch.setenv("TAILSIFT_CONFIG", str(operator.config))
        worker = deployment.worker()
    worker.until(lambda: worker.partitions, "the worker to start")
    verdicts_of(past(), is_history=True)
    worker.until(lambda: "Open incidents: 1" in invoke("status", *options).stdout, "the status")
    with operator.enforcing(command, options, Rules.follow_topic(settings)):
        operator.tries_everything(worker, verdicts_of)
        worker.stop()
        worker = deployment.worker()
        worker.until(lambda: worker.said.count("starting at offset") == 4, "the restart")
        operator.sees("the restart", one="allow", stranger="block")


@pytest.mark.parametrize(("partitions", "crashes"), [(1, False), (1, True), (2, True)])
def test_corrections_give_the_same_verdicts_after_a_kill_as_in_a_calm_run(deployment, partitions, crashes):
    """With two partitions, the requests go through the merged topic. The oracle is an engine on its own."""

    def send(start, end):
        requests = between(start, end)
        lines = (
            events(each | {"id": f"r{len(wanted) + n}"} for n, each in enumerate(requests))
            .encode()
            .splitlines()
        )
        columns = parse_records(lines, settings, partition=0, offsets=range(len(lines))).requests
        batches.append(columns)
        outcome = calm.process(columns)
        wanted.extend(outcome.lines.splitlines())
        incidents.extend(outcome.incidents)
        deployment.produce("requests", lines, partition=0)
        last = json.loads(wanted[-1])["id"].encode()
        worker.until(
            lambda: (
                deployment.count("verdicts") >= len(wanted)
                and any(b'"%s"' % last in each.value for each in deployment.records("verdicts")[-1:])
            ),
            "the verdicts",
        )

    def correct(correction):
        with open_controls(settings.kafka, print) as controls:
            worker.until(lambda: (status := controls.status()) and not status.silent_partitions, "a status")
            if correction.kind == "dismiss":
                worker.until(lambda: correction.incident in str(controls.status()), "the incident")
            length = controls.append(correction)
            worker.until(lambda: controls.status().corrected == length, "the correction")
        log.append(correction)
        calm.correct(in_force(log))

    def crash():
        if not crashes:
            return worker
        deployment.kill_all()
        return deployment.worker()

    # Nothing is saved after the start, so each new worker must score everything again.
    deployment.flags |= {"kafka.partitions": partitions, "kafka.checkpoint_seconds": 3600}
    settings, worker = deployment.settings, deployment.worker("" if crashes else HOLD_FEWER_MARKS)
    calm, log, batches, wanted, incidents = Engine(settings), [], [], [], []
    worker.until(lambda: worker.partitions, "the worker to start")
    start = ATTACK_START + 3 * MINUTE
    send(0, start)
    correct(allow := made("allow", ip=[LONE]))
    send(start, start + 20)
    correct(made("block", path=["/recipes/s"]))
    correct(made("dismiss", incident=incidents[0].id))
    send(start + 20, start + 40)
    correct(made("undo", undoes=allow.id))
    correct(made("pause"))
    worker = crash()  # This is right after a correction, and the next is amid requests.
    send(start + 40, start + 60)
    correct(made("resume"))
    send(start + 60, start + 80)
    if not crashes:  # These are more than a commit may hold, so checkpoints must make room.
        with open_controls(settings.kafka, print) as controls:
            for number in range(FEWER_MARKS + 3):
                length = controls.append(made("allow", ip=[f"203.0.113.{number}"]))
                worker.until(lambda length=length: controls.status().corrected == length, "the correction")
    worker = crash()
    send(start + 80, start + 10 * MINUTE)

    assert {record.value for record in deployment.records("verdicts")} == set(wanted)
    assert ("go through" in deployment._workers[0].said) == (partitions > 1)
    # If all had been applied at the start, even the last verdicts would differ.
    (early := Engine(settings)).correct(in_force(log))
    *_, last = (early.process(batch).lines.splitlines() for batch in batches)
    assert last != wanted[-len(last) :]


def test_the_most_marks_fit_in_a_commit():
    marks = [Mark(10**6 + serial, (1, 2**63), 10**6) for serial in range(MOST_MARKS)]
    assert len(to_metadata(marks)) < 4096 - 40  # The topic's id follows.
    assert marks_in([to_metadata(marks[:5]), to_metadata(marks), "an operator's text"]) == marks
