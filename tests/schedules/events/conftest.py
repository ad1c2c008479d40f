import os
from contextlib import ExitStack

import httpx
import pytest


@pytest.fixture
def sender():
    """Makes an HTTP client for a rig, until that restarts."""

    def make(rig):
        transport = httpx.HTTPTransport(uds=os.path.realpath(rig.client.transport.address), verify=False)
        return stack.enter_context(httpx.Client(transport=transport, base_url="http://onbeat", trust_env=False))

    with ExitStack() as stack:
        yield make
