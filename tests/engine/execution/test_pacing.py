"""A worker holds steps back while CPU, memory or descriptors are short. The steps are real processes."""

import resource
import sys

import psutil
import pytest

from onbeat.engine.execution import pacing
from onbeat.nodes.resources import measure_spare
from tests.engine.support import ended, lines
from tests.support.processes import eventually

MB = 1 << 20
SPINS = {
    "shell": {"run": "while [ ! -e go ]; do :; done"},
    "code": {"source": "import os\nwhile not os.path.exists('go'): pass"},
}
SLEEPS = {"shell": {"run": "sleep 600"}, "code": {"source": "import time; time.sleep(600)"}}
only_on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc or prlimit")


@pytest.fixture
def rig(make_rig, monkeypatch):
    """As if on two cores."""
    monkeypatch.setattr(pacing, "measure_spare", lambda: measure_spare()._replace(cores=2))
    return make_rig()


def start(client, request, count):
    return [run["id"] for run in client.runs.start_many([request] * count)]


def running(client):
    return len(client.runs.list(status="running", limit=None))


def waiting_for(client, run_id):
    return client.runs.get(run_id)["steps"][0]["waitingFor"]


@pytest.mark.parametrize("kind", SPINS)
def test_steps_wait_for_cpu_unclaimed_but_other_jobs_and_handlers_do_not(rig, kind):
    client = rig.client
    client.handlers.set("alert", on="run.succeeded", **rig.node("shell", run="echo alert >> alerts"))
    spinning = start(client, rig.node(kind, **SPINS[kind]), 30)
    rig.until(lambda: waiting_for(client, spinning[-1]) == "spare CPU on a worker")
    (last,) = client.runs.get(spinning[-1])["steps"]
    assert (last["status"], last["attempts"], last["startedAt"]) == ("queued", 0, None)
    assert 4 <= running(client) <= 8

    assert ended(rig, rig.start("steps: [run: 'true']"))["status"] == "succeeded"
    rig.until(lambda: (rig.folder / "alerts").exists() and lines(rig, "alerts"))
    (rig.folder / "go").touch()
    assert {ended(rig, run_id)["status"] for run_id in spinning} == {"succeeded"}


def test_quick_steps_earn_nothing_for_the_busy_ones_that_follow(rig):
    run_id = rig.start(f"""
        steps:
          - {{for_each: {list(range(60))}, code: pass}}
          - {{for_each: {list(range(60))}, run: 'echo $$ >> began; {SPINS["shell"]["run"]}'}}
    """)
    rig.until(lambda: rig.client.runs.get(run_id)["steps"][1]["waitingFor"] == "spare CPU on a worker")
    assert len(rig.until(lambda: (rig.folder / "began").exists() and lines(rig, "began"))) <= 8


@pytest.mark.parametrize("kind", SLEEPS)
def test_steps_that_sleep_run_together_even_beside_a_job_that_spins(rig, kind):
    start(rig.client, rig.node("shell", **SPINS["shell"]), 4)
    start(rig.client, rig.node(kind, **SLEEPS[kind]), 40)
    rig.until(lambda: running(rig.client) == 44)


@pytest.fixture
def in_400_megabytes(rig, monkeypatch):
    """Gives a function that says how many bytes the steps have taken."""

    def used():
        processes = psutil.process_iter(["cwd", "memory_info"])
        sizes = [each.info["memory_info"] for each in processes if each.info["cwd"] == str(rig.folder)]
        return sum(size.rss for size in sizes if size)

    def spare():
        return measure_spare()._replace(total_memory=400 * MB, memory=400 * MB - used())

    monkeypatch.setattr(pacing, "measure_spare", spare)
    return used


def test_steps_that_were_seen_to_sleep_and_then_grow_wait_for_memory_the_next_time(rig, in_400_megabytes, monkeypatch):
    monkeypatch.setattr(pacing, "_CROWD_LOOK_SECONDS", 0.05)
    monkeypatch.setattr(pacing, "_CROWD_REST_FACTOR", 1)
    looks, measure = [], pacing.measure_sessions
    monkeypatch.setattr(pacing, "measure_sessions", lambda sessions: looks.append(sessions) or measure(sessions))
    source = """
import os, time
def wait_for(name):
    while not os.path.exists(name): time.sleep(0.2)
wait_for("grow"); held = b"x" * (70 << 20); wait_for("end")
"""
    request = rig.node("shell", run=[sys.executable, "-S", "-c", source])
    first = start(rig.client, request, 4)
    rig.until(lambda: running(rig.client) == 4)
    (rig.folder / "grow").touch()
    rig.until(lambda: in_400_megabytes() > 4 * 70 * MB)
    looks.clear()
    rig.until(lambda: len(looks) > 1)
    (rig.folder / "grow").rename(rig.folder / "end")
    assert {ended(rig, run_id)["status"] for run_id in first} == {"succeeded"}

    second = start(rig.client, request, 20)
    rig.until(lambda: waiting_for(rig.client, second[-1]) == "spare memory on a worker")
    looks.clear()
    rig.until(lambda: len(looks) > 3)
    assert 2 <= running(rig.client) <= 5


@pytest.mark.usefixtures("in_400_megabytes")
def test_steps_wait_for_memory_and_start_when_there_is_some(rig):
    source = "import time; held = b'x' * (50 << 20); time.sleep(600)"
    runs = start(rig.client, rig.node("shell", run=[sys.executable, "-S", "-c", source]), 20)
    rig.until(lambda: waiting_for(rig.client, runs[-1]) == "spare memory on a worker")
    count = running(rig.client)
    assert 2 <= count <= 6
    for run_id in runs[:count]:
        rig.client.runs.cancel(run_id)
    rig.until(lambda: rig.client.runs.get(runs[count])["status"] == "running")


@only_on_linux
def test_a_separate_worker_that_is_short_of_descriptors_fails_no_step(site):
    site.serve("--no-worker")
    worker = site.start("worker").wait_until_ready()
    resource.prlimit(worker.popen.pid, resource.RLIMIT_NOFILE, (140, 140))
    run = "until [ -e go ]; do sleep 0.5; done"
    with site.client() as client:
        runs = start(
            client, {"kind": "node", "target": "shell", "config": {"run": run}, "folder": str(site.folder)}, 60
        )
        eventually(lambda: waiting_for(client, runs[-1]) == "spare file descriptors on a worker")
        (site.folder / "go").touch()
        assert {client.runs.wait(run_id)["status"] for run_id in runs} == {"succeeded"}


@only_on_linux
def test_the_oom_killer_prefers_steps(rig):
    run = rig.run("""
        steps:
          - run: until [ "$(cat /proc/self/oom_score_adj)" = 1000 ]; do sleep 0.02; done
            timeout: 20s
          - code: return int(open('/proc/self/oom_score_adj').read())
    """)
    assert (run["status"], run["output"]) == ("succeeded", 1000)
