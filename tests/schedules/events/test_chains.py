"""Schedules that fire after another run."""

import pytest

from onbeat.core.errors import Conflict, Invalid, NotFound, OnbeatError
from tests.schedules.events.support import echoing
from tests.schedules.helpers import BROKEN, NAP, at, column, create, listen, outcomes, runs_of


def follow(rig, name, upstream, **fields):
    body = {} if "kind" in fields else echoing(rig)
    return rig.client.schedules.create(name=name, afterRun=upstream, **{**body, **fields})


def test_a_date_and_an_output_flow_down_a_chain_from_ticks_and_backfills(sqlite_rig):
    rig = sqlite_rig
    rig.publish("extract", "output: {rows: 3}" + NAP)
    create(rig, name="nightly", cron="0 2 * * *", kind="graph", target="extract", input={"nap": "10m"})
    follow(rig, "load", "extract")
    follow(
        rig,
        "report",
        "schedule:load",
        **rig.pipeline("output: ${{ schedule.previous.scheduled_at }}" + NAP),
        input={"nap": None},
    )
    told = listen(rig, "run.succeeded", schedule="report")

    rig.advance("27h")
    rig.client.schedules.backfill("nightly", "2027-01-02", "2027-01-03")
    rig.advance("1h")

    dates = [at("2h"), at("26h"), "2027-01-02T02:00:00Z", "2027-01-03T02:00:00Z"]
    loads, reports = (runs_of(rig, name, "trigger:after") for name in ("load", "report"))
    assert column(loads, "scheduledAt") == column(reports, "scheduledAt") == dates
    assert column(reports, "output") == [None, dates[0], None, dates[2]]
    upstream = {"run_id": rig.ticks("nightly")[0]["runId"], "output": {"rows": 3}, "scheduled_at": at("2h")}
    assert loads[0]["output"] == {"upstream": {"extract": upstream}}
    assert column(rig.ticks("load"), "runId") == column(loads, "id")
    assert len(told()) == 4


def test_a_date_is_the_same_all_down_a_chain_until_a_schedule_has_a_zone_of_its_own(sqlite_rig):
    rig = sqlite_rig
    dated = rig.pipeline("output: ${{ schedule.scheduled_at | date('%F %R') }}\nsteps: [{sleep: 0s}]")
    create(rig, name="nightly", cron="0 2 * * *", timezone="Asia/Tokyo")
    follow(rig, "load", "nightly")
    follow(rig, "report", "load", **dated)
    follow(rig, "abroad", "report", timezone="America/New_York", **dated)
    follow(rig, "last", "abroad", **dated)

    rig.advance("24h")

    seen = [column(runs_of(rig, name, "trigger:after"), "output") for name in ("report", "abroad", "last")]
    assert seen == [["2027-01-05 02:00"], ["2027-01-04 12:00"], ["2027-01-04 12:00"]]


def test_only_a_success_starts_a_follower_and_a_secret_in_its_output_stays_masked(sqlite_rig):
    rig = sqlite_rig
    rig.client.secrets.set("KEY", "hunter2-hunter2")
    rig.publish("first", "output: ${{ input.say }}" + NAP)
    follow(rig, "second", "first", enabled=False, condition="event.upstream.first.output | length > 3")

    for nap, say in ((BROKEN, "fails"), (None, "no"), (None, "hunter2-hunter2")):
        rig.client.runs.start(kind="graph", target="first", input={"nap": nap, "say": say})
        rig.settle()
    assert outcomes(rig, "second") == ["filter", "held"]
    rig.client.schedules.resume("second")
    rig.settle()

    assert runs_of(rig, "second")[0]["output"]["upstream"]["first"]["output"] == "********"


