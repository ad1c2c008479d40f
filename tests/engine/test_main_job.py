"""Publish a graph, schedule it, watch it run."""

from tests.support.rig import steps_of

DEPLOY = """
input_schema:
  type: object
  required: [ref]
  properties: {ref: {type: string}}
nodes:
  build:
    run: echo "built $INPUT_REF"
  test:
    code: return %d
  ship:
    needs: [build, test]
    code: return [steps["build"]["output"]["stdout"], steps["test"]["output"]]
"""


def test_a_graph_passes_outputs_on_and_keeps_its_log(rig):
    run = rig.run(DEPLOY % 1, input={"ref": "main"})

    assert (run["status"], run["output"]) == ("succeeded", ["built main", 1])
    assert {step["status"] for step in steps_of(run).values()} == {"succeeded"}
    assert rig.log(run["id"]) == "built main\n"


def test_republishing_moves_a_floating_schedule_and_not_a_pinned_one(rig):
    rig.publish("deploy", DEPLOY % 1)
    floating, pinned = (
        rig.client.schedules.create(kind="graph", target=target, interval="1s", input={"ref": "main"})["id"]
        for target in ("deploy", "deploy@1")
    )
    rig.advance("1s")
    rig.publish("deploy", DEPLOY % 2)
    rig.advance("1s")

    def outputs(schedule_id):
        return [run["output"][1] for run in rig.client.runs.list(tags=[f"schedule:{schedule_id}"])]

    assert outputs(floating) == [2, 1]
    assert outputs(pinned) == [1, 1]
    assert [tick["outcome"] for tick in rig.ticks(floating)] == ["triggered", "triggered"]
    assert rig.client.schedules.get(floating)["lastRunAt"] == "2027-01-04T00:00:02Z"


def test_failures_are_listed_by_tag_workflow_and_schedule(rig):
    rig.publish("picky", "steps:\n- code: assert input['fine']")
    body = {"kind": "graph", "target": "picky"}
    tick = rig.client.schedules.create(**body, input={"fine": False}, interval="1s", tags=["a"])["id"]
    failed, _ = (rig.client.runs.start(**body, input={"fine": fine}, tags=["a", "b"])["id"] for fine in (False, True))
    rig.advance("1s")
    ticked = rig.ticks(tick)[0]["runId"]

    def failures(**filters):
        return [run["id"] for run in rig.client.runs.list(status="failed", **filters)]

    assert failures(workflow="picky") == failures(tags=["a"]) == [ticked, failed]
    assert failures(tags=["a", "b"], workflow="picky") == [failed]
    assert failures(tags=[f"schedule:{tick}"]) == [ticked]
    assert failures(tags=["a"], workflow="other") == rig.client.runs.list(status="cancelled", tags=["a"]) == []
