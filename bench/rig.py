"""A throwaway broker and real workers, as the tests have them, for the benchmarks that need Kafka."""

import contextlib
import logging
import os
import sys
import tempfile
from pathlib import Path

logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # the sender's, while a broker restarts
os.environ.setdefault("POLARS_MAX_THREADS", "1")
sys.path.append(str(Path(__file__).resolve().parent.parent))


@contextlib.contextmanager
def rig(address=None):
    """Gives a broker, and a deployment on it whose workers have the default settings."""
    from tests.broker import Broker, NoBrokerError, running_broker
    from tests.bus.deployment import Deployment

    try:
        with (
            contextlib.nullcontext(Broker(address)) if address else running_broker() as broker,
            tempfile.TemporaryDirectory() as folder,
            Deployment(broker.address, Path(folder)) as deployment,
        ):
            for key in ("kafka.partitions", "kafka.session_seconds", "console.listen"):
                del deployment.flags[key]
            yield broker, deployment
    except NoBrokerError as error:
        raise SystemExit(str(error)) from None


def cpu_seconds(worker):
    """So far. Like `peak_mib`, it needs Linux."""
    fields = Path(f"/proc/{worker.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mib(worker):
    return int(Path(f"/proc/{worker.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
