"""Workers that start afresh end the incidents and the blocks that were left behind."""

from contextlib import closing

import pytest

from tailsift.bus.rules import RulesTopic
from tests.bus.test_tombstones import publish
from tests.edge.live import events, past
from tests.invoking import invoke


def test_the_old_incidents_close_and_another_groups_stay_open(deployment):
    def states():
        return {each["id"]: each["state"] for each in deployment.values("incidents")}

    deployment.create("requests")
    deployment.produce("requests", events(past()).encode().splitlines(), key=b"")
    worker = deployment.worker()
    worker.until(lambda: deployment.committed() == len(past()), "the verdicts")
    deployment.kill_all()
    ((name, state),) = states().items()
    assert state != "close"
    others = deployment.records("incidents")[-1].value.replace(name.encode(), b"other")
    deployment.produce("incidents", [others], headers=[("tailsift-task", b"trial/0")])

    deployment.delete("changelog")
    worker = deployment.worker()
    worker.until(lambda: "starting at offset" in worker.said, "the new start")
    assert states() == {name: "close", "other": state}


def test_no_block_is_left_that_nobody_can_undo(deployment):
    def command(*words):
        done = invoke(*words, *deployment._options())
        assert done.exit_code == 0, done.output
        return done.stdout

    def blocks():
        with closing(RulesTopic(deployment.settings.kafka, pytest.fail)) as topic:
            return {rule.id.removeprefix("block-") for rule in topic.book.in_force()}

    worker = deployment.worker()
    worker.until(lambda: "starting at offset" in worker.said, "the start")
    lost = command("block", "192.0.2.1").partition(":")[0]
    worker.until(lambda: blocks() == {lost}, "the block")
    worker.stop()
    deployment.delete("corrections")
    for name in ("0dd", "e7e4"):
        publish(deployment, f"block-{name}", lasts=3600, writer="an-earlier-group/0", incident=name)

    worker = deployment.worker()
    worker.until(lambda: blocks() == {"0dd", "e7e4"}, "the end of the block whose correction is gone")
    assert "`tailsift undo 0dd` ends it" in command("rules")
    own = command("block", "192.0.2.2").partition(":")[0]
    command("undo", "0dd")
    worker.until(lambda: blocks() == {"e7e4", own}, "the end of the earlier group's block")
