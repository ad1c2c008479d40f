"""What lets several people and programs edit one workflow."""

import pytest

from onbeat.core.errors import Conflict
from tests.api.served import GRAPH, HELLO

STRICT = HELLO + "input_schema: {required: [region], properties: {days: {type: integer}}}"


def refused(store, *arguments, **fields):
    with pytest.raises(Conflict) as caught:
        store(*arguments, **fields)
    return caught.value


def test_an_edit_of_a_workflow_that_has_changed_or_gone_is_refused(rig):
    workflows = rig.client.workflows
    workflows.set("shared", body=GRAPH, ifLatest=0, publish=True)
    assert refused(workflows.set, "shared", body=HELLO, ifLatest=0).field == "name"
    first = {"body": HELLO, "ifLatest": 1, "basedOn": 1, "publish": True}
    assert [workflows.set("shared", **first)["created"] for _ in range(2)] == [True, False]

    second = first | {"body": STRICT}
    conflict = refused(workflows.set, "shared", **second)
    assert (conflict.code, "`onbeat workflow diff shared 1 2`" in conflict.message) == ("changed", True)
    assert workflows.get("shared")["body"] == HELLO
    for never_stored in (-(10**30), 10**30):
        assert refused(workflows.set, "shared", body=STRICT, ifLatest=never_stored).code == "deleted"

    workflows.delete("shared")
    assert refused(workflows.set, "shared", body=STRICT, ifLatest=2, basedOn=2).code == "deleted"
    assert workflows.list() == []
    workflows.set("shared", body=GRAPH, ifLatest=0)
    assert refused(workflows.set, "shared", body=STRICT, ifLatest=2).code == "deleted"


def test_a_stricter_version_is_refused_with_each_user_s_reason(api):
    client, runs_it = api.client, {"kind": "graph", "target": "greet"}
    client.workflows.set("greet", body=HELLO, publish=True)
    bare = client.schedules.create(name="bare", interval="1h", **runs_it)
    wordy = client.schedules.create(interval="1h", input={"region": "eu", "days": "3"}, **runs_it)
    reasons = {
        f"schedule bare ({bare['id']})": "input.region is required, but missing",
        f"schedule {wordy['id']}": "input.days must be of type integer, not string",
    }
    conflict = refused(client.workflows.set, "greet", body=STRICT, publish=True)
    assert (conflict.code, conflict.causes) == ("breaks_schedules", reasons)
    assert all(f"{user}: {reason}" in conflict.message for user, reason in reasons.items())

    client.handlers.set("page", on="schedule.paused", **runs_it)
    conflict = refused(client.workflows.set, "greet", body=STRICT, publish=True)
    assert (conflict.code, conflict.causes.keys()) == ("needed", {"handler page", *reasons})

    client.workflows.set("greet", body=STRICT, publish=True, force=True)
    answer = api.http.post("/schedules", json={"interval": "1h", "input": {"days": "3"}, **runs_it}).json()
    assert answer["causes"].keys() == {"input.region", "input.days"}
    api.rig.advance("1h")
    client.schedules.pause("bare")
    api.rig.settle()
    assert [run["status"] for run in client.runs.list(workflow="greet")] == ["succeeded"] * 3


def test_lists_are_narrowed_to_a_workflow(rig):
    client = rig.client
    for name in ("shell", "shell-eu"):
        client.workflows.set(name, body=f"description: Größe of {name[-2:]}\n{HELLO}", publish=True)
        client.schedules.create(name=name, interval="1h", kind="graph", target=name)
    client.schedules.create(name="broadcast", interval="1h", kind="broadcast-dynamic", target="shell")
    client.schedules.create(name="node", interval="1h", kind="node", target="shell", config={"run": "true"})
    assert [each["name"] for each in client.schedules.list(workflow="shell")] == ["broadcast", "shell"]
    for text, names in {"-EU": ["shell-eu"], "GRÖSSE of ll": ["shell"], "%": []}.items():
        assert [each["name"] for each in client.workflows.list(search=text)] == names
