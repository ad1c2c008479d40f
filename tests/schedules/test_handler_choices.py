"""Handlers with several events and schedules, with input from the event, and of other handlers' failures."""

import msgspec
import pytest

from onbeat.core.errors import Invalid
from onbeat.engine.events.handlers import get_handler, put_handler
from tests.schedules.helpers import BROKEN, column, create, listen, napping

PAGE = """
input_schema: {required: [text], properties: {text: {type: string}, level: {type: integer, default: 1}}}
steps: [{sleep: 0s}]
"""


def runs_of_handler(rig, name):
    return rig.client.runs.list(tags=[f"handler:{name}"])[::-1]


def test_a_handler_takes_several_events_and_schedules(sqlite_rig):
    rig = sqlite_rig
    good, bad, _ = create(rig, name="good"), create(rig, BROKEN, name="bad"), create(rig, name="other")
    on = ["run.succeeded", "run.failed"]
    events = listen(rig, [*on, "run.failed"], "both", schedule=["good", "bad", bad])
    listen(rig, ["run.cancelled"], "one", schedule=["good"])
    both, one = map(rig.client.handlers.get, ("both", "one"))
    assert (both["on"], both["scheduleId"], one["on"], one["scheduleId"]) == (on, [good, bad], "run.cancelled", good)
    rig.advance("1m")
    assert sorted((event["schedule"]["name"], event["type"]) for event in events()) == [("bad", on[1]), ("good", on[0])]
    for typed in ("run.faild", ["run.failed", "run.faild"]):
        with pytest.raises(Invalid, match=r"^`on`: Input should be 'schedule\.tick'"):
            rig.client.handlers.set("refused", on=typed, **napping(rig))
    for fields in ({"on": []}, {"on": on, "schedule": []}, {"on": [*on, "schedule.tick"]}):
        with pytest.raises(Invalid):
            rig.client.handlers.set("refused", **napping(rig), **fields)


def test_an_event_has_its_runs_workflow_and_output(sqlite_rig):
    rig = sqlite_rig
    rig.client.secrets.set("TOKEN", "hunter2-hunter2")
    events = listen(
        rig, "run.succeeded", condition="event.run.output.rows != 0 if 'rows' in event.run.output else true"
    )
    rig.publish("export", "output: {rows: '${{ input.rows }}', token: '${{ secrets.TOKEN }}'}\nsteps: [{sleep: 0s}]")
    for rows in (0, "x" * 500):
        rig.client.runs.start(kind="graph", target="export", input={"rows": rows})
        rig.settle()
    rig.run("output: {rows: \"${{ 'x' * 70000 }}\"}\nsteps: [{sleep: 0s}]")
    small, large = column(events(), "run")
    assert (small["workflow"], small["output"]) == ("export", {"rows": "x" * 500, "token": "********"})
    assert large["workflow"] is None and "larger than 64 KiB" in large["output"]["cut_off"]["output"]


def test_a_handlers_input_is_worked_out_from_the_event_and_checked(sqlite_rig):
    rig, handlers = sqlite_rig, sqlite_rig.client.handlers
    rig.publish("page", PAGE)
    page = {"on": "run.succeeded", "kind": "graph", "target": "page"}
    handlers.set("page", **page, input={"text": "${{ event.input.say }}"})
    handlers.set(
        "tick", **page | {"on": "schedule.tick"}, allSchedules=True, input={"text": "${{ event.schedule.name }}"}
    )
    handlers.set("old", **page, input={"text": "${{ event.type }}"})
    as_before = lambda tx: put_handler(tx, msgspec.structs.replace(get_handler(tx, "old"), renders_input=False))  # noqa: E731
    rig.embedded.call(rig.system.write(as_before))
    for say in ("${{ secrets.TOKEN }}", 5):
        rig.run("steps: [{sleep: 0s}]", input={"say": say})
    worked, refused = runs_of_handler(rig, "page")
    assert worked["input"] == {"text": "${{ secrets.TOKEN }}", "level": 1}
    assert (refused["status"], refused["error"]) == ("failed", "input.text must be of type string, not integer")
    assert runs_of_handler(rig, "old")[0]["input"]["text"] == "${{ event.type }}"
    create(rig, name="nightly")
    rig.advance("1m")
    assert runs_of_handler(rig, "tick")[0]["input"]["text"] == "nightly"
    for given, cause in (
        ({"text": "${{ event.sumary }}"}, "Did you mean 'summary'"),
        ({"text": "${{ secrets.TOKEN }}"}, "only `event`"),
        ({"text": "${{ event"}, "no closing"),
        ({"txet": "${{ event.summary }}"}, "input.text is required"),
        ({"text": "${{ event.summary }}", "level": "high"}, "input.level must be"),
    ):
        with pytest.raises(Invalid, match=cause):
            handlers.set("refused", **page, input=given)


def test_a_handlers_failure_goes_to_other_handlers_one_level_deep(sqlite_rig):
    rig, handlers = sqlite_rig, sqlite_rig.client.handlers
    create(rig, BROKEN, name="nightly", interval="1h")
    handlers.set("alert", on=["schedule.failing", "handler.failed"], **napping(rig, BROKEN))
    handlers.set("unsure", on="schedule.failing", condition="event.input.missing", **napping(rig))
    handlers.set("also-broken", on="handler.failed", **napping(rig, BROKEN))
    events = listen(rig, "handler.failed", schedule="nightly")
    rig.advance("1h")
    by_handler = {event["handler"]: event for event in events()}
    assert len(events()) == 2 and "the condition of handler unsure failed" in by_handler["unsure"]["reason"]
    assert by_handler["alert"]["summary"].startswith("handler alert failed on schedule.failing of nightly: ")
    assert [len(runs_of_handler(rig, name)) for name in ("alert", "also-broken")] == [2, 2]  # `alert` heard of `unsure`
    rig.client.runs.retry(runs_of_handler(rig, "also-broken")[0]["id"])
    rig.client.runs.retry(by_handler["alert"]["run"]["id"])
    rig.settle()
    assert column(events(), "handler")[2:] == ["alert"]


def test_a_change_from_one_to_true_is_audited(sqlite_rig):
    client = sqlite_rig.client
    for value in (1, True):
        client.handlers.set("alert", on="run.failed", input={"loud": value}, **sqlite_rig.node("shell", run="true"))
    latest = client.audit.list()[0]
    assert latest["action"] == "update"
    assert latest["after"]["input"]["loud"] is True
