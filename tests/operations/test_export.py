"""From one installation to another, by `export` and `import`."""

from contextlib import nullcontext

import pytest

from onbeat.core.errors import Conflict, Invalid, Unavailable
from onbeat.schedules.sources import plans
from onbeat.server import exports
from tests.support.backends import throwaway_redis
from tests.support.checkouts import checkout

APP = """\
from onbeat import App

app = App()


@app.signal(cron="0 5 * * *", tz="Asia/Tokyo")
def double(n: int = 21) -> int:
    return 2 * n


app.broadcast("doubling", {double: []})
"""
REPOSITORY = {
    "sync.yaml": "schedules: [{cron: 0 9 * * *, calendar: office, on_closed: next}]\nsteps: [{run: ./helper.sh}]",
    "helper.sh": "#!/bin/sh\necho helped",
    "onbeat.yaml": """\
vars: {REGION: eu}
calendars: {office: {holidays: [DE-BY], closed: [2027-01-04]}}
handlers: {page: {on: [run.failed, schedule.late], schedule: sync, run: ./helper.sh}}
""",
}
AWKWARD = {"null": "no", "<<": ["1e3", "007", 1e22, 2.0, 10**18, None], "text": " süd\t😀\r\n\x85\n\n", "": {}}
SECRET = "correct horse battery"


def use_every_feature(rig, repository):
    client, echo = rig.client, rig.node("shell", run="echo hello")
    (rig.folder / "app.py").write_text(APP)
    (rig.folder / "inbox").mkdir()
    client.apply(rig.folder / "app.py")
    client.apply(checkout(repository, REPOSITORY), with_files=True)
    client.secrets.set("HOOK", SECRET)
    for name, value in (("b", AWKWARD["text"]), ("B", ""), ("_a", "null")):
        client.vars.set(name, value)
    client.calendars.set("shop", "weekend: [Sun]\n")
    for number in (1, 2, 3):
        rig.publish("deploy", f"# version {number}\nsteps: [{{run: pwd}}]\n")
    client.workflows.publish("deploy", 2)
    rig.publish("gone", "steps: [{run: 'true'}]")
    for name, fields in {
        "orphan": {"kind": "graph", "target": "gone", "interval": "1h"},
        "pinned": {
            "kind": "graph",
            "target": "deploy@1",
            "env": {"A": "b"},
            "interval": "7h",
            "jitter": "1m",
            "expectEvery": "2d",
        },
        "rule": {**echo, "rrule": "FREQ=WEEKLY;BYDAY=FR;BYHOUR=8", "calendar": "shop", "expectBy": "09:00"},
        "paused": {"kind": "script", "target": "job.sh", "body": "echo 1\n", "cron": "@daily", "tags": ["t"]},
        "resting": {**rig.node("http", url="http://127.0.0.1/", json=AWKWARD), "cron": "@yearly"},
        "hook": {**echo, "webhook": "github", "webhookSecret": "HOOK", "input": {"ref": "${{ event.body.ref }}"}},
        "follower": {**echo, "afterRun": ["schedule:sync"]},
        "inbox": {**echo, "onFile": "inbox/*.csv", "settle": "1s"},
        None: {**rig.pipeline("steps: [{run: 'true'}]"), "cron": ["0 1 1 * *", "0 2 2 * *"], "input": AWKWARD},
    }.items():
        client.schedules.create(name=name, **fields)
    client.schedules.import_crontab(text="0 1 * * 6 echo 50\\%\n", timezone="UTC", user="ada", home=str(rig.folder))
    client.workflows.delete("gone")
    client.schedules.pause("paused", reason="a break")
    client.schedules.pause("resting", until="2027-01-05 12:00")
    client.schedules.skip("rule", n=2, reason="stocktaking")
    client.handlers.set("audit", on="run.cancelled", condition="event.reason", kind="graph", target="deploy")


def definitions(client):
    workflows = client.workflows.list()
    versions = [version for workflow in workflows for version in client.workflows.versions(workflow["name"])]
    return {
        "workflows": sorted(workflows, key=lambda each: each["name"]),
        "versions": {(name := f"{each['name']}@{each['version']}"): client.workflows.get(name) for each in versions},
        "schedules": client.schedules.list(),
        "previews": [client.schedules.preview(each["id"]) for each in client.schedules.list() if each["nextRunAt"]],
        "handlers": client.handlers.list(),
        "calendars": [client.calendars.get(each["name"]) for each in client.calendars.list()],
        "vars": client.vars.list(),
    }


