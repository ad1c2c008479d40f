import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path

import httpx
import psutil
import pytest

import onbeat
from onbeat.core.clock import from_iso
from onbeat.core.errors import Conflict
from tests.operations.support import Held, health, output_of, start
from tests.support.processes import eventually, is_alive


@pytest.fixture
def installed(site):
    """A copy of onbeat that the site's processes run, and that a test may change."""
    copy = site.root / "installed" / "onbeat"
    shutil.copytree(Path(onbeat.__file__).parent, copy)
    site.env["PYTHONPATH"] = str(copy.parent)
    return copy


@contextmanager
def changed(path, addition):
    before = path.read_text() if path.exists() else None
    path.write_text((before or "") + addition)
    yield
    path.unlink() if before is None else path.write_text(before)


@contextmanager
def constant_requests(site, server):
    """Over both sockets, on kept connections and on new ones. Any refusal fails the test."""
    done = threading.Event()

    def repeat(ask):
        answers = []
        while not done.wait(0.02):
            answers.append(ask())
        return answers

    def on_a_new_connection():
        with site.client() as client:
            return client.status()["ticking"]

    with site.client() as kept, httpx.Client(trust_env=False, verify=False) as http, ThreadPoolExecutor(4) as pool:
        asks = (
            lambda: kept.runs.wait(start(kept, "true"), 30)["status"] == "succeeded",
            on_a_new_connection,
            lambda: http.get(f"{server.url}/healthz").status_code == 200,
            lambda: health(server).status_code == 200,
        )
        asking = [pool.submit(repeat, ask) for ask in asks]
        try:
            yield
        finally:
            done.set()
        assert [set(each.result()) for each in asking] == [{True}] * 4


def roles(client):
    return {each["pid"]: (each["ticking"], each["busy"]) for each in client.status()["instances"]}


def has_become_supervisor(server):
    return "-IS" in psutil.Process(server.popen.pid).cmdline()


def often(client):
    client.schedules.create(
        name="often", interval="1s", overlapPolicy="allow", kind="node", target="shell", config={"run": "true"}
    )


def assert_none_missed(client):
    ticks = client.schedules.history("often")
    assert {tick["outcome"] for tick in ticks} == {"triggered"}
    deadlines = sorted(from_iso(tick["scheduledAt"]) for tick in ticks)
    assert {later - earlier for earlier, later in pairwise(deadlines)} == {1000}


def test_reloads_bring_new_code_and_paths_and_disturb_nothing(site, installed):
    flow = site.folder / "flow.yaml"
    flow.write_text("steps: [{code: return 1}]")
    server, client = site.serve("flow.yaml", "--grace", "1ms"), site.client()
    first = Held(client, site.folder, "first")
    client.runs.wait(client.runs.start(kind="node", target="http", config={"url": f"{server.url}/healthz"})["id"], 30)
    often(client)
    with ThreadPoolExecutor(1) as pool, ExitStack() as stack:
        stack.callback(first.let_go)  # or a failure would wait for its follower for ever
        followed = pool.submit(lambda: list(client.runs.follow(first.id)))
        with constant_requests(site, server):
            flow.write_text("steps: [{code: return 2}]")
            with (
                changed(installed / "__init__.py", "__version__ = '99.0'\n"),
                changed(installed / "nodes/http/node.py", "open('http-is-imported', 'w')\n"),
                changed(installed / "server/console/site.py", "open('unused-is-imported', 'w')\n"),
            ):
                done = site.cli("reload")
            assert [path.name for path in site.folder.glob("*-is-imported")] == ["http-is-imported"]
            assert (done.returncode, done.stdout) == (0, ""), done.stderr
            with site.client() as fresh:
                assert fresh.status()["version"] == "99.0"
            assert client.runs.wait(client.runs.start(kind="graph", target="flow")["id"])["output"] == 2
            second = Held(client, site.folder, "second")
            server.popen.send_signal(signal.SIGHUP)
            eventually(lambda: server.log().count("has taken over") == 2)
            eventually(lambda: list(roles(client).values())[:2] == [(False, 1), (False, 1)])
            second.finish()
            first.finish()
        assert [event["text"] for name, event in followed.result() if name == "log"] == ["done\n"]
    assert_none_missed(client)

    eventually(lambda: has_become_supervisor(server) and len(roles(client)) == 1)
    assert output_of(client, "echo ${ONBEAT_INHERITED-}${ONBEAT_SUPERVISOR-}${ONBEAT_SUPERVISOR_STATE-}.") == "."
    (newest,) = roles(client)
    server.popen.terminate()
    assert server.popen.wait(30) == 0
    assert not is_alive(newest) and not (site.home / "onbeat.sock").exists()
    assert "Traceback" not in server.log()


