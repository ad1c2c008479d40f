import pytest

from onbeat.schedules.contract import StoreContract
from onbeat.schedules.stores.opening import open_store


class TestSql(StoreContract):
    @pytest.fixture(params=["sqlite", "postgres", "mysql"])
    def database_address(self, request, empty_database):
        return empty_database(request.param) or "memory://"

    @pytest.fixture
    def store(self):
        return open_store(None)