@pytest.fixture(params=["postgres", "mysql", "redis"])
def new(request, make_rig, tmp_path):
    with throwaway_redis() if request.param == "redis" else nullcontext() as store:
        yield make_rig("sqlite" if store else request.param, home=tmp_path / "new", schedule_store=store)


def test_an_installation_that_uses_every_feature_moves_from_sqlite_and_compares_equal(make_rig, tmp_path, new):
    old = make_rig()
    use_every_feature(old, tmp_path / "repository")
    old.client.export_to(file := tmp_path / "export.yaml")
    assert file.stat().st_mode & 0o777 == 0o600
    assert "# version 3" in file.read_text() and SECRET not in file.read_text()

    imported = new.client.import_from(file)
    assert imported == {
        "workflows": 3, "schedules": 12, "handlers": 2, "calendars": 2, "vars": 4, "missingSecrets": ["HOOK"],
    }  # fmt: skip
    assert new.client.status()["maintenance"]
    new.client.secrets.set("HOOK", SECRET)
    new.client.export_to(again := tmp_path / "again.yaml")
    assert again.read_text() == file.read_text()
    new.client.maintenance(False)
    assert definitions(new.client) == definitions(old.client)
    for paths, options in ((tmp_path / "repository", {"with_files": True}), (new.folder / "app.py", {})):
        assert {change["action"] for change in new.client.apply(paths, **options)["changes"]} == {"unchanged"}

    new.advance("37h")
    runs = {each["name"]: new.client.runs.get(at) for each in new.client.schedules.list() if (at := each["lastRunId"])}
    assert new.log(runs["sync"]["id"]) == "helped\n"
    assert new.log(runs["pinned"]["id"]) == f"{new.folder}\n"
    assert (runs["double"]["output"], runs["follower"]["status"]) == (42, "succeeded")
    assert [new.client.schedules.get(name)["enabled"] for name in ("paused", "resting")] == [False, True]
    assert new.publish("gone", "steps: [{run: 'true'}]")["version"] == 2


def test_only_a_whole_export_goes_into_an_empty_installation_and_an_outage_can_be_made_good(
    make_rig, tmp_path, monkeypatch
):
    old, new = make_rig(), make_rig(home=tmp_path / "new")
    old.client.schedules.create_many([{**old.node("shell", run="true"), "interval": "1h"}] * 250)
    old.client.export_to(file := tmp_path / "export.yaml")
    text = file.read_text()
    for spoilt in (text[: text.index("graphs:")], text.replace("3600000", "60000"), "steps: []", "hello"):
        (tmp_path / "spoilt.yaml").write_text(spoilt)
        with pytest.raises(Invalid, match=r"edited or cut short|did not write this"):
            new.client.import_from(tmp_path / "spoilt.yaml")
    with pytest.raises(Conflict, match="this one has schedules"):
        old.client.import_from(file)
    assert not (old.client.status()["maintenance"] or new.client.status()["maintenance"])

    monkeypatch.setattr(plans, "ABANDONED_SECONDS", 0)
    store = exports._store

    def store_until_the_outage(rows, tx):
        if len(rows) < 200:
            raise Unavailable("the database went away")
        store(rows, tx)

    with monkeypatch.context() as patch, pytest.raises(Unavailable, match="same command again"):
        patch.setattr(exports, "_store", store_until_the_outage)
        new.client.import_from(file)
    assert 0 < len(new.client.schedules.list()) < 250
    file.write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    new.client.import_from(file)
    with pytest.raises(Invalid, match="not an earlier export"):
        new.client.export_to(tmp_path / "spoilt.yaml")
    file.write_text(text[:100])
    new.client.export_to(file)
    assert file.read_text() == text
    with pytest.raises(Conflict, match="empty installation"):
        new.client.import_from(file)


def test_an_installation_that_keeps_the_history_of_an_exported_schedule_is_not_empty(sqlite_rig, tmp_path):
    client = sqlite_rig.client
    schedule = client.schedules.create(**sqlite_rig.node("sleep", duration="0s"), interval="1h")["id"]
    client.export_to(file := tmp_path / "export.yaml")
    client.schedules.delete(schedule)
    with pytest.raises(Conflict, match="history of deleted schedules"):
        client.import_from(file)
    assert not client.status()["maintenance"]
