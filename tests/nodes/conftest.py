import venv
from contextlib import ExitStack, closing

import pytest

from tests.nodes.harness import Rig
from tests.support.loopback import loopback_server


@pytest.fixture
def rig(tmp_path):
    with closing(Rig(tmp_path.resolve())) as made:
        yield made


@pytest.fixture(scope="session")
def bare_python(tmp_path_factory):
    """An interpreter that has neither onbeat nor its dependencies."""
    folder = tmp_path_factory.mktemp("venv")
    venv.create(folder, symlinks=True)
    return str(folder / "bin" / "python")


@pytest.fixture
def serve(monkeypatch):
    """Starts loopback servers, which no proxy stands in front of."""
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with ExitStack() as stack:
        yield lambda *answer: stack.enter_context(loopback_server(*answer))
