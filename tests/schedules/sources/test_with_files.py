"""`apply --with-files`."""

import hashlib
import random
import shutil

import pytest

from onbeat.core.errors import Invalid, TooLarge
from onbeat.storage.tables import archives
from tests.support.checkouts import checkout

BINARY = random.Random(1).randbytes(600_000)
FILES = {
    "jobs/daily/sync.yaml": "schedules: [{every: 1h}]\nsteps: [{run: ./helper.sh}, {code: import lib; print(lib.N)}]",
    "jobs/daily/helper.sh": "#!/bin/sh\nsha256sum <../data.bin; ls ..; echo spoilt >../data.bin",
    "jobs/daily/lib.py": "N = 1",
    "jobs/data.bin": BINARY,
    "jobs/onbeat.yaml": "handlers: {page: {on: run.failed, run: cat daily/lib.py}}",
    "elsewhere.txt": "not in the applied folder",
}
SEEN = f"{hashlib.sha256(BINARY).hexdigest()}  -\ndaily\ndata.bin\nonbeat.yaml\n"


def actions(applied):
    return {change["action"] for change in applied["changes"]}


def test_each_run_gets_its_own_copy_of_its_version_s_files_on_any_worker(rig, neighbour, tmp_path):
    rig.restart(work="none")
    worker, client, repository = neighbour(rig, ticking=False), rig.client, checkout(tmp_path / "ci", FILES)
    (repository / "jobs/untracked.env").write_text("TOKEN=1")
    client.apply(repository / "jobs", with_files=True)
    client.apply(checkout(repository, {"jobs/daily/lib.py": "N = 22"}) / "jobs", with_files=True)
    shutil.rmtree(repository)
    runs = [client.runs.start(kind="graph", target=target) for target in ("sync@1", "sync@1", "sync")]
    runs.append(client.handlers.test("page"))
    worker.until(lambda: rig.pump() or all(client.runs.get(run["id"])["finishedAt"] for run in runs))
    assert [rig.log(run["id"]) for run in runs] == [f"{SEEN}1\n", f"{SEEN}1\n", f"{SEEN}22\n", "N = 22"]


def test_an_edit_keeps_the_files_of_the_version_that_it_is_based_on(sqlite_rig, tmp_path):
    rig, client = sqlite_rig, sqlite_rig.client
    client.apply(checkout(tmp_path / "ci", FILES) / "jobs", with_files=True)
    shutil.rmtree(tmp_path / "ci")
    text = "schedules: [{every: 1h}]\nsteps: [{run: cat lib.py}]"
    kept = client.workflows.set("sync", body=text, basedOn=1, publish=True)
    run = client.runs.start(kind="graph", target="sync")
    rig.settle()
    assert (kept["hasFiles"], kept["notes"], rig.log(run["id"])) == (True, [], "N = 1")
    assert (
        "`onbeat apply sync.yaml`" in client.workflows.set("sync", body=text.replace("1h", "2h"), basedOn=2)["notes"][0]
    )
    assert not client.workflows.set("sync", body=text)["hasFiles"]


def test_where_the_checkout_lies_makes_no_difference(sqlite_rig, tmp_path):
    client = sqlite_rig.client
    first = checkout(tmp_path / "a", FILES)
    second = checkout(tmp_path / "b", FILES, "https://user:token@git.example/team/jobs")
    client.apply(first / "jobs")
    assert actions(client.apply(first / "jobs", with_files=True)) == {"updated"}
    assert actions(client.apply(second / "jobs", with_files=True)) == {"unchanged"}
    assert client.schedules.get("sync")["source"] == "/git/team/jobs/jobs/daily/sync.yaml"

    other = checkout(tmp_path / "c", {"jobs/own.yaml": "steps: [{run: 'true'}]"}, "git@git.example:team/other.git")
    assert actions(client.apply(other / "jobs", with_files=True, prune=True)) == {"added"}
    shutil.rmtree(second / "jobs")
    assert actions(client.apply(second / "jobs", with_files=True, prune=True)) == {"removed"}
    assert [workflow["name"] for workflow in client.workflows.list()] == ["own"]

    def stored():
        return {
            row.id for row in sqlite_rig.embedded.call(sqlite_rig.system.read(lambda tx: tx.rows(archives.select())))
        }

    assert len(stored()) == 2
    sqlite_rig.clock.advance(2 * 86_400_000)
    sqlite_rig.restart(retention_ms=1_000)
    sqlite_rig.clock.advance(5_000)
    sqlite_rig.prune()
    assert len(stored()) == 1
    run = sqlite_rig.client.runs.start(kind="graph", target="own")
    sqlite_rig.settle()
    assert sqlite_rig.client.runs.get(run["id"])["status"] == "succeeded"


