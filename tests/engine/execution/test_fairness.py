"""How a worker's slots are shared between jobs."""

import pytest

from onbeat.core.errors import Invalid
from tests.engine.support import lines, status

WAITS = "steps: [run: 'echo {name} >> began; until [ -e go ]; do sleep 0.05; done']"


def start(rig, name, count=1, text="steps: [run: 'echo {name} >> began']"):
    return rig.client.runs.start_many([rig.pipeline(text.format(name=name))] * count)


@pytest.fixture(params=["in the server", "separate"])
def worker_of(request, neighbour):
    """Gives the rig whose passes claim steps, and makes the other one's passes along with its own."""

    def make(rig, slots):
        if request.param == "in the server":
            rig.restart(slots=slots)
            return rig
        rig.restart(work="none")
        rig.pump()
        worker = neighbour(rig, ticking=False, slots=slots)
        step = worker.step
        worker.step = lambda: (step(), rig.pump())
        return worker

    return make


def test_jobs_take_turns_and_each_goes_oldest_first(rig, worker_of):
    worker = worker_of(rig, 1)
    backlog = start(rig, "a", 4, "steps: [run: 'echo {name} $ONBEAT_RUN_ID >> began']")
    start(rig, "b", 2)
    start(rig, "c")
    worker.settle()
    began = lines(rig, "began")
    assert [word for word in began if len(word) == 1] == list("abcabaa")
    assert [word for word in began if len(word) > 1] == [run["id"] for run in backlog]


def test_a_job_that_fills_a_worker_keeps_neither_other_jobs_nor_alerts_nor_waits_out(sqlite_rig, worker_of):
    rig = sqlite_rig
    worker = worker_of(rig, 8)
    rig.client.handlers.set("alert", on="run.cancelled", **rig.node("shell", run="echo alert >> began"))
    backlog = start(rig, "greedy", 20, WAITS)
    worker.until(lambda: len(lines(rig, "began")) == 6)
    start(rig, "second", 20, WAITS)
    worker.until(lambda: "second" in lines(rig, "began"))

    sleeper = rig.start("steps: [sleep: 0s]")
    rig.client.runs.cancel(backlog[-1]["id"])
    worker.until(lambda: worker.pump() or ("alert" in lines(rig, "began") and status(rig, sleeper) == "succeeded"))
    assert sorted(lines(rig, "began")) == ["alert", *["greedy"] * 6, "second"]
    (rig.folder / "go").touch()


def test_more_jobs_than_one_look_finds_are_all_served(rig, worker_of):
    worker = worker_of(rig, 16)
    rig.client.runs.start_many([rig.node("sleep", duration=f"{number + 1}h") for number in range(300)])
    worker.settle()
    assert rig.client.status()["backlog"] == {}


def test_priority_comes_before_age_and_a_runs_own_wins_over_its_files(sqlite_rig, worker_of):
    rig = sqlite_rig
    worker = worker_of(rig, 1)
    rig.start("priority: low\nsteps: [run: echo low >> began]")
    rig.start("priority: high\nsteps: [run: echo lowered >> began]", priority="normal")
    rig.start("priority: high\nsteps: [run: echo high >> began]")
    rig.client.schedules.create(name="s", interval="1d", priority="high", **rig.node("shell", run="echo tick >> began"))
    assert rig.client.schedules.run("s")["priority"] == "high"
    worker.settle()
    assert lines(rig, "began") == ["high", "tick", "lowered", "low"]


def test_children_and_retries_inherit_the_priority(sqlite_rig):
    rig = sqlite_rig
    rig.publish("child", "steps: [run: exit 1]")
    parent = rig.run("priority: low\nsteps: [workflow: {name: child}]")
    assert rig.client.runs.get(parent["steps"][0]["childRunId"])["priority"] == "low"
    assert rig.client.runs.retry(rig.run("steps: [run: exit 1]", priority="high")["id"])["priority"] == "high"


def test_a_schedule_entry_has_a_priority_that_an_edit_keeps(sqlite_rig):
    rig, client = sqlite_rig, sqlite_rig.client
    (file := rig.folder / "flow.yaml").write_text("schedules: [{every: 1d, priority: low}]\nsteps: [sleep: 0s]")
    client.apply(file)
    assert client.schedules.get("flow")["priority"] == client.schedules.run("flow")["priority"] == "low"
    client.schedules.create(name="s", interval="1d", priority="high", **rig.node("sleep", duration="0s"))
    assert client.schedules.update("s", interval="2d")["priority"] == "high"
    assert client.schedules.update("s", priority=None)["priority"] is None
    with pytest.raises(Invalid, match="priority must be high, normal or low"):
        rig.start("priority: 1\nsteps: [sleep: 0s]")
