import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.web.live_page")

ROOT = Path(__file__).parent.parent


def fail_unlisted_skip(report):
    """In CI, a test may skip only for a reason that docs/contributing.md lists."""
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if f"| {reason} |" not in (ROOT / "docs" / "contributing.md").read_text():
            report.outcome = "failed"
            report.longrepr = f"skipped for a reason that docs/contributing.md does not list: {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_unlisted_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_unlisted_skip((yield))


@pytest.fixture(scope="session", autouse=True)
def state_home(tmp_path_factory):
    """Consoles keep their tokens in the user's state folder, which tests must leave alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(folder := tmp_path_factory.mktemp("state")))
        yield folder


@pytest.fixture(scope="session")
def shared():
    """The folder of real logs and reference values, which is kept beside the checkout."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("needs the real logs and reference values in ../shared")
    return folder