def test_a_name_must_mean_one_thing_and_no_cycle_can_be_made(sqlite_rig):
    rig, schedules = sqlite_rig, sqlite_rig.client.schedules
    for name in "abc":
        rig.publish(name, NAP)
    follow(rig, "a-b", "a", kind="graph", target="b")
    follow(rig, "b-c", "b", kind="graph", target="c")
    create(rig, name="c")

    with pytest.raises(NotFound, match="no workflow or schedule 'd'"):
        follow(rig, None, "d")
    with pytest.raises(Invalid, match="write workflow:c or schedule:c"):
        follow(rig, None, "c")
    with pytest.raises(Invalid, match="needs a cadence"):
        follow(rig, None, ["a", "b"])
    with pytest.raises(Conflict, match=r"for ever: .*workflow:b"):
        follow(rig, None, "workflow:c", kind="graph", target="a")
    for edit in ({"afterRun": "b-c"}, {"target": "a"}, {"afterRun": "a-b"}):
        with pytest.raises(Conflict, match="for ever"):
            schedules.update("a-b", **edit)
    assert len(schedules.list()) == 3


def test_a_ring_through_a_child_run_stops_at_twenty_hops(sqlite_rig):
    rig = sqlite_rig
    rig.publish("inner", "steps: [{if: 'false', sleep: 1s}]")
    rig.publish("outer", "steps: [{workflow: inner}]")
    follow(rig, "again", "inner", kind="graph", target="outer")

    rig.client.runs.start(kind="graph", target="inner")
    rig.settle()

    assert outcomes(rig, "again") == ["triggered"] * 20 + ["invalid"]
    assert "20 hops" in rig.ticks("again")[-1]["reason"]


def test_a_renamed_upstream_is_still_followed_and_a_deleted_one_pauses_the_follower(rig):
    schedules = rig.client.schedules
    create(rig, name="old")
    follow(rig, "next", "old")
    rig.publish("flow", NAP)
    follow(rig, "other", "flow")

    schedules.update("old", name="new")
    assert schedules.update("next", tags=["edited"])["afterRun"] == ["schedule:new"]
    rig.advance("1m")
    assert list(runs_of(rig, "next")[0]["output"]["upstream"]) == ["old"]
    schedules.delete("new")
    rig.client.workflows.delete("flow", force=True)

    assert schedules.get("next")["pausedReason"] == "its upstream schedule new was deleted"
    assert schedules.get("other")["pausedReason"] == "its upstream workflow flow was deleted"
    with pytest.raises(Conflict, match="upstream schedule:new is gone"):
        schedules.resume("next")
    create(rig, name="new")
    schedules.resume("next")
    rig.advance("1m")
    assert outcomes(rig, "next") == ["triggered"] * 2


APP = """
from onbeat import App
app = App()

@app.signal(after_run="workflow:b", if_="event.upstream.b.output > 0", input={"rows": "${{ event.upstream.b.output }}"})
def count(rows: int):
    return rows + 1
"""


def test_files_and_signals_may_follow_what_the_same_apply_adds(sqlite_rig):
    rig, folder = sqlite_rig, sqlite_rig.folder
    steps = "\noutput: 5\nsteps: [{if: 'false', sleep: 1s}]\n"
    (folder / "b.yaml").write_text("schedules: [{after_run: often}]" + steps)
    (folder / "z.yaml").write_text("schedules: [{name: often, every: 1m}]" + steps)
    (folder / "app.py").write_text(APP)
    rig.client.apply(folder)
    rig.advance("1m")
    assert column(runs_of(rig, "count"), "output") == [6]

    for entry, cause in (("{name: often, after_run: 'schedule:b'}", "for ever"), ("{after_run: y}", "z.yaml: .* no ")):
        (folder / "z.yaml").write_text(f"schedules: [{entry}]" + steps)
        with pytest.raises(OnbeatError, match=cause):
            rig.client.apply(folder)
    (folder / "z.yaml").write_text(steps)
    (folder / "y.yaml").write_text("schedules: [{name: often, every: 1m}]" + steps)
    rig.client.apply(folder)
    rig.advance("1m")

    assert outcomes(rig, "b") == ["triggered"] * 2
