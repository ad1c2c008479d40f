"""Artifacts between machines, in a shared folder and in S3, and what becomes of them when something breaks."""

import errno
import os
import threading

import pytest

from onbeat.core.clock import SystemClock, to_iso
from onbeat.core.errors import Conflict, Invalid, Unavailable
from onbeat.engine.runs import artifact_store
from onbeat.server.config import Config
from onbeat.storage import file_stores
from onbeat.storage.file_stores import Folder
from tests.engine.support import ended
from tests.support.loopback import loopback_server
from tests.support.processes import eventually
from tests.support.rig import FakeClock
from tests.support.s3 import free_port, s3_environment, s3_server

ACROSS = """
steps:
  - {id: make, requires: here, run: seq 1000 > $ONBEAT_RUN_DIR/numbers, artifacts: "${{ run.dir }}/numbers"}
  - {requires: there, run: [tail, -n1, "${{ steps.make.artifacts.numbers }}"]}
"""
ALONE = "steps: [{run: seq 1000 > numbers, artifacts: numbers}]"
NUMBERS = "".join(f"{n}\n" for n in range(1, 1001)).encode()


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    monkeypatch.setattr(artifact_store, "PART_BYTES", 1000)
    monkeypatch.setattr(file_stores, "RETRY_SECONDS", 0.01)


def use(monkeypatch, variables):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path, monkeypatch):
    if request.param == "folder":
        (tmp_path / "share").mkdir()
        yield str(tmp_path / "share")
        return
    with s3_server("files") as variables:
        use(monkeypatch, variables)
        yield "s3://files/some/prefix"


def run_across(machines, server, **settings):
    for capability in ("here", "there"):
        machines.add(provides=(capability,), **settings)
    return machines.ended(server.start(ACROSS))


def test_an_artifact_goes_from_one_worker_to_another_and_is_pruned_by_its_own_installation(
    sqlite_machines, store, make_rig, tmp_path
):
    machines = sqlite_machines
    server = machines.add(ticking=True, work="none", artifacts=store)
    run = run_across(machines, server, artifacts=store)
    assert run["output"]["stdout"] == "1000", run["error"]
    assert b"".join(server.client.runs.read_artifact(run["id"], "numbers")) == NUMBERS
    with pytest.raises(Conflict, match="ONBEAT_ARTIFACTS"):
        machines.server.client.runs.download(run["id"], "numbers", tmp_path)

    other = make_rig(home=tmp_path / "other", artifacts=store)
    other.run(ALONE)
    files = file_stores.open_file_store(store)

    def runs_with_files():
        return [run_id for installation in files.folders_in("") for run_id in files.folders_in(installation)]

    assert len(runs_with_files()) == 2
    other.advance("31d")
    other.prune()
    assert runs_with_files() == [run["id"]]


def test_without_a_shared_store_the_error_names_the_setting_and_the_worker_prunes_its_home(sqlite_machines, tmp_path):
    machines, server = sqlite_machines, sqlite_machines.server
    run = run_across(machines, server)
    assert "out of reach" in run["error"] and "ONBEAT_ARTIFACTS" in run["error"]
    with pytest.raises(Conflict, match=r"home-1.*ONBEAT_ARTIFACTS"):
        server.client.runs.download(run["id"], "numbers", tmp_path)

    worker = machines.rigs[1]
    for parts in (4, 0):
        machines.clock.advance(20 * 86_400_000)
        server.prune()
        worker.embedded.call(worker.system.worker_setup.tidy())
        assert len(list(worker.config.home.rglob("*.part"))) == parts


def test_a_store_that_is_away_fails_the_step_and_stops_no_pruning(make_rig, tmp_path, monkeypatch, caplog):
    use(monkeypatch, s3_environment(free_port()))
    rig = make_rig(artifacts=str(tmp_path / "not-mounted"))
    for address in (rig.config.artifacts, "s3://files"):
        rig.restart(artifacts=address)
        run = rig.run(ALONE)
        assert "cannot write to ONBEAT_ARTIFACTS" in run["error"]
        assert rig.client.runs.artifacts(run["id"]) == []
    assert not (tmp_path / "not-mounted").exists()
    rig.advance("31d")
    rig.prune()
    assert rig.client.runs.list() == []
    assert "are not pruned for now" in caplog.text


def test_a_short_outage_of_the_store_is_waited_out(make_rig, monkeypatch):
    monkeypatch.setattr(file_stores, "RETRY_SECONDS", 30)
    refusals = [(503, {}, b"")] * 11  # one more than obstore repeats by default
    with loopback_server(lambda _: refusals.pop() if refusals else (200, {"ETag": '"1"'}, b"")) as server:
        use(monkeypatch, s3_environment(server.server_port))
        run = make_rig(artifacts="s3://files").run(ALONE)
    assert run["error"] is None
    assert b"".join(request.body for request in server.requests[11:]) == NUMBERS


