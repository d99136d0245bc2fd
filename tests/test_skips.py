"""CI fails on a skip whose reason docs/contributing.md does not list."""

import os
import subprocess
import sys

from tests.conftest import ROOT

TESTS = """
import pytest
def test_listed(): pytest.skip("needs a git checkout")
def test_unlisted(): pytest.skip("needs a")
"""


def test_only_a_listed_skip_passes_in_ci(tmp_path):
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_module.py").write_text("import pytest; pytest.importorskip('an_absent_module')")
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "--continue-on-collection-errors"]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    for ci, summary in {"true": " 1 failed, 1 skipped, 1 error ", "": " 3 skipped "}.items():
        run = subprocess.run(
            command, cwd=tmp_path, env=environment | {"CI": ci}, capture_output=True, text=True
        )
        assert summary in run.stdout
