"""Shorthand for the engine's tests."""

from tests.support.rig import steps_of


def blocked(name):
    """Shell text that writes its process id to NAME.pid, and waits until the file NAME exists."""
    return f"echo $$ > {name}.new; mv {name}.new {name}.pid; until [ -e {name} ]; do sleep 0.02; done"


def pid_of(folder, name):
    path = folder / f"{name}.pid"
    return path.exists() and int(path.read_text())


def begun(rig, name):
    """Wait for a `blocked` step to begin, and return its process id."""
    return rig.until(lambda: pid_of(rig.folder, name))


def release(rig, name):
    (rig.folder / name).touch()


def ended(rig, run_id):
    return rig.until(lambda: (run := rig.client.runs.get(run_id))["finishedAt"] and run)


def status(rig, run_id):
    return rig.client.runs.get(run_id)["status"]


def statuses(run):
    return {step["id"]: step["status"] for step in run["steps"]}


def step(rig, run_id, step_id):
    return steps_of(rig.client.runs.get(run_id))[step_id]


def start(rig, workflow, **given):
    return rig.client.runs.start(kind="graph", target=workflow, input=given)["id"]


def lines(rig, name):
    return (rig.folder / name).read_text().split()
