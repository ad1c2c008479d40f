"""How a worker's slots are shared between jobs."""

import pytest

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
