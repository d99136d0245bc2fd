"""A real Apache Kafka on loopback: in a container where Docker runs, otherwise from the Maven jars.

`python -m tests.broker` keeps one on localhost:9092 until Ctrl-C. KAFKA_FROM=jars passes Docker over.
"""

import argparse
import atexit
import contextlib
import fcntl
import hashlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import platformdirs

POM = Path(__file__).parent.parent / "deploy" / "pom.xml"
HOST = "127.0.0.1"
CLUSTER_ID = "dGFpbHNpZnQtbG9jYWwtMQ"
START_SECONDS = 240


class NoBrokerError(Exception):
    """This machine cannot run Kafka. The message says why."""


@dataclass
class Broker:
    address: str
    # The rest is for one that runs from the jars.
    command: list | None = None
    log: Path | None = None
    process: subprocess.Popen | None = None

    @property
    def pid(self):
        return self.process and self.process.pid

    def start(self):
        with self.log.open("wb") as output:
            self.process = subprocess.Popen(self.command, stdout=output, stderr=output)
        deadline = time.monotonic() + START_SECONDS
        while b"Kafka Server started" not in self.log.read_bytes():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise NoBrokerError(f"Kafka did not start:\n{self.log.read_text(errors='replace')[-3000:]}")
            time.sleep(0.1)

    def restart(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.wait()
        self.start()


def free_ports(count):
    """Ports that no other process is given while this one lives, even while no server has them.

    Linux lets a server with SO_REUSEADDR share a port with a socket that is bound but does not listen.
    """
    holders = [socket.socket() for _ in range(count)]
    for holder in holders:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((HOST, 0))
    ports = [holder.getsockname()[1] for holder in holders]
    for holder in holders:
        atexit.register(holder.close) if sys.platform == "linux" else holder.close()
    return ports


def running_broker(port=0, amend=None, plugins=()):
    """A context manager that gives a `Broker` with no topics, and removes its data afterwards.

    `amend` is a function that changes the properties of one that runs from the jars, and `plugins` are
    Java files to compile for it.
    """
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise NoBrokerError(f"cannot listen on port {port}: {error.strerror}") from None
    ports = [port, *free_ports(1)] if port else free_ports(2)
    return _in_container(*ports) if _docker_runs() else _from_jars(*ports, amend, plugins)


def _properties(listen_on, port, controller_port):
    return {
        "process.roles": "broker,controller",
        "node.id": 1,
        "listeners": f"PLAINTEXT://{listen_on}:{port},CONTROLLER://{HOST}:{controller_port}",
        "advertised.listeners": f"PLAINTEXT://{HOST}:{port}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@{HOST}:{controller_port}",
        "offsets.topic.num.partitions": 1,
        "offsets.topic.replication.factor": 1,
        "transaction.state.log.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "log.cleaner.dedupe.buffer.size": 8 << 20,
        # A broker that is paused for longer than this is fenced when it wakes, and then creates no topic.
        "broker.session.timeout.ms": 60_000,
        # These let a test see a rebalance, a dead worker or a clean-up without a long wait.
        "group.initial.rebalance.delay.ms": 0,
        "group.min.session.timeout.ms": 1000,
        "log.initial.task.delay.ms": 0,
        "log.retention.check.interval.ms": 1000,
        "log.cleaner.backoff.ms": 1000,
    }


def _docker_runs():
    if os.environ.get("KAFKA_FROM") == "jars":
        return False
    if not (os.environ.get("DOCKER_HOST") or Path("/var/run/docker.sock").exists()):
        return False
    import docker

    try:
        with contextlib.closing(docker.from_env(timeout=5)) as client:
            return client.ping()
    except (docker.errors.DockerException, OSError):
        return False


@contextlib.contextmanager
def _in_container(port, controller_port):
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    version = ElementTree.parse(POM).findtext(".//{*}dependency/{*}version")
    container = DockerContainer(f"apache/kafka:{version}").with_bind_ports(port, (HOST, port))
    for name, value in _properties("", port, controller_port).items():
        container.with_env("KAFKA_" + name.upper().replace(".", "_"), str(value))
    container.waiting_for(LogMessageWaitStrategy("Kafka Server started").with_startup_timeout(START_SECONDS))
    with container:
        yield Broker(f"{HOST}:{port}")


@contextlib.contextmanager
def _from_jars(port, controller_port, amend, plugins):
    if not shutil.which("java"):
        raise NoBrokerError("Kafka needs Docker, or Java 17 and Maven")
    with tempfile.TemporaryDirectory(prefix="tailsift-kafka-") as folder:
        classes = os.pathsep.join([str(jars_of(POM) / "*"), folder])
        java = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", classes]
        if plugins:  # Debian's Java runtime has the compiler, but no `javac` command.
            _run(
                [*java, "com.sun.tools.javac.Main", "-proc:none", "-d", folder, *plugins],
                "compile its plugins",
            )
        config, log = Path(folder, "server.properties"), Path(folder, "server.log")
        properties = _properties(HOST, port, controller_port) | {"log.dirs": Path(folder, "data").as_posix()}
        if amend:
            amend(properties)
        config.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        _run([*java, "kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", config], "format its disk")
        broker = Broker(f"{HOST}:{port}", [*java, "kafka.Kafka", config], log)
        try:
            broker.start()
            yield broker
        finally:
            if broker.process:
                broker.process.kill()
                broker.process.wait()


def jars_of(pom):
    version = hashlib.sha256(pom.read_bytes()).hexdigest()[:16]
    folder = platformdirs.user_cache_path("tailsift-dev", ensure_exists=True) / f"kafka-{version}"
    with (folder.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Two runs of Maven at once can spoil its local repository.
        if folder.is_dir():
            return folder
        if not (maven := shutil.which("mvn")):
            raise NoBrokerError("Kafka needs Docker, or Java 17 and Maven")
        # Renamed when whole, so that an interrupted download is not taken for the jars.
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            fetched = Path(scratch, "jars")
            copy = ["dependency:copy-dependencies", f"-DoutputDirectory={fetched}"]
            _run([maven, "--batch-mode", "--quiet", "--file", pom, *copy], "fetch its jars")
            fetched.rename(folder)
    return folder


def _run(command, purpose):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise NoBrokerError(f"Kafka could not {purpose}:\n{done.stdout[-3000:]}")


def main():
    parser = argparse.ArgumentParser(description="Run a throwaway Kafka on loopback until Ctrl-C.")
    parser.add_argument("--port", type=int, default=9092)
    port = parser.parse_args().port
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("Starting Kafka. The first run downloads it.", flush=True)
    try:
        with contextlib.suppress(KeyboardInterrupt), running_broker(port):
            print(f"Kafka is ready on localhost:{port}. Ctrl-C stops it and removes its data.", flush=True)
            signal.pause()
    except NoBrokerError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
