"""Work that once stopped all ticking, at its full size, on a real server. The benchmarks measure the lag."""

import json

from tests.operations.support import Held, health
from tests.support.processes import eventually

SLOW = "range(50000) | select('odd') | list | length > 0"
LOOK_UP = "${{ (steps.rows.output | selectattr('id', 'eq', item) | first).id }}"


def test_beside_slow_checks_conditions_and_look_ups_no_deadline_is_skipped_and_no_step_interrupted(
    site, empty_database
):
    site.env["ONBEAT_DB"] = empty_database("postgres")
    server, client = site.serve("--grace", "1ms"), site.client()
    runs, held = client.runs, Held(client, site.folder)
    client.schedules.create(
        name="often", interval="1s", overlapPolicy="allow", kind="node", target="shell", config={"run": "true"}
    )
    child = {"input_schema": {"properties": {"rows": {"uniqueItems": True}}}, "steps": [{"sleep": "0s"}]}
    client.workflows.set("child", body=json.dumps(child), publish=True)

    def start(body, **fields):
        return runs.start(kind="pipeline", body=json.dumps(body), **fields)["id"]

    def go_on_until(run_id, is_under_way):
        """All of it would take half a minute, any seconds of which are alike."""
        eventually(is_under_way)
        assert health(server).status_code == 200
        runs.cancel(run_id)
        assert runs.wait(run_id, 30)["status"] == "cancelled"

    call = {"workflow": {"name": "child", "input": {"rows": "${{ input.rows }}"}}}
    parent = start({"steps": [call]}, input={"rows": [{"id": number} for number in range(3_900)]})
    assert runs.wait(parent, 60)["status"] == "succeeded"

    wide = start({"nodes": {f"s{number}": {"if": SLOW, "sleep": "0s"} for number in range(50)}})
    go_on_until(wide, lambda: any(step["status"] == "succeeded" for step in runs.get(wide)["steps"]))

    rows = {"id": "rows", "code": "return [{'id': n} for n in range(20_000)]"}
    each = start({"steps": [rows, {"for_each": list(range(256)), "run": "echo $FOUND", "env": {"FOUND": LOOK_UP}}]})
    go_on_until(each, lambda: len(runs.logs(each)) > 1)

    held.finish()
    assert {tick["outcome"] for tick in eventually(lambda: client.schedules.history("often"))} == {"triggered"}
    server.stop()
    assert "trying again" not in server.log()
