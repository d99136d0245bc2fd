"""The start-up check. bench/flood.py measures what a worker really takes."""

import subprocess
import sys

import pytest

from tailsift.bus.memory_limit import check_memory
from tailsift.errors import TailsiftError
from tailsift.settings import Settings, load_settings


def test_the_default_state_fits_the_default_limit():
    check_memory(Settings(), partitions=16)


@pytest.mark.parametrize(
    "flags", [{"state.shards": 64}, {"kafka.split_sites": "a"}, {"worker.memory_mib": 300}]
)
def test_state_that_would_not_fit_is_refused(flags):
    with pytest.raises(TailsiftError, match=r"may need \d+ MiB, and worker.memory_mib is"):
        check_memory(load_settings(None, flags, {}), partitions=16)


def test_a_process_starts_again_once_and_keeps_its_id():
    program = "import os, tailsift.allocators as h; print(os.getpid(), flush=True); h.start_again()"
    first, second = subprocess.check_output([sys.executable, "-c", program], timeout=30).split()
    assert first == second
