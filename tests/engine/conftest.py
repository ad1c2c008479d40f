import pytest


@pytest.fixture
def neighbour(make_rig, tmp_path):
    """Makes a second engine, as if on another machine: it shares the database and the clock, but not the home."""

    def make(rig, **settings):
        return make_rig(clock=rig.clock, home=tmp_path / "other", database=rig.config.database_address, **settings)

    return make
