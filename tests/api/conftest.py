from contextlib import ExitStack, closing

import pytest

from tests.api.served import Served


@pytest.fixture
def serve(make_rig):
    """Depends on `make_rig`, so that a port closes before its rig does."""
    with ExitStack() as stack:
        yield lambda rig: stack.enter_context(closing(Served(rig)))


@pytest.fixture
def api(serve, sqlite_rig):
    return serve(sqlite_rig)


@pytest.fixture
def any_api(serve, rig):
    """On every database."""
    return serve(rig)
