"""Reloads, while schedules tick, runs are submitted, and a step of every earlier server is still running."""

import re
import time
from contextlib import closing

from tests.operations.support import Held
from tests.soak.audit import audit_deadlines, audit_runs, processes_of
from tests.soak.workload import SHELL_TESTIFIES, bodies, failing_target, schedule_requests
from tests.support.processes import Site, eventually

_OLD_SERVERS = 3


def survive_reloads(root, reloads, seed, database=None):
    site, accepted, long_steps = Site(root), [], []
    site.env |= {"ONBEAT_DB": database} if database else {}
    with failing_target(site.folder) as target, closing(site):
        server, client = site.serve("--grace", "1ms"), site.client()
        manual = {"kind": "pipeline", "body": bodies(target)[0], "folder": str(site.folder)}
        created = client.schedules.create_many(schedule_requests(site.folder, target, seed))
        for number in range(reloads):
            long_steps.append(Held(client, site.folder, f"long-{number}", SHELL_TESTIFIES))
            client.reload()
            accepted += [client.runs.start(**manual)["id"] for _ in range(5)]
            if len(long_steps) > _OLD_SERVERS:
                long_steps.pop(0).finish()
        for step in long_steps:
            step.finish()

        paused_at = time.time_ns() // 1_000_000
        client.schedules.pause(tag="soak")
        eventually(lambda: (found := client.status())["queued"] + found["running"] == 0, 120)
        eventually(lambda: len(client.status()["instances"]) == 1)
        counts = {"reloads": reloads, "deadlines": dict(audit_deadlines(client, created, paused_at))}
        ticks = [tick for each in created for tick in client.schedules.history(each["id"], limit=None)]
        assert not [tick for tick in ticks if re.search("downtime|overload", tick["reason"] or "")]
        assert "skipped:misfire" not in counts["deadlines"]
        assert not [run for run in client.runs.list(limit=None) if "interrupted" in (run["error"] or "")]
        counts |= audit_runs(client, site.folder, accepted)
        server.stop()
        eventually(lambda: not processes_of(site.home), 10)
        assert "Traceback" not in server.log()
    return counts
