import shutil
import sqlite3
from contextlib import closing

import pytest
import redis

from onbeat.core.errors import Unavailable
from tests.operations.support import Held, health, output_of, start, wait_for_a_renewal
from tests.support import backends
from tests.support.processes import eventually, is_alive

PIPELINE = """
steps:
  - {id: first, run: 'rm -r "$ONBEAT_HOME/work" "$TMPDIR"'}
  - {id: second, needs: first, uses: shell, with: {run: 'mktemp; cat - "$ONBEAT_RUN_DIR/input.json"', stdin: text}}
  - {id: third, needs: second, code: "import os; return os.path.isdir(os.environ['ONBEAT_RUN_DIR'])"}
"""


def test_deleted_folders_are_made_again_and_no_live_step_looks_dead(site):
    (temporary := site.root / "temporary").mkdir()
    site.env |= {"TMPDIR": str(temporary), "ONBEAT_LEASE": "3s"}
    server, client = site.serve(), site.client()
    held = Held(client, site.folder)
    (site.folder / "flow.yaml").write_text(PIPELINE)
    client.apply(site.folder / "flow.yaml")
    run = client.runs.wait(client.runs.start(kind="graph", target="flow")["id"], 30)
    assert (run["error"], run["output"]) == (None, True)
    assert site.cli("status", ONBEAT_DB=f"sqlite:///{site.home}/onbeat.db").returncode == 0
    wait_for_a_renewal(client)
    held.finish()

    survivor = Held(client, site.folder, "survivor")
    shutil.rmtree(site.home / "work")
    for name in ("onbeat.sock", "server.lock"):
        (site.home / name).unlink()
    eventually(lambda: client.transport.is_reachable() and list(site.home.glob("work/*/processes/*/*.groups")))
    wait_for_a_renewal(client)
    server.kill()
    site.cli("status")
    assert not is_alive(survivor.starts[0]), "what a crash leaves is on record again"


def test_a_server_whose_database_file_is_gone_accepts_nothing(site):
    server, client = site.serve("--grace", "1ms"), site.client()
    held, aside = Held(client, site.folder), site.root / "aside"
    for name, how in [("onbeat.db", "deleted"), ("onbeat.db", "replaced"), ("onbeat.db-wal", "deleted")]:
        (path := site.home / name).rename(aside)
        if how == "replaced":
            shutil.copy(aside, path)
        for ask in (lambda: start(client, "true"), client.status):
            with pytest.raises(Unavailable, match=f"{name} was {how}"):
                ask()
        answer = health(server)
        assert (answer.status_code, answer.json()["error"]) == (503, "data_lost") and str(path) not in answer.text
        assert path.exists() == (how == "replaced")
        aside.replace(path)
        eventually(lambda: health(server).status_code == 200)
    held.finish()
    assert len(client.runs.list()) == 1

    shutil.rmtree(site.home)
    assert health(server).status_code == 503
    eventually(client.transport.is_reachable)
    done = site.cli("schedule", "list")
    assert done.returncode == 1 and "onbeat.db was deleted" in done.stderr
    assert "onbeat.db was deleted" in server.log()


def test_a_copy_over_the_database_file_is_noticed_and_a_checkpoint_is_not_taken_for_one(site):
    path, older = site.home / "onbeat.db", site.root / "older.db"
    backends.make_home(site.home)
    shutil.copy(path, older)
    server, client = site.serve("--grace", "1ms"), site.client()
    for mode in ("PASSIVE", "TRUNCATE"):
        assert output_of(client, "echo sound") == "sound"
        with closing(sqlite3.connect(path)) as other:
            other.execute(f"PRAGMA wal_checkpoint({mode})")
        assert health(server).status_code == 200
        path.touch()
        assert health(server).status_code == 200
    start(client, "true")
    server.kill()
    server = site.serve("--grace", "1ms")
    assert output_of(client, "echo recovered") == "recovered"

    shutil.copyfile(older, path)
    for ask in (lambda: start(client, "true"), client.status):
        with pytest.raises(Unavailable, match=r"onbeat\.db was overwritten"):
            ask()
    assert health(server).json()["error"] == "data_lost"


def test_a_server_whose_redis_has_lost_its_data_accepts_nothing(site):
    with backends.throwaway_redis() as address, redis.Redis.from_url(backends.REDIS) as store:
        site.env["ONBEAT_SCHEDULE_STORE"] = address
        server, client = site.serve(), site.client()
        schedule = {"interval": "1d", "kind": "node", "target": "shell", "config": {"run": "true"}}
        client.schedules.create(**schedule)
        prefix = address.rpartition("=")[2]
        store.delete(*store.scan_iter(f"{{{prefix}}}:*"))
        with pytest.raises(Unavailable, match="has lost its data"):
            client.schedules.create(**schedule)
        assert health(server).json()["error"] == "data_lost"
        for ask in (lambda: start(client, "true"), client.schedules.list):
            with pytest.raises(Unavailable, match="has lost its data"):
                ask()
        again = site.cli("serve", "--port", "0")
        assert again.returncode == 1 and f"HSET '{{{prefix}}}:state' edits 1" in again.stderr

        store.hset(f"{{{prefix}}}:state", "edits", 1)
        eventually(lambda: health(server).status_code == 200)
        assert output_of(client, "echo back") == "back"
        server.stop()
