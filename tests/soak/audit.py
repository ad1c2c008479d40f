"""Checks the promises, using only the API, the witness file and the process table."""

from collections import Counter

import psutil

from onbeat.core.clock import from_iso
from onbeat.core.durations import parse_duration
from tests.soak.workload import WITNESS


def audit_deadlines(client, created, paused_at):
    """Each schedule's records cover its deadlines with no gap and no overlap, and name exactly its runs."""
    outcomes = Counter()
    for schedule in created:
        period = parse_duration(schedule["interval"] or "5s")
        expected = from_iso(schedule["nextRunAt"])
        ticks = client.schedules.history(schedule["id"], limit=None)[::-1]
        for tick in ticks:
            assert from_iso(tick["scheduledAt"]) == expected, (schedule["id"], tick)
            assert tick["outcome"] not in ("held", "errored"), tick
            assert tick["outcome"] == "triggered" or tick["reason"], tick
            expected += period * tick["count"]
            outcomes[tick["outcome"]] += tick["count"]
        assert expected > paused_at, f"{schedule['id']} stops short of its pause"
        runs = client.runs.list(tags=[f"schedule:{schedule['id']}"], limit=None)
        fired = [(tick["scheduledAt"], tick["runId"]) for tick in ticks if tick["outcome"] == "triggered"]
        assert [(run["scheduledAt"], run["id"]) for run in reversed(runs)] == fired
    return outcomes


def audit_runs(client, folder, accepted):
    runs = {run["id"]: run for run in client.runs.list(limit=None)}
    assert not set(accepted) - runs.keys(), "accepted runs were lost"
    assert all(run["finishedAt"] for run in runs.values())
    assert not [run for run in runs.values() if "internal error" in (run["error"] or "")]
    deadlines = Counter((run["scheduleId"], run["scheduledAt"]) for run in runs.values() if run["scheduleId"])
    assert max(deadlines.values()) == 1

    begun = Counter(tuple(line.split()) for line in (folder / WITNESS).read_text().splitlines())
    for (run_id, step), times in begun.items():
        assert run_id in runs, f"{run_id} executed, but is not on record"
        assert times <= (3 if step == "retried" else 1), f"step {step} of {run_id} began {times} times"
    witnessed = {run_id for run_id, _ in begun}
    assert not [run for run in runs.values() if run["status"] == "succeeded" and run["id"] not in witnessed]
    ends = Counter("interrupted" if "interrupted" in (run["error"] or "") else run["status"] for run in runs.values())
    return {"runs": dict(ends), "steps witnessed": begun.total()}


def processes_of(home):
    """Every live process that an engine of this home started, or that is one."""
    found = []
    for process in psutil.process_iter(["environ", "status", "cmdline"]):
        is_ours = (process.info["environ"] or {}).get("ONBEAT_HOME") == str(home)
        if is_ours and process.info["status"] != psutil.STATUS_ZOMBIE:
            found.append(process)
    return found