def test_the_old_code_goes_on_when_the_new_cannot_start(site, installed):
    flow = site.folder / "flow.yaml"
    flow.write_text("steps: [{run: echo one}]")
    server, client = site.serve("flow.yaml"), site.client()
    held = Held(client, site.folder)
    migration = f"def upgrade(*_): open({str(site.folder / 'migrated')!r}, 'w')\n"
    for path, addition, cause in [
        (installed / "__init__.py", "import absent_package\n", "No module named 'absent_package'"),
        (installed / "__init__.py", "import os; os.kill(os.getpid(), 9)\n", "ended without a word"),
        (installed / "storage/migrations/versions/9999_later.py", migration, "a migration needs"),
        (installed / "engine/loop/timers.py", "def fire_timers(tx): raise KeyError('slip')\n", "KeyError.'slip'"),
    ]:
        with changed(path, addition), pytest.raises(Conflict, match=f"the old code goes on: .*{cause}"):
            client.reload()
    with changed(flow, "\nnonsense: 1"):
        done = site.cli("reload")
    assert done.returncode == 1 and "flow.yaml:2" in done.stderr
    assert not (site.folder / "migrated").exists()
    assert roles(client) == {server.popen.pid: (True, 1)} and health(server).status_code == 200
    with site.client() as fresh:
        assert output_of(fresh, "echo still") == "still"
    held.finish()
    server.popen.terminate()
    assert server.popen.wait(30) == 0


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
def test_a_reload_on_a_database_server_interrupts_no_step_and_misses_no_deadline(site, empty_database, kind):
    site.env["ONBEAT_DB"] = empty_database(kind)
    server, client = site.serve("--grace", "1ms"), site.client()
    held = Held(client, site.folder)
    often(client)
    with constant_requests(site, server):
        new_pid = client.reload()["pid"]
        decided = max(1, len(client.schedules.history("often")))
        eventually(lambda: len(client.schedules.history("often")) > decided)
        held.finish()
        eventually(lambda: list(roles(client)) == [new_pid])
    assert_none_missed(client)
    server.stop()
    assert "Traceback" not in server.log()


def test_a_worker_reloads_on_sighup_beside_a_server_without_one(site):
    worker = site.start("worker", "--grace", "1ms")
    server, client = site.serve("--no-worker"), site.client()
    held = Held(client, site.folder)
    worker.popen.send_signal(signal.SIGHUP)
    with ThreadPoolExecutor(2) as pool:  # two at once come one after the other
        assert len({reloaded["pid"] for reloaded in pool.map(lambda _: client.reload(), range(2))}) == 2
    eventually(lambda: "is finishing 1 steps" in worker.log())
    assert psutil.Process(int(output_of(client, "echo $PPID"))).ppid() == worker.popen.pid
    held.finish()
    eventually(lambda: has_become_supervisor(worker) and len(roles(client)) == 2)

    serving = list(roles(client))
    for started in (worker, server):
        started.kill()
    eventually(lambda: not any(map(is_alive, serving)))


def test_signals_reach_the_old_server_and_the_new_once_each(site):
    server, client = site.serve("--grace", "10m"), site.client()
    old = Held(client, site.folder, "old")
    new_pid = client.reload()["pid"]
    new = Held(client, site.folder, "new")
    for pid in (server.popen.pid, new_pid):  # as Ctrl-C does
        os.kill(pid, signal.SIGINT)
    eventually(lambda: server.log().count("signal again") == 2)
    old.finish()
    assert is_alive(new.starts[0])
    server.popen.terminate()
    assert server.popen.wait(30) == 0
    assert not is_alive(new.starts[0]) and not is_alive(new_pid)


def test_the_process_that_was_started_fails_when_the_new_server_dies(site):
    server, client = site.serve("--grace", "10m"), site.client()
    held = Held(client, site.folder)
    os.kill(client.reload()["pid"], signal.SIGKILL)
    eventually(lambda: "signal again" in server.log())
    held.let_go()
    assert server.popen.wait(30) == 128 + signal.SIGKILL


def test_what_cannot_be_reloaded_says_so(site, sqlite_rig):
    done = site.cli("reload")
    assert done.returncode == 1 and "no server is running" in done.stderr
    with pytest.raises(Conflict, match="only `onbeat serve`"):
        sqlite_rig.client.reload()
    site.serve(ONBEAT_DB="memory://")
    with pytest.raises(Conflict, match="in memory"):
        site.client().reload()


def test_a_leaving_server_says_so_and_another_takes_over_its_socket(site):
    site.home = site.root / ("deep" * 25)  # so that each server has the socket at another place
    site.env["ONBEAT_HOME"] = str(site.home)
    leaving, client = site.serve("--grace", "10m"), site.client()
    held = Held(client, site.folder)
    leaving.popen.terminate()
    eventually(lambda: health(leaving).status_code == 503)
    assert not client.status()["ticking"] and "shutting down" in health(leaving).text
    with pytest.raises(Conflict, match="shutting down"):
        client.reload()
    staying = site.serve()
    eventually(lambda: roles(client) == {leaving.popen.pid: (False, 1), staying.popen.pid: (True, 0)})
    held.let_go()
    assert leaving.popen.wait(30) == 0
    eventually(client.transport.is_reachable)
    held.finish()
    new_pid = client.reload()["pid"]
    eventually(lambda: has_become_supervisor(staying))
    assert list(roles(client)) == [new_pid]