def test_only_regular_files_within_the_limit_are_sent(sqlite_rig, tmp_path):
    client, repository = sqlite_rig.client, checkout(tmp_path / "a", {"a.yaml": "steps: [{run: ls}]", "link": ""})
    (repository / "link").unlink()
    (repository / "link").symlink_to("a.yaml")
    assert client.apply(repository, with_files=True, dry_run=True)["files"] == [f"{repository}/a.yaml"]
    with pytest.raises(Invalid, match=f"^{repository}/bad.yaml:1: "):
        client.apply(checkout(repository, {"bad.yaml": "steps: 1"}), with_files=True)
    with pytest.raises(TooLarge, match=r"16 MiB; the largest .* is big"):
        client.apply(checkout(repository, {"big": bytes(16 << 20)}), with_files=True)
    shutil.rmtree(repository / ".git")
    with pytest.raises(Invalid, match="what git tracks"):
        client.apply(repository, with_files=True)
    folder = {"path": "/app", "files": [{"path": "../up", "executable": False, "base64": ""}]}
    with pytest.raises(Invalid, match="not a path inside"):
        client.transport.call("POST", "/apply", {"roots": [], "files": [], "folders": [folder]})
    assert client.workflows.list() == []


def test_a_retry_needs_the_first_worker_only_if_a_step_wrote_in_the_copy(make_rig, neighbour, tmp_path):
    first, failed = make_rig(), {}
    firsts = {"reads": "code: import lib", "writes": "run: echo >>lib.py"}
    files = {f"{name}.yaml": f"steps: [{{{step}}}, {{run: ./check.sh}}]" for name, step in firsts.items()}
    files |= {"lib.py": "", "check.sh": "#!/bin/sh\nexit 1"}
    first.client.apply(checkout(tmp_path / "a", files), with_files=True)
    for name in firsts:
        failed[name] = first.client.runs.start(kind="graph", target=name)["id"]
    first.settle()
    first.client.apply(checkout(tmp_path / "a", {"check.sh": "#!/bin/sh\nexit 0"}), with_files=True)
    first.restart(work="none")
    other, runs = neighbour(first, ticking=False), first.client.runs
    retries = [runs.retry(run, latest=True)["id"] for run in failed.values()]
    other.until(lambda: first.pump() or all(runs.get(run)["finishedAt"] for run in retries))
    reads, writes = map(runs.get, retries)
    assert reads["status"] == "succeeded"
    assert "this worker does not have them" in writes["error"]


PACKAGE = {
    "src/shop/__init__.py": "",
    "src/shop/prices.py": "RATE = 2",
    "src/shop/jobs/__init__.py": "",
    "src/shop/jobs/billing.py": """\
from onbeat import App
from shop.prices import RATE

app = App()


@app.signal(every="1h")
def bill(n: int = 1) -> int:
    return n * RATE


app.broadcast("billing", {bill: []})
""",
}


def test_signals_run_from_the_sent_files_on_any_worker(make_rig, neighbour, tmp_path):
    rig = make_rig(work="none")
    worker = neighbour(rig, ticking=False)

    def apply(place, changed):
        repository = checkout(tmp_path / place, PACKAGE | changed)
        applied = rig.client.apply(repository / "src/shop/jobs", with_files=True)
        shutil.rmtree(repository)
        return actions(applied)

    def outputs(*bodies):
        ids = [rig.client.runs.start(kind=kind, target=target, input={"n": 10})["id"] for kind, target in bodies]
        worker.until(lambda: rig.pump() or all(rig.client.runs.get(each)["finishedAt"] for each in ids))
        return [run["error"] or run["output"] for run in map(rig.client.runs.get, ids)]

    assert (apply("a", {}), apply("b", {})) == ({"added"}, {"unchanged"})
    assert outputs(("signal", "bill"), ("graph", "billing")) == [20, 20]
    assert "updated" in apply("c", {"src/shop/prices.py": "RATE = 3"})
    assert outputs(("signal", "bill")) == [30]

    rig.clock.advance(2 * 86_400_000)
    rig.prune()
    rig.client.export_to(file := tmp_path / "export.yaml")
    new = make_rig(home=tmp_path / "new")
    new.client.import_from(file)
    run = new.client.schedules.run("bill")
    new.settle()
    assert new.client.runs.get(run["id"])["output"] == 3

    untracked = checkout(tmp_path / "d", PACKAGE) / "src/shop/new.py"
    untracked.write_text(PACKAGE["src/shop/jobs/billing.py"])
    with pytest.raises(Invalid, match="git add"):
        new.client.apply(untracked, with_files=True)


WRITER = """\
import os
from pathlib import Path

from onbeat import App

app = App()


@app.signal()
def look(write: str = "") -> list:
    beside = Path(__file__).with_name("data.txt")
    found = [os.getpid(), beside.read_text(), Path("data.txt").read_text(), os.path.exists("new.txt")]
    if write:
        {"beside": beside, "new": Path("new.txt")}[write].write_text("spoilt")
    return found
"""


def test_no_run_of_a_sent_signal_sees_what_another_wrote_among_its_files(sqlite_rig, tmp_path):
    rig, outputs = sqlite_rig, []
    rig.client.apply(checkout(tmp_path / "a", {"app.py": WRITER, "data.txt": "sent"}), with_files=True)
    for write in ("", "beside", "new", ""):
        run_id = rig.client.runs.start(kind="signal", target="look", input={"write": write})["id"]
        rig.settle()
        outputs.append(rig.client.runs.get(run_id)["output"])
    assert [found[1:] for found in outputs] == [["sent", "sent", False]] * 4
    assert outputs[0][0] == outputs[1][0]  # a process stays warm while nothing is written
