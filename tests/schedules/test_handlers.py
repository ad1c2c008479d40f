"""Handlers that observe events, and handlers that own a schedule's firing."""

import json

import pytest

from onbeat.core.errors import Conflict, Invalid
from tests.schedules.helpers import (
    BROKEN,
    GROUP,
    NAP,
    at,
    column,
    create,
    listen,
    napping,
    occupy_group,
    outcomes,
    runs_of,
)


def test_an_event_describes_the_schedule_and_the_failed_run(sqlite_rig):
    rig = sqlite_rig
    events = listen(rig, "run.failed")
    body = rig.pipeline("steps: [{id: load, run: 'echo disk full; exit 3'}]")
    schedule = create(rig, **body, name="nightly", tags=["etl"], input={"day": 1})
    rig.advance("1m")

    (run,), (event,) = runs_of(rig, schedule), events()
    assert event.pop("summary") == f"nightly failed: {' '.join(run['error'].split())}"
    assert "disk full" in event["run"].pop("log_tail")
    assert event == {
        "type": "run.failed",
        "schedule": {"id": schedule, "name": "nightly", "tags": ["etl"]},
        "scheduled_at": at("1m"),
        "input": {"day": 1},
        "reason": run["error"],
        **dict.fromkeys(["handler", "step", "message"]),
        "run": {
            "id": run["id"],
            "workflow": None,
            "status": "failed",
            "output": run["output"],
            "error": run["error"],
            "failed_step": "load",
            "url": None,
        },
    }


def test_a_shell_and_a_config_see_the_event_and_a_test_sends_a_sample(sqlite_rig):
    rig = sqlite_rig
    shell = rig.node("shell", run='read -r line; echo "$line" >&2; echo "$ONBEAT_EVENT"', stdin="${{ event.type }}!\n")
    rig.client.handlers.set("show", on="schedule.failing", condition="false", **shell)
    run_id = rig.client.handlers.test("show")["id"]
    rig.settle()

    run = rig.client.runs.get(run_id)
    assert run["tags"] == ["handler:show"]
    assert json.loads(run["output"]["stdout"])["run"]["status"] == "failed"
    assert "schedule.failing!" in rig.log(run_id)


def test_filters_and_conditions_choose_the_events(sqlite_rig):
    rig = sqlite_rig
    create(rig, name="a", tags=["etl"])
    create(rig, name="b")
    filters = [
        {},
        {"allSchedules": True},
        {"schedule": "b"},
        {"scheduleTag": "etl"},
        {"condition": "not event.schedule"},
    ]
    listeners = [listen(rig, "run.succeeded", f"h{n}", **fields) for n, fields in enumerate(filters)]
    rig.client.runs.start(**napping(rig))
    rig.advance("1m")

    names = [sorted((event["schedule"] or {"name": "-"})["name"] for event in events()) for events in listeners]
    assert names == [["-", "a", "b"], ["a", "b"], ["b"], ["a"], ["-"]]


def test_skips_misses_pauses_and_cancels_raise_events(sqlite_rig):
    rig = sqlite_rig
    types = ("schedule.skipped", "schedule.missed", "schedule.paused", "run.cancelled")
    listeners = [listen(rig, event) for event in types]
    schedule = create(rig, "1d", interval="1h", name="job")
    rig.advance("2h")
    rig.restart(down="150m")
    rig.settle()
    for _ in range(2):
        rig.client.schedules.pause(schedule, reason="holiday")
    rig.client.runs.cancel(runs_of(rig, schedule)[0]["id"])
    rig.settle()

    (skipped,), (missed,), (paused,), (cancelled,) = (events() for events in listeners)
    assert (skipped["scheduled_at"], skipped["reason"]) == (at("2h"), rig.ticks(schedule)[1]["reason"])
    assert missed["summary"].startswith("job missed 2 deadlines: downtime")
    assert paused["summary"] == "job was paused: holiday"
    assert cancelled["run"]["status"] == "cancelled"


def test_failing_and_recovered_come_once_a_streak(sqlite_rig):
    rig = sqlite_rig
    failing, recovered = listen(rig, "schedule.failing"), listen(rig, "schedule.recovered")
    schedule = create(rig)
    for nap in (None, BROKEN, BROKEN, None, None, BROKEN):
        rig.client.schedules.update(schedule, input={"nap": nap})
        rig.advance("1m")
        if nap and len(failing()) == 1:
            rig.restart()

    assert column(failing(), "scheduled_at") == [at("2m"), at("6m")]
    assert column(recovered(), "scheduled_at") == [at("4m")]
    assert column(rig.client.status()["failing"], "id") == [schedule]

    rig.client.schedules.update(schedule, input={"nap": None})
    rig.client.schedules.run(schedule)
    rig.settle()
    assert (len(recovered()), rig.client.status()["failing"]) == (2, [])


