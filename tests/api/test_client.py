"""Every method of `onbeat.Client`, over the home's socket and over TCP with a key."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from onbeat import Client
from onbeat.core.errors import Conflict, Forbidden, Invalid, NotFound, OnbeatError, TooLarge, Unauthorized, Unavailable
from tests.api.served import GRAPH, HELLO, SHELL
from tests.support.loopback import loopback_server


@pytest.fixture(params=["socket", "tcp"])
def client(request, api):
    return api.client if request.param == "tcp" else api.rig.client


def test_schedules(api, client):
    schedules = client.schedules
    made = schedules.create(name="job", interval="1h", tags=["etl"], **SHELL)
    other, refused = schedules.create_many([{"cron": "@yearly", **SHELL}, {"cron": "never", **SHELL}])
    assert refused["error"] == "invalid"
    assert schedules.get("job") == schedules.get(made["id"][:12]) == made
    assert schedules.list() == [other, made]
    assert schedules.list(kind="node", enabled=True, due=False, tag="etl", search="jo") == [made]
    assert schedules.update("job", interval="30m")["nextRunAt"] == "2027-01-04T00:30:00Z"
    assert schedules.preview("job", n=2)["fires"] == ["2027-01-04T00:30:00Z", "2027-01-04T01:00:00Z"]
    assert schedules.preview(cron="@daily", n=1)["fires"] == ["2027-01-05T00:00:00Z"]
    assert [one["pausedReason"] for one in schedules.pause("job", reason="a break")] == ["a break"]
    assert [one["enabled"] for one in schedules.resume(tag="etl")] == [True]
    api.rig.advance("1h")
    assert [tick["outcome"] for tick in schedules.history("job")] == ["triggered"] * 2
    assert schedules.run("job")["id"] < schedules.run("job", alongside=True)["id"]
    hour = ("job", "2027-01-03T10:00:00Z", "2027-01-03T11:00:00Z")
    assert schedules.backfill(*hour, dry_run=True)["id"] is None
    backfill = schedules.backfill(*hour, max_parallel=2)
    assert (backfill["total"], backfill["running"]) == (3, 2)
    api.rig.settle()
    assert schedules.backfill_progress(backfill["id"])["succeeded"] == 3
    schedules.delete("job")
    (job,) = schedules.import_crontab(text="0 1 * * * true\n", timezone="UTC", user="ada", home="/app")["jobs"]
    assert [one["id"] for one in schedules.list()] == [job["id"], other["id"]]


def test_runs(api, client):
    runs = client.runs
    started = runs.start(**api.rig.pipeline("steps: [{id: a, run: echo a}, {id: b, run: echo b; exit 1}]"), tags=["x"])
    (waiting,) = runs.start_many([{**SHELL, "requires": "gpu"}])
    assert runs.get(started["id"]) == started
    api.rig.settle()
    assert runs.wait(started["id"])["status"] == "failed"
    first, second = runs.logs(started["id"])
    assert runs.logs(started["id"], step="b") == [second]
    followed = list(runs.follow(started["id"], cursor=first["cursor"]))
    assert [name for name, _ in followed] == ["log", "step", "step", "end"]
    assert followed[0][1] == second
    assert runs.cancel(waiting["id"])["status"] == "cancelled"
    assert [step["status"] for step in runs.retry(started["id"])["steps"]] == ["succeeded", "queued"]
    assert [run["id"] for run in runs.list(tags=["x"], status="failed")] == [started["id"]]
    assert (len(runs.list()), len(runs.list(limit=2)), runs.list(workflow="none")) == (3, 2, [])


def test_workflows(client):
    workflows = client.workflows
    assert [workflows.set("ship", body=text)["version"] for text in (GRAPH, HELLO, HELLO)] == [1, 2, 2]
    assert workflows.publish("ship", 1)["published"]
    assert (workflows.get("ship")["body"], workflows.get("ship@2")["body"]) == (GRAPH, HELLO)
    assert [(one["version"], one["published"]) for one in workflows.versions("ship")] == [(2, False), (1, True)]
    assert "-nodes:" in workflows.diff("ship")["diff"]
    assert "+nodes:" in workflows.diff("ship", 2, 1)["diff"]
    assert workflows.validate(GRAPH)["kind"] == "graph"
    assert workflows.validate("steps:\n  - command: x\n", "a.yaml")["line"] == 2
    assert [(one["name"], one["published"], one["latest"]) for one in workflows.list()] == [("ship", 1, 2)]
    workflows.delete("ship")
    assert workflows.list() == []


def test_handlers_secrets_and_keys(api, client):
    secret = client.secrets.set("TOKEN", "correct horse")
    fields = {**api.rig.node("shell", run='echo "$T"'), "env": {"T": "${{ secrets.TOKEN }}"}}
    handler = client.handlers.set("alert", on="run.failed", **fields)
    assert client.handlers.list() == [client.handlers.get("alert")] == [handler]
    run = client.handlers.test("alert")
    api.rig.settle()
    assert set(api.rig.log(run["id"])) == {"*", "\n"}
    assert client.secrets.list() == [secret]
    client.handlers.delete("alert")
    client.secrets.delete("TOKEN")
    assert client.handlers.list() == client.secrets.list() == []
    with Client(api.url, client.keys.create("ada", "read")["key"]) as reader:
        assert [key["name"] for key in client.keys.list()] == ["ada", "tester"]
        with pytest.raises(Forbidden, match="needs a key with the scope admin"):
            reader.keys.list()
        client.keys.revoke("ada")
        with pytest.raises(Unauthorized):
            reader.status()


def test_apply_maintenance_and_backup(client, tmp_path):
    file = tmp_path / "ship.yaml"
    file.write_text(HELLO)
    assert client.apply(file, dry_run=True) == client.apply(file)
    assert client.workflows.get("ship")["folder"] == (None if client.is_remote else str(tmp_path))
    client.maintenance(True)
    assert client.status()["maintenance"]
    client.backup(tmp_path / "copy")
    with closing(sqlite3.connect(tmp_path / "copy")) as copy:
        assert copy.execute("SELECT count(*) FROM onbeat_backup").fetchone() == (1,)


def test_refusals_are_typed_errors(client):
    client.schedules.create(name="job", interval="1h", **SHELL)
    with pytest.raises(Conflict, match="is taken"):
        client.schedules.create(name="job", interval="1h", **SHELL)
    with pytest.raises(NotFound, match="Did you mean 'job'"):
        client.schedules.get("jobb")
    with pytest.raises(TooLarge, match="8 MiB"):
        client.runs.start(kind="script", body="#" * 9_000_000)
    for value in (float("nan"), object(), "\ud800"):
        with pytest.raises(Invalid, match="cannot be sent as JSON"):
            client.runs.start(**SHELL, input={"a": value})
    for call in (lambda: client.schedules.delete(""), lambda: client.runs.list(limit=-1)):
        with pytest.raises(Invalid):
            call()
    moment = datetime(2027, 1, 1, tzinfo=UTC)
    assert client.runs.start(**SHELL, input={"at": moment})["input"] == {"at": "2027-01-01T00:00:00Z"}


def test_the_environment_names_the_server_and_its_key_goes_nowhere_else(api, monkeypatch):
    monkeypatch.setenv("ONBEAT_URL", f"{api.url}/")
    monkeypatch.setenv("ONBEAT_KEY", f"{api.key}\n")
    with Client() as client:
        assert client.schedules.create(interval="1h", **SHELL)["createdBy"] == "key tester"
    with Client(api.url) as client, pytest.raises(Unauthorized):
        client.status()


@pytest.mark.parametrize("url", ["host:4400", "ftp://host", "http://", "http://host:port", "http://[", "http://a b"])
def test_a_bad_url_is_refused(url):
    with pytest.raises(Invalid, match="must look like"):
        Client(url, "key")


def test_a_server_that_is_away_is_unavailable(api, tmp_path):
    api.client.status()
    api.stop_listening()
    with pytest.raises(Unavailable, match=r"cannot reach the onbeat server at 127\.0\.0\.1"):
        api.client.status()
    with pytest.raises(Unavailable, match="onbeat serve"):
        Client(home=tmp_path).status()


@pytest.mark.parametrize("status", [200, 302, 502])
def test_another_program_at_the_address_is_a_clear_error(status):
    with (
        loopback_server((status, {}, b"<html>")) as other,
        Client(other.url) as client,
        pytest.raises(OnbeatError, match="is this onbeat's address"),
    ):
        client.status()
