"""A workflow that something needs is not deleted or tightened by accident."""

import pytest

from onbeat.core.errors import Conflict

STEPS = "steps: [{sleep: 0s}]\n"
PARENT = "steps: [{workflow: {name: '%s', input: {text: '${{ input.text }}'}}}]\n"
TEXT = "input_schema: {required: [text], properties: {text: {type: string, maxLength: 3}}}\n" + STEPS
STRICTER = "input_schema: {required: [text, level]}\n" + STEPS


def names(rig):
    return sorted(workflow["name"] for workflow in rig.client.workflows.list())


def test_deleting_or_tightening_names_all_that_need_it(rig):
    client, page = rig.client, {"kind": "graph", "target": "page"}
    rig.publish("page", STEPS)
    client.handlers.set("fixed", on="run.failed", **page, input={"text": "hi"})
    client.handlers.set("templated", on="run.failed", **page, input={"text": "${{ event.summary }}"})
    client.handlers.set("pinned", on="run.failed", **page, version=1)
    client.handlers.set("inline", on="run.failed", **rig.node("workflow", name="page", input={"text": "hi"}))
    rig.publish("parent", PARENT % "page")
    rig.publish("pinning", PARENT % "page@1")
    rig.publish("draft", PARENT % "page", publish=False)
    rig.publish("unrelated", PARENT % "page-2")
    rig.start(PARENT % "page")
    client.schedules.create(name="calling", interval="1h", **rig.pipeline(PARENT % "page"))
    client.schedules.create(name="next", afterRun="page", **rig.pipeline(STEPS))
    givers = {"handler fixed", "handler templated", "handler inline", "workflow parent", "schedule calling"}

    def refused(action, *arguments):
        with pytest.raises(Conflict, match="--force") as refusal:
            action(*arguments)
        assert refusal.value.code == "needed"
        everyone = {*givers, "handler pinned", "workflow pinning", "schedule next", "draft", "unrelated"}
        return {user for user in everyone if user in refusal.value.message}

    rig.publish("page", TEXT)  # what expressions come to is not known
    assert refused(rig.publish, "page", STRICTER) == givers
    assert client.workflows.set("page", body=STRICTER)["version"] == 3
    assert refused(client.workflows.publish, "page", 3) == givers
    assert refused(client.workflows.delete, "page") == givers | {"handler pinned", "workflow pinning", "schedule next"}
    assert client.workflows.get("page")["version"] == 2
    client.workflows.publish("page", 3, force=True)
    rig.publish("page", "description: no stricter than before\n" + STRICTER)
    client.workflows.delete("page", force=True)
    rig.publish("itself", PARENT % "itself")
    client.workflows.delete("itself")
    assert names(rig) == ["draft", "parent", "pinning", "unrelated"]


def test_the_input_of_a_schedule_that_events_fire_is_checked_as_far_as_it_is_known(sqlite_rig):
    rig = sqlite_rig
    rig.publish("first", STEPS)
    rig.publish("page", STEPS)
    rig.client.schedules.create(afterRun="first", kind="graph", target="page", input={"text": "${{ event.upstream }}"})
    rig.publish("page", TEXT)
    with pytest.raises(Conflict, match=r"input\.level is required"):
        rig.publish("page", STRICTER)


def test_an_apply_judges_by_what_its_files_now_say(sqlite_rig):
    rig = sqlite_rig

    def apply(*, prune=False, **texts):
        for name, text in texts.items():
            path = rig.folder / f"{name}.yaml"
            path.write_text(text) if text else path.unlink()
        return rig.client.apply(rig.folder, prune=prune)

    follower = "schedules: [{after_run: first}]\n" + STEPS
    apply(page=TEXT, middle=PARENT % "page", top=PARENT % "middle", first=STEPS, second=follower)
    with pytest.raises(Conflict, match="reject the input of workflow middle"):
        apply(page=STRICTER)
    apply(middle="steps: [{workflow: {name: page, input: {text: a, level: 1}}}]")
    kept = apply(page=None, middle=None, first=None, prune=True)
    assert names(rig) == ["first", "middle", "page", "second", "top"]
    assert "removed" not in [change["action"] for change in kept["changes"]]
    apply(page=STEPS, middle=PARENT % "page", first=STEPS)
    apply(page=None, middle=None, top=None, first=None, second=None, prune=True)
    assert names(rig) == []


def test_a_signal_of_the_same_name_does_not_keep_a_workflow_from_being_pruned(sqlite_rig):
    client, folder = sqlite_rig.client, sqlite_rig.folder / "jobs"
    folder.mkdir()
    (folder / "app.py").write_text("from onbeat import App\napp = App()\n@app.signal(every='1h')\ndef sync(): pass\n")
    (folder / "sync.yaml").write_text(STEPS)
    client.apply(folder)
    client.handlers.set("again", on="run.failed", kind="signal", target="sync")
    (folder / "sync.yaml").unlink()
    client.apply(folder, prune=True)
    assert names(sqlite_rig) == []
