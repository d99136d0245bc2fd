import pytest

from tests.cli.conftest import tailsift
from tests.edge.live import combined, past, watching

__all__ = ["tailsift"]


@pytest.fixture(scope="module")
def watch(tmp_path_factory):
    """`tailsift watch` with the inline check, three minutes into an attack."""
    folder = tmp_path_factory.mktemp("watch")
    (folder / "access.log").write_text(combined(past()))
    with watching(folder, "--set=robots.block=GPTBot") as process:
        yield process
