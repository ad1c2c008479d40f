import asyncio
import gc
import os
from contextlib import ExitStack

import pytest

from onbeat.core.clock import SystemClock
from onbeat.core.garbage import collect_rarely
from onbeat.server.config import Config
from onbeat.storage.database import Database
from tests.support import backends
from tests.support.commits import Commits
from tests.support.machines import Machines
from tests.support.processes import Site
from tests.support.rig import Rig

SQL_BACKENDS = ["sqlite", "postgres", "mysql"]
_SLOW_FOLDERS = {"fleet", "soak", "operations", "storage", "cli"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The slow tests go first, so that no process is left alone with one at the end."""
    items.sort(key=lambda item: (item.path.parent.name != "browser", item.path.parent.name not in _SLOW_FOLDERS))
    for item in items:  # A file stays in one process, and so does all that shares the browser and its servers.
        group = item.path.parent if item.path.parent.name == "browser" else item.path
        item.add_marker(pytest.mark.xdist_group(str(group)))
    # Every collection of garbage would otherwise go through all the libraries that the tests import.
    gc.freeze()
    collect_rarely()


@pytest.fixture(scope="session", autouse=True)
def _no_real_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("ONBEAT_") and "_TEST_" not in name]:
            patch.delenv(name)
        patch.setenv("ONBEAT_HOME", str(tmp_path_factory.mktemp("unused-home")))
        yield


@pytest.fixture(scope="session")
def empty_database():
    """Gives the address of an empty, migrated database of a kind; None for the SQLite in a home."""
    made = {}

    def address(kind):
        if kind == "sqlite":
            return None
        if kind not in made:
            made[kind] = stack.enter_context(backends.throwaway_database(kind))
            backends.migrate(made[kind])
        backends.empty(made[kind])
        return made[kind]

    with ExitStack() as stack:
        yield address


@pytest.fixture
def make_rig(tmp_path, empty_database):
    def make(backend="sqlite", clock=None, **settings):
        folder = tmp_path / "work"
        folder.mkdir(exist_ok=True)
        settings = {"home": tmp_path / "home", "ticking": True, "work": "any", **settings}
        if "database" not in settings:
            settings["database"] = empty_database(backend)
        if not settings["database"]:
            backends.make_home(settings["home"])
        made = Rig(Config(**settings), folder, clock)
        stack.callback(made.close)
        return made

    with ExitStack() as stack:
        yield make


@pytest.fixture(params=SQL_BACKENDS)
def rig(request, make_rig):
    """On every database."""
    return make_rig(request.param)


@pytest.fixture
def sqlite_rig(make_rig):
    """For behaviour that has nothing to do with the database."""
    return make_rig()


@pytest.fixture
def site(tmp_path):
    made = Site(tmp_path)
    yield made
    made.close()


@pytest.fixture(params=SQL_BACKENDS)
def blank(request, tmp_path):
    """The address of a database that has no tables."""
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path}/onbeat.db"
        return
    with backends.throwaway_database(request.param) as address:
        yield address


@pytest.fixture(params=SQL_BACKENDS)
def address(request, tmp_path, empty_database):
    return empty_database(request.param) or f"sqlite:///{tmp_path}/onbeat.db"


@pytest.fixture
def open_database():
    def open_one(address):
        database = Database(address, SystemClock())
        stack.callback(lambda: asyncio.run(database.close()))
        return database

    with ExitStack() as stack:
        yield open_one


@pytest.fixture
def neighbour(make_rig, tmp_path):
    """Makes a second engine, as if on another machine: it shares the database and the clock, but not the home."""

    def make(rig, **settings):
        return make_rig(clock=rig.clock, home=tmp_path / "other", database=rig.config.database_address, **settings)

    return make


@pytest.fixture(params=SQL_BACKENDS)
def machines(request, make_rig, tmp_path, empty_database):
    """On every database."""
    return Machines(make_rig, tmp_path, empty_database(request.param))


@pytest.fixture
def sqlite_machines(make_rig, tmp_path):
    return Machines(make_rig, tmp_path, None)


@pytest.fixture
def commits(monkeypatch):
    return Commits(monkeypatch)
