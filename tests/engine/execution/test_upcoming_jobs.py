"""Processes are forked before a deadline, for the jobs that it will start."""

import psutil

from tests.support.processes import eventually

PID = "import os; return os.getpid()"


def test_jobs_that_are_about_to_be_due_run_in_processes_forked_beforehand(sqlite_rig):
    rig = sqlite_rig
    fork_server = psutil.Process(rig.run("steps: [code: 'import os; return os.getppid()']")["output"])
    rig.publish("stored", f"steps: [code: '{PID}']")
    soon = [rig.node("code", source=f"{PID} # {n}") for n in range(5)] + [{"kind": "graph", "target": "stored"}]
    for body in soon:
        rig.client.schedules.create(**body, cron="0 * * * *")
    rig.client.schedules.create(**rig.node("code", source="return 'much later'"), cron="0 9 * * *")
    rig.advance("59m58s")
    eventually(lambda: len(fork_server.children()) == 3)  # the first job's worker, and two spares

    rig.embedded.call(note_due(rig))
    eventually(lambda: len(fork_server.children()) == 3 + len(soon))
    ready = {worker.pid for worker in fork_server.children()}
    rig.advance("2s")
    ran_in = {run["output"] for run in rig.client.runs.list() if run["scheduleId"]}
    assert len(ran_in) == len(soon)
    assert ran_in <= ready


async def note_due(rig):
    """As the running loop does before it sleeps."""
    rig.system.loop.on_due(rig.system.loop.due_at)
