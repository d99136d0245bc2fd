import compileall
import contextlib
import os
import signal
from pathlib import Path

import pytest

from tests.broker import NoBrokerError, running_broker
from tests.bus.deployment import Deployment, Worker
from tests.bus.secure_listeners import SecureListeners
from tests.bus.spare_workers import SpareWorkers
from tests.bus.traffic import Traffic
from tests.conftest import ROOT

POLICY = Path(__file__).with_name("ManagedPolicy.java")


@pytest.fixture(scope="session")
def listeners(tmp_path_factory):
    return SecureListeners(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="session")
def spare_workers(tmp_path_factory):
    # Where Python is told to write no bytecode, every process would compile the package again.
    compileall.compile_dir(ROOT / "streams", quiet=2)
    with contextlib.closing(SpareWorkers(tmp_path_factory.mktemp("spares"), Worker)) as Deployment.spares:
        yield


@pytest.fixture(scope="session")
def broker(listeners, spare_workers):
    def amend(properties):
        listeners.configure(properties)
        properties["create.topic.policy.class.name"] = POLICY.stem

    with contextlib.ExitStack() as stack:
        try:
            started = stack.enter_context(running_broker(amend=amend, plugins=[POLICY]))
        except NoBrokerError as error:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
        yield started


@pytest.fixture(scope="session")
def local_broker(broker):
    if broker.pid is None:
        pytest.skip("needs a broker that is a local process: set KAFKA_FROM=jars")
    return broker


@pytest.fixture
def frozen_broker(broker, local_broker):
    """A context manager within which the broker keeps its connections and answers nothing."""

    @contextlib.contextmanager
    def frozen():
        os.kill(broker.pid, signal.SIGSTOP)
        try:
            os.waitpid(broker.pid, os.WUNTRACED)  # Its threads answer until one of them takes the signal.
            yield
        finally:
            os.kill(broker.pid, signal.SIGCONT)

    return frozen


@pytest.fixture
def deployment(broker, tmp_path):
    with Deployment(broker.address, tmp_path) as made:
        yield made


@pytest.fixture(scope="session")
def traffic(broker, tmp_path_factory):
    return Traffic(tmp_path_factory.mktemp("traffic"))
