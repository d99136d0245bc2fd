"""A service compiles what an attack needs before there is one."""

import re
import subprocess
import sys

from tests.conftest import ROOT

PROGRAM = """
from tailsift.kernels import compiler
from tailsift.service.compiling import compile_reviews

load = compiler._load
compiler._load = lambda function, *rest, **named: print(function.__name__) or load(function, *rest, **named)
compile_reviews()
"""


def test_the_made_up_traffic_needs_every_kernel_of_the_engine():
    sources = [
        each for each in (ROOT / "streams/tailsift/engine").rglob("*.py") if each.parent.name != "saving"
    ]
    kernels = {
        name for each in sources for name in re.findall(r"^@\w*kernel\ndef (\w+)", each.read_text(), re.M)
    }
    assert len(kernels) > 10
    assert kernels - set(subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).split()) == set()
