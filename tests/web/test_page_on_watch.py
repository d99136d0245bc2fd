"""The console's page on `watch`."""

import pytest

from tests.web.detectors import Watch
from tests.web.live_page import LivePage


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    watch = Watch(tmp_path_factory.mktemp("watch"))
    watch.start()
    yield watch
    watch.process.kill()
    watch.process.wait()


class TestOnWatch(LivePage):
    pass
