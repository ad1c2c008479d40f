import pytest

from onbeat.core.errors import Invalid

FLOW = """\
env: {KEPT: file, LEVEL: file}
steps:
  - sleep: 1m
  - id: show
    run: echo "$KEPT $LEVEL $WHO ${#TOKEN}"
    env: {LEVEL: step}
"""
ENV = {"LEVEL": "given", "WHO": "${{ input.who }}", "TOKEN": "${{ secrets.TOKEN }}"}
WORKFLOW = {"kind": "graph", "target": "flow"}


def printed(rig, run):
    return rig.client.runs.get(run["id"])["output"]["stdout"]


def test_a_workflow_takes_env_over_its_own_and_keeps_it_through_restarts_and_retries(rig):
    runs, given = rig.client.runs, {"env": ENV, "input": {"who": "ann"}}
    rig.client.secrets.set("TOKEN", "twelve chars")
    rig.publish("flow", FLOW)
    inline, stored, plain = (
        runs.start(**rig.pipeline(FLOW), **given),
        runs.start(**WORKFLOW, **given),
        runs.start(**WORKFLOW),
    )
    rig.client.schedules.create(**WORKFLOW, **given, interval="5m", tags=["ticked"])

    rig.restart()
    rig.advance("2m")
    rig.publish("flow", FLOW.replace("KEPT: file", "KEPT: newer"))
    retried = rig.client.runs.retry(stored["id"], latest=True)
    rig.advance("5m")

    assert printed(rig, inline) == printed(rig, stored) == "file given ann 12"
    assert printed(rig, retried) == printed(rig, *rig.client.runs.list(tags=["ticked"])) == "newer given ann 12"
    assert printed(rig, plain) == "file step  0"


def test_a_separate_worker_uses_it_too(make_rig, neighbour):
    server = make_rig(work="none")
    worker, runs = neighbour(server, ticking=False), server.client.runs
    text = "steps: [{run: echo $WHO}, {code: 'import os; print(os.environ[\"WHO\"])'}]"
    server.publish("flow", text)
    started = [runs.start(**body, env={"WHO": "ann"})["id"] for body in (WORKFLOW, server.pipeline(text))]
    started.append(runs.start(**WORKFLOW, env={"WHO": "bo"})["id"])
    worker.until(lambda: server.pump() or all(runs.get(run)["finishedAt"] for run in started))
    assert list(map(server.log, started)) == ["ann\nann\n", "ann\nann\n", "bo\nbo\n"]


def test_a_bad_env_is_refused_and_a_script_does_not_pass_its_own_to_a_workflow(sqlite_rig):
    client = sqlite_rig.client
    sqlite_rig.publish("flow", FLOW)
    for env in ({"A B": "x"}, {"A": "${{ steps.show.output }}"}, {"A": "${{ 1 +"}, {f"V{n}": "" for n in range(257)}):
        with pytest.raises(Invalid) as refusal:
            client.schedules.create(**WORKFLOW, env=env, interval="1h")
        assert refusal.value.field.startswith("env")

    schedule = client.schedules.create(kind="script", body="true", env={"A": "1"}, interval="1h")
    assert client.schedules.update(schedule["id"], **WORKFLOW)["env"] is None
