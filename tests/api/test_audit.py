"""Every change is on record, with who made it."""

import asyncio
import getpass
import re

import pytest
from click.testing import CliRunner

from onbeat.cli import main
from onbeat.core.clock import DAY
from onbeat.core.errors import Conflict, Invalid, NotFound
from onbeat.schedules import commands
from onbeat.schedules.stores.repository import Schedules
from onbeat.storage.tables import audit
from tests.api.examples import BODIES
from tests.api.served import APP_FILE, HELLO, SHELL, SIGNAL, documented_routes, stock

# Routes that store no change. A run that is started is its own record.
UNRECORDED = {
    *("preview_cadence", "preview_schedule", "validate_file", "reload_server", "make_backup"),
    *("start_run", "start_runs", "test_handler"),
}
# In an order in which each has something to change.
RECORDED = {
    "create_schedule": "create schedule",
    "create_schedules": "create schedule",
    "import_schedules": "create schedule",
    "run_schedule_now": "run schedule",
    "backfill_schedule": "backfill schedule",
    "skip_deadlines": "skip schedule",
    "pause_schedules": "update schedule",
    "resume_schedules": "update schedule",
    "update_schedule": "update schedule",
    "set_schedule": "update schedule",
    "retry_run": "retry run",
    "approve_run": "approve run",
    "reject_run": "reject run",
    "cancel_run": "cancel run",
    "cancel_runs": "cancel run",
    "set_workflow": "update workflow",
    "post_workflow": "create workflow, update workflow",
    "publish_workflow": "update workflow",
    "delete_workflow": "delete workflow",
    "apply_files": "create schedule, create workflow, update signal",
    "set_handler": "update handler",
    "post_handler": "create handler",
    "remove_handler": "delete handler",
    "set_calendar": "update calendar",
    "delete_calendar": "delete calendar",
    "set_var": "update var",
    "delete_var": "delete var",
    "set_secret": "update secret",
    "post_secret": "create secret",
    "delete_secret": "delete secret",
    "create_key": "create key",
    "revoke_key": "delete key",
    "switch_maintenance": "update maintenance",
    "delete_schedule": "delete schedule",
}
_CHANGED_APP = {**APP_FILE, "signals": [{**SIGNAL, "retries": 2}]}
CHANGING_BODIES = {
    **BODIES,
    "backfill_schedule": {"from": "2027-01-01", "to": "2027-01-01T01:00:00Z"},
    "set_schedule": {**SHELL, "interval": "3h"},
    "apply_files": {**BODIES["apply_files"], "files": [_CHANGED_APP, BODIES["apply_files"]["files"][1]]},
    "set_var": {"value": "us"},
    "cancel_runs": {"status": "queued"},
    "switch_maintenance": {"enabled": True},
}


def changes(entries):
    return [(entry["action"], entry["before"], entry["after"]) for entry in entries]


def test_every_route_that_changes_anything_is_audited(api, make_rig, tmp_path):
    stored = stock(api.rig)
    routes = documented_routes(api, stored)
    changing = {name for name, (method, _, _) in routes.items() if method != "GET"}
    assert changing == {*UNRECORDED, *RECORDED, "import_definitions"}
    for name in ("approve_run", "reject_run", "cancel_run"):
        waiting = api.rig.run("steps: [{approve: Go on}]")["id"]
        routes[name] = documented_routes(api, {**stored, "run": waiting})[name]
    for name, expected in RECORDED.items():
        (method, path, _), known = routes[name], len(api.client.audit.list(limit=None))
        response = api.bare.request(method, path, json=CHANGING_BODIES.get(name), headers=api.http.headers)
        assert response.is_success, (name, response.text)
        new = api.client.audit.list(limit=None)[:-known]
        assert ", ".join(sorted({f"{entry['action']} {entry['subject']}" for entry in new})) == expected, name
        assert {entry["by"] for entry in new} == {"key tester"}, name

    for name in ("set_var", "set_calendar"):
        api.bare.request(*routes[name][:2], json=BODIES[name], headers=api.http.headers)
    empty = make_rig(home=tmp_path / "empty").client
    empty.transport.call("POST", "/import", {"export": api.http.get("/export").json()})
    subjects = {"schedule", "workflow", "signal", "handler", "calendar", "var", "maintenance"}
    assert {entry["subject"] for entry in empty.audit.list()} == subjects


def test_the_life_of_a_schedule_and_its_workflow(rig):
    client = rig.client
    rig.publish("job", HELLO)
    client.schedules.create(name="other", interval="1d", **SHELL)
    made = client.schedules.create(name="nightly", kind="graph", target="job", cron="0 2 * * *")
    rig.clock.advance(60_000)
    client.schedules.update("nightly", name="early", cron="0 1 * * *")
    client.schedules.update("early", cron="0 1 * * *")
    with pytest.raises(Conflict):
        client.schedules.update("early", name="other", cron="0 5 * * *")
    client.schedules.pause("early", reason="a break")
    client.schedules.pause("early", until="2027-02-01T00:00:00Z")
    run = client.schedules.run("early")["id"]
    client.runs.cancel(run)
    client.schedules.delete("early")

    deleted, *between, created = entries = client.audit.list(schedule="nightly")
    assert entries == client.audit.list(schedule="early") == client.audit.list(schedule=made["id"])
    assert changes(between) == [
        ("cancel", {"status": "queued"}, {"status": "cancelled"}),
        ("run", None, {"runs": [run], "event": None}),
        ("update", {"pausedUntil": None}, {"pausedUntil": "2027-02-01T00:00:00Z"}),
        ("update", {"enabled": True, "pausedReason": None}, {"enabled": False, "pausedReason": "a break"}),
        ("update", {"name": "nightly", "cron": "0 2 * * *"}, {"name": "early", "cron": "0 1 * * *"}),
    ]
    assert (created["before"], created["after"]["cron"], created["at"]) == (None, "0 2 * * *", made["createdAt"])
    assert (deleted["before"]["cron"], deleted["after"], deleted["by"]) == ("0 1 * * *", None, getpass.getuser())
    assert client.audit.list(since="30s") == entries[:-1]
    assert client.audit.list(limit=2) == entries[:2]
    *of_schedule, published, stored = client.audit.list(workflow="job")
    assert (of_schedule, stored["after"]["body"], published["after"]) == (entries, HELLO, {"published": 1})
    with pytest.raises(NotFound):
        client.audit.list(schedule="nightlee")
    with pytest.raises(Invalid):
        client.audit.list(since="lately")


