"""Random graphs of approvals, skips and failures, answered, cancelled and retried at random."""

import json
import os
import random

from onbeat.core.clock import from_iso
from onbeat.workflows.graph import with_upstream
from tests.support.rig import steps_of

ROUNDS = int(os.environ.get("ONBEAT_TEST_FUZZ", 0)) or 5
ACTIONS = [
    *[{"sleep": "1s"}] * 9,
    *[{"approve": {"message": "Go", "timeout": "4s"}}] * 4,
    {"approve": "${{ input.missing }}"},
    {"sleep": "${{ input.missing }}", "retries": 1},
    {"sleep": "${{ item }}", "for_each": ["1s", "no duration", "1s"], "max_parallel": 1},
    {"skip_run": "nothing to do"},
]


def random_graph(chance):
    nodes = {}
    for number in range(7):
        needs = chance.sample(sorted(nodes)[-2:], min(number, chance.choice([0, 1, 1, 1, 1, 2, 2])))
        condition = chance.choice([{}] * 12 + [{"if": "failure()"}, {"if": "always()"}, {"if": "false"}])
        nodes[f"s{number}"] = {**chance.choice(ACTIONS), **condition, "needs": needs}
    return nodes


def see_through(rig, chance, run):
    for _ in range(60):
        if chance.random() < 0.04:
            rig.client.runs.cancel_many([run["id"]])
        rig.advance("1s")
        run = rig.client.runs.get(run["id"])
        if run["finishedAt"]:
            return run
        for step in run["steps"]:
            if step["approval"] and not run["finishedAt"] and chance.random() < 0.6:
                answer = rig.client.runs.approve if chance.random() < 0.8 else rig.client.runs.reject
                answer(run["id"], step=step["id"])
                break
    raise AssertionError(f"it never ended: {run}")


def test_no_step_passes_an_approval_and_no_success_is_repeated_unasked(sqlite_rig):
    rig = sqlite_rig
    for seed in range(ROUNDS):
        chance = random.Random(seed)
        nodes = random_graph(chance)
        needs = {name: node["needs"] for name, node in nodes.items()}
        ordinary = [name for name, node in nodes.items() if node.get("if", "false") == "false"]
        run, start = rig.client.runs.start(**rig.pipeline(json.dumps({"nodes": nodes}))), None
        for _ in range(4):
            run = see_through(rig, chance, run)
            steps = steps_of(run)
            assert "internal error" not in (run["error"] or ""), seed
            for name in (
                name for name in ordinary if not steps[name]["reused"] and steps[name]["status"] == "succeeded"
            ):
                for approval in (steps[each] for each in with_upstream(needs[name], needs) if "approve" in nodes[each]):
                    assert approval["status"] in ("succeeded", "skipped"), (seed, name)
                    assert from_iso(approval["finishedAt"]) <= from_iso(steps[name]["startedAt"]), (seed, name)
                    assert not (start and approval["reused"]), (seed, name)
            start = chance.choice([*nodes, *[None] * 7 * (run["status"] in ("failed", "cancelled"))])
            run = rig.client.runs.retry(run["id"], from_step=start)
            for name in ordinary:
                if steps[name]["status"] == "succeeded" and "sleep" in nodes[name]:
                    assert steps_of(run)[name]["reused"] == (start not in with_upstream([name], needs)), (seed, name)
        rig.client.runs.cancel_many([run["id"]])
