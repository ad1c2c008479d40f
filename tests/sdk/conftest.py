import pytest

from onbeat.testing import onbeat_engine  # noqa: F401
from tests.sdk import shop_jobs


@pytest.fixture
def shop(onbeat_engine):  # noqa: F811
    onbeat_engine.client.apply(shop_jobs.__file__)
    return onbeat_engine
