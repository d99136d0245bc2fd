"""Workers that start afresh close the incidents that their lost state had open."""

from tests.edge.live import events, past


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
