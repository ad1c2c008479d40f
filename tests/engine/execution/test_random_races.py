"""Servers and workers make their passes in a random order, among cancels, ends of leases and failing commits.

For a longer search: ONBEAT_TEST_SEEDS=50 pytest tests/engine/execution/test_random_races.py
"""

import os
import random
from collections import Counter
from contextlib import suppress

import pytest

from onbeat.core.errors import Conflict, Unavailable
from onbeat.storage.tables import live_steps, reports
from tests.engine.support import lines
from tests.support.commits import LOST, UNCONFIRMED
from tests.support.machines import finish_steps

TESTIFY = "run: echo $ONBEAT_RUN_ID/$ONBEAT_STEP_ID/$ONBEAT_ITEM | tee -a ran"
BODIES = [
    f"steps: [{TESTIFY}]",
    f"steps: [{TESTIFY}, sleep: 1s, {{if: always(), {TESTIFY}}}]",
    f"steps: [{{for_each: [a, b, c], max_parallel: 2, {TESTIFY}}}]",
    f"steps: [{{id: retried, retries: {{max: 2, delay: 1s}}, {TESTIFY}; exit 1}}]",
    f"{{concurrency: {{group: one}}, steps: [workflow: kid, {TESTIFY}]}}",
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("ONBEAT_TEST_SEEDS", "1"))))
def test_no_step_begins_twice_and_every_run_ends(machines, commits, request, seed):
    chance, server, accepted = random.Random(request.node.callspec.id), machines.server, []
    servers = [server, machines.add(ticking=True, slots=1)]
    workers = [machines.add(slots=2), machines.add(slots=3)]
    server.publish("kid", BODIES[0])

    def submit():
        accepted.append(chance.choice(servers).start(chance.choice(BODIES)))

    def cancel():
        with suppress(Conflict):
            chance.choice(servers).client.runs.cancel(chance.choice(accepted[-4:]))

    def make_a_pass():
        finish_steps(rig := chance.choice(servers + workers * 2))
        rig.step()

    actions = {submit: 8, cancel: 3, make_a_pass: 40, lambda: machines.clock.advance(1000): 3}
    actions[lambda: machines.end_lease(chance.choice([*workers, servers[1]]))] = 2
    actions[lambda: [machines.fall_silent(each) for each in servers]] = 1
    submit()
    for action in chance.choices(list(actions), actions.values(), k=200):
        commits.fate = fate = chance.choices([None, LOST, UNCONFIRMED], [8, 1, 1])[0]
        try:
            action()
        except Unavailable:
            assert fate
    commits.fate = None
    machines.until(lambda: machines.clock.advance(500) or all(run["finishedAt"] for run in server.client.runs.list()))

    runs = {run["id"]: server.client.runs.get(run["id"]) for run in server.client.runs.list(limit=None)}
    assert set(accepted) <= runs.keys()
    for begun, times in Counter(lines(server, "ran")).items():
        run_id, step_id, _ = begun.split("/")
        logged = server.log(run_id).split().count(begun)
        assert logged <= times <= (3 if step_id == "retried" else 1), begun
        assert runs[run_id]["startedAt"] and (logged or runs[run_id]["status"] != "succeeded"), begun
    assert not [run for run in runs.values() if "internal error" in (run["error"] or "")]
    assert "succeeded" in {run["status"] for run in runs.values()}
    machines.until(lambda: not machines.rows(reports))
    assert machines.rows(live_steps) == []
