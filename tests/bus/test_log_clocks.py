"""A worker's rules hold by the time of day when the log's clock is off."""

from tailsift import Rules
from tests.broker import free_ports
from tests.edge.live import coming, events, past, results, ticking
from tests.engine.driving import HOUR

BELIEVE_SOONER = "from tailsift.service import log_clocks; log_clocks._SHORTEST_SPAN = 2"


def test_a_slow_log_gets_rules_once_it_proves_live_and_the_next_worker_knows_that(deployment):
    (port,) = free_ports(1)
    deployment.flags |= {"edge.check_listen": port, "edge.check_ms": 2000}

    def send(requests):
        deployment.produce("requests", events(requests).encode().splitlines(), key=b"")

    def is_enforced():
        has_rules = bool(Rules.from_topic(deployment.settings).in_force())
        return has_rules, bool({"challenge", "block"} & set(results(port, coming("scraper")[:20])))

    worker = deployment.worker(BELIEVE_SOONER)
    worker.until(lambda: "starting at" in worker.said, "the worker to start")
    send(requests := past(-HOUR))
    worker.until(lambda: deployment.committed() == len(requests), "the verdicts")
    assert (deployment.count("rules") > 0, is_enforced()) == (True, (False, False))
    live = ticking(-HOUR)
    worker.until(lambda: send(next(live)) or "s behind this machine's clock" in worker.said, "the offset")
    worker.until(lambda: is_enforced() == (True, True), "the rules")
    worker.stop()

    worker = deployment.worker()
    worker.until(lambda: "starting at" in worker.said, "the next worker to start")
    worker.until(lambda: is_enforced() == (True, True), "its check")
    worker.stop()
