"""Deadlines that wait for upstreams and files, and the settings that go together."""

import os

import pytest

from onbeat.core.errors import Invalid
from tests.schedules.events.support import create_hook, echoing, notice_files
from tests.schedules.helpers import NAP, at, column, create, listen, outcomes, runs_of


def succeed(rig, workflow):
    run_id = rig.client.runs.start(kind="graph", target=workflow, input={"nap": None})["id"]
    rig.settle()
    return run_id


def drop(rig, name, text="1"):
    (rig.folder / name).write_text(text)
    notice_files(rig)


def files_of(run):
    return [os.path.basename(file["path"]) for file in run["output"]["files"]]


def test_a_deadline_waits_for_each_condition_and_one_late_day_shifts_no_other(rig):
    for name in "ab":
        rig.publish(name, NAP)
    failing = listen(rig, "schedule.failing")
    create(rig, name="nightly", cron="0 2 * * *", afterRun=["a", "b"], onFile="*.csv", giveUp="06:00", **echoing(rig))

    succeed(rig, "a")
    rig.advance("1h")
    latest = succeed(rig, "a")
    rig.advance("2h")
    assert rig.ticks("nightly")[0]["reason"].endswith(f"for a success of b and a file {rig.folder}/*.csv")
    rig.restart(down="2h")
    succeed(rig, "b")
    drop(rig, "monday.csv")
    (monday,) = runs_of(rig, "nightly")
    assert (monday["scheduledAt"], monday["output"]["upstream"]["a"]["run_id"]) == (at("2h"), latest)

    rig.advance("20h")
    for name in "ab":
        succeed(rig, name)
    rig.advance("6h")
    drop(rig, "tuesday.csv")  # at seven, an hour too late
    assert f"gave up at {at('30h')} on a file" in failing()[0]["reason"]
    rig.advance("18h")
    for name in "ab":
        succeed(rig, name)
    rig.advance("2h")
    assert outcomes(rig, "nightly") == ["triggered", "unmet", "held"]
    drop(rig, "wednesday.csv")

    assert list(map(files_of, runs_of(rig, "nightly"))) == [["monday.csv"], ["tuesday.csv", "wednesday.csv"]]


def test_by_default_a_deadline_gives_up_when_the_next_look_back_begins_and_runs_by_hand_do_not_wait(sqlite_rig):
    rig, schedules = sqlite_rig, sqlite_rig.client.schedules
    rig.publish("a", NAP)
    for name, look_back in (("half", None), ("short", "10m"), ("long", "3h")):
        create(rig, name=name, interval="1h", afterRun="a", lookBack=look_back)
    rig.advance("2h")

    decided = {name: rig.ticks(name)[0]["decidedAt"] for name in ("half", "short", "long")}
    assert decided == {"half": at("90m"), "short": at("110m"), "long": at("2h")}
    schedules.run("half")
    schedules.backfill("half", at("1h"), at("1h"))
    rig.settle()
    assert column(runs_of(rig, "half"), "status") == ["succeeded"] * 2
    assert outcomes(rig, "half") == ["unmet", "held"]


def test_an_open_day_does_not_take_the_success_of_the_closed_day_before_it(sqlite_rig):
    rig = sqlite_rig
    rig.publish("a", NAP)
    rig.client.calendars.set("office", "closed: [2027-01-02..2027-01-04]")
    create(rig, name="report", cron="0 2 * * *", calendar="office", afterRun="a", **echoing(rig))
    rig.advance("2h")
    succeed(rig, "a")
    rig.advance("1d")
    assert outcomes(rig, "report") == ["calendar", "held"]
    todays = succeed(rig, "a")
    assert [run["output"]["upstream"]["a"]["run_id"] for run in runs_of(rig, "report")] == [todays]