def test_a_download_that_breaks_off_leaves_no_file(sqlite_rig, tmp_path):
    run_id = sqlite_rig.run(ALONE)["id"]
    next(sqlite_rig.config.home.rglob("2.part")).unlink()
    with pytest.raises(Unavailable, match="broke off"):
        sqlite_rig.client.runs.download(run_id, "numbers", f"{tmp_path}/got/")
    assert os.listdir(tmp_path / "got") == []


def test_a_disk_that_fills_up_fails_the_step_and_gets_its_room_back(sqlite_rig, monkeypatch):
    put = Folder.put

    def fill(folder, key, data):
        put(folder, key, data[:10] if key.endswith("2.part") else data)
        if key.endswith("2.part"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Folder, "put", fill)
    run = sqlite_rig.run(ALONE)
    assert os.strerror(errno.ENOSPC) in run["error"]
    assert run["steps"][0]["output"]["exit_code"] == 0
    assert sqlite_rig.client.runs.artifacts(run["id"]) == list(sqlite_rig.config.home.rglob("*.part")) == []


def test_a_cancel_ends_an_upload(sqlite_rig, monkeypatch):
    rig, put, is_slow, may_go_on = sqlite_rig, Folder.put, threading.Event(), threading.Event()
    monkeypatch.setattr(Folder, "put", lambda *given: (put(*given), is_slow.set(), may_go_on.wait(40)))
    run_id = rig.start(ALONE)
    rig.until(is_slow.is_set)
    rig.client.runs.cancel(run_id)
    assert ended(rig, run_id)["status"] == "cancelled"
    may_go_on.set()
    eventually(lambda: not list(rig.config.home.glob("artifacts/*/*/*/*")))
    assert rig.client.runs.artifacts(run_id) == []


def test_what_a_kill_in_the_middle_of_an_upload_leaves_is_no_artifact_and_is_pruned(site, make_rig, tmp_path):
    (share := tmp_path / "share").mkdir()
    server, client = site.serve(ONBEAT_ARTIFACTS=str(share)), site.client()
    body = "steps: [{run: truncate -s 10G big, artifacts: big}]"
    run_id = client.runs.start(kind="pipeline", body=body, folder=str(site.folder))["id"]
    eventually(lambda: list(share.rglob("1.part")))
    server.kill()

    rig = make_rig(home=site.home, artifacts=str(share), clock=FakeClock(to_iso(SystemClock().now())))
    assert "interrupted" in ended(rig, run_id)["error"]
    assert rig.client.runs.artifacts(run_id) == []
    assert list(share.rglob("*.part"))
    rig.advance("31d")
    rig.prune()
    assert not list(share.glob("*/*"))


@pytest.mark.parametrize("address", ["relative/folder", "gs://bucket", "s3://", "s3://key:secret@bucket"])
def test_a_wrong_address_is_refused_at_the_start(tmp_path, address):
    with pytest.raises(Invalid, match="ONBEAT_ARTIFACTS must be"):
        Config(tmp_path, artifacts=address)


def test_a_download_is_written_whole_or_not_at_all(sqlite_rig, monkeypatch):
    monkeypatch.setattr(artifact_store, "PART_BYTES", 1 << 20)
    large = bytes(range(256)) * 10_000
    answers = {
        "/large": (200, {}, large),
        "/moved": (302, {"Location": "/large"}, b""),
        "/missing": (404, {}, b"no such file"),
        "/short": (200, {"Content-Length": 100}, b"half"),
        "/endless": (200, {"Content-Length": 11 << 30}, b""),
    }

    def fetch(path, name="file"):
        step = '{http: {url: "${{ input.url }}", save_to: "in/${{ input.name }}"}, artifacts: in/file}'
        return sqlite_rig.run(f"steps: [{step}]", input={"url": server.url + path, "name": name})

    with loopback_server(lambda request: answers[request.path]) as server:
        run, path = fetch("/moved"), sqlite_rig.folder / "in/file"
        assert {**run["output"], "headers": None} == {
            "status": 200,
            "headers": None,
            "path": str(path),
            "size": len(large),
        }
        assert sqlite_rig.client.runs.artifacts(run["id"])[0]["size"] == len(large)
        assert "404 Not Found: no such file" in fetch("/missing")["error"]
        assert "ClientPayloadError" in fetch("/short")["error"]
        assert "limit of 10 GiB" in fetch("/endless")["error"]
        assert "leads out of 'in'" in fetch("/large", "../file")["error"]
        assert "must name a file" in fetch("/large", "")["error"]
        alone = sqlite_rig.client.runs.start(**sqlite_rig.node("http", url=f"{server.url}/large", save_to="alone"))
        assert ended(sqlite_rig, alone["id"])["output"]["path"] == str(sqlite_rig.folder / "alone")
    assert (os.listdir(path.parent), path.read_bytes()) == (["file"], large)
