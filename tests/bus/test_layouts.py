"""Raw lines that are only nearly in the combined format wait in Kafka, and are never misread."""

import pytest

from tailsift.bus.history import score_history
from tailsift.errors import TailsiftError

START = '192.0.2.{} - - [04/Nov/2025:09:00:00 +0000] "GET / HTTP/1.1" 200 5'
BROWSER = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"
LOG_FORMAT = (
    '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_user_agent"'
    ' "$http_referer"'
)


def lines(count, first, second):
    return [f'{START.format(number % 250)} "{first}" "{second}"'.encode() for number in range(count)]


SWAPPED, ORDINARY = lines(1500, BROWSER, "https://example.com/"), lines(1, "-", BROWSER)


def test_they_wait_until_the_format_is_given(deployment):
    worker = deployment.worker()
    worker.until(lambda: worker.partitions, "its start")
    for some in (SWAPPED[:1], SWAPPED[1:]):
        deployment.send_unkeyed(some)
        worker.until(lambda: "`user_agent` is in doubt" in worker.said, "its complaint")
    with pytest.raises(TailsiftError, match="`user_agent` is in doubt"):
        score_history(deployment.settings, (None, None), None, print, print)
    worker.stop()
    assert (deployment.count("verdicts"), deployment.count("rejects")) == (0, 0)
    deployment.flags["logs.log_format"] = LOG_FORMAT
    worker = deployment.worker()
    worker.until(lambda: deployment.count("verdicts") == len(SWAPPED), "the verdicts")


def test_a_sender_cannot_hold_them_past_one_ordinary_line_in_any_partition_even_after_a_restart(deployment):
    deployment.flags["kafka.partitions"] = 2
    deployment.send_unkeyed(SWAPPED)
    worker = deployment.worker()
    worker.until(lambda: "is in doubt" in worker.said, "its complaint")
    deployment.produce("requests", ORDINARY, partition=1)
    worker.until(lambda: deployment.committed() == len(SWAPPED) + 1, "the verdicts")
    worker.stop()

    deployment.send_unkeyed(SWAPPED)
    worker = deployment.worker()
    worker.until(lambda: deployment.count("verdicts") == 2 * len(SWAPPED) + 1, "the other verdicts")
    assert "is in doubt" not in worker.said
