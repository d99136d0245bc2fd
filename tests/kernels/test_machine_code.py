"""Kernels are compiled once, and later runs load them without numba."""

import os
import subprocess
import sys

import numpy as np
import pytest

from tailsift.kernels import intrinsics
from tailsift.kernels.compiler import kernel

PROGRAM = """
import sys
import numpy as np
from tailsift.kernels.compiler import kernel
from tailsift.kernels.intrinsics import is_plain
print(kernel(is_plain)(np.frombuffer(b"plain", np.uint8), 0, 5, 0), "numba" in sys.modules)
"""


def compiles(cache):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    said = subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment, text=True).split()
    assert said[0] == "True"
    return said[1] == "True"


def test_only_a_first_run_or_a_damaged_cache_needs_numba(tmp_path):
    assert [compiles(tmp_path), compiles(tmp_path)] == [True, False]
    [stored] = tmp_path.glob("*/*")
    stored.write_bytes(stored.read_bytes()[:-100])
    assert [compiles(tmp_path), compiles(tmp_path)] == [True, False]


def test_a_cache_that_cannot_be_written_stops_nothing(tmp_path):
    (tmp_path / "a file").touch()
    assert compiles(tmp_path / "a file")


def test_a_forked_process_can_load_further_kernels():
    further = """
import os
from tailsift.kernels.hashing import combine
if not os.fork():
    os._exit(0 if kernel(combine)(np.uint64(1), np.uint64(2)) == combine(1, 2) else 1)
sys.exit(os.wait()[1] != 0)
"""
    subprocess.run([sys.executable, "-c", PROGRAM + further], check=True, capture_output=True)


def test_each_layout_of_array_gets_its_own_code():
    is_plain, text = kernel(intrinsics.is_plain), np.frombuffer(b"a\nb\nc\n", np.uint8)
    assert [is_plain(each, 0, 3, 0) for each in (text, text[::2], text[::2].copy())] == [False, True, True]


def test_an_argument_that_does_not_fit_is_an_error():
    with pytest.raises(TypeError):
        kernel(intrinsics.is_plain)(np.zeros(4, np.uint8), 0, 4)


def every_intrinsic(data, keys, at, byte, out):
    intrinsics.prefetch(keys, at)
    out[0], out[1] = intrinsics.word_at(data, at), intrinsics.odd_bytes(data, at, byte)
    out[2], out[3] = intrinsics.among_eight(keys, at, keys[0]), intrinsics.find(data, at, 40, byte)
    out[4] = intrinsics.folded_product(keys[at], keys[at + 1])
    intrinsics.copy_bytes(data, 40, data, at, 9)


def test_the_instructions_do_what_the_plain_functions_do(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    chance, compiled = np.random.default_rng(1), kernel(every_intrinsic)
    for _ in range(300):
        data, keys = (
            chance.integers(0, 140, 64, np.uint8),
            chance.choice(chance.integers(2**64, size=9, dtype="u8"), 32),
        )
        at, byte = int(chance.integers(20)), int(chance.choice(data))
        ours, plain = ((data.copy(), np.zeros(5, np.uint64)) for _ in range(2))
        compiled(ours[0], keys, at, byte, ours[1])
        every_intrinsic(plain[0], keys, at, byte, plain[1])
        assert [each.tolist() for each in ours] == [each.tolist() for each in plain]
