"""A worker ends an attack whose site has gone silent."""

from tailsift.bus.controls import open_controls
from tests.edge.live import events, past

HURRY = """
from tailsift.service.silences import Silences
read = Silences.read
Silences.read = lambda self, now: read(self, 100_000 * now)
"""


def test_its_incident_closes_and_the_next_workers_status_says_so_too(deployment):
    def open_in_status():
        with open_controls(deployment.settings.kafka, print) as controls:
            return [each.is_open for each in controls.status().incidents]

    deployment.create("requests")
    deployment.produce("requests", events(past()).encode().splitlines(), key=b"")
    worker = deployment.worker(HURRY)
    worker.until(
        lambda: [each["state"] for each in deployment.values("incidents")][-1:] == ["close"], "the close"
    )
    worker.stop()
    reports, worker = deployment.count("status"), deployment.worker()
    worker.until(lambda: deployment.count("status") > reports, "the next worker's status")
    assert open_in_status() == [False]