def test_three_skips_in_a_row_or_an_invalid_tick_begin_a_streak(sqlite_rig):
    rig = sqlite_rig
    failing = listen(rig, "schedule.failing")
    create(rig, "150s", name="two-skips")
    create(rig, "1h", name="stuck")
    create(rig, None, "concurrency: {group: '${{ input.absent }}'}", name="invalid")
    rig.advance("10m")
    assert [(event["schedule"]["name"], event["scheduled_at"]) for event in failing()] == [
        ("invalid", at("1m")),
        ("stuck", at("4m")),
    ]


def test_handlers_and_their_children_raise_no_events_and_status_shows_their_failures(sqlite_rig):
    rig = sqlite_rig
    rig.publish("child", NAP)
    calling = rig.pipeline("steps: [{workflow: {name: child, input: {nap: never}}}]")
    rig.client.handlers.set("fails", on="run.failed", **calling)
    rig.client.handlers.set("unsure", on="run.failed", condition="event.input.absent.deeper", **napping(rig))
    rig.client.runs.start(**napping(rig, BROKEN))
    rig.advance("1m")

    assert column(rig.client.runs.list(), "status") == ["failed"] * 4
    assert sorted(column(rig.client.status()["failedHandlers"], "tags")) == [["handler:fails"], ["handler:unsure"]]


def test_an_observer_waits_for_admission_across_a_restart(sqlite_rig):
    rig = sqlite_rig
    occupy_group(rig, "5m")
    rig.client.handlers.set("patient", on="run.failed", **napping(rig, "1s", GROUP % "skip"))
    rig.client.runs.start(**napping(rig, BROKEN))
    rig.settle()
    rig.restart()
    rig.advance("10m")
    assert column(rig.client.runs.list(tags=["handler:patient"]), "startedAt") == [at("5m")]


def own(rig, name, nap=None, header="", **fields):
    rig.client.handlers.set(name, on="schedule.tick", **napping(rig, nap, header), **{"allSchedules": True, **fields})


def test_a_tick_handler_must_say_which_schedules_it_takes(sqlite_rig):
    with pytest.raises(Invalid, match="--all-schedules"):
        own(sqlite_rig, "h", allSchedules=False)


def test_every_matching_tick_handler_runs_instead_of_the_body(sqlite_rig):
    rig = sqlite_rig
    taken, free = create(rig, BROKEN, tags=["etl"]), create(rig)
    first = listen(rig, "schedule.tick", "first", scheduleTag="etl", condition=f"event.scheduled_at < '{at('3m')}'")
    listen(rig, "schedule.tick", "second", schedule=taken, condition=f"event.scheduled_at == '{at('1m')}'")
    rig.advance("3m")

    ran = sorted((run["scheduledAt"], run["tags"][-1], run["status"]) for run in runs_of(rig, taken))
    assert ran == [
        (at("1m"), "handler:first", "succeeded"),
        (at("1m"), "handler:second", "succeeded"),
        (at("2m"), "handler:first", "succeeded"),
        (at("3m"), "etl", "failed"),
    ]
    assert first()[0]["input"] == {"nap": BROKEN}
    assert [rig.client.schedules.get(schedule)["owners"] for schedule in (taken, free)] == [["first", "second"], []]


def test_a_tick_handlers_runs_count_for_admission_overlap_and_events(sqlite_rig):
    rig = sqlite_rig
    succeeded = listen(rig, "run.succeeded", allSchedules=True)
    occupy_group(rig, "90s")
    own(rig, "owner", "90s", GROUP % "queue")
    schedule = create(rig)
    rig.advance("4m")

    assert outcomes(rig, schedule) == ["concurrency", "triggered", "overlap", "triggered"]
    assert column(succeeded(), "scheduled_at") == [at("2m")]


def test_a_manual_run_of_an_owned_schedule_runs_the_handler_and_says_so(sqlite_rig):
    own(sqlite_rig, "owner")
    schedule = create(sqlite_rig)
    with pytest.raises(Conflict, match="handler:owner"):
        sqlite_rig.client.schedules.run(schedule)
    assert len(runs_of(sqlite_rig, schedule, "handler:owner", "trigger:manual")) == 1


def test_a_backfill_waits_for_every_handler_of_a_deadline(sqlite_rig):
    rig = sqlite_rig
    own(rig, "quick")
    own(rig, "slow", "10s")
    schedule = create(rig, enabled=False)
    rig.advance("2m")
    backfill = rig.client.schedules.backfill(schedule, at("1m"), at("2m"))["id"]
    rig.advance("15s")

    assert column(runs_of(rig, schedule, "handler:slow"), "startedAt") == [at("2m"), at("2m10s")]
    assert not rig.client.schedules.backfill_progress(backfill)["done"]
    rig.advance("5s")
    assert rig.client.schedules.backfill_progress(backfill)["done"]


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("event.run.staus == 'failed'", r"event\.run has no field 'staus'.*'status'"),
        ("false and event['shedule'].name", "'schedule'"),
        ("input.region == 'eu'", "only `event`"),
    ],
)
def test_a_condition_on_an_unknown_field_is_refused(sqlite_rig, condition, message):
    with pytest.raises(Invalid, match=message):
        listen(sqlite_rig, "run.failed", condition=condition)
    listen(sqlite_rig, "run.failed", condition="event.input.any.key and event.schedule.tags[0] == event.run.status")