def test_requests_that_share_a_commit_keep_their_own_entries(sqlite_rig):
    client, database = sqlite_rig.client, sqlite_rig.system.database
    client.schedules.create(name="job", interval="1h", **SHELL)

    def edit(interval, fails=False):
        def work(tx):
            commands.update(tx, Schedules.of(tx).find("job"), {"interval": interval})
            if fails:
                raise Invalid("no")

        return work

    async def together(*edits):
        writes = [database.write(work, actor) for actor, work in edits]
        await asyncio.gather(*writes, return_exceptions=True)

    before = database.revision
    sqlite_rig.embedded.call(together(("ada", edit("2h")), ("bo", edit("3h"))))
    assert database.revision == before + 1
    sqlite_rig.embedded.call(together(("cy", edit("4h", fails=True)), ("di", edit("5h"))))
    found = [
        (entry["by"], entry["before"]["interval"], entry["after"]["interval"]) for entry in client.audit.list()[:-1]
    ]
    assert found == [("di", "3h", "5h"), ("bo", "2h", "3h"), ("ada", "1h", "2h")]


def test_ticks_leave_no_entries_but_a_pause_of_its_own_does(sqlite_rig):
    client = sqlite_rig.client
    client.schedules.create(interval="1h", pauseAfterFailures=2, **sqlite_rig.node("shell", run="exit 1"))
    sqlite_rig.advance("3h")
    paused, _ = client.audit.list()
    assert (paused["by"], paused["after"]["enabled"]) == ("onbeat", False)


def test_it_holds_no_secret_and_no_huge_value(sqlite_rig):
    client = sqlite_rig.client
    client.secrets.set("A", "first-value")
    client.secrets.set("A", "second-value")
    key = client.keys.create("ci", "run")["key"]
    given = {"old": "first-value", "now": "x second-value", "later": "third-value"}
    client.schedules.create(interval="1h", input=given, kind="script", body="#" * 20_000)
    client.secrets.set("B", "third-value")
    rows = str(sqlite_rig.system.database.transact(lambda tx: tx.rows(audit.select())))
    assert not [text for text in ("first-value", "second-value", key) if text in rows]
    after = client.audit.list()[1]["after"]
    assert after["input"] == {"old": "********", "now": "x ********", "later": "********"}
    assert after["body"].startswith("(20,002 characters")


def test_it_is_kept_for_a_year(sqlite_rig):
    for name, days in (("old", 10), ("recent", 360)):
        sqlite_rig.client.keys.create(name, "read")
        sqlite_rig.clock.advance(days * DAY)
    sqlite_rig.prune()
    assert [entry["name"] for entry in sqlite_rig.client.audit.list()] == ["recent"]


def test_the_command_shows_what_changed(api):
    api.client.schedules.create(name="job", interval="1h", **SHELL)
    api.client.schedules.update("job", interval="2h")
    env = {"ONBEAT_URL": api.url, "ONBEAT_KEY": api.key}
    _, updated = CliRunner().invoke(main, ["audit", "--schedule", "job", "--limit", "1"], env=env).stdout.splitlines()
    assert updated.split("  ") == [
        "2027-01-04T00:00:00Z",
        "key tester",
        "update schedule",
        "job",
        " interval: 1h -> 2h",
    ]
    for name in ("job", "job-2"):
        api.client.vars.set(name, "x")
    for who, found in [("TEST", ["create var"]), ("nobody", [])]:
        listed = CliRunner().invoke(main, ["audit", "--subject", "var", "--name", "job", "--by", who], env=env).stdout
        assert re.findall(r"(?:create|update) \w+", listed) == found


def test_vars_calendars_and_an_import_are_recorded_with_their_values(sqlite_rig, make_rig, tmp_path):
    client = sqlite_rig.client
    for value in ("eu", "us"):
        client.vars.set("REGION", value)
        client.calendars.set("office", f"weekend: [{'Sun' if value == 'eu' else 'Sat'}]")
    client.export_to(file := tmp_path / "export.yaml")
    client.vars.delete("REGION")
    client.calendars.delete("office")
    of = {
        subject: changes(entry for entry in client.audit.list()[::-1] if entry["subject"] == subject)
        for subject in ("var", "calendar")
    }
    eu, us = {"value": "eu"}, {"value": "us"}
    assert of["var"] == [("create", None, eu), ("update", eu, us), ("delete", us, None)]
    sun, sat = {"body": "weekend: [Sun]"}, {"body": "weekend: [Sat]"}
    assert [(action, *(each and {"body": each["body"]} for each in values)) for action, *values in of["calendar"]] == [
        ("create", None, sun),
        ("update", sun, sat),
        ("delete", sat, None),
    ]

    new = make_rig(home=tmp_path / "new").client
    new.import_from(file)
    imported = {entry["subject"]: entry for entry in new.audit.list()}
    assert {entry["by"] for entry in imported.values()} == {getpass.getuser()}
    assert imported["var"]["after"]["value"] == "us" and "Sat" in str(imported["calendar"]["after"])
