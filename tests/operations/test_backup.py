import stat

import pytest

from onbeat.core.clock import from_iso
from onbeat.core.errors import Conflict, Invalid
from onbeat.server.backup import restore
from onbeat.server.config import Config
from tests.support.processes import Site, eventually

REVEAL = """
steps:
  - run: echo "$TOKEN" | rev
    env:
      TOKEN: ${{ secrets.TOKEN }}
"""


def test_a_backup_taken_while_ticks_fire_restores_whole_and_in_maintenance(site, tmp_path):
    site.serve()
    client = site.client()
    client.secrets.set("TOKEN", "open-sesame")
    ticking = client.schedules.create_many(
        [{"kind": "node", "target": "code", "config": {"source": "return 1"}, "interval": "100ms"}] * 20
    )
    executing = client.runs.start(kind="node", target="shell", config={"run": "sleep 60"})["id"]
    eventually(lambda: len(client.runs.list(status="succeeded", limit=50)) == 50)

    assert site.cli("backup", "copy.onbeat").returncode == 0
    backup = site.folder / "copy.onbeat"
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    site.close()

    other = Site(tmp_path / "other")
    try:
        assert other.cli("restore", str(backup)).returncode == 0
        other.serve()
        restored = other.client()
        assert restored.status()["maintenance"]
        assert "interrupted" in restored.runs.get(executing)["error"]
        run = restored.runs.wait(restored.runs.start(kind="pipeline", body=REVEAL)["id"])
        assert run["output"]["stdout"] == "emases-nepo"
        for schedule in ticking:
            ticks = restored.schedules.history(schedule["id"], limit=None)
            runs = restored.runs.list(tags=[f"schedule:{schedule['id']}"], limit=None)
            assert [tick["runId"] for tick in ticks if tick["runId"]] == [run["id"] for run in runs] != []
            assert all(from_iso(tick["decidedAt"]) < from_iso(run["createdAt"]) for tick in ticks)
    finally:
        other.close()


@pytest.mark.parametrize("left", [None, "another key"])
def test_backup_and_restore_say_when_the_key_is_missing(sqlite_rig, tmp_path, left):
    sqlite_rig.client.secrets.set("TOKEN", "open-sesame")
    key_file, backup = sqlite_rig.config.home / "secret.key", tmp_path / "copy"
    key = key_file.read_text()
    key_file.unlink()
    if left:
        key_file.write_text(left)

    with pytest.raises(Conflict, match=r"backed up to .* key to the secrets is missing"):
        sqlite_rig.client.backup(backup)
    with pytest.raises(Conflict, match=r"restored into .* key to its secrets is missing"):
        restore(Config(home=tmp_path / "new"), backup)
    assert (tmp_path / "new" / "onbeat.db").exists()
    restore(Config(home=tmp_path / "with-key", secret_key=key), backup)


def test_nothing_is_overwritten(sqlite_rig, tmp_path):
    backup = tmp_path / "copy"
    sqlite_rig.client.backup(backup)

    with pytest.raises(Conflict, match="already exists"):
        sqlite_rig.client.backup(backup)
    with pytest.raises(Conflict, match="is not empty"):
        restore(sqlite_rig.config, backup)


def test_a_damaged_backup_is_refused_and_leaves_the_home_empty(sqlite_rig, tmp_path):
    backup, config = tmp_path / "copy", Config(home=tmp_path / "new")
    sqlite_rig.client.backup(backup)
    whole = backup.read_bytes()

    for damaged in (whole[: len(whole) // 2], b"not a database", b""):
        backup.write_bytes(damaged)
        with pytest.raises(Invalid, match="not a whole onbeat backup"):
            restore(config, backup)
    backup.write_bytes(whole)
    restore(config, backup)

    assert (config.home / "onbeat.db").exists()


def test_another_database_is_left_to_its_own_tools(make_rig, tmp_path):
    with pytest.raises(Conflict, match="its own tools"):
        make_rig(database="memory://").client.backup(tmp_path / "copy")
