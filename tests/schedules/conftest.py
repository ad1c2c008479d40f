import pytest

from tests.support.backends import throwaway_redis


@pytest.fixture(params=["sqlite", "postgres", "mysql", "redis"])
def rig(request, make_rig):
    """On every database, and with schedules in Redis."""
    if request.param != "redis":
        yield make_rig(request.param)
        return
    with throwaway_redis() as address:
        yield make_rig(schedule_store=address)
