"""Vars, calendars and handlers in applied files."""

import re

import pytest

from onbeat.core.errors import Conflict, OnbeatError

TEAM = """\
vars: {CHANNEL: ops, PYTHON: 3.10}
calendars:
  office: {closed: [2027-01-04]}
handlers:
  page:
    on: [run.failed]
    schedule: report
    run: echo "$TO"
    env: {TO: "${{ vars.CHANNEL }} ${{ event.schedule.name }}"}
  ticket: {on: run.failed, workflow: ticket, input: {about: "${{ event.summary }}"}}
"""
REPORT = "schedules: [{cron: 0 9 * * *, calendar: office}]\nsteps: [{run: exit 1}]\n"
TICKET = "input_schema: {properties: {about: {type: string}}, required: [about]}\nsteps: [{run: 'true'}]\n"
ICS = "BEGIN:VCALENDAR\r\nBEGIN:VEVENT\r\nDTSTART;VALUE=DATE:20270105\r\nSUMMARY:Trip\r\nEND:VEVENT\r\nEND:VCALENDAR"


def write(rig, files):
    for name, text in files.items():
        (rig.folder / name).write_text(text)


def apply(rig, files=(), **options):
    write(rig, dict(files))
    changes = rig.client.apply(rig.folder, **options)["changes"]
    return {f"{each['action']} {each['subject']} {each['name']}" for each in changes if each["action"] != "unchanged"}


def apply_team(rig):
    return apply(rig, {"onbeat.yaml": TEAM, "report.yaml": REPORT, "ticket.yaml": TICKET})


def test_one_apply_brings_them_with_the_schedules_and_workflows_that_they_name(rig):
    write(rig, {"playbook.yaml": "vars: {OTHER: tool}\nhandlers: [{name: restart}]\n"})
    assert apply_team(rig) == {
        "added var CHANNEL", "added var PYTHON", "added calendar office", "added handler page", "added handler ticket",
        "added workflow report", "added workflow ticket", "added schedule report",
    }  # fmt: skip
    assert {each["name"]: each["value"] for each in rig.client.vars.list()} == {"CHANNEL": "ops", "PYTHON": "3.10"}
    assert rig.client.schedules.get("report")["nextRunAt"] == "2027-01-05T09:00:00Z"
    rig.client.schedules.run("report")
    rig.settle()
    (page,), (ticket,) = (rig.client.runs.list(tags=[f"handler:{name}"]) for name in ("page", "ticket"))
    assert (rig.log(page["id"]), ticket["status"]) == ("ops report\n", "succeeded")
    assert apply(rig) == set()

    assert apply(rig, {"onbeat.yaml": TEAM.replace("01-04", "01-05")}) == {"updated calendar office"}
    assert rig.client.schedules.get("report")["nextRunAt"] == "2027-01-04T09:00:00Z"
    for name in ("onbeat.yaml", "report.yaml", "ticket.yaml"):
        (rig.folder / name).unlink()
    assert len(rig.client.apply(rig.folder)["leftOver"]) == len(apply(rig, prune=True)) == 8
    client = rig.client
    assert client.vars.list() + client.calendars.list() + client.handlers.list() + client.workflows.list() == []


def test_a_file_owns_what_it_defines(sqlite_rig):
    rig, client = sqlite_rig, sqlite_rig.client
    client.vars.set("CHANNEL", "by-hand")
    client.vars.set("PYTHON", "3.10")
    with pytest.raises(Conflict, match=r"onbeat\.yaml:1: the var 'CHANNEL' was set by hand"):
        apply_team(rig)
    apply(rig, force=True)
    for change in (
        lambda: client.vars.set("CHANNEL", "x"), lambda: client.vars.delete("PYTHON"),
        lambda: client.calendars.set("office", "weekend: [Sun]"), lambda: client.calendars.delete("office"),
        lambda: client.handlers.set("page", on="run.failed", **rig.node("shell", run="true")),
        lambda: client.handlers.delete("page"),
    ):  # fmt: skip
        with pytest.raises(Conflict, match=r"is defined in .*onbeat\.yaml"):
            change()
    with pytest.raises(Conflict, match="also defined in"):
        apply(rig, {"more.onbeat.yaml": "vars: {CHANNEL: other}"})
    with pytest.raises(Conflict, match="in use by report"):
        apply(rig, {"onbeat.yaml": ""})
    moved = apply(rig, {"report.yaml": REPORT.replace(", calendar: office", "")})
    assert {"updated var CHANNEL", "removed var PYTHON", "removed calendar office", "removed handler page"} <= moved


def test_calendars_and_handlers_may_name_files_and_a_named_file_needs_no_special_name(sqlite_rig):
    rig = sqlite_rig
    team = "calendars: {trips: {file: trips.ics}}\nhandlers: {page: {on: run.failed, file: page.sh}}\n"
    write(rig, {"team.yaml": team, "trips.ics": ICS, "page.sh": "echo one"})
    rig.client.apply(rig.folder / "team.yaml")
    assert [days["name"] for days in rig.client.calendars.get("trips")["closed"]] == ["Trip"]
    write(rig, {"page.sh": "echo two"})
    assert [each["action"] for each in rig.client.apply(rig.folder / "team.yaml")["changes"]] == [
        "unchanged",
        "updated",
    ]
    run = rig.client.handlers.test("page")
    rig.settle()
    assert rig.log(run["id"]) == "two\n"


def test_a_fault_names_its_line_and_nothing_is_stored(sqlite_rig):
    rig = sqlite_rig
    write(rig, {"report.yaml": REPORT, "ticket.yaml": TICKET})
    for old, new, line, cause in (
        ("3.10", "[1]", 1, "must be text"),
        ("3.10", "'${{ secrets.A }}'", 1, "cannot hold an expression"),
        ("2027-01-04", "soon", 3, "not a date"),
        ("closed: [2027-01-04]", "file: gone.ics", 3, "gone.ics: no such file"),
        ("handlers:", "handler:", 4, "Did you mean 'handlers'"),
        ("[run.failed]", "run.faild", 6, "Did you mean 'run.failed'"),
        ("schedule: report", "schedule: repart", 5, "no schedule 'repart'"),
        ("schedule: report", "if: event.nope", 5, "no field 'nope'"),
        ("schedule: report", "timeout: soon", 7, "soon"),
        ("schedule: report", "workflow: ticket", 5, "exactly one of"),
        ("workflow: ticket", "workflow: nope", 10, "no workflow 'nope'"),
        ("{about:", "{abut:", 10, "about"),
    ):
        with pytest.raises(OnbeatError, match=rf"onbeat\.yaml:{line}: .*{re.escape(cause)}"):
            apply(rig, {"onbeat.yaml": TEAM.replace(old, new)})
    assert rig.client.vars.list() + rig.client.workflows.list() == []
