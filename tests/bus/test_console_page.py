"""The console's page on a worker on a real broker."""

import pytest

from tests.bus.deployment import Deployment
from tests.web.conftest import browser, page  # noqa: F401
from tests.web.detectors import KafkaWorker
from tests.web.live_page import LivePage


@pytest.fixture(scope="module")
def detector(broker, tmp_path_factory):
    with Deployment(broker.address, tmp_path_factory.mktemp("worker")) as deployment:
        worker = KafkaWorker(deployment)
        worker.start()
        yield worker


class TestOnAWorker(LivePage):
    pass
