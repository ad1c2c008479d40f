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
