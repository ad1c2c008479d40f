import pytest

from onbeat.core.errors import Invalid
from onbeat.schedules.stores.opening import open_store
from onbeat.server.config import Config


@pytest.mark.parametrize(("typed", "complaint"), [("1s", "ONBEAT_LEASE must be at least 2s"), ("20", "ONBEAT_LEASE: ")])
def test_a_bad_lease_names_its_variable(monkeypatch, typed, complaint):
    monkeypatch.setenv("ONBEAT_LEASE", typed)
    with pytest.raises(Invalid, match=complaint):
        Config.from_environment()


def test_celery_needs_a_broker():
    with pytest.raises(Invalid, match="needs ONBEAT_BROKER"):
        Config.from_environment(executor="celery")


def test_an_installed_package_may_add_a_schedule_store(tmp_path, monkeypatch):
    package = tmp_path / "shelf_store-1.0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: shelf-store\n")
    (package / "entry_points.txt").write_text("[onbeat.schedule_stores]\nshelf = shelf_store:open_shelf\n")
    (tmp_path / "shelf_store.py").write_text("def open_shelf(url):\n    return 'opened ' + url\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert open_store("shelf://top/left?size=2") == "opened shelf://top/left?size=2"