def test_an_input_that_is_made_from_the_event_must_allow_for_a_backfill_having_none(sqlite_rig):
    rig, schedules = sqlite_rig, sqlite_rig.client.schedules
    create(rig, name="it", onFile="*.csv", input={"nap": None, "files": "${{ event.files }}"})
    with pytest.raises(Invalid, match="this run has none"):
        schedules.backfill("it", "2027-01-03T23:59:00Z", "2027-01-03T23:59:00Z")
    with pytest.raises(Invalid, match="would have none"):
        schedules.update("it", onFile=None)

    schedules.update("it", input={"nap": None, "files": "${{ event.files if event else [] }}"})

    assert schedules.run("it")["input"]["files"] == []


def test_queue_runs_every_deadline_in_order(sqlite_rig):
    schedule = create(sqlite_rig, "150s", overlapPolicy="queue", until=at("4m"))
    sqlite_rig.advance("15m")

    runs = runs_of(sqlite_rig, schedule)
    assert column(runs, "scheduledAt") == [at(f"{minute}m") for minute in (1, 2, 3, 4)]
    assert column(runs, "createdAt")[1:] == column(runs, "finishedAt")[:-1]


def test_a_schedule_gains_and_loses_its_cadence_without_losing_a_file(sqlite_rig):
    rig, schedules = sqlite_rig, sqlite_rig.client.schedules
    schedules.create(name="it", onFile="*.csv", enabled=False, **echoing(rig))
    drop(rig, "held.csv")

    assert schedules.update("it", interval="1h", giveUp="5m", enabled=True)["overlapPolicy"] == "skip"
    drop(rig, "unused.csv")
    edited = schedules.update("it", interval=None)
    rig.advance("2h")

    assert (edited["overlapPolicy"], edited["giveUp"], edited["nextRunAt"]) == ("queue", None, None)
    assert [os.path.basename(run["output"]["file"]["path"]) for run in runs_of(rig, "it")] == ["held.csv", "unused.csv"]
    with pytest.raises(Invalid, match="no deadlines"):
        schedules.backfill("it", at("1h"), at("2h"))
    with pytest.raises(Invalid, match="without a cadence"):
        schedules.update("it", onFile=None)


def test_a_refusal_names_its_field_and_stores_nothing(sqlite_rig):
    create_hook(sqlite_rig)
    sqlite_rig.client.secrets.set("PLAIN", "not base64!")
    hook, file = {"webhook": "github", "webhookSecret": "HOOK"}, {"onFile": "/srv/*.csv"}
    cases = [
        ("webhook", hook | {"interval": "1h"}),
        ("webhook", hook | file),
        ("webhook", hook | {"webhook": "open"}),
        ("webhookSecret", {"webhook": "token"}),
        ("webhookSecret", hook | {"webhookSecret": "NONE"}),
        ("webhookSecret", {"webhook": "standard", "webhookSecret": "PLAIN"}),
        ("afterRun", file | {"afterRun": "hook"}),
        ("afterRun", {"afterRun": " "}),
        *(
            ("onFile", {"onFile": glob})
            for glob in (" ", "/a/", "/a/**", "/a/b**/c", "/a/[b", "/a/{b,c}", "~/a", "/\0")
        ),
        ("onFile", {"onFile": "*.csv", "folder": None}),
        ("settle", hook | {"settle": "1s"}),
        ("settle", file | {"settle": "soon"}),
        ("condition", {"interval": "1h", "condition": "true"}),
        ("condition", hook | {"condition": "secrets.HOOK == 'x'"}),
        ("condition", hook | {"condition": "event.body =="}),
        ("lookBack", file | {"lookBack": "1h"}),
        ("giveUp", file | {"interval": "1h", "giveUp": "25:00"}),
        ("jitter", file | {"jitter": "1m"}),
        ("input", hook | {"input": {"a": ["${{ secrets.HOOK }}"]}}),
        ("input", file | {"interval": "1h", "input": {"a": "${{ event.files"}}),
    ]

    results = sqlite_rig.client.schedules.create_many([echoing(sqlite_rig) | fields for _, fields in cases])

    assert [result.get("field") for result in results] == [field for field, _ in cases]
    assert len(sqlite_rig.client.schedules.list()) == 1
